package p2p

import (
	"sync/atomic"

	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// loanName is the request that recalls a loan: Recall and a key, or Unmap and a region.
type loanName struct {
	kind wire.Kind
	id   uint64
}

// loan is direct access that the peer has to memory of ours.
type loan struct {
	transport.Loan
	recalled, returned atomic.Bool
}

// answered takes the peer's word. After a failure it is asked again.
func (l *loan) answered(err error) {
	l.returned.Store(err == nil)
	l.recalled.Store(err == nil)
}

// lend answers a Borrow. The reply is queued under the lock, so that no recall overtakes it.
func (l *link) lend(key uint64, reply *frame) {
	p, err := l.engine.permits.find(l.peer, key)
	if err == nil {
		if err = p.holds.Hold(); err == nil {
			defer p.holds.Release()
		}
	}
	l.lending.Lock()
	defer l.lending.Unlock()
	if reply.refuse(err); err == nil {
		offer, err := l.offer(p)
		if err != nil {
			offer.WhyNot = err.Error()
		}
		reply.Note = wire.JSON(offer)
	}
	l.express().push(reply)
}

func (l *link) offer(p *permit) (offer wire.Offer, err error) {
	key := loanName{wire.Recall, p.key.ID}
	if l.direct == nil || p.region == nil || l.loans[key] != nil {
		return offer, invalid("the key cannot be lent")
	}
	var lent transport.Loan
	if memory := (loanName{wire.Unmap, p.region.id}); l.loans[memory] == nil {
		if lent, offer.Memory, err = l.direct.Share(p.region.exports[l.transport]); err != nil {
			return offer, err
		}
		l.loans[memory] = &loan{Loan: lent}
	}
	terms := transport.Terms{Key: p.key.ID, Memory: p.region.id, Offset: p.offset, Size: p.key.Size, Writable: p.key.Writable}
	if lent, offer.Key, err = l.direct.Lend(terms); err == nil {
		l.loans[key] = &loan{Loan: lent}
	}
	return offer, err
}

// recall asks for a loan back, if there is one, and reports whether it is out of use.
func (l *link) recall(name loanName) bool {
	l.lending.Lock()
	lent := l.loans[name]
	ended := lent == nil || l.endLoan(name, lent)
	l.lending.Unlock()
	// Even a loan that has ended is recalled, so that the peer forgets it.
	if lent != nil && !lent.recalled.Swap(true) {
		l.request(wire.Frame{Kind: name.kind, Word: name.id}, lent)
	}
	return ended
}

// settleLoans is recall of everything, for a link that can no longer ask.
func (l *link) settleLoans() bool {
	l.lending.Lock()
	defer l.lending.Unlock()
	for name, lent := range l.loans {
		l.endLoan(name, lent)
	}
	return len(l.loans) == 0
}

func (l *link) holdsLoans() bool {
	l.lending.Lock()
	defer l.lending.Unlock()
	return len(l.loans) > 0
}

// endLoan revokes the loan, and closes it if the peer has acknowledged, is seen idle,
// or has left. Silence is none of those.
func (l *link) endLoan(name loanName, lent *loan) bool {
	lent.Revoke()
	select {
	case <-l.direct.Left():
	default:
		if !lent.returned.Load() && !lent.Idle() {
			return false
		}
	}
	lent.Close()
	delete(l.loans, name)
	return true
}
