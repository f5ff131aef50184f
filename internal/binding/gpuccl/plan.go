//go:build cgo

package gpuccl

// #include "calls.h"
import "C"

import (
	"errors"
	"sync"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/sys"
)

// A plan is up to four of the library's groups. In a single one it would run the
// collectives first, while a peer may wait for its message before it joins them.
const (
	messages = iota
	saves    // inputs that an exchange in place would overwrite
	collectives
	restores // outputs that were received in scratch memory
	groupCount
)

const scratchAlignment = 256

// planner turns calls into the library's.
type planner struct {
	workspace   *device.Workspace
	numbers     *Numbers
	rank, ranks int
	exchanges   bool // every rank's library has all-to-all, gather and scatter
	scalesLate  bool

	// scratch only grows, and the last is in use. Freeing device memory waits for all
	// the GPU's work, so the others stay until close.
	scratch []*device.Buffer
	word    *device.Buffer // what a barrier reduces
	stage   device.Span    // for package average

	registered sync.Map // the span of each open registration or window

	groups [groupCount][]C.hy_step
}

func (p *planner) typeOf(t driver.DataType) C.int { return C.int(p.numbers.Types[t]) }

func (p *planner) opOf(op driver.Op) C.int { return C.int(p.numbers.Ops[op]) }

// direct gives the library's call for each kind that is one call there.
var direct = [...]C.hy_step_kind{
	driver.AllReduce: C.HY_ALL_REDUCE, driver.Reduce: C.HY_REDUCE, driver.ReduceScatter: C.HY_REDUCE_SCATTER,
	driver.Broadcast: C.HY_BROADCAST, driver.AllGather: C.HY_ALL_GATHER,
	driver.Gather: C.HY_GATHER, driver.Scatter: C.HY_SCATTER, driver.AllToAll: C.HY_ALL_TO_ALL,
}

// isEmpty reports whether the call is empty on every rank that takes part.
func isEmpty(call *driver.Call) bool {
	return call.Count == 0 && call.Kind != driver.AllToAllV && call.Kind != driver.Barrier
}

func exchangesInPlace(call *driver.Call) bool {
	return (call.Kind == driver.AllToAll || call.Kind == driver.AllToAllV) && call.Send.Overlaps(call.Recv)
}

func (p *planner) reset() {
	for g := range p.groups {
		p.groups[g] = p.groups[g][:0]
	}
}

// plan returns groups that are valid until its next call. It leaves out integer averages.
func (p *planner) plan(calls []driver.Call) (*[groupCount][]C.hy_step, error) {
	p.reset()
	scratch, err := p.scratchFor(calls)
	if err != nil {
		return nil, err
	}
	for i := range calls {
		call := &calls[i]
		if isEmpty(call) || p.widens(call) {
			continue
		}
		if exchangesInPlace(call) {
			scratch = p.addInPlace(call, scratch)
		} else {
			p.add(call, call.Send.UnsafeAddress(), call.Recv.UnsafeAddress())
		}
	}
	return &p.groups, nil
}

// addInPlace sends from a copy of the input, and returns the scratch memory that is left. A registered
// buffer also receives there, since the library may hang if only one end of a message is registered.
// A message to itself is a plain copy, to which that does not apply.
func (p *planner) addInPlace(call *driver.Call, scratch uintptr) uintptr {
	saved, recv := scratch, call.Recv.UnsafeAddress()
	scratch += uintptr(sys.RoundUp(call.Send.Len(), scratchAlignment))
	p.copy(saves, saved, call.Send.UnsafeAddress(), call.Send.Len())
	if !p.isRegistered(call.Recv) {
		p.add(call, saved, recv)
		return scratch
	}
	p.add(call, saved, scratch)
	if call.Kind == driver.AllToAll {
		p.copy(restores, recv, scratch, call.Recv.Len())
	}
	for _, part := range call.RecvParts {
		offset := uintptr(part.Offset * call.Type.Size())
		p.copy(restores, recv+offset, scratch+offset, part.Count*call.Type.Size())
	}
	return scratch + uintptr(sys.RoundUp(call.Recv.Len(), scratchAlignment))
}

func (p *planner) isRegistered(span device.Span) bool {
	for _, registered := range p.registered.Range {
		if span.Overlaps(registered.(device.Span)) {
			return true
		}
	}
	return false
}

// scratchFor returns scratch memory for all the exchanges in place.
func (p *planner) scratchFor(calls []driver.Call) (address uintptr, err error) {
	needed := 0
	for i := range calls {
		if exchangesInPlace(&calls[i]) {
			needed += sys.RoundUp(calls[i].Send.Len(), scratchAlignment)
			if p.isRegistered(calls[i].Recv) {
				needed += sys.RoundUp(calls[i].Recv.Len(), scratchAlignment)
			}
		}
	}
	if needed == 0 {
		return 0, nil
	}
	scratch, err := p.reserve(needed)
	return scratch.UnsafeAddress(), err
}

// reserve returns scratch memory of at least that size, which is not 0.
func (p *planner) reserve(needed int) (device.Span, error) {
	have := 0
	if len(p.scratch) > 0 {
		have = p.scratch[len(p.scratch)-1].Span().Len()
	}
	if needed > have {
		buffer, err := p.workspace.Alloc(device.DeviceMemory, max(needed, 2*have))
		if err != nil {
			return device.Span{}, err
		}
		p.scratch = append(p.scratch, buffer)
	}
	return p.scratch[len(p.scratch)-1].Span(), nil
}

// add moves data as bytes, so that every library version handles every type.
func (p *planner) add(call *driver.Call, send, recv uintptr) {
	size := call.Type.Size()
	block := call.Count * size
	step := C.hy_step{datatype: p.typeOf(driver.Uint8), peer: C.int(call.Peer), send: C.hy_address(send), recv: C.hy_address(recv), count: C.size_t(block)}
	switch kind := call.Kind; {
	case kind == driver.Send:
		p.send(messages, send, block, call.Peer)
	case kind == driver.Recv:
		p.recv(messages, recv, block, call.Peer)
	case kind == driver.Barrier:
		word := C.hy_address(p.word.Span().UnsafeAddress())
		step = C.hy_step{kind: C.HY_ALL_REDUCE, datatype: step.datatype, op: p.opOf(driver.Sum), send: word, recv: word, count: 1}
		p.groups[collectives] = append(p.groups[collectives], step)
	case kind == driver.AllToAllV:
		for peer, to := range call.SendParts {
			from := call.RecvParts[peer]
			p.exchange(peer, send+uintptr(to.Offset*size), to.Count*size, recv+uintptr(from.Offset*size), from.Count*size)
		}
	case !p.exchanges && (kind == driver.Gather || kind == driver.Scatter || kind == driver.AllToAll):
		p.addByMessages(call, send, recv, block)
	case kind.Reduces():
		step.kind = direct[kind]
		p.addReduction(call, step)
	default:
		step.kind = direct[kind]
		p.groups[collectives] = append(p.groups[collectives], step)
	}
}

// addByMessages is gather, scatter or all-to-all for a library that has none.
func (p *planner) addByMessages(call *driver.Call, send, recv uintptr, block int) {
	blockIf := func(wanted bool) int {
		if wanted {
			return block
		}
		return 0
	}
	atRoot := p.rank == call.Peer
	for peer := range p.ranks {
		switch at := uintptr(peer * block); call.Kind {
		case driver.Gather:
			p.exchange(peer, send, blockIf(peer == call.Peer), recv+at, blockIf(atRoot))
		case driver.Scatter:
			p.exchange(peer, send+at, blockIf(atRoot), recv, blockIf(peer == call.Peer))
		default:
			p.exchange(peer, send+at, block, recv+at, block)
		}
	}
}

func (p *planner) exchange(peer int, send uintptr, sent int, recv uintptr, received int) {
	if inPlace := peer == p.rank && send == recv; !inPlace {
		p.send(collectives, send, sent, peer)
		p.recv(collectives, recv, received, peer)
	}
}

func (p *planner) copy(group int, to, from uintptr, bytes int) {
	p.send(group, from, bytes, p.rank)
	p.recv(group, to, bytes, p.rank)
}

func (p *planner) send(group int, from uintptr, bytes, peer int) {
	p.message(group, C.hy_step{kind: C.HY_SEND, send: C.hy_address(from)}, bytes, peer)
}

func (p *planner) recv(group int, to uintptr, bytes, peer int) {
	p.message(group, C.hy_step{kind: C.HY_RECV, recv: C.hy_address(to)}, bytes, peer)
}

func (p *planner) message(group int, step C.hy_step, bytes, peer int) {
	if bytes > 0 {
		step.datatype, step.count = p.typeOf(driver.Uint8), C.size_t(bytes)
		step.peer = C.int(peer)
		p.groups[group] = append(p.groups[group], step)
	}
}

func (p *planner) close() error {
	return errors.Join(p.word.Close(), lifetime.CloseEach(p.scratch, (*device.Buffer).Close))
}
