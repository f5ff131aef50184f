// Package board is where the ranks of a communicator or segment tell each other what its data
// paths do not: that it has failed, and why, and that a rank has finished. On one machine it is
// shared memory; between machines, notes of the health service.
package board

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/job"
)

// deathGrace lets a wait finish whose last peer has done its part and exited without Close.
const deathGrace = 100 * time.Millisecond

// Board is one rank's view. Abort and Err may be called at any time, even after Close.
type Board struct {
	backing
	ranks      int
	firstDeath atomic.Pointer[time.Time]
}

// backing is what differs between one machine and several.
type backing interface {
	// Abort fails the board on all ranks. The error names this rank, unless the cause is
	// itself an [*errs.RankError].
	Abort(cause error)
	// Err returns why the board has failed, with class [errs.ErrAborted], or nil.
	Err() error
	// View returns the health service's view of the ranks, which is open for as long as the board.
	View() *health.View
	// Lost says that a rank has died, gone silent or closed its board.
	Lost(rank int) error
	// Arrive reports whether all ranks reached the barrier before any timed out.
	// Every rank that asks gets the same answer, which between machines is no.
	Arrive(m Barrier, timeout time.Duration) bool
	// Cancel is for a rank that will not arrive at the barrier.
	Cancel(m Barrier)
	// Finalize says that this rank's calls are done, and that it makes no more. From then on it may go.
	Finalize()
	// SetQuiet says that, after a failure, this rank touches no more memory.
	SetQuiet()
	Close() error

	isQuiet(rank int) bool
	isFinalized(rank int) bool
	failing() bool
	// suspects has at least every rank that is lost.
	suspects() []int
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
func New(ctx context.Context, group *job.Group) (b *Board, err error) {
	b = &Board{ranks: group.Size()}
	if group.Machines() > 1 {
		b.backing, err = newNetwork(ctx, group)
	} else {
		b.backing, err = newShared(ctx, group)
	}
	if err != nil {
		return nil, err
	}
	return b, nil
}

var errClosed = errs.New(errs.ErrPeerLost, "has closed the communicator")

// Check fails if the board has, or if a rank is lost without having finalized.
func (b *Board) Check() error {
	if err := b.Err(); err != nil {
		return err
	}
	for _, peer := range b.suspects() {
		lost := b.Lost(peer) // first, since a rank finalizes before it goes
		if lost == nil || b.isFinalized(peer) || b.failing() {
			continue
		}
		now := time.Now()
		if !b.firstDeath.CompareAndSwap(nil, &now) && now.Sub(*b.firstDeath.Load()) >= deathGrace {
			return lost
		}
	}
	return nil
}

// LatestErr is Err as of all the notes that have come, which the watcher may have yet to read.
func (b *Board) LatestErr() error {
	b.failing()
	return b.Err()
}

// HasServed reports whether the peer has finalized in good order.
func (b *Board) HasServed(peer int) bool { return b.isFinalized(peer) && b.Err() == nil }

// AllQuiet reports whether, after a failure, no rank touches memory any more.
func (b *Board) AllQuiet() bool {
	for peer := range b.ranks {
		if !b.isQuiet(peer) {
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
	_, cause := b.AwaitCauseOr(ctx, func() bool { return false })
	return cause
}

// AwaitCauseOr is [Board.AwaitCause] that also ends once the lost peer turns out to have served this rank.
func (b *Board) AwaitCauseOr(ctx context.Context, hasServed func() bool) (served bool, cause error) {
	ctx, cancel := context.WithTimeout(ctx, causeDelay)
	defer cancel()
	_ = wait.Poll(ctx, func() (bool, error) { // on a timeout, both stay unset
		cause = b.Check()
		served = cause == nil && hasServed()
		return served || cause != nil, nil
	})
	return served, cause
}
