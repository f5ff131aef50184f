package host

import (
	"sync"
	"time"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/wait"
)

// stream runs its tasks in order on a goroutine of its own. mu guards pending, queued and
// closed; it is taken after an event's mu, and never held while a task runs.
type stream struct {
	mu      sync.Mutex
	arrival sync.Cond
	pending []task
	queued  uint64
	closed  bool

	finished wait.Counter
	stopped  chan struct{}
	// Whoever writes an awaited value may be in this process or in another.
	policy wait.Policy
}

// task is a piece of work and its operands, kept by value so that queueing allocates nothing.
type task struct {
	run      func(s *stream, t *task)
	dst, src unsafe.Pointer
	size     int
	value    uint64
	fn       func()
	other    *stream
	event    *event
}

func (c *cpu) NewStream() (driver.Stream, error) {
	s := &stream{stopped: make(chan struct{}), policy: wait.Policy{Goroutines: true, Processes: true}}
	s.arrival.L = &s.mu
	go s.work()
	return c.streams.add(s), nil
}

func (c *cpu) DestroyStream(handle driver.Stream) error {
	s := c.streams.take(handle)
	s.mu.Lock()
	s.closed = true
	s.mu.Unlock()
	s.arrival.Signal()
	<-s.stopped
	return nil
}

// push queues the task and returns its number.
func (s *stream) push(t task) uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending = append(s.pending, t)
	s.queued++
	s.arrival.Signal()
	return s.queued
}

func (s *stream) work() {
	defer close(s.stopped)
	for batch := s.next(nil); len(batch) > 0; batch = s.next(batch) {
		for i := range batch {
			batch[i].run(s, &batch[i])
			batch[i] = task{}
			s.finished.Increment()
		}
	}
}

// next swaps a finished batch for the pending tasks. It returns none once the stream is destroyed.
func (s *stream) next(spent []task) (batch []task) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.pending) == 0 && !s.closed {
		s.arrival.Wait()
	}
	batch, s.pending = s.pending, spent[:0]
	return batch
}

// await blocks the stream until done, with the given way to sleep.
func (s *stream) await(done func() bool, sleep func(interval time.Duration)) {
	for spinner := s.policy.Spinner(); !done(); {
		if !spinner.Spin() {
			sleep(spinner.SleepTime())
		}
	}
}

func (c *cpu) HostFunc(handle driver.Stream, fn func()) error {
	c.streams.get(handle).push(task{fn: fn, run: func(_ *stream, t *task) { t.fn() }})
	return nil
}
