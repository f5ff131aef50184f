//go:build cgo

package gpuccl

// #include "calls.h"
import "C"

import (
	"errors"
	"sort"
	"sync"
	"sync/atomic"

	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/binding/gpu"
)

// usualPairs is as many as a driver's queue is known to hold. Up to there, the ring grows without asking for progress.
const usualPairs = 1024

// progress follows the calls on streams with an event before and after each. The one before tells
// a rank whose stream is held up by other work from those that wait for it.
//
// The call whose turn it is writes pairs, under mu, and the counts. mu is a leaf lock.
type progress struct {
	pairs []*eventPair // a ring
	// used counts the calls that have taken a pair, and calls those that needed none too.
	used, calls atomic.Uint64

	mu       sync.Mutex
	passed   atomic.Uint64 // of used, those that are known to have finished
	finished uint64        // of calls
}

type eventPair struct {
	before, after devicedriver.Event
	call          atomic.Uint64 // the number of calls before its own
}

func (p *progress) pair(index uint64) *eventPair { return p.pairs[index%uint64(len(p.pairs))] }

// nextPair returns one that no unfinished call has.
func (c *comm) nextPair() (*eventPair, error) {
	p := &c.progress
	used, size := p.used.Load(), uint64(len(p.pairs))
	grows := size < usualPairs && used == size
	if !grows && used-p.passed.Load() == size {
		c.Progress()
		grows = used-p.passed.Load() > size/2
	}
	if grows {
		if err := p.grow(c.cc.gpu); err != nil {
			return nil, err
		}
	}
	return p.pair(used), nil
}

// grow makes events many at a time, so that most calls are one crossing.
func (p *progress) grow(attachment deviceCalls) (err error) {
	used, size := p.used.Load(), uint64(len(p.pairs))
	added := make([]eventPair, max(size, 1))
	ring := make([]*eventPair, len(p.pairs)+len(added))
	for index := used - size; index < used; index++ {
		ring[index%uint64(len(ring))] = p.pair(index)
	}
	for i := range added {
		ring[(used+uint64(i))%uint64(len(ring))] = &added[i]
		for _, event := range [...]*devicedriver.Event{&added[i].before, &added[i].after} {
			if err == nil {
				*event, err = attachment.NewEvent(false)
			}
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.pairs = ring
	return err
}

// queued follows a call on a stream. The pair is nil if it has queued no work.
func (p *progress) queued(pair *eventPair) {
	if pair != nil {
		pair.call.Store(p.calls.Load())
		p.used.Add(1)
	}
	p.calls.Add(1)
}

// Progress searches, since calls finish in order. An abort ends their kernels too, so the error is read last.
func (c *comm) Progress() (begun, finished uint64) {
	p := &c.progress
	p.mu.Lock()
	defer p.mu.Unlock()
	isDone := func(event devicedriver.Event) bool {
		done, _ := c.cc.gpu.QueryEvent(event) // the monitor reports a lost device
		return done
	}
	calls, used := p.calls.Load(), p.used.Load()
	first := p.passed.Load()
	passed := first + uint64(sort.Search(int(used-first), func(i int) bool { return !isDone(p.pair(first + uint64(i)).after) }))
	begun, finished = calls, calls
	if passed < used {
		finished = min(p.pair(passed).call.Load(), calls)
		begun = finished
		if isDone(p.pair(passed).before) {
			begun++
		}
	}
	if c.Err() != nil {
		return p.finished, p.finished
	}
	p.passed.Store(passed)
	p.finished = finished
	return begun, finished
}

func (p *progress) destroy(attachment deviceCalls) (err error) {
	for i := range p.pairs {
		for _, event := range [...]*devicedriver.Event{&p.pairs[i].before, &p.pairs[i].after} {
			if *event == 0 {
				continue
			}
			failure := attachment.DestroyEvent(*event)
			if lifetime.Undone(failure) {
				*event = 0
			} else {
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}

// nextQueue says where a call's next work goes, and with which events around it.
func (c *comm) nextQueue(target devicedriver.Stream) C.hy_queue {
	queue := C.hy_queue{stream: C.hy_handle(gpu.Handle(target))}
	if c.stream != target { // calls run in order, on whichever streams
		c.stream, queue.follow = target, C.hy_handle(c.event)
	}
	if c.upcoming.after != 0 {
		c.previous, c.event = c.event, c.upcoming.after
		queue.before, c.upcoming = C.hy_handle(c.upcoming.before), marks{}
	}
	queue.event = C.hy_handle(c.event)
	return queue
}

// openQueue queues what goes before work that does not pass through the library's call.
func (c *comm) openQueue(target devicedriver.Stream) error {
	queue := c.nextQueue(target)
	if queue.follow != 0 {
		if err := c.cc.gpu.WaitEvent(target, devicedriver.Event(queue.follow)); err != nil {
			return err
		}
	}
	if queue.before == 0 {
		return nil
	}
	return c.cc.gpu.RecordEvent(devicedriver.Event(queue.before), target)
}

// marks are the events that a call is yet to record. A blocking call has none before it.
type marks struct{ before, after devicedriver.Event }
