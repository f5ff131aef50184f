package board

import (
	"context"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
	"github.com/halyard/halyard/job"
)

// shared is the board of one machine. It takes no lock. Abort and Err hold users while they touch the memory.
type shared struct {
	life   lifetime.Handle
	users  lifetime.Holds
	view   *health.View
	head   *head
	states []rankState
	all    []int

	first remoteerr.First
}

// head starts the shared memory. A rankState for each rank follows it.
type head struct {
	failedBy atomic.Uint32 // 1 + the rank whose report counts, or 0
	arrivals [barrierCount]atomic.Uint32
	_        uint32
}

// rankState is the state that one rank publishes.
type rankState struct {
	finalized, quiet, closed atomic.Bool

	report remoteerr.Report
}

// cancelled is set in a barrier's arrivals by a rank that waits no longer.
const cancelled = 1 << 31

func newShared(ctx context.Context, group *job.Group) (backing, error) {
	s := &shared{view: health.Of(group)}
	s.life.Init("board", 0)
	size := int(unsafe.Sizeof(head{})) + group.Size()*int(unsafe.Sizeof(rankState{}))
	var mine job.Parcel
	watch, err := group.Watch() // which keeps the view open
	if err == nil {
		s.life.Defer(watch.Close)
	}
	if err == nil && group.Rank() == 0 {
		mine.File, err = sys.NewMemory(size)
		defer sys.CloseFiles(mine.File)
	}
	parcels, err := group.Exchange(ctx, "board", mine, err)
	if err != nil {
		return nil, s.life.Fail(err)
	}
	defer sys.CloseFiles(parcels[0].File)
	mapped, err := sys.MapMemory(parcels[0].File, size)
	if err == nil {
		s.life.Defer(func() error { return sys.Error("munmap", unix.Munmap(mapped)) })
	}
	if err := group.Vote(ctx, err); err != nil {
		return nil, s.life.Fail(err)
	}
	s.head = (*head)(unsafe.Pointer(&mapped[0]))
	s.states = unsafe.Slice((*rankState)(unsafe.Pointer(&mapped[unsafe.Sizeof(head{})])), group.Size())
	for rank := range s.states {
		s.all = append(s.all, rank)
	}
	s.life.Defer(s.leave)
	return s, nil
}

func (s *shared) leave() error {
	_ = s.Err() // so that it is kept
	s.users.Drain(errs.ErrClosed)
	s.own().closed.Store(true)
	return nil
}

func (s *shared) Close() error { return s.life.Close() }

func (s *shared) View() *health.View { return s.view }

func (s *shared) own() *rankState { return &s.states[s.view.Rank()] }

func (s *shared) Abort(cause error) {
	if s.users.Hold() != nil {
		return
	}
	defer s.users.Release()
	s.first.Publish(&s.head.failedBy, &s.own().report, s.view.Rank(), len(s.states), cause)
}

func (s *shared) Err() error {
	if s.first.Err() == nil && s.users.Hold() == nil {
		if by := int(s.head.failedBy.Load()); by != 0 {
			s.first.Adopt(&s.states[(by-1)%len(s.states)].report)
		}
		s.users.Release()
	}
	return s.first.Err()
}

func (s *shared) Lost(rank int) error {
	if s.states[rank].closed.Load() {
		return s.view.Blame(rank, errClosed)
	}
	return s.view.Lost(rank)
}

func (s *shared) Finalize() { s.own().finalized.Store(true) }

func (s *shared) isFinalized(rank int) bool { return s.states[rank].finalized.Load() }

func (*shared) failing() bool { return false }

func (s *shared) suspects() []int { return s.all }

func (s *shared) SetQuiet() { s.own().quiet.Store(true) }

func (s *shared) isQuiet(rank int) bool {
	return s.states[rank].quiet.Load() || s.states[rank].closed.Load() || !s.view.MayWrite(rank)
}

func (s *shared) Arrive(m Barrier, timeout time.Duration) bool {
	arrivals, all := &s.head.arrivals[m], uint32(len(s.states))
	arrivals.Add(1)
	wait.AtMost(timeout, func() bool { return arrivals.Load() >= all })
	for seen := arrivals.Load(); seen < all && !arrivals.CompareAndSwap(seen, seen|cancelled); {
		seen = arrivals.Load()
	}
	return arrivals.Load() == all
}

func (s *shared) Cancel(m Barrier) { s.head.arrivals[m].Or(cancelled) }
