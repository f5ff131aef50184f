package recorder

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
)

// slot is where the ranks that take part in a call compare it. The first to come leaves its
// signature, and a rank that finds another's there does not go on. So a library only ever sees
// calls that agree, and no rank has to wait for that.
type slot struct {
	// word is a signature above the low byte of the lap in which it was left.
	word atomic.Uint64
	// arrivals counts the ranks that have come and agreed, over all laps.
	arrivals atomic.Uint64
}

// claim is a call's visit to one slot.
type claim struct {
	slot         *slot
	lap, parties uint64
	signature    uint64
	// These are set for a message or part.
	sender, receiver int
	isPair           bool
	message          uint64 // its number, or 0 for a part
	// queued says that it has a place among the pair's messages.
	queued bool
	// awaited says that a blocking call is not done until all parties have come.
	awaited, entered bool
}

// enter returns the signature that it has found, or does nothing if the last lap is not over.
func (c *claim) enter() (found uint64) {
	if c.slot.arrivals.Load() < c.lap*c.parties {
		return c.signature
	}
	mine := c.signature<<8 | (c.lap+1)&0xff
	for {
		word := c.slot.word.Load()
		if word != mine && word&0xff == mine&0xff {
			return word >> 8
		}
		if word == mine || c.slot.word.CompareAndSwap(word, mine) {
			c.slot.arrivals.Add(1)
			c.entered = true
			return c.signature
		}
	}
}

func (c *claim) isComplete() bool { return c.slot.arrivals.Load() >= (c.lap+1)*c.parties }

// addClaims lists the slots of a call with that number in its sequence. The caller holds mu.
func (r *Recorder) addClaims(t *Ticket, call *driver.Call, number uint64, phase what) {
	m, depth := r.memory, uint64(r.memory.depth)
	pair := func(sender, receiver int, message uint64, count int) {
		index := message - 1 + r.partsBefore(call)
		if message == 0 {
			index = r.log.exchanges
		}
		if m.isLocal(sender) && m.isLocal(receiver) {
			t.claims = append(t.claims, claim{
				slot: m.slot(m.pairRing(sender, receiver, call.Kind == driver.AllToAllV), index), lap: index / depth, parties: 2,
				signature: MessageSignature(call.Asked().Type, count) | uint64(phase)<<phaseShift, sender: sender, receiver: receiver, isPair: true, awaited: call.Kind != driver.Send,
				message: message, queued: message > 0,
			})
		}
	}
	switch call.Kind {
	case driver.Send:
		pair(r.rank, call.Peer, number, call.Count)
		return
	case driver.Recv:
		pair(call.Peer, r.rank, number, call.Count)
		return
	default:
	}
	t.claims = append(t.claims, claim{
		slot: m.slot(0, number-1), lap: (number - 1) / depth, parties: uint64(len(m.local)), signature: (whatOf(call) | phase).signature(call.Count) >> 8, awaited: true,
	})
	if call.Kind == driver.AllToAllV {
		for _, peer := range m.local {
			pair(r.rank, peer, 0, call.SendParts[peer].Count)
			pair(peer, r.rank, 0, call.RecvParts[peer].Count)
		}
		r.log.exchanges++
	}
}

// partSignature is no message's. A vendor's library would take a message for such a part, or the reverse.
const partSignature = 1<<56 - 1

// partsBefore counts the parts that have gone the way of a message. The caller holds mu.
func (r *Recorder) partsBefore(call *driver.Call) uint64 {
	if call.Kind != driver.Send && call.Kind != driver.Recv {
		return 0
	}
	return r.links[call.Peer].parts[call.Kind-driver.Send]
}

// addParts gives the parts of a gather, scatter or all-to-all their places among the messages. The caller holds mu.
func (r *Recorder) addParts(t *Ticket, call *driver.Call) {
	if kind := call.Kind; kind != driver.Gather && kind != driver.Scatter && kind != driver.AllToAll && kind != driver.AllToAllV {
		return
	}
	m := r.memory
	add := func(way driver.Kind, peer, sender, receiver int) {
		parts := &r.links[peer].parts[way-driver.Send]
		index := r.log.messages(way, peer).count + *parts
		*parts++
		if m.isLocal(peer) {
			t.claims = append(t.claims, claim{
				slot: m.slot(m.pairRing(sender, receiver, false), index), lap: index / uint64(m.depth), parties: 2,
				signature: partSignature, sender: sender, receiver: receiver, isPair: true, queued: true,
			})
		}
	}
	for peer := range r.links {
		if !r.links[peer].isVendors {
			continue
		}
		if hasPart(call, call.SendParts, peer, r.rank, peer) {
			add(driver.Send, peer, r.rank, peer)
		}
		if hasPart(call, call.RecvParts, peer, peer, r.rank) {
			add(driver.Recv, peer, peer, r.rank)
		}
	}
}

func hasPart(call *driver.Call, parts []driver.Part, peer, sender, receiver int) bool {
	if call.Kind == driver.AllToAllV {
		return parts[peer].Count > 0
	}
	return call.Count > 0 && (call.Kind != driver.Gather || receiver == call.Peer) && (call.Kind != driver.Scatter || sender == call.Peer)
}

// match compares the calls with those that other ranks of this machine have made. It waits
// only if this rank is a whole ring ahead of another. If it succeeds, finishMatch must follow.
//
// The peer of an oversize group may need its first messages before it makes the counterparts
// of the last, so those are matched while the library runs.
func (r *Recorder) match(ctx context.Context, t *Ticket) error {
	err := r.await(ctx, func() (bool, error) { return r.enter(t, t.oversize) })
	if err == nil && t.oversize {
		t.matching = make(chan error, 1)
		go func() { t.matching <- r.await(ctx, func() (bool, error) { return r.enter(t, false) }) }()
	}
	return err
}

// finishMatch returns the result of the calls, given the library's.
func (r *Recorder) finishMatch(t *Ticket, err error) error {
	if t.matching == nil {
		return err
	}
	if err != nil && r.comm.Err() == nil { // the peers' counterparts will not come
		r.comm.Abort(fmt.Errorf("%w", err))
	}
	err, t.matching = cmp.Or(err, <-t.matching), nil
	return err
}

// enter visits every slot that is free, and reports whether no call has to wait any more.
func (r *Recorder) enter(t *Ticket, skipMessages bool) (all bool, err error) {
	all = true
	for i := range t.claims {
		c := &t.claims[i]
		if !c.entered {
			if found := c.enter(); found != c.signature {
				return false, r.difference(c, found)
			}
		}
		all = all && (c.entered && !r.mayBeUnderWay(c) || skipMessages && !c.entered && c.queued)
	}
	return all, nil
}

// mayBeUnderWay reports whether a Recv's sender has made the Send and not matched it yet, as in an oversize group.
func (r *Recorder) mayBeUnderWay(c *claim) bool {
	return c.message > 0 && c.awaited && !c.isComplete() && r.memory.log(c.sender).messages(driver.Send, c.receiver).load().count >= c.message
}

// awaitMatch waits for the counterparts of a blocking call that the library has finished without
// them, as it may a Broadcast on its root, or an empty call.
func (r *Recorder) awaitMatch(ctx context.Context, t *Ticket) error {
	next := 0
	return r.await(ctx, func() (bool, error) {
		for next < len(t.claims) && (!t.claims[next].awaited || t.claims[next].isComplete()) {
			next++
		}
		return next == len(t.claims), nil
	})
}

// await fails the communicator if done does, or if ctx ends.
func (r *Recorder) await(ctx context.Context, done func() (bool, error)) error {
	err := wait.Poll(ctx, func() (bool, error) {
		ok, err := done()
		if !ok && err == nil {
			err = r.comm.Err()
		}
		return ok, err
	})
	if err == nil {
		return nil
	}
	return r.fail(ctx, err)
}

// ErrDiffers says that the ranks' collectives differ. [Recorder.Explain] adds how.
var ErrDiffers = errs.New(errs.ErrInvalidArgument, "made a different call")

// ErrDeadlock says that the library has found calls that wait for each other. [Recorder.Explain] adds which.
var ErrDeadlock = errs.New(errs.ErrInvalidArgument, "is in a deadlock")

var errConfusable = errors.New("the library would take one for the other")

func (r *Recorder) difference(c *claim, found uint64) error {
	if !c.isPair {
		return ErrDiffers
	}
	if c.signature == partSignature || found == partSignature {
		return &errs.RankError{Rank: c.receiver, Err: errs.New(errs.ErrInvalidArgument,
			"differs from rank %d in whether its message comes before or after a gather, scatter or all-to-all, and %w", c.sender, errConfusable)}
	}
	sent, expected := c.signature, found
	if c.sender != r.rank || c.sender == c.receiver && c.awaited {
		sent, expected = expected, sent
	}
	describe := func(signature uint64) string {
		phase := what(signature >> phaseShift).phase()
		return withPhase(fmt.Sprint((signature&^(uint64(phase)<<phaseShift))>>4, " ", driver.DataType(signature&15)), phase.phaseName())
	}
	return &errs.RankError{Rank: c.receiver, Err: errs.New(errs.ErrInvalidArgument, "expects %s from rank %d, which sends %s", describe(expected), c.sender, describe(sent))}
}
