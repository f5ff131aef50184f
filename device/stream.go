package device

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
)

// Stream is a queue of work that runs in order, while the caller goes on.
//
// A stream fails for good when a host function returns an error, when something
// that its work depends on fails before a wait has seen that work finish, or when it
// is aborted. It then takes no new work, and every wait on it returns that error.
// Work that was queued still runs.
type Stream struct {
	// Lock order: queue, then an Event's mu or marking, then mu. Host functions take only
	// mu, and no goroutine holds the mu of two streams.

	life   lifetime.Handle
	device *Device
	handle driver.Stream
	// isWrapped says that another library owns the handle.
	isWrapped bool

	// Work is numbered from 1. queue is held across the driver's call, so that the
	// numbers are in the driver's order.
	queue    sync.Mutex
	issued   workCounter
	finished atomic.Uint64  // the last work seen to finish
	lastUse  uint64         // the last work that touches memory
	pieces   []driver.Piece // scratch for a batch
	args     []uint64       // scratch for a launch
	drained  atomic.Bool    // closed and idle
	gaveUp   atomic.Bool    // the last Wait ended with its context

	// alive ends, with the failure as its cause, when the stream fails.
	alive    context.Context
	cancel   context.CancelCauseFunc
	failedAt atomic.Uint64 // the first work that has failed, or 0

	progress
	capturing
	trails trails

	// mu is never held across a driver's call, since host functions take it.
	mu        sync.Mutex
	links     []link
	upstreams []upstream
	linked    atomic.Bool // whether there are any of either, without the lock
	hostCalls []*hostCall // free list
}

// workCounter numbers a stream's work. It has two parts so that queueing needs no locked instruction. A
// fence may get the number of work that is being queued, and then waits for that too.
type workCounter struct{ queued, fences atomic.Uint64 }

func (c *workCounter) Load() uint64 { return c.queued.Load() + c.fences.Load() }

// next is for the holder of the stream's queue.
func (c *workCounter) next() uint64 {
	queued := c.queued.Load() + 1
	wait.StoreRelease(&c.queued, queued)
	return queued + c.fences.Load()
}

func (c *workCounter) nextUnlocked() uint64 { return c.fences.Add(1) + c.queued.Load() }

// NewStream makes a stream.
func (d *Device) NewStream() (*Stream, error) { return d.NewStreamWith(StreamOptions{}) }

// StreamOptions tunes a stream.
type StreamOptions struct {
	// HighPriority has the device prefer the stream's kernels to other streams'. It is a
	// hint, which a backend without priorities ignores.
	HighPriority bool
}

// NewStreamWith is [Device.NewStream] with options.
func (d *Device) NewStreamWith(options StreamOptions) (*Stream, error) {
	return d.openStream("NewStream", func(s *Stream) (err error) {
		if prioritizer, ok := d.drv.(driver.StreamPrioritizer); ok && options.HighPriority {
			s.handle, err = prioritizer.NewHighPriorityStream()
		} else {
			s.handle, err = d.drv.NewStream()
		}
		if err == nil {
			s.life.Defer(func() error { return d.drv.DestroyStream(s.handle) })
		}
		return err
	})
}

// WrapStream makes a stream of the vendor's handle of one that something else made
// on this device, such as PyTorch. Handle 0 is the vendor's default stream. The
// vendor's stream must outlive this one, whose Close destroys nothing. Do not pass
// the handle of the per-thread stream: a goroutine may be on another thread in each call.
func (d *Device) WrapStream(handle uintptr) (*Stream, error) {
	return d.openStream("WrapStream", func(s *Stream) error {
		if !d.info.ForeignStreams {
			return errs.New(errs.ErrNotSupported, "the backend has no streams but its own")
		}
		s.handle = cmp.Or(driver.Stream(handle), driver.DefaultStream)
		s.isWrapped = true
		s.expectCaptures(isShared)
		return nil
	})
}

func (d *Device) openStream(op string, obtain func(*Stream) error) (*Stream, error) {
	s := &Stream{device: d}
	s.alive, s.cancel = context.WithCancelCause(context.Background())
	err := d.build(&d.life, &s.life, "stream", func() error {
		if err := obtain(s); err != nil {
			return err
		}
		s.life.Defer(s.destroyMarks)
		s.life.Settle = s.settle
		return nil
	})
	return made(d, op, s, err)
}

// Device returns the device that the stream belongs to.
func (s *Stream) Device() *Device { return s.device }

// UnsafeHandle returns the vendor's own handle. Queue work on it within
// [Stream.Submit], or nothing keeps its memory from being freed.
func (s *Stream) UnsafeHandle() uintptr {
	s.expectCaptures(isShared)
	if s.handle == driver.DefaultStream {
		return 0
	}
	return uintptr(s.handle)
}

// DriverStream is [Stream.UnsafeHandle] for a library that begins no capture and replays no graph
// there. The stream's calls then need not ask the driver whether it is being captured.
func (s *Stream) DriverStream() driver.Stream { return s.handle }

// Hold keeps Close from destroying the vendor's stream until [Stream.Release], for a
// library that may still queue work on the handle after [Stream.Submit] has returned.
func (s *Stream) Hold() error { return s.life.Hold() }

// Release ends one successful [Stream.Hold].
func (s *Stream) Release() { s.life.Release() }

// enqueue gives the next number to the work that call hands to the driver.
func (s *Stream) enqueue(call func(work uint64) error) error {
	s.queue.Lock()
	work, err := s.begin()
	if err == nil {
		err = s.device.checked(call(work))
	}
	s.queue.Unlock()
	return err
}

// begin numbers new work, or sets capture for work that is only recorded and has no number.
// The caller holds the queue, which Close waits for.
func (s *Stream) begin() (work uint64, err error) {
	switch {
	case s.life.Closed():
		return 0, s.life.Err()
	case s.failedAt.Load() != 0:
		return 0, context.Cause(s.alive)
	case s.device.lost.Load() != nil:
		return 0, s.device.Err()
	case s.mayBeCaptured():
		if err := s.findCapture(); err != nil || s.capture != nil {
			return 0, err
		}
	}
	if s.issued.Load() >= s.nextReclaim {
		if err := s.reclaim(); err != nil {
			return 0, err
		}
	}
	return s.issued.next(), nil
}

// enqueueWait is enqueue for work that may block the stream for long. It marks
// the point before, so that memory used earlier can be freed meanwhile.
func (s *Stream) enqueueWait(call func(work uint64) error) error {
	return s.enqueue(func(work uint64) error {
		if err := s.mark(s.lastUse); err != nil {
			return err
		}
		return call(work)
	})
}

// fence returns a work number that follows all the work queued so far, including
// any that went to the vendor's handle directly.
func (s *Stream) fence() (uint64, error) {
	if err := s.life.Hold(); err != nil {
		return 0, err
	}
	defer s.life.Release()
	if err := s.refuseIfCaptured(); err != nil {
		return 0, err
	}
	return s.issued.nextUnlocked(), nil
}

// Wait returns when all the work queued so far has finished, the stream has failed,
// or ctx ends. In the last two cases the work may still be running. If ctx ends behind a
// collective, the error names the rank that is behind, and a Close that the collective
// then holds up aborts it.
func (s *Stream) Wait(ctx context.Context) error {
	work, err := s.fence()
	if err != nil {
		return s.device.wrap("Wait", err)
	}
	links := make([]link, 0, 8)
	if s.linked.Load() {
		links = s.copyLinks(links) // first, since the wait drops those whose work is done
	}
	err = wait.Until(ctx, func() (bool, error) { return s.outcome(work) }, s.sleep)
	if gaveUp := err != nil && ctx.Err() != nil; gaveUp != s.gaveUp.Load() {
		s.gaveUp.Store(gaveUp)
	}
	for _, l := range links {
		if waiter, ok := l.dependency.(Waiter); ok {
			err = waiter.Waited(ctx, err)
		}
	}
	return s.device.wrap("Wait", err)
}

// Done reports, without blocking, whether all the work queued so far has finished.
// Unlike Wait, it knows nothing of work that went to the vendor's handle outside [Stream.Submit].
func (s *Stream) Done() (bool, error) {
	if err := s.life.Hold(); err != nil {
		return false, s.device.wrap("Done", err)
	}
	defer s.life.Release()
	if err := s.refuseIfCaptured(); err != nil {
		return false, s.device.wrap("Done", err)
	}
	done, err := s.outcome(s.issued.Load())
	if done && s.failedAt.Load() != 0 {
		done, err = false, context.Cause(s.alive)
	}
	return done, s.device.wrap("Done", err)
}

// IsIdle reports, without blocking, whether all the work queued so far has ended, well or not.
func (s *Stream) IsIdle() bool {
	done, _ := s.reached(s.issued.Load()) // after an error it is not known to have
	return done
}

// outcome says whether the work has succeeded, or why it never will.
func (s *Stream) outcome(work uint64) (bool, error) {
	done, err := s.reached(work)
	if failure := s.errAt(work); failure != nil {
		return false, failure
	}
	if done && err == nil {
		return s.succeeded(work)
	}
	return done, err
}

// succeeded is outcome for work that the device has finished.
func (s *Stream) succeeded(work uint64) (bool, error) {
	if err := s.foreignReplayErr(); err != nil {
		return false, err
	}
	return s.trailed(work)
}

func (s *Stream) settle(ctx context.Context) error {
	if err := s.leaveCapture(ctx); err != nil {
		return err
	}
	err := s.awaitFinished(ctx, s.issued.Load)
	s.drained.Store(err == nil)
	return err
}

// Close destroys the stream, once its work has finished. It discards a capture that [Stream.BeginCapture] has begun.
func (s *Stream) Close() error { return s.device.wrap("Close", s.life.Close()) }
