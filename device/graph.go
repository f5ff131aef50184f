package device

import (
	"cmp"
	"context"
	"sync"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
)

// Graph is captured work, which can be replayed any number of times. Until it is closed, the Close
// of the memory, modules and communicators that it uses returns [errs.ErrBusy].
type Graph struct {
	region     region // of no bytes; it tracks the replays in flight
	executable driver.Executable
	replayers  []Replayer

	// mu is held while a replay is queued, and guards its state, which is here so that it allocates nothing.
	mu     sync.Mutex
	replay struct {
		ctx       context.Context
		stream    *Stream
		replayers []Replayer // that have yet to be called
	}
	next func() error
}

// ownCapture is one that BeginCapture has begun.
type ownCapture struct {
	capture *Capture // nil until a call is captured
	ended   bool
	graph   driver.Graph // once it has ended well
}

// BeginCapture has the stream record its work instead of running it, until [Stream.EndCapture].
// It needs [CapGraphs], and restricts no other stream or goroutine.
//
// Copies and fills of memory that the device reaches, launches, values and events can be captured,
// and so can collectives and barriers where their packages say so. Any other call is refused
// with [errs.ErrNotSupported], and leaves the capture valid.
func (s *Stream) BeginCapture() error {
	return s.device.wrap("BeginCapture", s.enqueue(func(work uint64) error {
		switch err := s.device.require(CapGraphs); {
		case err != nil:
			return err
		case s.capture != nil || s.begun != nil:
			return invalid("the stream is being captured already")
		case s.handle == driver.DefaultStream:
			return invalid("the default stream cannot be captured")
		}
		if err := s.mark(work); err != nil { // so that earlier work can be awaited meanwhile
			return err
		}
		s.expectCaptures(hasEntered)
		err := s.device.capturer.BeginCapture(s.handle)
		if err == nil {
			s.begun = new(ownCapture)
		}
		return err
	}))
}

// EndCapture returns the work that was captured. The stream must have waited for any other that joined the capture.
func (s *Stream) EndCapture() (*Graph, error) {
	d, g := s.device, new(Graph)
	g.next = g.launch
	s.queue.Lock()
	defer s.queue.Unlock()
	own := s.begun
	if own == nil || own.ended {
		return made(d, "EndCapture", g, invalid("BeginCapture has begun no capture on this stream"))
	}
	err := g.region.build(d, &d.life, "graph", DeviceMemory, func() (err error) {
		err = s.endCapture()
		if own.ended {
			s.begun = nil
			g.region.life.DeferFoundation(func() error { return own.destroy(d) })
		}
		if err := cmp.Or(context.Cause(s.alive), err); err != nil { // a failed stream has refused some of the work
			return err
		}
		if own.capture != nil {
			g.replayers = own.capture.attached()
		}
		g.executable, err = d.capturer.Instantiate(own.graph)
		if err == nil {
			g.region.life.Defer(func() error { return d.capturer.DestroyExecutable(g.executable) })
		}
		return err
	})
	return made(d, "EndCapture", g, err)
}

// endCapture sets ended unless the stream may still be capturing. The caller holds the queue.
func (s *Stream) endCapture() error {
	graph, err := s.device.capturer.EndCapture(s.handle)
	if s.device.checked(err) == nil {
		s.begun.graph, s.begun.ended = graph, true
	} else if found, askErr := s.askCapture(); askErr == nil {
		s.begun.ended = found.State == driver.NotCaptured
	}
	return err
}

// discardCapture ends a capture of BeginCapture's, if there is one. The caller holds the queue.
func (s *Stream) discardCapture() error {
	if s.begun == nil {
		return nil
	}
	if !s.begun.ended {
		if err := s.endCapture(); !s.begun.ended {
			return err
		}
	}
	return s.device.unlessLost(s.begun.destroy(s.device))
}

// destroy may be called again.
func (c *ownCapture) destroy(d *Device) (err error) {
	if c.graph != 0 {
		err = d.capturer.DestroyGraph(c.graph)
	}
	if !lifetime.Undone(err) {
		return err
	}
	c.graph = 0
	if c.capture != nil {
		c.capture.release()
	}
	return err
}

// Replay queues the graph's work, on any stream of its device. The stream fails with the
// communicators and symmetric memory that the graph uses. ctx covers only the queueing.
func (s *Stream) Replay(ctx context.Context, g *Graph) error {
	return s.device.wrap("Replay", s.replay(ctx, g))
}

var errReplayInCapture = cannotCapture("a replay cannot be part of one")

func (s *Stream) replay(ctx context.Context, g *Graph) error {
	if g == nil || g.region.device != s.device {
		return invalid("the graph is nil, or belongs to another open device")
	}
	if err := g.region.life.Hold(); err != nil {
		return err
	}
	defer g.region.life.Release()
	if !g.mu.TryLock() {
		return errs.New(errs.ErrBusy, "another goroutine is queueing a replay of the graph")
	}
	defer g.mu.Unlock()
	if capture, err := s.Capture(); capture != nil {
		return errReplayInCapture
	} else if err := cmp.Or(err, ctx.Err()); err != nil {
		return err
	}
	for _, replayer := range g.replayers {
		if err := replayer.Admit(s); err != nil {
			return err
		}
	}
	if err := s.AwaitTrailing(ctx); err != nil {
		return err
	}
	g.replay.ctx, g.replay.stream = ctx, s
	g.replay.replayers = g.replayers
	return g.launch()
}

// launch goes through each library in turn, and then to the driver.
func (g *Graph) launch() error {
	r, s := &g.replay, g.replay.stream
	if len(r.replayers) > 0 {
		replayer := r.replayers[0]
		r.replayers = r.replayers[1:]
		return replayer.Replay(r.ctx, s, g.next)
	}
	return s.enqueueWait(func(work uint64) error {
		if s.capture != nil {
			return errReplayInCapture
		}
		g.region.useBy(s).work = work // not lastUse, or each replay would record a mark for the one before
		return s.device.capturer.Replay(g.executable, s.handle)
	})
}

// Close destroys the graph, once its replays have finished.
func (g *Graph) Close() error { return g.region.close() }
