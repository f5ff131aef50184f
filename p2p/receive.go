package p2p

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// ErrTruncated is the outcome of a receive whose span was too short. The span holds the
// start of the message, and the rest is dropped. It is of class [errs.ErrInvalidArgument].
var ErrTruncated = invalid("the message was truncated")

var errTaken = invalid("the message has been received or discarded already")

// heldSpan is the caller's memory, kept in place until the first release.
type heldSpan struct {
	device.Span
	released atomic.Bool
}

func (h *heldSpan) release() {
	if !h.released.Swap(true) {
		h.Release()
	}
}

// beginWith is begin for an operation on the caller's span.
func (o *operation) beginWith(held *heldSpan, span device.Span, report Report, expected Completion) error {
	if err := span.Hold(); err != nil {
		return err
	}
	held.Span = span
	held.released.Store(false)
	o.mu.Lock()
	defer o.mu.Unlock()
	err := o.begin(report, expected)
	if err != nil {
		span.Release()
	}
	return err
}

// Receiving is a posted receive.
type Receiving struct {
	operation
	want selector
	into heldSpan
	// These are under mu.
	matched Envelope
	pulled  bool
	// pull reads a long message from its sender.
	pull atomic.Pointer[Transfer]
}

// PostRecv takes the earliest message that fits, now or when it comes, into any
// memory. A nil peer stands for any, on any transport. A receive from one peer fails
// when that is lost.
func (e *Engine) PostRecv(from *Peer, tag Tag, into device.Span, report Report) (*Receiving, error) {
	return e.postRecv(new(Receiving), selector{from, tag}, into, report)
}

func (e *Engine) postRecv(r *Receiving, want selector, into device.Span, report Report) (*Receiving, error) {
	if err := r.accept(e, want, into, report); err != nil {
		return nil, wrap("Recv", err)
	}
	if want.from != nil && want.from.link.Load() == nil {
		want.from.startDial() // or its death would go unseen
	}
	e.matcher.post(r)
	return r, nil
}

func (r *Receiving) accept(e *Engine, want selector, into device.Span, report Report) error {
	if err := want.check(e); err != nil {
		return err
	}
	r.engine, r.peer, r.want, r.matched = e, want.from, want, Envelope{}
	err := r.beginWith(&r.into, into, report, Completion{Op: Recv, Peer: want.from})
	r.long.Store(into.Len() > smallFrame)
	return err
}

func (s selector) check(e *Engine) error {
	if s.from == nil {
		return nil
	}
	return e.checkPeer(s.from)
}

// Recv is PostRecv and a wait. If ctx ends before a message matches, none is lost.
// If it ends while a long one is being read, that fails at both ends.
func (e *Engine) Recv(ctx context.Context, from *Peer, tag Tag, into device.Span) (Envelope, error) {
	r, err := e.postRecv(e.receivings.get(), selector{from, tag}, into, Report{})
	if err != nil {
		return Envelope{}, err
	}
	err = r.waitOrStop(ctx, r.stop)
	matched := r.Envelope()
	if err == nil && !r.pulled {
		e.receivings.put(r)
	}
	return matched, err
}

// Envelope describes the message that has matched, and is zero before.
func (r *Receiving) Envelope() Envelope {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.matched
}

// Cancel finishes the receive with [ErrCancelled] and returns true, unless a message has
// matched it. That one is received as usual, so that none is lost. Unlike the Cancel of a
// send or a transfer, it may therefore leave the span in use until the receive is done.
func (r *Receiving) Cancel() bool {
	return r.engine.matcher.failReceives(ErrCancelled, func(other *Receiving) bool { return other == r })
}

// stop is Cancel that also takes the memory back from a message that has matched.
func (r *Receiving) stop() {
	r.Cancel()
	poll(func() bool { return !r.running.Load() || r.pull.Load() != nil })
	if pull := r.pull.Load(); pull != nil {
		pull.Cancel()
		r.into.release()
	}
}

func (r *Receiving) deliver(m *Message) {
	from, key := m.From, m.key
	r.mu.Lock()
	r.matched, r.pulled = m.Envelope, key != 0
	r.outcome.Peer, r.outcome.Tag, r.outcome.Len = from, m.Tag, m.Len
	r.mu.Unlock()
	from.repay(m.cost())
	into := r.into.Slice(0, min(m.Len, r.into.Len()))
	switch {
	case key != 0:
		r.startPull(from, key, into)
	case transport.OnCPU(into):
		copy(transport.Bytes(into), m.data)
		r.conclude(nil)
	default:
		r.conclude(into.Device().Copy(into, device.SpanOf(m.data[:into.Len()])))
	}
}

func (r *Receiving) startPull(from *Peer, key uint64, into device.Span) {
	pull := from.newTransfer()
	pull.plan = plan{op: Read, pairs: []pair{{pairName: pairName{key: key}, local: into}}, size: into.Len()}
	if into.Len() > 0 {
		pull.pieces = []piece{{size: into.Len()}}
	}
	pull.then = func(err error) {
		if errors.Is(err, errs.ErrStaleKey) {
			err = fmt.Errorf("at the sender: %w", ErrCancelled)
		}
		from.release(key, err)
		r.conclude(err)
	}
	if err := pull.post(&PostOptions{}); err != nil {
		r.conclude(err)
		return
	}
	r.pull.Store(pull)
}

func (r *Receiving) conclude(err error) {
	r.into.release()
	r.mu.Lock()
	defer r.mu.Unlock()
	if err == nil && r.matched.Len > r.into.Len() {
		err = fmt.Errorf("%w: it has %d bytes, and the span %d", ErrTruncated, r.matched.Len, r.into.Len())
	}
	if r.outcome.Peer != nil {
		r.outcome.Peer.record(Recv, r.matched.Len, err)
	}
	r.finish(err)
}

// Probe describes the message that a receive would take now, and leaves it where it is.
func (e *Engine) Probe(from *Peer, tag Tag) (Envelope, bool) {
	return e.matcher.peek(selector{from, tag})
}

// WaitProbe is Probe that waits for such a message, as a receive would.
func (e *Engine) WaitProbe(ctx context.Context, from *Peer, tag Tag) (found Envelope, err error) {
	want := selector{from, tag}
	if err := want.check(e); err != nil {
		return found, wrap("WaitProbe", err)
	}
	if from != nil {
		from.startDial()
	}
	var hopeless error
	err = e.await(ctx, &e.matcher.parked, from, func() (ok bool) {
		hopeless = want.hopeless(e)
		if found, ok = e.matcher.peek(want); ok {
			hopeless = nil
		}
		return ok || hopeless != nil
	})
	return found, wrap("WaitProbe", cmp.Or(err, hopeless))
}

// Message is a message that has been claimed: no receive or probe finds it any more.
// Receive or discard it, once, or its sender may wait for good.
type Message struct {
	Envelope
	data  []byte // a short one's
	key   uint64 // a long one's
	taken atomic.Bool
}

func (m *Message) cost() int64 { return entryCost + int64(len(m.data)) }

// Claim takes the message that Probe would describe.
func (e *Engine) Claim(from *Peer, tag Tag) (*Message, bool) {
	return e.matcher.claim(selector{from, tag})
}

// PostRecv is [Engine.PostRecv] for this message. If it fails, the message is still claimed.
func (m *Message) PostRecv(into device.Span, report Report) (*Receiving, error) {
	if m.taken.Swap(true) {
		return nil, wrap("Recv", errTaken)
	}
	r := new(Receiving)
	if err := r.accept(m.From.engine, selector{m.From, m.Tag}, into, report); err != nil {
		m.taken.Store(false)
		return nil, wrap("Recv", err)
	}
	r.deliver(m)
	return r, nil
}

// Recv is [Engine.Recv] for this message.
func (m *Message) Recv(ctx context.Context, into device.Span) error {
	r, err := m.PostRecv(into, Report{})
	if err != nil {
		return err
	}
	return r.waitOrStop(ctx, r.stop)
}

// Discard drops the message, with no completion. Its send succeeds.
func (m *Message) Discard() error {
	if m.taken.Swap(true) {
		return wrap("Discard", errTaken)
	}
	if m.From.repay(m.cost()); m.key != 0 {
		m.From.release(m.key, nil)
	}
	return nil
}
