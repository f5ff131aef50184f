package board

import (
	"context"
	"errors"
	"log/slog"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/symmem"
)

// shared is the board of one machine. It takes no lock.
type shared struct {
	*symmem.Memory
	view   *health.View
	states []*rankState
	all    []int
}

// rankState is the state that one rank publishes.
type rankState struct {
	finalized, quiet atomic.Bool
	arrivals         [barrierCount]atomic.Uint32 // rank 0's serve all
}

// cancelled is set in a barrier's arrivals by a rank that waits no longer.
const cancelled = 1 << 31

// AllocShared gives each rank of one machine size bytes of zeroed host memory, which all of them map.
func AllocShared(ctx context.Context, group *job.Group, size int, logger *slog.Logger) (*symmem.Memory, error) {
	cpu, err := device.Open(host.Name, 0, device.Options{})
	if result := group.Vote(ctx, err); result != nil {
		if err == nil {
			result = errors.Join(result, cpu.Close())
		}
		return nil, result
	}
	memory, err := symmem.Alloc(ctx, group, cpu, size, symmem.Options{Channels: 1, Multicast: symmem.MulticastOff, Logger: logger})
	if closeErr := cpu.Close(); err != nil { // otherwise it goes with the memory, which reports any failure
		return nil, errors.Join(err, closeErr)
	}
	return memory, nil // a new memfd is all zeros
}

func newShared(ctx context.Context, group *job.Group, logger *slog.Logger) (backing, error) {
	memory, err := AllocShared(ctx, group, int(unsafe.Sizeof(rankState{})), logger)
	if err != nil {
		return nil, err
	}
	s := &shared{Memory: memory, view: health.Of(group)}
	for rank := range group.Size() {
		s.states, s.all = append(s.states, (*rankState)(memory.Peer(rank).UnsafePointer())), append(s.all, rank)
	}
	return s, nil
}

func (s *shared) View() *health.View { return s.view }

func (s *shared) Finalize() { s.states[s.Rank()].finalized.Store(true) }

func (s *shared) isFinalized(rank int) bool { return s.states[rank].finalized.Load() }

func (*shared) failing() bool { return false }

func (s *shared) suspects() []int { return s.all }

func (s *shared) SetQuiet() { s.states[s.Rank()].quiet.Store(true) }

func (s *shared) isQuiet(rank int) bool { return s.states[rank].quiet.Load() || !s.MayWrite(rank) }

func (s *shared) Arrive(m Barrier, timeout time.Duration) bool {
	arrivals, all := &s.states[0].arrivals[m], uint32(len(s.states))
	arrivals.Add(1)
	wait.AtMost(timeout, func() bool { return arrivals.Load() >= all })
	for seen := arrivals.Load(); seen < all && !arrivals.CompareAndSwap(seen, seen|cancelled); {
		seen = arrivals.Load()
	}
	return arrivals.Load() == all
}

func (s *shared) Cancel(m Barrier) { s.states[0].arrivals[m].Or(cancelled) }
