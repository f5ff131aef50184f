// Package symmem is symmetric memory: a buffer on every rank, each mapped into every rank,
// with signals and a barrier to order their use. The ranks are on one machine or, with
// [device.CapFabric], in one NVLink domain.
//
// It hands out spans and moves no data; copy to and from them with the device, or
// compute on their addresses.
//
// A Memory fails as a whole, on all ranks, when a wait can no longer be met because
// a rank is gone, when a barrier is cancelled, when a stream fails with its signals
// or waits pending, or when a rank aborts it. Every wait then ends with the same
// error, of class [errs.ErrAborted], and streams that wait are released and fail.
package symmem

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/job"
)

// MulticastMode says how much a set-up wants a multicast address.
type MulticastMode int

// The modes.
const (
	MulticastAuto     MulticastMode = iota // on all ranks, or on none with a reason
	MulticastOff                           // never
	MulticastRequired                      // the set-up fails without it
)

const (
	defaultChannels = 8
	maxChannels     = 1024
)

// Options tunes a set-up. All ranks must pass the same Channels and Multicast.
type Options struct {
	// Channels is the number of signals from each rank to each (default 8, at most 1024).
	Channels  int
	Multicast MulticastMode
	// Logger, if set, is told of fall-backs.
	Logger *slog.Logger
}

// Memory is one rank's view of symmetric memory.
type Memory struct {
	// The host's signals and waits touch the pad only under a hold on signalling. barrierMu,
	// waitMu and each counter's mu are never held together.

	life        lifetime.Handle
	device      *device.Device
	watch       *job.Watch
	rank, ranks int
	stride      int
	policy      wait.Policy

	// Spans come from these views, which own nothing. Closing them first shows
	// that no work is in flight before anything is freed. remoteViews counts those
	// through which this rank can still write to others, directly or through a borrowed span.
	remoteViews                        atomic.Int32
	local, flat, multicast, signalling *device.Buffer
	multicastSupport                   device.Support
	// apart has a view for each rank in place of flat, on a device that maps them apart.
	apart []*device.Buffer

	pad pad
	// words is the pad as the device sees it; empty if streams go through host functions.
	// Between machines it is the pads of all ranks, padStride apart.
	words     device.Span
	padStride int
	senders
	waiters
	graphs graphs
}

// Rank returns this rank's number.
func (m *Memory) Rank() int { return m.rank }

// Size returns the number of ranks.
func (m *Memory) Size() int { return m.ranks }

// Local returns this rank's own memory, at the address that it was allocated at.
func (m *Memory) Local() device.Span { return m.local.Span() }

// Peer returns a rank's memory, within the flat range if there is one. The span is invalid
// if there is no such rank.
func (m *Memory) Peer(rank int) device.Span {
	if err := m.checkRank(rank); err != nil {
		return device.InvalidSpan(err)
	}
	if m.flat == nil {
		return m.apart[rank].Span()
	}
	return m.Flat().Slice(rank*m.stride, m.Local().Len())
}

// Flat returns one range with rank i's memory at i times [Memory.Stride]. On a device with
// SeparateMappings in its Info the span is invalid, with an error of class [errs.ErrNotSupported].
func (m *Memory) Flat() device.Span {
	if m.flat == nil {
		return device.InvalidSpan(errs.New(errs.ErrNotSupported, "there is no flat range, since the driver maps each rank's memory apart; use Peer"))
	}
	return m.flat.Span()
}

// Stride returns the distance from one rank's memory to the next's in the flat range, or 0 without one.
func (m *Memory) Stride() int { return m.stride }

// MulticastSupported says whether there is a multicast span, or why not. All ranks
// have the same answer.
func (m *Memory) MulticastSupported() device.Support { return m.multicastSupport }

// Multicast returns the span that writes to every rank's memory at once. It is
// invalid, with an error of class [errs.ErrNotSupported], if there is none.
func (m *Memory) Multicast() device.Span {
	if m.multicast == nil {
		return device.InvalidSpan(errs.New(errs.ErrNotSupported, "there is no multicast span: %s", m.multicastSupport.Reason))
	}
	return m.multicast.Span()
}

// Lost returns nil while the rank is there, and an error of class [errs.ErrPeerLost] once it
// has died, has been silent for too long, or has drained or closed its Memory.
func (m *Memory) Lost(rank int) error {
	if err := m.checkRank(rank); err != nil {
		return errs.Wrap("symmem.Lost", "", err)
	}
	if err := m.life.Hold(); err != nil {
		return errs.Wrap("symmem.Lost", "", err)
	}
	defer m.life.Release()
	return m.lost(rank)
}

// MayWrite reports whether the rank can still write to this one's memory. One that is
// lost for its silence can, since it may only be suspended.
func (m *Memory) MayWrite(rank int) bool {
	if m.checkRank(rank) != nil || m.life.Hold() != nil {
		return false
	}
	defer m.life.Release()
	return m.mayWrite(rank)
}

func (m *Memory) mayWrite(rank int) bool {
	view := health.Of(m.watch)
	return m.pad.member(rank).left.Load() == 0 && (view.MayWrite(rank) || m.pad.network != nil && !view.Status(rank).Ended())
}

var errLeft = errs.New(errs.ErrPeerLost, "has closed its symmetric memory")

func (m *Memory) lost(rank int) error {
	if m.pad.member(rank).left.Load() != 0 {
		return &errs.RankError{Rank: rank, Err: errLeft}
	}
	err := m.watch.Lost(rank)
	if err != nil && m.pad.network != nil {
		m.pad.network.receive() // its last signals
	}
	return err
}

// Abort fails the memory on all ranks. The first cause is the one that all see. It
// names this rank, unless it is itself an [*errs.RankError] that names another.
func (m *Memory) Abort(cause error) { m.pad.fail(m.rank, cause) }

// Err returns why the memory has failed, or nil.
func (m *Memory) Err() error { return m.pad.failure() }

// Drain ends this rank's use of the other ranks' memory and of the signals, and
// then waits until every other rank has drained, closed or died. When it returns
// nil, nobody writes to [Memory.Local] any more, so it can be reused or freed.
func (m *Memory) Drain(ctx context.Context) error {
	if err := m.life.Hold(); err != nil {
		return errs.Wrap("symmem.Drain", "", err)
	}
	defer m.life.Release()
	for err := errs.ErrBusy; err != nil; {
		closed := make(chan error, 1)
		go func() { closed <- m.closeViews() }()
		select {
		case <-ctx.Done():
			return errs.Wrap("symmem.Drain", "", ctx.Err())
		case err = <-closed:
			if err != nil && !errors.Is(err, errs.ErrBusy) {
				return errs.Wrap("symmem.Drain", "", err)
			}
		}
	}
	return errs.Wrap("symmem.Drain", "", wait.Poll(ctx, func() (bool, error) {
		if m.remoteViews.Load() > 0 {
			return false, nil
		}
		m.pad.leave(m.rank)
		for rank := range m.ranks {
			if m.mayWrite(rank) {
				return false, nil
			}
		}
		return true, nil
	}))
}

// closeViews closes those of other ranks and of the signals, and then any others.
func (m *Memory) closeViews(others ...*device.Buffer) error {
	for _, view := range slices.Concat(m.apart, []*device.Buffer{m.flat, m.multicast, m.signalling}, others) {
		if view == nil {
			continue
		}
		if err := view.Close(); err != nil {
			return err
		}
	}
	return nil
}

// remoteView returns a view of other ranks' memory. It is a child of the memory, so
// that this rank does not count as gone while anyone has borrowed from it.
func (m *Memory) remoteView(span device.Span) (*device.Buffer, error) {
	view, err := m.device.Borrow(span)
	if err != nil {
		return nil, err
	}
	child := new(lifetime.Handle)
	view.OnRelease(child.Close)
	if err := m.life.Adopt(child, "view"); err != nil {
		return nil, errors.Join(err, view.Close())
	}
	m.remoteViews.Add(1)
	child.Defer(func() error { m.remoteViews.Add(-1); return nil })
	return view, nil
}

func (m *Memory) close() error {
	m.life.Refuse()
	if err := m.closeViews(m.local); err != nil {
		return err
	}
	return m.life.Close()
}

// Close unmaps the other ranks' memory and lets go of this rank's. It waits for no
// other rank: their mappings stay valid, and they may go on writing through them
// unless [Memory.Drain] came first. A failed Close may be tried again.
func (m *Memory) Close() error { return errs.Wrap("symmem.Close", "", m.close()) }

func (m *Memory) checkRank(rank int) error {
	if rank < 0 || rank >= m.ranks {
		return invalid("there is no rank %d among %d", rank, m.ranks)
	}
	return nil
}

func invalid(format string, args ...any) error {
	return errs.New(errs.ErrInvalidArgument, format, args...)
}
