package device

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
)

// Capture is a graph as libraries see it, from its first captured call until it is destroyed.
// It keeps in place what its work uses. Programs use [Graph], or another library's.
type Capture struct {
	device *Device
	id     uint64
	own    *ownCapture // nil if another library has begun it

	// mu is a leaf lock.
	mu        sync.Mutex
	regions   map[*region]struct{}
	replayers []Replayer
	released  bool
}

// Replayer is a library's part in a graph.
type Replayer interface {
	// Err returns non-nil once a replay cannot be trusted. It must not block.
	Err() error
	// Admit says why the graph cannot be replayed on the stream now, before any library is called.
	Admit(stream *Stream) error
	// Replay calls launch within [Stream.Submit]. It is not called for a foreign graph.
	Replay(ctx context.Context, stream *Stream, launch func() error) error
	// Release is called when the graph and its replays are gone. It must neither block nor call the device.
	Release()
}

// IsForeign reports whether another library has begun the capture. That one replays the graph, at times that nobody learns of.
func (c *Capture) IsForeign() bool { return c.own == nil }

var errCaptureOver = invalid("the capture is over")

// Attach makes a library a part of the graph.
func (c *Capture) Attach(replayer Replayer) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.released {
		return errCaptureOver
	}
	c.replayers = append(c.replayers, replayer)
	return nil
}

// Hold keeps the spans' memory in place for as long as the graph lives.
func (c *Capture) Hold(spans ...Span) error {
	for _, span := range spans {
		if err := c.hold(span.owner); err != nil {
			return err
		}
	}
	return nil
}

func (c *Capture) hold(r *region) error {
	if r == nil {
		return nil
	}
	if r.invalid != nil {
		return r.invalid
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.released {
		return errCaptureOver
	}
	if err := r.life.Hold(); err != nil {
		return err
	}
	defer r.life.Release()
	if _, held := c.regions[r]; !held {
		c.regions[r] = struct{}{}
		r.graphs.Add(1)
	}
	return nil
}

// admit is [Stream.admit] for work that is captured.
func (c *Capture) admit(span *Span) (driver.Pointer, error) {
	at, err := span.pointerFor(c.device)
	switch {
	case err != nil:
		return at, err
	case span.size > 0 && at.Device == 0:
		return at, cannotCapture("it uses host memory that is neither pinned nor registered with this backend")
	default:
		return at, c.hold(span.owner)
	}
}

func (c *Capture) attached() []Replayer {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.replayers
}

// release may be called more than once.
func (c *Capture) release() {
	c.device.captures.forget(c)
	c.mu.Lock()
	regions, replayers := c.regions, c.replayers
	c.regions, c.replayers = nil, nil
	c.released = true
	c.mu.Unlock()
	for _, replayer := range replayers {
		replayer.Release()
	}
	for r := range regions {
		r.graphs.Add(-1)
	}
}

// captures is a device's live ones.
type captures struct {
	byID    sync.Map
	foreign atomic.Int32
}

// find returns the capture, and makes it if it is new. Streams in one capture may ask at once.
func (all *captures) find(d *Device, found driver.Capture, own *ownCapture) (*Capture, error) {
	if known, ok := all.byID.Load(found.ID); ok {
		return known.(*Capture), nil
	}
	c := &Capture{device: d, id: found.ID, own: own, regions: map[*region]struct{}{}}
	if known, loaded := all.byID.LoadOrStore(found.ID, c); loaded {
		return known.(*Capture), nil
	}
	if own != nil {
		own.capture = c
		return c, nil
	}
	all.foreign.Add(1)
	if err := d.capturer.OnRelease(found.Graph, c.release); err != nil {
		c.release()
		return nil, err
	}
	return c, nil
}

func (all *captures) forget(c *Capture) {
	if all.byID.CompareAndDelete(c.id, c) && c.IsForeign() {
		all.foreign.Add(-1)
	}
}

// foreignErr returns the failure of any library that has a part in a foreign graph.
func (all *captures) foreignErr() error {
	if all.foreign.Load() == 0 {
		return nil
	}
	for _, value := range all.byID.Range {
		if c := value.(*Capture); c.IsForeign() {
			for _, replayer := range c.attached() {
				if err := replayer.Err(); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// AwaitGraphs is for the Close of something that graphs may use. It returns when unused holds or the
// device is lost, and says what to do if ctx ends first.
func (d *Device) AwaitGraphs(ctx context.Context, unused func() bool) error {
	if wait.For(ctx, func() bool { return unused() || d.Err() != nil }) != nil {
		return errs.New(errs.ErrBusy, "a graph still uses it; nothing was freed, and Close may be tried again once that graph is destroyed")
	}
	return nil
}

func cannotCapture(reason string) error {
	return errs.New(errs.ErrNotSupported, "the stream is being captured into a graph, and %s; the capture is still valid", reason)
}
