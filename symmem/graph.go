package symmem

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

// A graph's values are fixed, so a captured barrier cannot count. Its ranks form a tree, and pass
// flags that their receivers clear: up when a subtree has arrived, and down when all have. A rank's
// own flag is 0 just while it is inside.
const (
	fanIn = 4
	// replayGrace is how long a barrier may still take once a rank is gone that has perhaps passed it.
	replayGrace = time.Second
	// After a failure, flags are raised this often, until none has been cleared for so many times.
	raiseEvery, raisesUntilIdle = 100 * time.Microsecond, 20
)

// graphs is the live graphs that hold a barrier.
type graphs struct {
	captures   sync.Map // the stream that has the barriers, by capture
	live       atomic.Int32
	stream     atomic.Pointer[device.Stream] // of the latest replay that Halyard has made
	stuckSince time.Time                     // the monitor's own
}

func (m *Memory) children() (ranks []int) {
	for child := fanIn*m.rank + 1; child <= fanIn*(m.rank+1) && child < m.ranks; child++ {
		ranks = append(ranks, child)
	}
	return ranks
}

func (m *Memory) treeWord(receiver, sender int) *atomic.Uint64 {
	return m.pad.signal(receiver, sender, m.pad.channels+1)
}

func (m *Memory) treeSpan(receiver, sender int) device.Span {
	return m.word(receiver, receiver, sender, m.pad.channels+1)
}

func (m *Memory) captureBarrier(ctx context.Context, stream *device.Stream, capture *device.Capture) error {
	return m.withPad(stream, func() error {
		if err := cmp.Or(ctx.Err(), m.checkReplayable()); err != nil {
			return err
		}
		if err := m.attach(capture, stream); err != nil {
			return err
		}
		if err := m.queueTreeBarrier(stream); err != nil {
			m.Abort(err) // the graph has half a barrier
			return m.Err()
		}
		return nil
	})
}

func (m *Memory) checkReplayable() error {
	switch {
	case m.words.Len() == 0:
		return errs.New(errs.ErrNotSupported, "a barrier cannot be in a graph here: without stream values it needs a host function")
	case m.device.Info().UncapturedValues:
		return errs.New(errs.ErrNotSupported, "a barrier cannot be in a graph here: the driver does not capture stream values")
	case m.device.IsServing():
		return errs.New(errs.ErrNotSupported, "a barrier cannot be in a graph while the device serves other ranks, for which no stream may wait")
	default:
		return nil
	}
}

func (m *Memory) attach(capture *device.Capture, stream *device.Stream) error {
	if err := capture.Hold(m.signalling.Span()); err != nil {
		return err
	}
	if first, known := m.graphs.captures.LoadOrStore(capture, stream.DriverStream()); known {
		if first != stream.DriverStream() {
			return errs.New(errs.ErrNotSupported, "a graph's barriers of one memory must be captured on one stream, or they could run side by side")
		}
		return nil
	}
	m.graphs.live.Add(1)
	part := &graph{m, capture}
	if err := capture.Attach(part); err != nil {
		part.Release()
		return err
	}
	m.waitMu.Lock()
	defer m.waitMu.Unlock()
	m.startMonitoring()
	return nil
}

func (m *Memory) queueTreeBarrier(stream *device.Stream) (err error) {
	queue := func(call func(device.Span, uint64) error, receiver, sender int, value uint64) {
		if err == nil {
			err = call(m.treeSpan(receiver, sender), value)
		}
	}
	queue(stream.WriteValue, m.rank, m.rank, 0)
	for _, child := range m.children() {
		queue(stream.WaitValue, m.rank, child, 1)
		queue(stream.WriteValue, m.rank, child, 0)
	}
	if m.rank == 0 {
		queue(stream.WriteValue, m.rank, m.rank, 1)
	} else {
		queue(stream.WriteValue, (m.rank-1)/fanIn, m.rank, 1)
		queue(stream.WaitValue, m.rank, m.rank, 1)
	}
	for _, child := range m.children() {
		queue(stream.WriteValue, child, child, 1)
	}
	return err
}

// checkReplays fails the memory if this rank is stuck in a captured barrier, and releases it after any failure.
func (m *Memory) checkReplays() {
	if m.graphs.live.Load() == 0 {
		return
	}
	if m.Err() == nil {
		m.failIfStuck()
	}
	if m.Err() == nil || !m.pad.allInformed() {
		return
	}
	if stream := m.graphs.stream.Load(); stream != nil {
		_ = stream.Err() // asking makes the stream see our failure, before it moves on
	}
	for left := 1; left > 0; left-- {
		if m.raiseFlags() {
			left = raisesUntilIdle // more replays may be queued
		}
		time.Sleep(raiseEvery)
	}
}

func (m *Memory) failIfStuck() {
	var lost error
	for _, find := range [...]func(int) error{m.watch.Lost, m.lost} { // a rank may have closed because another died
		for peer := 0; peer < m.ranks && lost == nil && m.treeWord(m.rank, m.rank).Load() == 0; peer++ {
			lost = find(peer)
		}
	}
	switch since := &m.graphs.stuckSince; {
	case lost == nil:
		*since = time.Time{}
	case since.IsZero():
		*since = time.Now()
	case time.Since(*since) > replayGrace:
		m.Abort(lost)
	}
}

// raiseFlags reports whether any that this rank waits for was clear.
func (m *Memory) raiseFlags() bool {
	wasClear := m.treeWord(m.rank, m.rank).Swap(1) == 0
	for _, child := range m.children() {
		wasClear = m.treeWord(m.rank, child).Swap(1) == 0 || wasClear
	}
	return wasClear
}

// graph is the memory's part in one.
type graph struct {
	*Memory
	capture *device.Capture
}

func (g *graph) Admit(stream *device.Stream) error {
	if last := g.graphs.stream.Load(); last != nil && last != stream && !last.IsIdle() {
		return errs.New(errs.ErrBusy, "a captured barrier may still be pending on another stream; use that stream, or wait for it")
	}
	return g.withPad(stream, g.checkReplayable)
}

func (g *graph) Replay(_ context.Context, stream *device.Stream, launch func() error) error {
	return g.use(stream, func() error {
		g.graphs.stream.Store(stream)
		err := launch()
		if err != nil {
			g.Abort(err) // the other ranks expect the barrier
		}
		return err
	})
}

func (g *graph) Release() {
	g.graphs.captures.Delete(g.capture)
	g.graphs.live.Add(-1)
}
