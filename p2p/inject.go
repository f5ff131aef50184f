package p2p

import (
	"context"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// Inject is [Peer.Send] with local completion: it returns when an eager message is in the ring or with
// the kernel, and the span may be reused. It waits while those are full. It does not say that the peer
// has the message, which can still be lost with the connection. On TCP it can also be if this process
// exits without Close, or the peer has not taken it within half of [Options.CloseTimeout] after that.
// For any other message, with TLS and on libfabric, it is Send, as its errors are.
func (p *Peer) Inject(ctx context.Context, tag Tag, from device.Span) error {
	if ctx.Err() == nil && p.sendInSlot(tag, from, true) != 0 {
		return nil
	}
	if ctx.Err() == nil {
		if sent, whole := p.sendOnSocket(tag, from); sent {
			var err error
			if !whole { // the ping follows the rest
				err = p.link.Load().confirm(ctx)
			}
			p.record(Send, from.Len(), err)
			return err
		}
	}
	return p.sendQueued(ctx, tag, from, true)
}

// sendOnSocket writes a quiet message straight to the socket, if nothing is queued before it.
func (p *Peer) sendOnSocket(tag Tag, from device.Span) (sent, whole bool) {
	link := p.link.Load()
	if link == nil || link.transport != TCP || link.express().pollable == nil || !p.holdForQuiet(tag, from) {
		return false, false
	}
	defer from.Release()
	l := link.express()
	l.mu.Lock()
	sent = p.maySendNow(l, from.Len())
	if sent {
		p.outbox.balance.Add(messageCost(from.Len()))
		l.quiet++
		l.writing = true
	}
	l.mu.Unlock()
	if sent {
		whole = l.writeUnqueued(wire.Frame{Kind: wire.Message, Flags: tag.flags() | wire.Quiet, Word: tag.value, Note: transport.Bytes(from)}, nil)
	}
	return sent, whole
}

// holdForQuiet holds the span if it returns true.
func (p *Peer) holdForQuiet(tag Tag, from device.Span) bool {
	return p.takesQuiet.Load() && tag.ignore == 0 && isShort(from) && from.Hold() == nil
}

// maySendNow reports whether an eager message has credit, and none is before it. The caller holds the lane's mu.
func (p *Peer) maySendNow(l *lane, size int) bool {
	box := &p.outbox
	return l.isClear() && !box.backlog.Load() && p.Err() == nil && box.spent()+messageCost(size) <= p.eagerCredit(int64(size))
}

// sendInSlot writes a quiet message straight into the slot ring, if nothing is queued before it.
// It returns its number among the lane's quiet messages, or 0.
func (p *Peer) sendInSlot(tag Tag, from device.Span, injected bool) (number uint64) {
	link, box, size := p.link.Load(), &p.outbox, from.Len()
	if link == nil || link.express().slots == nil {
		return 0
	}
	l := link.express()
	l.slots.Prefetch()
	if !p.holdForQuiet(tag, from) {
		return 0
	}
	l.mu.Lock()
	if p.maySendNow(l, size) {
		if room := l.slots.Reserve(); len(room) >= wire.HeaderSize+size {
			wait.StoreRelease(&box.spentInSlots, box.spentInSlots.Load()+uint64(messageCost(size)))
			l.quiet++
			number = l.quiet
			l.slots.CommitQuietly(wire.PutEager(room, tag.flags()|wire.Quiet, tag.value, transport.Bytes(from)))
			if injected {
				box.injected.add(size)
			}
		}
	}
	l.mu.Unlock()
	from.Release()
	return number
}

func isShort(span device.Span) bool { return span.Len() <= wire.MaxEager && transport.OnCPU(span) }

// awaitAcknowledged returns when the peer has the quiet message of that number. A peer that
// is waiting for it counts it at once. Any other is sent a ping, which it answers after the message.
func (l *lane) awaitAcknowledged(ctx context.Context, number uint64) error {
	if l.spinForAcknowledgement(number) {
		return nil
	}
	err := l.link.confirm(ctx)
	if err != nil && l.acknowledged() >= number {
		return nil // it has exited since
	}
	return err
}

func (l *lane) spinForAcknowledgement(number uint64) bool {
	if !l.startPolling() {
		return false
	}
	defer l.stopPolling(false)
	for s := l.link.engine.policy.Spinner(); ; {
		arrived := l.slots.HasData() // first, so that an answer is left for the receive that follows
		if l.slots.Acknowledged() >= number {
			wait.Synchronize()
			return true
		}
		if arrived && !l.poll() || s.Yielded() || !s.Spin() {
			return false
		}
	}
}

func (l *lane) acknowledged() uint64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed != nil {
		return l.lastAcknowledged
	}
	return l.slots.Acknowledged()
}

// confirmation is a ping that a send waits for.
type confirmation struct{ operation }

func (l *link) confirm(ctx context.Context) error {
	p := l.peer
	if err := p.work.Hold(); err != nil {
		return p.wrap("Send", err)
	}
	c := p.engine.confirmations.get()
	c.init(p.engine, p, "Send")
	c.policy = &p.engine.messagePolicy
	c.mu.Lock()
	err := c.begin(Report{}, Completion{Peer: p})
	c.mu.Unlock()
	if err != nil {
		p.work.Release()
		return p.wrap("Send", err)
	}
	l.request(wire.Frame{Kind: wire.Credit}, c)
	err = c.waitOrStop(ctx, func() { c.awaitFor(context.Background(), firstGrace) })
	if err == nil {
		p.engine.confirmations.put(c)
	}
	return err
}

func (c *confirmation) answered(err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.finish(err)
	c.peer.work.Release()
}

// awaitDelivery comes before any link hangs up, since the peer then stops reading all of them.
func (p *Peer) awaitDelivery() { p.delivering.Do(p.deliverQuiet) }

// deliverQuiet keeps a socket open until the peer has the quiet messages, since closing it may discard them.
func (p *Peer) deliverQuiet() {
	l := p.link.Load()
	if l == nil {
		return
	}
	express, ping := l.express(), new(lastPing)
	express.mu.Lock()
	needed := express.quiet > 0 && express.slots == nil
	express.mu.Unlock()
	if needed {
		l.request(wire.Frame{Kind: wire.Credit}, ping)
		wait.AtMost(l.engine.options.CloseTimeout/2, func() bool { return ping.Load() || l.cause.Load() != nil })
	}
}

type lastPing struct{ atomic.Bool }

func (p *lastPing) answered(error) { p.Store(true) }
