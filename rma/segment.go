package rma

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health/board"
	"github.com/halyard/halyard/p2p"
)

// Segment is one rank's view of memory that every rank of a group has registered.
type Segment struct {
	// Lock order: queue.placing, then queues.mu. The mu of a routedPeer, a flatPeer or its
	// queuedCopies is held with no other lock of this package.

	life lifetime.Handle
	// calls is held by each call, and by each operation that waits on a stream for the host.
	calls lifetime.Holds

	device         *device.Device
	local          *device.Buffer
	rank, channels int
	peers          []peer

	island  island
	network network
	board   *board.Board

	// alive ends when this rank learns that the segment has failed.
	alive      context.Context
	cancel     context.CancelCauseFunc
	finalizing sync.Once
}

// peer is what this rank knows of one rank. Either flat or routed is set.
type peer struct {
	size   int
	reason string // for its route
	flat   *flatPeer
	routed *routedPeer
	// These count the host's operations. A flat one is complete once it is posted.
	posted, completed atomic.Uint64
}

// Rank returns this rank's number.
func (s *Segment) Rank() int { return s.rank }

// Size returns the number of ranks.
func (s *Segment) Size() int { return len(s.peers) }

// Local returns this rank's part of the segment.
func (s *Segment) Local() device.Span { return s.local.Span() }

// Len returns the size of a rank's part, or 0 if there is no such rank.
func (s *Segment) Len(rank int) int {
	if s.checkRank(rank) != nil {
		return 0
	}
	return s.peers[rank].size
}

// Route says how this rank reaches another, and why.
type Route struct {
	// Flat is set if the rank's memory is in this rank's flat map. Otherwise package p2p carries the data.
	Flat bool
	// Transport is p2p's, and [p2p.SHM] for the flat map.
	Transport p2p.Transport
	Reason    string
}

// Route says how a rank is reached, and connects to it if that takes a connection.
// Other calls connect by themselves.
func (s *Segment) Route(ctx context.Context, rank int) (Route, error) {
	p, err := s.enter(ctx, rank, nil)
	if err != nil {
		return Route{}, errs.Wrap("rma.Route", "", err)
	}
	defer s.calls.Release()
	if p.flat != nil {
		return Route{Flat: true, Transport: p2p.SHM, Reason: p.reason}, nil
	}
	transport, err := p.routed.connect(ctx)
	if err != nil {
		return Route{}, errs.Wrap("rma.Route", "", s.classify(ctx, rank, err))
	}
	return Route{Transport: transport, Reason: p.reason}, nil
}

// enter makes the checks that all calls share. Unless it fails, it holds s.calls.
func (s *Segment) enter(ctx context.Context, rank int, stream *device.Stream) (*peer, error) {
	if err := s.checkRank(rank); err != nil {
		return nil, err
	}
	if stream != nil && stream.Device() != s.device {
		return nil, invalid("the stream belongs to another open device")
	}
	if err := s.hold(); err != nil {
		return nil, err
	}
	err := ctx.Err()
	if s.alive.Err() != nil {
		err = context.Cause(s.alive)
	}
	if err != nil {
		s.calls.Release()
		return nil, err
	}
	return &s.peers[rank], nil
}

var errDrained = errs.New(errs.ErrClosed, "the segment is drained")

func (s *Segment) hold() error {
	err := s.calls.Hold()
	if err != nil && s.life.Closed() {
		return s.life.Err()
	}
	return err
}

func (s *Segment) checkRank(rank int) error {
	if rank < 0 || rank >= len(s.peers) {
		return invalid("there is no rank %d among %d", rank, len(s.peers))
	}
	return nil
}

func (s *Segment) checkChannel(channel int) error {
	if channel < 0 || channel >= s.channels {
		return invalid("there is no channel %d among %d", channel, s.channels)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return errs.New(errs.ErrInvalidArgument, format, args...)
}

// Drain refuses new calls on this rank, completes its operations, and then waits until
// every other rank has drained, closed or died. Until then they can still put and get
// here. When it returns nil nobody writes to [Segment.Local] any more, so it can be
// reused or freed. It serves a failed segment too, and leaves the failure to [Segment.Err].
func (s *Segment) Drain(ctx context.Context) error { return errs.Wrap("rma.Drain", "", s.drain(ctx)) }

func (s *Segment) drain(ctx context.Context) error {
	if err := s.life.Hold(); err != nil {
		return err
	}
	defer s.life.Release()
	if err := s.finish(ctx); err != nil {
		return err
	}
	if s.island.Memory != nil {
		s.endQueuedCopies(true)
		if err := s.island.Drain(ctx); err != nil {
			return err
		}
	}
	next := 0
	err := wait.Poll(ctx, func() (bool, error) {
		for next < len(s.peers) && s.board.HasServed(next) {
			next++
		}
		return next == len(s.peers) || s.alive.Err() != nil, nil
	})
	for _, region := range [...]*p2p.Region{s.network.data, s.network.signals} {
		if err == nil && region != nil {
			err = region.Drain(ctx)
		}
	}
	return err
}

// finish ends this rank's use of the network, and tells the others that no more will come.
func (s *Segment) finish(ctx context.Context) error {
	s.calls.Refuse(errDrained)
	if err := s.calls.Wait(ctx); err != nil {
		return err
	}
	for rank := range s.peers {
		if p := &s.peers[rank]; p.routed != nil && s.alive.Err() == nil {
			err := s.classify(ctx, rank, p.routed.await(ctx, &p.completed, p.posted.Load()))
			if err != nil && s.alive.Err() == nil {
				return err
			}
		}
	}
	s.finalizing.Do(s.board.Finalize)
	return nil
}

// Close completes this rank's operations and lets go of the memory. It waits for no other
// rank's call, and after nil no rank touches the memory: a later put or get fails the
// segment. To serve what other ranks have yet to post, call [Segment.Drain] first. If work
// is still in flight after the device's CloseTimeout, Close returns [errs.ErrBusy] and may
// be tried again. A failed segment closes without an error; [Segment.Err] tells of it,
// even afterwards.
func (s *Segment) Close() error { return errs.Wrap("rma.Close", "", s.life.Close()) }
