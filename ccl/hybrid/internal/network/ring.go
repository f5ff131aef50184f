package network

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p"
)

const slots = 8

// signals is what a peer adds to in this rank's memory. The engine keeps no order between writes, so each slot has its own.
type signals struct {
	filled  [slots]atomic.Uint64 // by the length of each piece
	credit  atomic.Uint64        // by the pieces that the peer has consumed
	request atomic.Uint64        // by a request, once the last one is used up
}

const (
	// signalsSize is two cache lines, which CPUs fetch in pairs.
	signalsSize = 128
	// A request is a length above 1 + an offset in the stage, or above 0 for the inbox.
	requestShift   = 32
	longestRequest = 1 << 30
)

// ring is a channel through an inbox at each end. A piece is one write with a signal.
type ring struct {
	turns
	*inboxes
	rank     int
	channel  Channel
	slotSize int
	signals  *signals
	// offset is that of the inbox and the outbox here, and theirs and theirSignals are at the peer.
	offset, theirs, theirSignals int

	peer               *p2p.Peer
	inboxKey, stageKey p2p.Key
	// failure is why nothing can be written. Until checked is set, nothing may be written directly.
	failure atomic.Pointer[error]
	checked atomic.Bool

	writes    [slots]*p2p.Transfer
	written   uint64 // pieces
	unflushed bool
	// requested and target are what is left of the peer's request.
	seenRequest       uint64
	requested, target int

	seen                  [slots]uint64
	consumed, credit      uint64 // pieces, and those of them that the peer was told of
	partly                int    // bytes of the next piece
	expected              int    // bytes that are left of our request
	crediting, requesting *p2p.Transfer
}

func (b *inboxes) open(rank int, channel Channel) *ring {
	own := b.network.rank
	r := &ring{
		inboxes: b, rank: rank, channel: channel, slotSize: b.slotSize(own, rank, channel),
		signals: (*signals)(unsafe.Add(b.incoming.UnsafePointer(), b.signalOffset(rank, channel))),
		offset:  b.offset(own, rank, channel), theirs: b.offset(rank, own, channel), theirSignals: b.signalOffset(own, channel),
	}
	peer, err := b.mesh.Peer(rank)
	if err == nil {
		keys := peer.Keys()
		r.peer, r.inboxKey, r.stageKey = peer, keys[inboxRegion], keys[stageRegion]
		err = peer.Err() // one that was lost before we knew its keys never learns them
	}
	if err != nil {
		r.failure.Store(&err) // what it has sent can still be read
	} else if b.direct {
		b.checks.Go(r.check)
	}
	return r
}

// check keeps an engine from staging a direct part, which takes a driver that may be waiting for this call.
func (r *ring) check() {
	whyNot, err := r.checkDirect(context.Background(), r.rank)
	if whyNot != "" && err == nil {
		err = errs.New(errs.ErrNotSupported, "RDMA reaches other ranks' device memory, but not that of rank %d: %s", r.rank, whyNot)
	}
	if err != nil {
		r.failure.Store(&err)
	}
	r.checked.Store(err == nil)
}

func (r *ring) err() error {
	if failure := r.failure.Load(); failure != nil {
		return *failure
	}
	return r.peer.Err()
}

// advance asks about the peer first, since it may write and then go.
func (r *ring) advance(o *operation) (moved bool, err error) {
	lost := cmp.Or(r.network.config.Lost(r.rank), r.err())
	if o.Outgoing {
		moved, err = r.send(o)
	} else {
		moved, err = r.receive(o)
	}
	if !moved && err == nil {
		err = lost
	}
	return moved, err
}

// post reuses a transfer that is free.
func (r *ring) post(t **p2p.Transfer, pieces []p2p.Piece, signal uintptr, add uint64) (posted bool, err error) {
	if *t == nil {
		*t, err = r.peer.Prepare(p2p.Write, pieces)
	} else {
		err = (*t).Reset(p2p.Write, pieces)
	}
	if err == nil {
		err = (*t).Post(p2p.PostOptions{Signal: p2p.Signal{Key: r.inboxKey, Offset: r.theirSignals + int(signal), Add: add}})
	}
	return err == nil, err
}

// isFree reports whether a transfer can be posted.
func (r *ring) isFree(t *p2p.Transfer) (bool, error) {
	if err := r.err(); err != nil || t == nil {
		return err == nil, err
	}
	done, err := t.Done()
	return done && err == nil, err
}

func (r *ring) send(o *operation) (bool, error) {
	slot := int(r.written % slots)
	if free, err := r.isFree(r.writes[slot]); !free || r.written-r.signals.credit.Load() == slots {
		return false, err
	}
	at := slot * r.slotSize
	piece := p2p.Piece{Local: r.outbox, LocalOffset: r.offset + at, Remote: r.inboxKey, RemoteOffset: r.theirs + at}
	room, length := r.bytes(r.outgoing.UnsafePointer(), slot), o.headerLeft
	switch {
	case o.Direct && length > 0:
		o.putHeader(room)
	case o.Direct:
		if !r.hasRequest() {
			return false, nil
		}
		length = r.useRequest(o, &piece, room)
	default:
		o.putHeader(room)
		length += copy(room[length:], o.rest())
	}
	o.moved += length - o.headerLeft
	o.headerLeft = 0
	piece.Len = max(piece.Len, length)
	r.written++
	if !r.unflushed {
		r.unflushed = true
		r.inboxes.unflushed = append(r.inboxes.unflushed, r)
	}
	return r.post(&r.writes[slot], []p2p.Piece{piece}, unsafe.Offsetof(r.signals.filled)+uintptr(slot)*8, uint64(length))
}

func (r *ring) bytes(memory unsafe.Pointer, slot int) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(memory, r.offset+slot*r.slotSize)), r.slotSize)
}

func (r *ring) hasRequest() bool {
	if request := r.signals.request.Load() - r.seenRequest; request != 0 {
		r.seenRequest += request
		r.requested, r.target = int(request>>requestShift), int(uint32(request))-1
	}
	return r.requested > 0 && r.checked.Load()
}

// useRequest turns a piece from outbox to inbox into one from or to a stage, and returns the length of its data.
func (r *ring) useRequest(o *operation, piece *p2p.Piece, room []byte) int {
	length, onDevice := min(o.left(), r.requested), o.Data.UnsafePointer() == nil
	if !onDevice || r.target < 0 {
		length = min(length, len(room))
	}
	if onDevice {
		piece.Local, piece.LocalOffset = r.stage, r.offsetInStage(o)
	} else {
		copy(room, o.rest()[:length])
	}
	if r.target >= 0 {
		piece.Remote, piece.RemoteOffset = r.stageKey, r.target
		r.target += length
	} else if onDevice {
		piece.Len = ShortestOnDevice // both ends have room for the excess
	}
	r.requested -= length
	return length
}

func (r *ring) offsetInStage(o *operation) int {
	return int(o.Data.UnsafeAddress()-r.staged.UnsafeAddress()) + o.moved
}

func (r *ring) receive(o *operation) (bool, error) {
	r.returnCredit()
	direct, onDevice := o.Direct && o.headerLeft == 0, o.Data.UnsafePointer() == nil
	if direct && r.expected == 0 {
		return r.requestRest(o, onDevice)
	}
	slot := int(r.consumed % slots)
	length := int(r.signals.filled[slot].Load() - r.seen[slot])
	if length == 0 {
		return false, nil
	}
	wait.Synchronize()
	taken, err := length, error(nil)
	if direct && onDevice {
		o.moved += length
	} else {
		taken, err = o.absorb(r.bytes(r.incoming.UnsafePointer(), slot)[r.partly:length])
	}
	if direct {
		r.expected -= taken
	}
	r.partly += taken
	if r.partly == length {
		r.seen[slot] += uint64(length)
		r.partly = 0
		r.consumed++
		r.returnCredit()
	}
	return true, err
}

func (r *ring) requestRest(o *operation, onDevice bool) (bool, error) {
	if free, err := r.isFree(r.requesting); !free {
		return false, err
	}
	r.expected = min(o.left(), longestRequest)
	request := uint64(r.expected) << requestShift
	if onDevice {
		request |= uint64(r.offsetInStage(o) + 1)
	}
	return r.post(&r.requesting, nil, unsafe.Offsetof(r.signals.request), request)
}

// returnCredit ignores a failure: a peer that has sent all may be gone.
func (r *ring) returnCredit() {
	if r.consumed-r.credit < slots/2 {
		return
	}
	if free, _ := r.isFree(r.crediting); free {
		_, _ = r.post(&r.crediting, nil, unsafe.Offsetof(r.signals.credit), r.consumed-r.credit)
		r.credit = r.consumed
	}
}

// sleep ends early if the operation's signal is raised.
func (r *ring) sleep(o *operation, limit time.Duration) {
	switch slot := r.consumed % slots; {
	case !o.Outgoing:
		wait.SleepOnSignal(&r.signals.filled[slot], r.seen[slot]+1, limit)
	case r.written-r.signals.credit.Load() == slots:
		wait.SleepOnSignal(&r.signals.credit, r.written-slots+1, limit)
	case o.Direct && r.requested == 0:
		wait.SleepOnSignal(&r.signals.request, r.seenRequest+1, limit)
	default:
		time.Sleep(limit)
	}
}

func (r *ring) flush(ctx context.Context) error {
	for _, t := range r.writes {
		if t != nil {
			if err := t.Wait(ctx); err != nil {
				return cmp.Or(ctx.Err(), err)
			}
		}
	}
	transport, _ := r.peer.Transport()
	r.network.noteUse(transport)
	return nil
}
