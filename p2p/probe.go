package p2p

import (
	"cmp"
	"context"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/p2p/internal/wire"
)

var errTaken = invalid("the message has been received or discarded already")

// Probe describes the message that a receive would take now, and leaves it where it is.
func (e *Engine) Probe(from *Peer, tag Tag) (Envelope, bool) {
	if e.checkSender(from) != nil {
		return Envelope{}, false
	}
	found, ok, _ := e.matcher.peek(e, selector{from, tag})
	if !ok {
		e.unmute(from)
	}
	return found, ok
}

// WaitProbe is Probe that waits for such a message, as a receive would.
func (e *Engine) WaitProbe(ctx context.Context, from *Peer, tag Tag) (found Envelope, err error) {
	if err := e.checkSender(from); err != nil {
		return found, wrap("WaitProbe", err)
	}
	if from != nil {
		from.startDial()
		from.work.Retain() // so that its silence is noticed
		defer from.work.Release()
	}
	e.matcher.probes.Add(1)
	defer e.matcher.probes.Add(-1)
	e.unmute(from)
	var closedErr error
	err = e.await(ctx, &e.matcher.queued, from, func() (ok bool) {
		found, ok, closedErr = e.matcher.peek(e, selector{from, tag})
		return ok || closedErr != nil
	})
	return found, from.wrap("WaitProbe", cmp.Or(err, closedErr))
}

// Message is a message that has been claimed: no receive or probe finds it any more.
// Receive or discard it, once, or its sender may wait for good.
type Message struct {
	Envelope
	data []byte // of an eager message
	key  uint64 // of a rendezvous message
	// offeredOn is set if it can be read directly, through that link. Its offer is empty if it must be asked for.
	offeredOn *link
	offer     []byte
	taken     atomic.Bool
	ack       acknowledgement
	// retries counts the receives that have given it up while it could be read directly, or
	// its sender was heard from, which bytesRead tells.
	retries   uint8
	bytesRead uint64

	// These are under the matcher's lock.
	withdrawn bool
	seq       uint64 // its place in the order of arrival
}

func (m *Message) cost() int64 { return messageCost(len(m.data)) }

// release gives back the message's credit, and tells the sender of a rendezvous how it ended.
func (m *Message) release(outcome error) {
	m.From.returnCredit(m.cost())
	if m.key == 0 {
		return
	}
	m.From.engine.matcher.forget(m)
	if m.offeredOn != nil {
		m.offeredOn.forget(m.key)
	}
	header := wire.Frame{Kind: wire.Release, Flags: wire.Lazy, Word: m.key}
	header.SetFailure(outcome)
	l := m.From.link.Load()
	f := l.newFrame(header, nil)
	if outcome == nil {
		m.ack.follow(f, l.express())
	}
	l.express().push(f)
	l.express().flush()
}

// Claim takes the message that Probe would describe.
func (e *Engine) Claim(from *Peer, tag Tag) (*Message, bool) {
	m := e.matcher.claim(selector{from, tag})
	if m == nil {
		e.unmute(from)
	}
	return m, m != nil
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

// Recv is [Engine.Recv] for this message. If it returns the error of ctx, the message is still claimed.
func (m *Message) Recv(ctx context.Context, into device.Span) error {
	r, err := m.PostRecv(into, Report{})
	if err != nil {
		return err
	}
	unread, err := r.waitOrGiveUp(ctx)
	if unread != nil {
		m.taken.Store(false)
	}
	return err
}

// Discard drops the message, with no completion. Its send succeeds.
func (m *Message) Discard() error {
	if m.taken.Swap(true) {
		return wrap("Discard", errTaken)
	}
	m.release(nil)
	return nil
}
