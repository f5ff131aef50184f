package p2p

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// Credit bounds what one peer's unexpected messages take at the receiver. A sender spends
// it on each message, and the receiver gives it back once the message is gone.
const (
	// entryCost is what a message or a notification counts for, besides its bytes.
	entryCost = 256
	// eagerCredit is the part that may be spent on eager messages.
	eagerCredit = 2 << 20
	// tinyMessage is the most bytes that add little to an envelope. Such messages may take half of the credit.
	tinyMessage = 64
	// sendCredit is where posts are refused.
	sendCredit = 64 << 20
	// fullCredit leaves room for queued sends to turn out eager, so that one that was
	// accepted never waits for credit.
	fullCredit = sendCredit + 10<<20
	// minCreditReturn is the least credit that is worth a frame.
	minCreditReturn = 512 << 10
)

func messageCost(eagerBytes int) int64 { return entryCost + int64(eagerBytes) }

func (p *Peer) eagerCredit(size int64) int64 {
	if size <= tinyMessage {
		return p.creditLimit.Load() / 2
	}
	return eagerCredit
}

// agreeCredit takes the credit limit that the peer's greeting announces, if it announces one.
func (p *Peer) agreeCredit(announced int64) {
	p.creditLimit.Store(min(max(announced, wire.LeastWindow), fullCredit))
}

func errNoCredit(unmatched int64) error {
	return errs.New(errs.ErrBusy, "it has not received up to %d earlier messages, which is the limit; send again when it has received some", unmatched/entryCost)
}

// peerCredit is the credit that a peer has spent on messages to us.
type peerCredit struct {
	taken atomic.Int64 // and not given back
	freed atomic.Int64 // the part of that whose messages are gone
}

func (p *Peer) charge(cost int64) error {
	if p.peerCredit.taken.Add(cost) > p.creditLimit.Load() {
		return wire.Malformed("the peer has sent more messages than it has credit for")
	}
	return nil
}

// returnCredit gives credit back, in sums worth a frame.
func (p *Peer) returnCredit(cost int64) {
	if p.peerCredit.freed.Add(cost) < minCreditReturn {
		return
	}
	freed := p.peerCredit.freed.Swap(0)
	if freed > 0 {
		p.peerCredit.taken.Add(-freed)
		p.link.Load().request(wire.Frame{Kind: wire.Credit, Word: uint64(freed)}, nil)
	}
}

// credited takes credit back from the peer.
func (p *Peer) credited(amount uint64) error {
	box := &p.outbox
	box.mu.Lock()
	sound := amount <= uint64(box.spent())
	if sound && amount > 0 {
		box.balance.Add(-int64(amount))
		box.starved = 0
	}
	box.mu.Unlock()
	if !sound {
		return wire.Malformed("the peer gives back more credit than was spent")
	}
	p.pumpSends()
	return nil
}

// spent returns the credit that the peer has not given back.
func (box *outbox) spent() int64 { return box.balance.Load() + int64(box.spentInSlots.Load()) }

// checkCredit refuses a send that the peer could not take in before it receives others.
// The caller holds the outbox.
func (box *outbox) checkCredit() error {
	switch {
	case box.starved >= ticksPerTimeout:
		return errNoCredit(box.spent())
	case box.spent()+entryCost*int64(box.queued.Len()+1) > sendCredit:
		return errNoCredit(sendCredit)
	default:
		return nil
	}
}

// failStarvedSends is called at each tick of the watchdog. Sends wait for credit only at a
// peer that has announced less than the full credit, and do so for at most the timeout.
func (p *Peer) failStarvedSends() {
	box := &p.outbox
	var starved []*Sending
	box.mu.Lock()
	if box.queued.Len() > 0 && box.spent()+entryCost > p.creditLimit.Load() {
		box.starved++
	}
	if box.starved >= ticksPerTimeout {
		starved = box.queued.Clear()
	}
	cause := errNoCredit(box.spent())
	box.mu.Unlock()
	for _, s := range starved {
		s.answered(cause)
	}
}

// waitMark goes into the reply to a ping. It is 0 unless a receive is waiting that could
// take a message of the peer, and it changes whenever one of those is consumed.
func (p *Peer) waitMark() uint64 {
	if !p.engine.matcher.waitsFor(p) {
		return 0
	}
	return 1 + uint64(p.peerCredit.freed.Load())
}

// refuseDeadlock waits for a short blocking send that credit has made a rendezvous. That
// holds a sender back for a slow receiver. But one that takes nothing for the timeout, while
// it waits for another message, is taken to want one that this call keeps from being sent.
func (s *Sending) refuseDeadlock(ctx context.Context) error {
	p := s.peer
	var seen uint64
	for unchanged := 0; unchanged < ticksPerTimeout; unchanged++ {
		over := s.awaitFor(ctx, p.engine.options.PeerTimeout/ticksPerTimeout) || ctx.Err() != nil
		if over {
			return nil
		}
		mark := p.theirMark.Load()
		if mark == 0 || mark != seen {
			seen, unchanged = mark, 0
		}
	}
	s.Cancel()
	if !errors.Is(s.Wait(ctx), ErrCancelled) {
		return nil
	}
	return errs.New(errs.ErrBusy, "it has no credit left for short messages, and has waited for another than those for %v; "+
		"have it receive them, or use PostSend", p.engine.options.PeerTimeout)
}
