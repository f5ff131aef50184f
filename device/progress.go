package device

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
)

// reclaimEvery bounds the pins and links that accumulate on a stream that nobody waits on.
const reclaimEvery = 256

// progress tracks which of a stream's work has finished, and the memory pinned until then.
// Queueing work records no event: marks are recorded only when a caller waits or polls.
type progress struct {
	// marking is held across the driver's calls on marks. Those may block until the
	// stream moves on, so a host function must never need it.
	marking    sync.Mutex
	marks      []mark
	freeEvents []driver.Event

	marked      atomic.Uint64 // the work before the last mark; raised under the queue
	nextReclaim uint64        // under the queue
	pins        []pin         // under mu
}

// mark is an event recorded after the work of that number.
type mark struct {
	work  uint64
	event driver.Event
}

type pin struct {
	work   uint64
	pinner runtime.Pinner
}

// admit checks that a span can be used, keeps its memory in place until the work has
// finished, and returns it as the driver takes it. The caller holds the queue.
func (s *Stream) admit(work uint64, span *Span) (driver.Pointer, error) {
	if s.capture != nil {
		return s.capture.admit(span)
	}
	if r := span.owner; r != nil {
		if r.invalid != nil {
			return driver.Pointer{}, r.invalid
		}
		u := r.useBy(s)
		if err := r.life.Err(); err != nil {
			return driver.Pointer{}, err
		}
		u.work, s.lastUse = work, work
		if r.device == s.device {
			return span.at, nil
		}
	} else {
		s.retain(work, span)
	}
	return span.pointerFor(s.device)
}

// readmit is admit for the usual case, small enough to inline: an open region with
// nothing special about it, which this stream was the last to use.
func (s *Stream) readmit(work uint64, r *region) bool {
	if r == nil || s.capture != nil {
		return false
	}
	u := r.latestUse.Load()
	if u == nil || u.plainTo != s || r.life.Closed() {
		return false
	}
	u.work, s.lastUse = work, work
	return true
}

// retain is admit without the checks.
func (s *Stream) retain(work uint64, span *Span) {
	switch {
	case span.size == 0:
		return
	case span.owner != nil:
		span.owner.useBy(s).work = work
	default:
		s.mu.Lock()
		if len(s.pins) == 0 || s.pins[len(s.pins)-1].work != work {
			s.pins = append(s.pins, pin{work: work})
		}
		s.pins[len(s.pins)-1].pinner.Pin(span.at.Host)
		s.mu.Unlock()
	}
	s.lastUse = work
}

// reclaim releases what finished work retained. The caller holds the queue.
func (s *Stream) reclaim() error {
	issued := s.issued.Load()
	s.nextReclaim = issued + reclaimEvery
	s.mu.Lock()
	keeps := len(s.pins)+len(s.links)+len(s.upstreams) > 0
	s.mu.Unlock()
	if !keeps {
		return nil
	}
	return s.mark(issued)
}

// mark records an event after the work, unless there is one or it would be captured. The caller holds
// the queue, so the driver has all the work up to that number.
func (s *Stream) mark(work uint64) error {
	if work <= s.marked.Load() || work <= s.finished.Load() {
		return nil
	}
	s.marking.Lock()
	defer s.marking.Unlock()
	if err := s.collect(); err != nil {
		return err
	}
	if work <= s.finished.Load() {
		return nil // and the stream may be gone
	}
	if len(s.freeEvents) == 0 {
		event, err := s.device.drv.NewEvent(false)
		if err != nil {
			return err
		}
		s.freeEvents = append(s.freeEvents, event)
	}
	event := s.freeEvents[len(s.freeEvents)-1]
	if recorded, err := s.recordOutsideCapture(event); !recorded {
		return err
	}
	s.freeEvents = s.freeEvents[:len(s.freeEvents)-1]
	s.marks = append(s.marks, mark{work, event})
	s.marked.Store(work)
	return nil
}

// collect recycles the marks that the stream has passed. The caller holds marking.
func (s *Stream) collect() (err error) {
	var passed uint64
	for done := true; done && len(s.marks) > 0; {
		first := s.marks[0]
		done, err = s.device.drv.QueryEvent(first.event)
		if done {
			passed = first.work
			s.freeEvents, s.marks = append(s.freeEvents, first.event), slices.Delete(s.marks, 0, 1)
		}
	}
	if err != nil && s.mayBeCaptured() {
		s.dropMarks() // one may have fallen into a brief capture, and would never be reached
	}
	s.advance(passed)
	return err
}

// advance notes that the work has finished, and releases what it retained.
func (s *Stream) advance(work uint64) {
	if work <= s.finished.Load() {
		return
	}
	s.checkUpstream(work) // the last chance to see that it failed
	s.mu.Lock()
	defer s.mu.Unlock()
	s.finished.Store(max(work, s.finished.Load()))
	s.links = slices.DeleteFunc(s.links, func(l link) bool { return l.submitting == 0 && l.last <= work })
	s.dropFinishedWaits(work)
	if s.linked.Load() && len(s.links)+len(s.upstreams) == 0 {
		s.linked.Store(false)
	}
	done := 0
	for ; done < len(s.pins) && s.pins[done].work <= work; done++ {
		s.pins[done].pinner.Unpin()
	}
	s.pins = slices.Delete(s.pins, 0, done)
}

// reached reports whether the work has finished or failed.
func (s *Stream) reached(work uint64) (bool, error) {
	if work <= s.finished.Load() {
		return true, nil
	}
	var err error
	if s.queue.TryLock() { // its holder may be blocked in the driver, and the caller polls again
		if work > s.marked.Load() {
			err = s.mark(s.issued.Load())
		}
		s.queue.Unlock()
	}
	if err == nil && s.marking.TryLock() {
		err = s.collect()
		s.marking.Unlock()
	}
	if errors.Is(s.device.checked(err), errs.ErrDeviceLost) {
		s.Abort(err)
		s.advance(s.issued.Load()) // a lost device touches no more memory
		return true, nil
	}
	return work <= s.finished.Load(), err
}

// awaitFinished waits until the work no longer touches memory, even on a failed stream.
// It calls last, which names that work, with the queue locked.
func (s *Stream) awaitFinished(ctx context.Context, last func() uint64) error {
	if err := wait.Poll(ctx, func() (bool, error) { return s.queue.TryLock(), nil }); err != nil {
		return err
	}
	work := last()
	s.queue.Unlock()
	reached := func() (bool, error) { return s.reached(work) }
	if s.gaveUp.Load() {
		s.abandonUnless(ctx, reached)
	}
	return wait.Until(ctx, reached, s.sleep)
}

func (s *Stream) abandonUnless(ctx context.Context, reached func() (bool, error)) {
	ctx, cancel := context.WithTimeout(ctx, abandonAfter)
	defer cancel()
	if wait.Until(ctx, reached, s.sleep) == nil {
		return
	}
	for _, l := range s.copyLinks(nil) {
		if waiter, ok := l.dependency.(Waiter); ok {
			waiter.Abandon()
		}
	}
}

// sleep waits for the stream to pass its next mark.
func (s *Stream) sleep(interval time.Duration) {
	var next driver.Event
	if s.marking.TryLock() {
		if len(s.marks) > 0 {
			next = s.marks[0].event
		}
		s.marking.Unlock()
	}
	s.device.sleepOn(next, interval)
}

func (d *Device) sleepOn(event driver.Event, interval time.Duration) {
	if d.sleeper != nil && event != 0 {
		d.sleeper.SleepOnEvent(event, wait.MaxSleep)
	} else {
		time.Sleep(interval)
	}
}

// dropMarks has the next wait record a new one. The caller holds marking.
func (s *Stream) dropMarks() {
	for _, m := range s.marks {
		s.freeEvents = append(s.freeEvents, m.event)
	}
	s.marks = nil
	s.marked.Store(0)
}

func (s *Stream) destroyMarks() error {
	s.marking.Lock()
	defer s.marking.Unlock()
	s.dropMarks()
	var failures []error
	s.freeEvents = slices.DeleteFunc(s.freeEvents, func(event driver.Event) bool {
		err := s.device.drv.DestroyEvent(event)
		failures = append(failures, err)
		return err == nil
	})
	return errors.Join(failures...)
}
