package device

import (
	"context"
	"sync"
	"time"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
)

// EventOptions tunes an event.
type EventOptions struct {
	// Timing makes the event note the time, for [Event.Since], at some cost.
	Timing bool
}

// Event marks the work that was queued on a stream when it was last recorded.
// One that was never recorded counts as reached.
type Event struct {
	life   lifetime.Handle
	device *Device
	handle driver.Event
	timing bool

	// mu keeps latest in step with the driver. It is taken after a stream's queue,
	// which may be held for as long as that stream is blocked.
	mu     sync.Mutex
	latest point
	// capture is set if that record is only a point in a graph.
	capture *Capture
}

// point is a place in a stream.
type point struct {
	stream *Stream
	work   uint64
}

// NewEvent makes an event.
func (d *Device) NewEvent(options EventOptions) (*Event, error) {
	e := &Event{device: d, timing: options.Timing}
	e.life.Settle = e.settle
	err := d.build(&d.life, &e.life, "event", func() (err error) {
		e.handle, err = d.drv.NewEvent(options.Timing)
		if err == nil {
			e.life.Defer(func() error { return d.drv.DestroyEvent(e.handle) })
		}
		return err
	})
	return made(d, "NewEvent", e, err)
}

// with runs use while the event can be neither closed nor recorded again.
func (e *Event) with(use func() error) error {
	if e == nil || e.device == nil {
		return invalid("the event is nil, or was not made by NewEvent")
	}
	e.mu.Lock()
	err := e.life.Err()
	if err == nil {
		err = use()
	}
	e.mu.Unlock()
	return err
}

// settle waits for a call that found the event open.
func (e *Event) settle(ctx context.Context) error {
	err := wait.Poll(ctx, func() (bool, error) { return e.mu.TryLock(), nil })
	if err == nil {
		e.mu.Unlock()
	}
	return err
}

// Record makes the event mark the work queued so far.
func (s *Stream) Record(e *Event) error {
	if e == nil || e.device != s.device {
		return s.device.wrap("Record", invalid("the event is nil, or belongs to another open device"))
	}
	// Written out, like Copy, to cost little beside the driver's call.
	s.queue.Lock()
	work, err := s.begin()
	e.mu.Lock()
	switch {
	case err != nil:
	case e.life.Closed():
		err = e.life.Err()
	default:
		err = s.device.checked(s.device.drv.RecordEvent(e.handle, s.handle))
		if err == nil {
			e.latest, e.capture = point{s, work}, s.capture
		}
	}
	e.mu.Unlock()
	s.queue.Unlock()
	return s.device.wrap("Record", err)
}

// WaitEvent blocks the stream until the event, as it is recorded now, is reached.
// If the work before the event fails, this stream fails too. An event that was recorded
// in a capture draws the stream into that capture.
func (s *Stream) WaitEvent(e *Event) error {
	return s.device.wrap("WaitEvent", s.enqueueWait(func(work uint64) error {
		return e.with(func() error {
			if e.device.backend != s.device.backend {
				return invalid("the event belongs to backend %s", e.device.backend)
			}
			if s.device.info.PrivateEvents && e.device.index != s.device.index {
				return errs.New(errs.ErrNotSupported, "a stream of device %d cannot wait for an event of device %d; wait for it on the host", s.device.index, e.device.index)
			}
			if e.latest.stream == nil || e.latest.stream == s {
				return nil
			}
			if e.capture != nil || s.capture != nil {
				return s.joinCapture(work, e)
			}
			s.addEventWait(work, e.latest)
			s.inheritTrails(work, e.latest)
			return s.device.drv.WaitEvent(s.handle, e.handle)
		})
	}))
}

// Done reports, without blocking, whether the event is reached. It returns the
// error of a stream that failed before the event.
func (e *Event) Done() (bool, error) {
	e.mu.Lock()
	done, err := e.query()
	e.mu.Unlock()
	return done, e.device.wrap("Done", err)
}

// poll lets a wait end with its context while a record is stuck in the driver.
func (e *Event) poll() (bool, error) {
	if !e.mu.TryLock() {
		return false, nil
	}
	defer e.mu.Unlock()
	return e.query()
}

func (e *Event) query() (bool, error) {
	if e.life.Closed() {
		return false, e.life.Err()
	}
	if e.latest.stream == nil {
		return true, nil
	}
	if e.capture != nil {
		return false, invalid("the event was last recorded in a capture, so only a stream in that capture can wait for it")
	}
	done, err := e.device.drv.QueryEvent(e.handle)
	if err == nil && e.latest.stream.hasNothingToAdd(done, e.latest.work) {
		return done, nil
	}
	if done {
		e.latest.stream.advance(e.latest.work)
	}
	if failure := e.latest.stream.errAt(e.latest.work); failure != nil {
		return false, failure
	}
	if done && err == nil {
		return e.latest.stream.succeeded(e.latest.work)
	}
	return done, e.device.checked(err)
}

// hasNothingToAdd reports whether the driver's answer about the work is the whole answer, and no news to the stream.
func (s *Stream) hasNothingToAdd(done bool, work uint64) bool {
	return (!done || work <= s.finished.Load()) && !s.linked.Load() && s.failedAt.Load() == 0 && s.reasons.Load() == 0 && !s.trails.any.Load()
}

// Wait returns when the event is reached, the work before it has failed, or ctx ends.
func (e *Event) Wait(ctx context.Context) error {
	return e.device.wrap("Wait", wait.Until(ctx, e.poll, func(interval time.Duration) { e.device.sleepOn(e.handle, interval) }))
}

// Since returns the time from start to this event. Both must have timing and be
// reached; otherwise the error is [errs.ErrBusy].
func (e *Event) Since(start *Event) (time.Duration, error) {
	for _, event := range [...]*Event{start, e} {
		if err := event.with(func() error { return event.checkTimed(e.device) }); err != nil {
			return 0, e.device.wrap("Since", err)
		}
		if err := event.life.Hold(); err != nil {
			return 0, e.device.wrap("Since", err)
		}
		defer event.life.Release()
	}
	elapsed, err := e.device.drv.Elapsed(start.handle, e.handle)
	return elapsed, e.device.wrap("Since", err)
}

func (e *Event) checkTimed(on *Device) error {
	switch {
	case e.device != on:
		return invalid("the events belong to different open devices")
	case !e.timing:
		return invalid("an event was made without timing")
	case e.latest.stream == nil:
		return invalid("an event was never recorded")
	}
	done, err := e.query()
	if err == nil && !done {
		return errs.New(errs.ErrBusy, "an event is not reached yet")
	}
	return err
}

// Close destroys the event. Waits already queued on it are not affected.
func (e *Event) Close() error { return e.device.wrap("Close", e.life.Close()) }
