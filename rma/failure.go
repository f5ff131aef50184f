package rma

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
)

var errLeft = errs.New(errs.ErrPeerLost, "has drained or closed its segment")

// errPending is the one refusal that comes after a call's checks.
var errPending = errs.New(errs.ErrBusy, "is still pending on a stream; use that stream, or wait for it")

func errSignalPending(rank int) error {
	return fmt.Errorf("an earlier signal to rank %d %w", rank, errPending)
}

// Abort fails the segment on all ranks. The error names this rank, unless the cause is
// itself an [*errs.RankError] that names another.
func (s *Segment) Abort(cause error) {
	if blame := s.island.blame(); blame != nil {
		cause = blame // it came first, and a stream that it has failed passes it on as this rank's
	}
	s.abort(cause)
}

// abort tells the island before any call here returns. Otherwise this rank might close
// first, and another rank of the island would take that for the cause.
func (s *Segment) abort(cause error) {
	s.board.Abort(cause)
	result := cmp.Or(s.board.Err(), errs.ErrClosed)
	if s.island.Memory != nil {
		s.island.Abort(result)
	}
	s.cancel(result)
}

// Err returns why the segment has failed, or nil.
func (s *Segment) Err() error {
	wait.Synchronize() // a stream asks before it reports its work as done, some of which was a task's
	if err := s.board.Err(); err != nil || s.island.Memory == nil {
		return err
	}
	if blame := s.island.blame(); blame != nil {
		return remoteerr.Aborted(blame)
	}
	return nil
}

// blame returns the island's failure, if it has one, with the rank numbered as in the segment.
func (i *island) blame() *errs.RankError {
	if i.Memory == nil {
		return nil
	}
	if blame, ok := errors.AsType[*errs.RankError](i.Err()); ok && blame.Rank < len(i.islandRanks) {
		return &errs.RankError{Rank: i.islandRanks[blame.Rank], Err: blame.Err}
	}
	return nil
}

// classify returns a call's error for the outcome of its work with a rank. All but a
// refusal and the end of its context fail the segment.
func (s *Segment) classify(ctx context.Context, rank int, err error) error {
	switch {
	case err == nil || errors.Is(err, errPending):
		return err
	case ctx.Err() != nil && (errors.Is(err, ctx.Err()) || errors.Is(err, context.Cause(ctx))):
		return wait.Ended(ctx, fmt.Errorf("%w, waiting for rank %d", context.Cause(ctx), rank))
	default:
		s.fail(rank, err)
		return context.Cause(s.alive)
	}
}

// fail aborts the segment for work with a rank that has gone wrong.
func (s *Segment) fail(rank int, err error) {
	fromIsland := s.island.blame()
	if fromIsland == nil && !errors.Is(err, errs.ErrPeerLost) && !errors.Is(err, errs.ErrStaleKey) {
		s.Abort(err)
		return
	}
	blame := cmp.Or(fromIsland, &errs.RankError{Rank: rank, Err: err})
	served, better := s.board.AwaitCauseOr(context.Background(), func() bool { return s.board.HasServed(blame.Rank) })
	if served {
		blame = &errs.RankError{Rank: blame.Rank, Err: errLeft}
	}
	s.abort(cmp.Or(better, error(blame)))
}

// watch has a failure end every wait, in a call or not, and releases the memory of peers that close.
func (s *Segment) watch(view *health.View) (stop func()) {
	var checking health.Task // a check may wait for the device, or for the cause of a loss
	closeMesh := sync.OnceFunc(func() {
		if s.network.mesh != nil {
			_ = s.network.mesh.Close() // fails what is pending; the segment's Close tries again
		}
	})
	check := func() {
		s.endQueuedCopies(false)
		if s.alive.Err() == nil {
			s.check()
		}
		if s.alive.Err() != nil {
			closeMesh()
		}
	}
	stopWaking := context.AfterFunc(s.alive, view.Wake)
	unsubscribe := view.Watch(func() { checking.Try(check) })
	return func() { stopWaking(); unsubscribe(); checking.Wait() }
}

func (s *Segment) check() {
	if err := cmp.Or(s.board.Check(), s.device.Err()); err != nil {
		s.abort(err)
		return
	}
	if s.network.mesh != nil {
		if err := s.network.mesh.Starved(); err != nil {
			s.abort(err)
			return
		}
	}
	if blame := s.island.blame(); blame != nil {
		s.fail(blame.Rank, blame.Err)
		return
	}
	// Nobody need be waiting for a put here, while its target waits for the signal.
	for rank := range s.peers {
		if p := &s.peers[rank]; p.posted.Load() > p.completed.Load() {
			if err := p.routed.progress(); err != nil {
				s.fail(rank, err)
				return
			}
		}
	}
}
