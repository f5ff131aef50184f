package p2p

import (
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// ErrTruncated is the outcome of a receive whose span was too short. The span holds the
// start of the message, and the rest is dropped. It is of class [errs.ErrInvalidArgument].
var ErrTruncated = invalid("the message was truncated")

// firstGrace is how long a blocking send or receive outlasts its context, to learn its outcome.
// It is a variable only so that tests can make receives give up.
var firstGrace = 50 * time.Millisecond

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
	held.Span, o.policy = span, &o.engine.messagePolicy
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
	seq  uint64 // its place among the posted ones, under the matcher's lock

	matched    Envelope // under mu
	rendezvous bool     // set before it can finish, which the pull may not be
	pull       atomic.Pointer[pull]
	// ack is set before it can succeed: to its message's, or to ownAck if that never was queued.
	ack    *acknowledgement
	ownAck acknowledgement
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
	if err := e.checkSender(want.from); err != nil {
		return err
	}
	e.prepareStages(into)
	r.init(e, want.from, "Recv")
	r.want, r.matched = want, Envelope{}
	err := r.beginWith(&r.into, into, report, Completion{Op: Recv, Peer: want.from})
	r.long.Store(e.isLongMessage(want.from, into))
	return err
}

// checkSender allows nil, which stands for any peer.
func (e *Engine) checkSender(from *Peer) error {
	if from == nil {
		return nil
	}
	return e.checkPeer(from)
}

// Recv is PostRecv and a wait. If it returns the error of ctx, it has consumed nothing.
//
// If ctx ends while a long message is being read, that gets 50 ms more. Then the message
// is left for the next receive, though the span may hold a part of it. The time doubles
// whenever it was too short for a sender that was sending, so a loop of short receives
// gets a message of any length.
func (e *Engine) Recv(ctx context.Context, from *Peer, tag Tag, into device.Span) (matched Envelope, err error) {
	var f fetching
	if from == nil || from.engine != e || !f.fetch(ctx, from, tag, into) {
		return e.recvPosted(ctx, from, tag, into)
	}
	matched.From, matched.Tag, matched.Len = from, f.tag, f.length // a literal would be copied twice
	return matched, nil
}

func (e *Engine) recvPosted(ctx context.Context, from *Peer, tag Tag, into device.Span) (Envelope, error) {
	r, err := e.postRecv(e.receivings.get(), selector{from, tag}, into, Report{})
	if err != nil {
		return Envelope{}, err
	}
	unread, err := r.waitOrGiveUp(ctx)
	if unread != nil {
		_ = e.matcher.offer(unread) // a lost sender's message is gone, and its send has failed
	}
	matched := r.Envelope()
	if err == nil && !r.rendezvous && !r.ownAck.unwritten.Load() {
		r.ack, r.ownAck.lane = nil, nil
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
	unmatched := r.engine.matcher.cancel(r)
	if unmatched {
		r.conclude(ErrCancelled)
	}
	return unmatched
}

// waitOrGiveUp is Wait for a blocking call, whose memory must be left alone once it returns.
// It also returns the rendezvous message that had matched, if it has given that up.
func (r *Receiving) waitOrGiveUp(ctx context.Context) (unread *Message, err error) {
	if r.await(ctx) != nil {
		cancelled := r.Cancel()
		if !cancelled {
			unread = r.finishOrGiveUp()
		}
		if cancelled || unread != nil {
			return unread, wait.Ended(ctx, r.peer.wrap(r.call, ErrCancelled))
		}
	}
	_, err = r.Done()
	if err == nil {
		r.ack.await(ctx)
	}
	return nil, err
}

// finishOrGiveUp ends a receive that has matched.
func (r *Receiving) finishOrGiveUp() (unread *Message) {
	done := func() bool { return !r.running.Load() }
	wait.Forever(func() bool { return done() || r.pull.Load() != nil })
	p := r.pull.Load()
	if p == nil {
		return nil
	}
	m := p.message
	if r.awaitFor(context.Background(), firstGrace<<m.retries) {
		return nil
	}
	if p.decided.Swap(true) {
		wait.Forever(done)
		return nil
	}
	p.giveUp()
	r.match(Envelope{})
	r.conclude(ErrCancelled)
	return m
}

func (r *Receiving) match(m Envelope) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.matched = m
	r.outcome.Peer, r.outcome.Tag = m.From, m.Tag
	r.outcome.Len = m.Len
}

func (r *Receiving) deliver(m *Message) {
	r.ack = &m.ack
	if m.key == 0 {
		r.deliverEager(m.Envelope, m.data)
		return
	}
	r.rendezvous = true
	r.match(m.Envelope)
	p := newPull(r, m)
	if err := p.post(&PostOptions{}); err != nil {
		r.conclude(err)
		return
	}
	r.pull.Store(p)
}

func (r *Receiving) deliverEager(m Envelope, data []byte) {
	r.match(m)
	m.From.returnCredit(messageCost(len(data)))
	into := r.into.Slice(0, min(m.Len, r.into.Len()))
	if !transport.OnCPU(into) {
		r.conclude(into.Device().Copy(into, device.SpanOf(data[:into.Len()])))
		return
	}
	copy(transport.Bytes(into), data)
	r.conclude(nil)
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
