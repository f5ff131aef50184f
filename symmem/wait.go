package symmem

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
)

// awaited is a total that each of a range of ranks must reach on a channel.
type awaited struct {
	channel, first, last int
	total                uint64
}

// waiters keeps the waits that a device carries out. Those cannot be cancelled, so
// the health service's watcher releases them after a failure.
type waiters struct {
	waitMu       sync.Mutex
	pending      []streamWait
	anyPending   atomic.Bool
	checking     health.Task
	stopWatching func() // nil until a stream first waits
}

type streamWait struct {
	awaited
	stream *device.Stream
}

func (m *Memory) await(ctx context.Context, w awaited, stream *device.Stream) error {
	switch {
	case stream == nil || m.device.IsServing():
		return m.awaitHere(ctx, w)
	case ctx.Err() != nil:
		return ctx.Err()
	case m.words.Len() == 0:
		return stream.HostFunc(func(ctx context.Context) error { return m.awaitHere(ctx, w) })
	}
	m.monitor(streamWait{w, stream})
	for peer := w.first; peer <= w.last; peer++ {
		if err := stream.WaitValue(m.word(m.rank, m.rank, peer, w.channel), w.total); err != nil {
			return err
		}
	}
	return nil
}

func (m *Memory) awaitHere(ctx context.Context, w awaited) error {
	for spinner := m.policy.Spinner(); !m.met(&w); {
		if spinner.Spin() {
			continue
		}
		if err := m.failIfPeerLost(w); err != nil {
			return err
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if m.pad.network != nil {
			m.pad.network.sleep(w, spinner.SleepTime())
		} else {
			m.pad.member(m.rank).sleepers.Sleep(m.pad.signal(m.rank, w.first, w.channel), w.total, spinner.SleepTime())
		}
	}
	return m.pad.failureWhileHeld() // a failure stores the awaited totals, to release streams
}

// met drops the ranks that have arrived from the front of w, and says whether all have.
func (m *Memory) met(w *awaited) bool {
	for w.first <= w.last && m.arrived(*w, w.first) {
		w.first++
	}
	return w.first > w.last
}

func (m *Memory) arrived(w awaited, peer int) bool {
	return wait.Reached(m.pad.signal(m.rank, peer, w.channel).Load(), w.total)
}

// failIfPeerLost fails the memory if a rank is gone without its signal, and returns
// any failure.
func (m *Memory) failIfPeerLost(w awaited) error {
	for peer := w.first; peer <= w.last; peer++ {
		if m.arrived(w, peer) {
			continue
		}
		// It may have signalled just before it went, so look once more.
		if err := m.lost(peer); err != nil && !m.arrived(w, peer) {
			m.Abort(err)
		}
	}
	return m.Err()
}

// monitor checks the wait periodically until it is met.
func (m *Memory) monitor(w streamWait) {
	m.waitMu.Lock()
	defer m.waitMu.Unlock()
	if len(m.pending) == 0 {
		// A device that sleeps on a signal cannot announce it, so senders always wake us.
		m.pad.member(m.rank).sleepers.Add(1)
	}
	m.pending = append(m.pending, w)
	m.anyPending.Store(true)
	m.startMonitoring()
}

// startMonitoring does nothing the second time. The caller holds waitMu.
func (m *Memory) startMonitoring() {
	if m.stopWatching != nil {
		return
	}
	check := func() {
		m.checkPending()
		m.checkReplays()
	}
	m.stopWatching = health.Of(m.watch).Watch(func() {
		if m.anyPending.Load() || m.graphs.live.Load() > 0 {
			m.checking.Try(check)
		}
	})
}

// stopMonitoring follows the last wait on a stream.
func (m *Memory) stopMonitoring() {
	if m.stopWatching != nil {
		m.stopWatching()
		m.checking.Wait()
	}
}

// checkPending looks at every pending wait.
func (m *Memory) checkPending() {
	m.waitMu.Lock()
	defer m.waitMu.Unlock()
	if m.Err() == nil {
		m.pending = slices.DeleteFunc(m.pending, func(w streamWait) bool { return m.met(&w.awaited) })
	}
	for _, w := range m.pending {
		if err := m.failIfPeerLost(w.awaited); err != nil && m.pad.allInformed() {
			m.release(w)
		}
	}
	if len(m.pending) == 0 && m.anyPending.Swap(false) {
		m.pad.member(m.rank).sleepers.Add(-1)
	}
}

// release fails the stream and then stores the totals that it waits for. A rank that
// is still alive may overwrite them, so this is repeated until the memory is closed.
func (m *Memory) release(w streamWait) {
	_ = w.stream.Err() // asking makes the stream see our failure, before it moves on
	for peer := w.first; peer <= w.last; peer++ {
		if signal := m.pad.signal(m.rank, peer, w.channel); !m.arrived(w.awaited, peer) {
			signal.Store(w.total)
			wait.Wake(signal)
		}
	}
}
