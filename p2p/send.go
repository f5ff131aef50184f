package p2p

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/fifo"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// SendOptions tunes a posted send.
type SendOptions struct {
	Report
	// After is as in [PostOptions]. It holds back later sends to the peer too.
	After *device.Event
}

// Sending is a posted send.
//
// A short message in host memory is sent eagerly, if there is credit, and its send is done
// when the peer has it, matched or in the unexpected queue. Any other uses rendezvous: it
// sends only its envelope, and is done when a receive has read it or it is discarded.
type Sending struct {
	operation
	tag       Tag
	from      heldSpan
	accessKey accessKey // of a rendezvous
	injected  bool
	// deferred is set if it would have been eager, but for credit.
	deferred atomic.Bool

	// These are under the outbox's lock.
	place    fifo.Node[Sending]
	waiting  bool // for its event
	stopWait context.CancelFunc
}

// outbox keeps one peer's messages in order while they wait for a connection, an event or
// credit. Its lock comes before that of a send.
type outbox struct {
	// A message that goes straight into a slot takes only the lane's lock, which guards the first two.
	injected     tally
	spentInSlots atomic.Uint64
	balance      atomic.Int64 // credit spent on other messages, less all that has come back
	backlog      atomic.Bool  // some send may be queued

	mu      sync.Mutex
	starved int // ticks of the watchdog for which sends have waited for credit
	queued  fifo.List[Sending]
	offered map[uint64]*Sending // rendezvous sends, by key
}

// PostSend starts sending the span, which may be any memory, and returns without
// waiting. Messages to one peer match in the order of posting. While the peer has over
// 200,000 of them unreceived, a further one is refused with [errs.ErrBusy].
func (p *Peer) PostSend(tag Tag, from device.Span, options SendOptions) (*Sending, error) {
	s := new(Sending)
	if err := s.post(p, tag, from, options); err != nil {
		return nil, p.wrap("Send", err)
	}
	return s, nil
}

func (s *Sending) post(p *Peer, tag Tag, from device.Span, options SendOptions) error {
	if tag.ignore != 0 {
		return invalid("only a receive can ignore bits of a tag")
	}
	if err := p.work.Hold(); err != nil {
		return err
	}
	p.engine.prepareStages(from)
	s.init(p.engine, p, "Send")
	s.tag, s.waiting = tag, options.After != nil
	if err := s.enqueue(from, &options); err != nil {
		p.work.Release()
		return err
	}
	p.pumpSends()
	return nil
}

// enqueue accepts the send, or refuses it with no trace.
func (s *Sending) enqueue(from device.Span, options *SendOptions) error {
	p, box := s.peer, &s.peer.outbox
	box.mu.Lock()
	defer box.mu.Unlock()
	if err := cmp.Or(p.Err(), box.checkCredit()); err != nil {
		return err
	}
	if err := s.beginWith(&s.from, from, options.Report, Completion{Op: Send, Peer: p, Tag: s.tag, Len: from.Len()}); err != nil {
		return err
	}
	s.long.Store(s.engine.isLongMessage(p, from))
	box.queued.Push(s, &s.place)
	box.backlog.Store(true)
	s.follow(options.After)
	return nil
}

// Send is PostSend and a wait. If ctx ends first the send is cancelled, and the peer gets
// 50 ms to say whether that was in time. An error that is [ErrCancelled] means that the
// message never arrives. After any other, it may have.
func (p *Peer) Send(ctx context.Context, tag Tag, from device.Span) error {
	if ctx.Err() == nil {
		if number := p.sendInSlot(tag, from, false); number != 0 {
			err := p.link.Load().express().awaitAcknowledged(ctx, number)
			p.record(Send, from.Len(), err)
			return err
		}
	}
	return p.sendQueued(ctx, tag, from, false)
}

func (p *Peer) sendQueued(ctx context.Context, tag Tag, from device.Span, injected bool) error {
	if ctx.Err() != nil {
		return wait.Ended(ctx, p.wrap("Send", ErrCancelled))
	}
	s := p.engine.sendings.get()
	s.injected = injected
	if err := s.post(p, tag, from, SendOptions{}); err != nil {
		return p.wrap("Send", err)
	}
	if s.deferred.Load() {
		if err := s.refuseDeadlock(ctx); err != nil {
			return p.wrap("Send", err)
		}
	}
	err := s.waitOrStop(ctx, s.stop)
	if err == nil && s.accessKey.key.ID == 0 {
		p.engine.sendings.put(s)
	}
	return err
}

// stop is Cancel, and a short wait for the outcome.
func (s *Sending) stop() {
	s.Cancel()
	s.awaitFor(context.Background(), firstGrace)
}

func (s *Sending) follow(event *device.Event) {
	if event == nil {
		return
	}
	ctx, stop := context.WithCancel(s.peer.alive)
	s.stopWait = stop
	s.engine.spawn(func() {
		defer stop()
		if err := event.Wait(ctx); err != nil {
			s.unqueue(cmp.Or(s.peer.Err(), err))
			return
		}
		s.peer.outbox.mu.Lock()
		s.waiting = false
		s.peer.outbox.mu.Unlock()
		s.peer.pumpSends()
	})
}

// unqueue fails the send if it has not left yet.
func (s *Sending) unqueue(cause error) {
	box := &s.peer.outbox
	box.mu.Lock()
	queued := box.queued.Remove(&s.place)
	if queued && s.stopWait != nil {
		s.stopWait()
	}
	box.mu.Unlock()
	if queued {
		s.answered(cause)
		s.peer.pumpSends()
	}
}

// pumpSends sends what may go now.
func (p *Peer) pumpSends() {
	l, box := p.link.Load(), &p.outbox
	if l == nil {
		p.startDial()
		return
	}
	box.mu.Lock()
	for box.queued.Len() > 0 && !box.queued.First().waiting && box.spent()+entryCost <= p.creditLimit.Load() {
		box.queued.Pop().transmit(l)
	}
	box.backlog.Store(box.queued.Len() > 0)
	box.mu.Unlock()
	l.express().flush()
}

// transmit queues the message's frame. The caller holds the outbox.
func (s *Sending) transmit(l *link) {
	box, size := &s.peer.outbox, int64(s.from.Len())
	header := wire.Frame{Kind: wire.Message, Flags: s.tag.flags(), Word: s.tag.value}
	box.balance.Add(entryCost)
	short := isShort(s.from.Span)
	if short && box.spent()+size <= s.peer.eagerCredit(size) {
		box.balance.Add(size)
		header.Note = transport.Bytes(s.from.Span)
		if s.injected && s.peer.takesQuiet.Load() && l.express().pollable != nil {
			header.Flags |= wire.Quiet
		}
		s.allowDelay(&header)
		l.express().push(l.newFrame(header, s))
		return
	}
	s.deferred.Store(short)
	if box.offered == nil {
		box.offered = map[uint64]*Sending{}
	}
	s.accessKey.span, s.accessKey.only = s.from.Span, s.peer.id
	s.engine.issue(&s.accessKey, false)
	box.offered[s.accessKey.key.ID] = s
	header.Flags |= wire.Lazy // nobody waits for the reply
	if !short {
		l.announceOffer(&s.accessKey, &header)
	}
	f := l.newFrame(header, nil)
	f.Ranges = append(f.Ranges, wire.Range{Key: s.accessKey.key.ID, Len: uint64(size)})
	l.express().push(f)
}

func (s *Sending) answered(err error) {
	s.from.release()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.peer.record(Send, s.from.Len(), err)
	s.finish(err)
	s.peer.work.Release()
}

// revokeKey returns when no frame touches a rendezvous message, and no export of it can begin.
func (s *Sending) revokeKey() {
	s.engine.keys.revoke(&s.accessKey, transport.ErrStale)
	if !s.accessKey.holds.Idle() {
		for _, l := range s.engine.listLinks() {
			if l.peer == s.peer {
				l.evict()
			}
		}
		wait.Forever(s.accessKey.holds.Idle)
	}
}

// Cancel stops the send. When it returns, the span is touched no more. The outcome is
// [ErrCancelled] if the message is never received whole, and success if it was too late.
// Unless the message had not left yet, it is known only once the peer has answered.
//
// It waits for a peer that is in the middle of a direct read, until a second after that
// peer is lost. One that was suspended there discards whatever it goes on to read.
func (s *Sending) Cancel() {
	s.unqueue(ErrCancelled)
	box := &s.peer.outbox
	box.mu.Lock()
	key := s.accessKey.key.ID
	offered := box.offered[key] == s
	box.mu.Unlock()
	if key != 0 {
		s.revokeKey()
		s.awaitRecall()
	}
	if offered {
		s.peer.link.Load().request(wire.Frame{Kind: wire.Withdraw, Word: key}, nil)
	}
	s.from.release()
}

// released finishes a rendezvous send that the peer is done with.
func (p *Peer) released(key uint64, outcome error) {
	p.outbox.mu.Lock()
	s := p.outbox.offered[key]
	delete(p.outbox.offered, key)
	p.outbox.mu.Unlock()
	if s == nil {
		return
	}
	if outcome != nil && s.accessKey.holds.Err() != nil {
		outcome = ErrCancelled
	} else if outcome != nil {
		outcome = fmt.Errorf("at the receiver: %w", outcome)
	}
	s.revokeKey()
	p.link.Load().dropExport(s.exportID())
	s.answered(outcome)
}

func (p *Peer) failSends(cause error) {
	box := &p.outbox
	box.mu.Lock()
	queued, offered := box.queued.Clear(), slices.Collect(maps.Values(box.offered))
	box.offered = nil
	box.mu.Unlock()
	for _, s := range queued {
		s.answered(cause)
	}
	for _, s := range offered {
		s.revokeKey()
		if s.recall() {
			s.answered(cause)
			continue
		}
		p.engine.spawn(func() {
			s.awaitRecall()
			s.answered(cause)
		})
	}
}
