package acme

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/device/driver"
)

// handles numbers objects from 1, since handle 0 means no stream.
type handles[Handle ~uintptr, Object any] struct {
	last    atomic.Uintptr
	objects sync.Map
}

func (h *handles[Handle, Object]) add(object Object) Handle {
	handle := Handle(h.last.Add(1))
	h.objects.Store(handle, object)
	return handle
}

func (h *handles[Handle, Object]) get(handle Handle) Object {
	object, _ := h.objects.Load(handle)
	return object.(Object) // package device passes only live handles
}

// point is a place in a stream.
type point struct {
	reached chan struct{}
	time    time.Time
}

// stream is a chain of goroutines, each of which waits for the one before.
type stream struct{ last atomic.Pointer[point] }

func (s *stream) queue(work func()) *point {
	next := &point{reached: make(chan struct{})}
	previous := s.last.Swap(next)
	go func() {
		previous.await()
		work()
		next.time = time.Now()
		close(next.reached)
	}()
	return next
}

func (p *point) await() {
	if p != nil {
		<-p.reached
	}
}

func (c *card) NewStream() (driver.Stream, error) { return c.streams.add(&stream{}), nil }

func (c *card) DestroyStream(s driver.Stream) error {
	c.streams.objects.Delete(s)
	return nil
}

func (c *card) HostFunc(s driver.Stream, fn func()) error {
	if s == driver.NoStream {
		fn()
	} else {
		c.streams.get(s).queue(fn)
	}
	return nil
}

type event struct{ latest atomic.Pointer[point] }

func (c *card) NewEvent(bool) (driver.Event, error) { return c.events.add(&event{}), nil }

func (c *card) DestroyEvent(e driver.Event) error {
	c.events.objects.Delete(e)
	return nil
}

func (c *card) RecordEvent(e driver.Event, s driver.Stream) error {
	c.events.get(e).latest.Store(c.streams.get(s).queue(func() {}))
	return nil
}

func (c *card) WaitEvent(s driver.Stream, e driver.Event) error {
	return c.HostFunc(s, c.events.get(e).latest.Load().await)
}

func (c *card) QueryEvent(e driver.Event) (bool, error) {
	p := c.events.get(e).latest.Load()
	if p == nil {
		return true, nil
	}
	select {
	case <-p.reached:
		return true, nil
	default:
		return false, nil
	}
}

func (c *card) Elapsed(start, end driver.Event) (time.Duration, error) {
	return c.events.get(end).latest.Load().time.Sub(c.events.get(start).latest.Load().time), nil
}
