// Package board is where the ranks of a communicator tell each other what its data
// paths do not: that it has failed, and why, and that a rank has left, and after
// which calls. On one machine it is shared memory; between machines, heartbeats.
package board

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/job"
)

// deathGrace lets a wait finish whose last peer has done its part and exited without Close.
const deathGrace = 100 * time.Millisecond

// Board is one rank's view. Abort and Err may be called at any time, even after Close.
// Its own fields are atomic, and its counts only grow.
type Board struct {
	backing
	rank, ranks int

	collectives    atomic.Uint64
	sent, received []atomic.Uint64 // by peer
	firstDeath     atomic.Pointer[time.Time]
}

// backing is what differs between one machine and several.
type backing interface {
	// Abort fails the board on all ranks. The error names this rank, unless the cause is
	// itself an [*errs.RankError].
	Abort(cause error)
	// Err returns why the board has failed, with class [errs.ErrAborted], or nil.
	Err() error
	// Lost says that a rank has died, gone silent or closed its board.
	Lost(rank int) error
	// Arrive reports whether all ranks reached the barrier before any timed out.
	// Every rank that asks gets the same answer, which between machines is no.
	Arrive(m Barrier, timeout time.Duration) bool
	// Cancel is for a rank that will not arrive at the barrier.
	Cancel(m Barrier)
	// SetQuiet says that, after a failure, this rank touches no more memory.
	SetQuiet()
	Close() error

	isQuiet(rank int) bool
	finalize(with func(peer int) counters)
	// finalCounts returns the rank's last count of calls with this one, once it has finalized.
	finalCounts(rank int) (counters, bool)
	// suspects has at least every rank that is lost or has finalized.
	suspects() []int
}

// counters count one rank's calls that involve one peer.
type counters struct{ Collectives, Sent, Received uint64 }

func (t counters) matches(ours counters) bool {
	return ours.Collectives <= t.Collectives && ours.Sent <= t.Received && ours.Received <= t.Sent
}

// Barrier is a step of teardown that all ranks must take, or none.
type Barrier int

// The barriers.
const (
	Leaving Barrier = iota
	Flushed
	barrierCount
)

// New is collective, with one result for all.
func New(ctx context.Context, group *job.Group, logger *slog.Logger) (b *Board, err error) {
	b = &Board{rank: group.Rank(), ranks: group.Size(), sent: make([]atomic.Uint64, group.Size()), received: make([]atomic.Uint64, group.Size())}
	if group.Machines() > 1 {
		b.backing, err = newNetwork(ctx, group, logger)
	} else {
		b.backing, err = newShared(ctx, group, logger)
	}
	if err != nil {
		return nil, err
	}
	return b, nil
}

// CountCollective notes a call that cannot finish without every rank.
func (b *Board) CountCollective() { b.collectives.Add(1) }

// CountSend notes a message to the peer.
func (b *Board) CountSend(peer int) { b.sent[peer].Add(1) }

// CountReceive notes a message from the peer.
func (b *Board) CountReceive(peer int) { b.received[peer].Add(1) }

func (b *Board) countersWith(peer int) counters {
	return counters{b.collectives.Load(), b.sent[peer].Load(), b.received[peer].Load()}
}

// Finalize says that this rank's calls are done, and that it makes no more. From then
// on it may go without failing the ranks whose calls it has matched.
func (b *Board) Finalize() { b.finalize(b.countersWith) }

var errClosed = errs.New(errs.ErrPeerLost, "has closed the communicator")

// Check fails if the board has, if a rank has died or gone silent, or if one has
// finalized though this one still needs it.
func (b *Board) Check() error {
	if err := b.Err(); err != nil {
		return err
	}
	for _, peer := range b.suspects() {
		lost := b.Lost(peer) // first, since a rank finalizes before it goes
		if theirs, finalized := b.finalCounts(peer); finalized {
			if !theirs.matches(b.countersWith(peer)) {
				return &errs.RankError{Rank: peer, Err: errClosed}
			}
		} else if lost != nil {
			now := time.Now()
			if !b.firstDeath.CompareAndSwap(nil, &now) && now.Sub(*b.firstDeath.Load()) >= deathGrace {
				return lost
			}
		}
	}
	return nil
}

// HasServed reports whether the peer has finalized after matching all this rank's calls so far.
func (b *Board) HasServed(peer int) bool {
	theirs, finalized := b.finalCounts(peer)
	return finalized && theirs.matches(b.countersWith(peer)) && b.Err() == nil
}

// AllQuiet reports whether, after a failure, no rank touches memory any more.
func (b *Board) AllQuiet() bool {
	for peer := range b.ranks {
		if !b.isQuiet(peer) && b.Lost(peer) == nil {
			return false
		}
	}
	return true
}

// causeDelay is how long the loss of a peer waits for the board to give a better cause.
// A rank that fails closes its connections, which peers may see before its report.
const causeDelay = 500 * time.Millisecond

// AwaitCause is for a rank whose data path has lost a peer. It waits a while for
// [Board.Check] to fail, and returns nil if it has not by then, or when ctx ends.
func (b *Board) AwaitCause(ctx context.Context) error {
	_, cause := b.awaitCause(ctx, func() bool { return false })
	return cause
}

// AwaitCauseOrFinalize is [Board.AwaitCause] that also ends once the peer [Board.HasServed].
func (b *Board) AwaitCauseOrFinalize(ctx context.Context, peer int) (served bool, cause error) {
	return b.awaitCause(ctx, func() bool { return b.HasServed(peer) })
}

func (b *Board) awaitCause(ctx context.Context, hasServed func() bool) (served bool, cause error) {
	ctx, cancel := context.WithTimeout(ctx, causeDelay)
	defer cancel()
	_ = wait.Poll(ctx, func() (bool, error) { // on a timeout, both stay unset
		cause = b.Check()
		served = cause == nil && hasServed()
		return served || cause != nil, nil
	})
	return served, cause
}
