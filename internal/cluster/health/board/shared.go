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
	"github.com/halyard/halyard/job"
	"github.com/halyard/halyard/symmem"
)

// shared is the board of one machine.
type shared struct {
	*symmem.Memory
	posts []*post
	all   []int
}

// post is what one rank says of itself. Its tallies, one for each peer, follow it.
type post struct {
	finalized, quiet atomic.Bool
	arrivals         [meetings]atomic.Uint32 // rank 0's serve all
}

// calledOff is set in a meeting's arrivals by a rank that waits no longer.
const calledOff = 1 << 31

// AllocShared gives each rank of one machine size bytes of zeroed host memory, which all of them map.
func AllocShared(ctx context.Context, group *job.Group, size int, logger *slog.Logger) (*symmem.Memory, error) {
	cpu, err := device.Open(host.Name, 0, device.Options{})
	if verdict := group.Vote(ctx, err); verdict != nil {
		if err == nil {
			verdict = errors.Join(verdict, cpu.Close())
		}
		return nil, verdict
	}
	memory, err := symmem.Alloc(ctx, group, cpu, size, symmem.Options{Channels: 1, Multicast: symmem.MulticastOff, Logger: logger})
	if closeErr := cpu.Close(); err != nil { // otherwise it goes with the memory, which reports any failure
		return nil, errors.Join(err, closeErr)
	}
	return memory, nil // a new memfd is all zeros
}

func newShared(ctx context.Context, group *job.Group, logger *slog.Logger) (medium, error) {
	size := int(unsafe.Sizeof(post{})) + group.Size()*int(unsafe.Sizeof(tally{}))
	memory, err := AllocShared(ctx, group, size, logger)
	if err != nil {
		return nil, err
	}
	s := &shared{Memory: memory}
	for rank := range group.Size() {
		s.posts, s.all = append(s.posts, (*post)(memory.Peer(rank).UnsafePointer())), append(s.all, rank)
	}
	return s, nil
}

func (s *shared) tallies(rank int) []tally {
	return unsafe.Slice((*tally)(unsafe.Add(unsafe.Pointer(s.posts[rank]), unsafe.Sizeof(post{}))), len(s.posts))
}

func (s *shared) finalize(with func(peer int) tally) {
	for peer := range s.posts {
		s.tallies(s.Rank())[peer] = with(peer)
	}
	s.posts[s.Rank()].finalized.Store(true)
}

func (s *shared) farewell(rank int) (tally, bool) {
	if !s.posts[rank].finalized.Load() {
		return tally{}, false
	}
	return s.tallies(rank)[s.Rank()], true
}

func (s *shared) suspects() []int { return s.all }

func (s *shared) SetQuiet() { s.posts[s.Rank()].quiet.Store(true) }

func (s *shared) isQuiet(rank int) bool { return s.posts[rank].quiet.Load() }

func (s *shared) Attend(m Meeting, patience time.Duration) bool {
	arrivals, all := &s.posts[0].arrivals[m], uint32(len(s.posts))
	arrivals.Add(1)
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	err := wait.Poll(ctx, func() (bool, error) { return arrivals.Load() >= all, nil })
	for err != nil {
		if seen := arrivals.Load(); seen >= all || arrivals.CompareAndSwap(seen, seen|calledOff) {
			break
		}
	}
	return arrivals.Load() == all
}

func (s *shared) CallOff(m Meeting) { s.posts[0].arrivals[m].Or(calledOff) }
