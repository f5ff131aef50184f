package network

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
)

// conn is one channel to one peer. None of its methods blocks.
type conn interface {
	// advance moves what it can of the oldest operation in one direction, and reports whether there was any.
	advance(o *operation) (bool, error)
	// turn returns the latest pass in which an operation in that direction was left unfinished.
	turn(outgoing bool) *uint64
}

type turns struct{ in, out uint64 }

func (t *turns) turn(outgoing bool) *uint64 {
	if outgoing {
		return &t.out
	}
	return &t.in
}

// Post adds a part to those that the next Wait moves. Parts of one peer, channel and direction move in order.
func (n *Network) Post(part *Part) {
	n.pending = slices.Grow(n.pending, 1)[:len(n.pending)+1]
	o := &n.pending[len(n.pending)-1]
	o.Part, o.conn = *part, n.connTo(part.Peer, part.Channel)
	if !part.Continues {
		o.headerLeft = headerSize
	}
}

// Wait moves all posted parts at once. It returns when those that come in are in place, and the
// memory of those that go out may be reused. Whatever it returns, it touches none of them afterwards.
func (n *Network) Wait(ctx context.Context) error {
	if len(n.pending) == 0 {
		return nil
	}
	var sent uint64
	for i := range n.pending {
		if o := &n.pending[i]; o.Outgoing {
			sent += uint64(o.Data.Len())
		}
	}
	n.steps.Add(1)
	n.sent.Add(sent)
	wait.Synchronize()
	err := n.run(ctx)
	wait.Synchronize()
	clear(n.pending)
	n.pending = n.pending[:0]
	return err
}

func (n *Network) run(ctx context.Context) error {
	var spinner wait.Spinner
	for stalled := false; ; {
		moved, err := n.advance()
		if err != nil || len(n.pending) == 0 {
			return err
		}
		if err := cmp.Or(ctx.Err(), n.config.Err()); err != nil {
			return err
		}
		if !moved && !stalled {
			spinner = n.policy().Spinner()
		}
		stalled = !moved
		if stalled && !spinner.SpinAfterCall() {
			n.sleep(spinner.SleepTime())
		}
	}
}

// advance makes one pass over the pending operations, and drops those that are done.
func (n *Network) advance() (moved bool, err error) {
	n.pass++
	kept := 0
	for i := range n.pending {
		o := &n.pending[i]
		if turn := o.conn.turn(o.Outgoing); *turn != n.pass && !o.isDone() {
			some, err := o.conn.advance(o)
			if err != nil {
				return false, withRank(o.Peer, err)
			}
			moved = moved || some
			if !o.isDone() {
				*turn = n.pass
			}
		}
		if !o.isDone() {
			if kept != i {
				n.pending[kept] = *o
			}
			kept++
		}
	}
	clear(n.pending[kept:])
	n.pending = n.pending[:kept]
	return moved, nil
}

func (n *Network) policy() *wait.Policy {
	for i := range n.pending {
		if s, ok := n.pending[i].conn.(*socket); !ok || !s.isConnected(n.pending[i].Outgoing) {
			return &n.helped
		}
	}
	return &n.alone
}

// sleep waits on all sockets, or else on one inbox. The limit covers what cannot wake it.
func (n *Network) sleep(limit time.Duration) {
	n.markAwaited(true)
	defer n.markAwaited(false)
	if n.policy() == &n.alone {
		limit = max(limit, wait.MaxSleep)
	}
	if n.sockets.sleep(n.pending, limit) {
		return
	}
	if r, ok := n.pending[0].conn.(*ring); ok {
		r.sleep(&n.pending[0], limit)
	} else {
		time.Sleep(limit)
	}
}

func (n *Network) markAwaited(awaited bool) {
	for i := range n.pending {
		n.awaited[n.pending[i].Peer].Store(awaited)
	}
}

// Flush waits until all that was sent no longer depends on this process. If a peer is lost
// meanwhile, served says whether it may have gone because it had all that it needed.
func (n *Network) Flush(ctx context.Context, served func(peer int, channel Channel) bool) error {
	if n.inboxes == nil {
		return nil
	}
	return n.inboxes.flush(ctx, served)
}

// withRank wraps ErrPeerLost in a RankError for rank.
func withRank(rank int, err error) error {
	if _, named := errors.AsType[*errs.RankError](err); !named && errors.Is(err, errs.ErrPeerLost) {
		return &errs.RankError{Rank: rank, Err: err}
	}
	return err
}
