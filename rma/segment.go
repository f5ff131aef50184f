package rma

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/cluster/health/board"
	"github.com/halyard/halyard/p2p"
)

// Segment is one rank's view of memory that every rank of a group has registered.
type Segment struct {
	// Lock order: queue.placing, then staging.mu. The mu of queues, a routedPeer, a flatPeer or its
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

// Staged reports whether this rank's GPU makes copies for package p2p, so that calls on a
// stream wait on the host; see the package's section on order.
func (s *Segment) Staged() bool { return s.network.staged }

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
	if err := refuseCapture(stream); err != nil {
		return nil, err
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
