package host

import (
	"sync"
	"time"

	"github.com/halyard/halyard/device/driver"
)

// event is the number of a task on a stream.
type event struct {
	timing bool

	mu     sync.Mutex
	stream *stream // nil until recorded
	task   uint64
	record uint64 // counts records, so that an older one does not set the time
	time   time.Time
}

func (e *event) latest() (*stream, uint64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.stream, e.task
}

func (c *cpu) NewEvent(timing bool) (driver.Event, error) {
	return c.events.add(&event{timing: timing}), nil
}

func (c *cpu) DestroyEvent(handle driver.Event) error {
	c.events.take(handle)
	return nil
}

func (c *cpu) RecordEvent(handle driver.Event, on driver.Stream) error {
	e := c.events.get(handle)
	e.mu.Lock()
	defer e.mu.Unlock()
	e.record++
	e.stream = c.streams.get(on)
	e.task = e.stream.push(task{event: e, value: e.record, run: func(_ *stream, t *task) { t.event.stamp(t.value) }})
	return nil
}

func (e *event) stamp(record uint64) {
	if !e.timing {
		return
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.record == record {
		e.time = time.Now()
	}
}

func (c *cpu) WaitEvent(on driver.Stream, handle driver.Event) error {
	if other, number := c.events.get(handle).latest(); other != nil {
		c.streams.get(on).push(task{other: other, value: number, run: func(s *stream, t *task) {
			s.await(func() bool { return t.other.finished.Load() >= t.value },
				func(time.Duration) { t.other.finished.Sleep(t.value, time.Second) })
		}})
	}
	return nil
}

func (c *cpu) QueryEvent(handle driver.Event) (bool, error) {
	s, number := c.events.get(handle).latest()
	return s == nil || s.finished.Load() >= number, nil
}

func (c *cpu) SleepOnEvent(handle driver.Event, limit time.Duration) {
	if e := c.events.get(handle); e != nil {
		if s, number := e.latest(); s != nil {
			s.finished.Sleep(number, limit)
		}
	}
}

func (c *cpu) Elapsed(start, end driver.Event) (time.Duration, error) {
	return c.events.get(end).stamped().Sub(c.events.get(start).stamped()), nil
}

func (e *event) stamped() time.Time {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.time
}
