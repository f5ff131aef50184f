package symmem

import (
	"cmp"
	"context"
	"sync"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
)

// senders is the sending side of the signals. A signal has one writer, which stores
// its running total, so no atomic add has to cross between devices.
type senders struct {
	barrierMu sync.Mutex // stands for the locks of the barrier's channel
	sent      []sending  // by receiver and channel
}

type sending struct {
	// Each has its own lock, since a stream's signal may block in the driver until
	// another has been sent.
	mu     sync.Mutex
	total  uint64
	stream *device.Stream // that stores the total, or nil for the host
}

// Signal adds to the counter that the peer keeps for this rank on the channel.
// Whoever sees the sum also sees this goroutine's earlier writes or, with a stream,
// the stream's earlier work. While one stream's signal is pending, one from
// elsewhere to the same counter is refused with [errs.ErrBusy].
func (m *Memory) Signal(peer, channel int, add uint64, stream *device.Stream) error {
	return errs.Wrap("symmem.Signal", "", m.useChannel(peer, channel, stream, func() error {
		if err := awaitTrailing(context.Background(), stream); err != nil {
			return err
		}
		s := m.sending(peer, channel)
		s.mu.Lock()
		defer s.mu.Unlock()
		if err := m.checkWriter(peer, channel, stream); err != nil {
			return err
		}
		return m.send(peer, channel, add, stream)
	}))
}

// WaitValue returns when the peer's signals on the channel add up to total. With a
// stream it returns at once, unless [device.Device.IsServing], and the stream waits. If ctx ends, only the wait does.
// On a GPU, queue a signal from the same device and process before the wait for it.
// Totals wrap around, so one that is 2⁶³ or more ahead counts as passed.
func (m *Memory) WaitValue(ctx context.Context, peer, channel int, total uint64, stream *device.Stream) error {
	return errs.Wrap("symmem.WaitValue", "", m.useChannel(peer, channel, stream, func() error {
		return m.await(ctx, awaited{channel: channel, first: peer, last: peer, total: total}, stream)
	}))
}

// Barrier returns when every rank has come to it, and then sees their earlier
// writes. With a stream it returns at once, and the stream takes part. A barrier
// that is cancelled after it began fails the memory.
//
// It can be captured into a graph, and then meets only captured barriers. Their replays must not overlap.
func (m *Memory) Barrier(ctx context.Context, stream *device.Stream) error {
	if stream != nil {
		if capture, err := stream.Capture(); err != nil {
			return errs.Wrap("symmem.Barrier", "", err)
		} else if capture != nil {
			return errs.Wrap("symmem.Barrier", "", m.captureBarrier(ctx, stream, capture))
		}
	}
	return errs.Wrap("symmem.Barrier", "", m.use(stream, func() error {
		if err := cmp.Or(ctx.Err(), awaitTrailing(ctx, stream)); err != nil {
			return err
		}
		count, began, err := m.enterBarrier(stream)
		if err == nil {
			err = m.await(ctx, awaited{channel: m.pad.channels, last: m.ranks - 1, total: count}, stream)
		}
		if err != nil && began {
			m.Abort(err)
			return wait.Ended(ctx, m.Err())
		}
		return err
	}))
}

func awaitTrailing(ctx context.Context, stream *device.Stream) error {
	if stream == nil {
		return nil
	}
	return stream.AwaitTrailing(ctx)
}

func (m *Memory) enterBarrier(stream *device.Stream) (count uint64, began bool, err error) {
	channel := m.pad.channels
	m.barrierMu.Lock()
	defer m.barrierMu.Unlock()
	for peer := range m.ranks {
		if err := m.checkWriter(peer, channel, stream); err != nil {
			return 0, false, err
		}
	}
	for peer := 0; peer < m.ranks && err == nil; peer++ {
		err = m.send(peer, channel, 1, stream)
	}
	return m.sending(m.rank, channel).total, true, err
}

func (m *Memory) useChannel(peer, channel int, stream *device.Stream, call func() error) error {
	if err := m.checkRank(peer); err != nil {
		return err
	}
	if channel < 0 || channel >= m.pad.channels {
		return invalid("there is no channel %d among %d", channel, m.pad.channels)
	}
	return m.use(stream, call)
}

// use runs call while the pad is in place, and keeps it so for what call queues.
func (m *Memory) use(stream *device.Stream, call func() error) error {
	return m.withPad(stream, func() error {
		if stream == nil {
			return call()
		}
		return stream.Submit(m, []device.Span{m.signalling.Span()}, call)
	})
}

func (m *Memory) withPad(stream *device.Stream, call func() error) error {
	// One hold is enough, since Close begins with the views.
	signalling := m.signalling.Span()
	if m.life.Closed() || signalling.Hold() != nil {
		return cmp.Or(m.life.Err(), errs.New(errs.ErrClosed, "the symmetric memory is drained"))
	}
	defer signalling.Release()
	if err := m.pad.failureWhileHeld(); err != nil {
		return err
	}
	if stream != nil && stream.Device() != m.device {
		return invalid("the stream belongs to another open device")
	}
	return call()
}

func (m *Memory) sending(peer, channel int) *sending { return &m.sent[peer*(m.pad.channels+1)+channel] }

// checkWriter keeps a total from being overwritten by an older one that is still queued.
func (m *Memory) checkWriter(peer, channel int, stream *device.Stream) error {
	s := m.sending(peer, channel)
	if s.stream != nil && s.stream != stream && m.pad.signal(peer, m.rank, channel).Load() != s.total {
		return errs.New(errs.ErrBusy, "an earlier signal to rank %d is still pending on a stream; use that stream, or wait for it", peer)
	}
	return nil
}

func (m *Memory) send(peer, channel int, add uint64, stream *device.Stream) (err error) {
	s := m.sending(peer, channel)
	total := s.total + add
	switch {
	case add == 0:
		return nil
	case stream == nil:
		m.store(peer, channel, total)
	case m.words.Len() > 0:
		err = m.queueStore(peer, channel, total, stream)
	default:
		err = stream.HostFunc(func(context.Context) error { m.store(peer, channel, total); return nil })
	}
	if err == nil {
		s.total, s.stream = total, stream
	}
	return err
}

// word returns a signal as the device sees it, in the pad that the owner reads.
func (m *Memory) word(owner, receiver, sender, channel int) device.Span {
	return m.words.Slice(owner*m.padStride+m.pad.signalOffset(receiver, sender, channel), 8)
}

func (m *Memory) queueStore(peer, channel int, total uint64, stream *device.Stream) error {
	err := stream.WriteValue(m.word(peer, peer, m.rank, channel), total)
	if err != nil || m.pad.network == nil || peer == m.rank {
		return err
	}
	err = stream.WriteValue(m.word(m.rank, peer, m.rank, channel), total)
	if err != nil {
		m.Abort(err) // the signal can be neither taken back nor followed
	}
	return err
}

func (m *Memory) store(peer, channel int, total uint64) {
	if m.pad.network != nil {
		m.pad.network.store(peer, channel, total)
		return
	}
	signal := m.pad.signal(peer, m.rank, channel)
	signal.Store(total)
	m.pad.member(peer).sleepers.Wake(signal)
}
