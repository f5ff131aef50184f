package device

import (
	"context"
	"sync/atomic"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
)

// capturing follows a stream into captures and out of them. Only the driver knows, and it is
// asked only if there is a reason.
type capturing struct {
	reasons atomic.Uint32

	// The stream's queue guards these.
	capture *Capture    // as of the latest begin
	begun   *ownCapture // by BeginCapture, and not ended
}

// The reasons why a stream may be in a capture.
const (
	isShared   = 1 << iota // another library has its handle
	hasEntered             // it was in one when last seen
)

func (s *Stream) expectCaptures(reason uint32) {
	if s.device.capturer != nil {
		s.reasons.Or(reason)
	}
}

func (s *Stream) mayBeCaptured() bool { return s.reasons.Load() != 0 }

// Capture returns the capture that the stream is in, or nil. A library that can be captured then
// holds its memory through it, attaches itself, and queues its work without [Stream.Submit].
func (s *Stream) Capture() (*Capture, error) {
	if !s.mayBeCaptured() {
		return nil, nil //nolint:nilnil // there is none
	}
	var capture *Capture
	err := s.enqueue(func(uint64) error { capture = s.capture; return nil })
	return capture, err
}

// findCapture sets capture. The caller holds the queue.
func (s *Stream) findCapture() error {
	s.capture = nil
	found, err := s.askCapture()
	switch {
	case err != nil:
	case found.State == driver.Unusable:
		err = invalid("the stream's capture has been invalidated, or it is the default stream and would wait for one that is being captured")
	case found.State == driver.Captured:
		s.capture, err = s.device.captures.find(s.device, found, s.begun)
	default:
		s.reasons.And(^uint32(hasEntered))
	}
	return s.device.checked(err)
}

// askCapture needs no lock, but the stream must stay open meanwhile.
func (s *Stream) askCapture() (none driver.Capture, err error) {
	if !s.mayBeCaptured() || s.device.Err() != nil {
		return none, nil //nolint:nilerr // a lost device captures nothing
	}
	found, err := s.device.capturer.CaptureOf(s.handle)
	return found, s.device.checked(err)
}

func (s *Stream) refuseIfCaptured() error {
	found, err := s.askCapture()
	if err == nil && found.State != driver.NotCaptured {
		return cannotCapture("its work runs only in a replay")
	}
	return err
}

func (s *Stream) recordOutsideCapture(event driver.Event) (bool, error) {
	if s.mayBeCaptured() {
		return s.device.capturer.RecordOutsideCapture(event, s.handle)
	}
	err := s.device.drv.RecordEvent(event, s.handle)
	return err == nil, err
}

// joinCapture is WaitEvent where the stream or the event is in a capture. The caller holds the queue and the event.
func (s *Stream) joinCapture(work uint64, e *Event) error {
	switch {
	case s.capture == e.capture:
	case s.capture != nil:
		return cannotCapture("the event was recorded outside that capture")
	case e.device != s.device || s.handle == driver.DefaultStream:
		return invalid("the event was recorded in a capture, which neither the default stream nor another open device can join")
	default:
		if err := e.latest.stream.checkStillIn(e.capture); err != nil {
			return err
		}
		if err := s.mark(work); err != nil { // the last chance until the capture ends
			return err
		}
		s.expectCaptures(hasEntered)
	}
	return s.device.drv.WaitEvent(s.handle, e.handle)
}

func (s *Stream) checkStillIn(c *Capture) error {
	if s.life.Hold() == nil {
		defer s.life.Release()
		if found, err := s.askCapture(); err != nil || found.State == driver.Captured && found.ID == c.id {
			return err
		}
	}
	return invalid("the event was last recorded in a capture that is over")
}

// leaveCapture comes before the stream's destruction, which would invalidate a capture.
func (s *Stream) leaveCapture(ctx context.Context) error {
	if !s.mayBeCaptured() {
		return nil
	}
	if err := wait.Poll(ctx, func() (bool, error) { return s.queue.TryLock(), nil }); err != nil {
		return err
	}
	defer s.queue.Unlock()
	if err := s.discardCapture(); err != nil || s.isWrapped {
		return err
	}
	err := wait.Poll(ctx, func() (bool, error) {
		found, err := s.askCapture()
		return found.State == driver.NotCaptured, err
	})
	if err != nil && ctx.Err() != nil {
		return errs.New(errs.ErrBusy, "the stream is still being captured; Close may be tried again once that has ended")
	}
	return s.device.unlessLost(err)
}

// foreignReplayErr keeps a wait from vouching for a replay that another library may have queued here.
func (s *Stream) foreignReplayErr() error {
	if s.reasons.Load()&isShared == 0 {
		return nil
	}
	return s.device.captures.foreignErr()
}
