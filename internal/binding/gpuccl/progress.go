//go:build cgo && (cuda || maca)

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

// trackedCalls is more than a driver's queue holds, so a pair of events is free when its turn comes again.
const trackedCalls = 1024

// progress follows the calls on streams with an event before and after each. The one before tells
// a rank whose stream is held up by other work from those that wait for it.
//
// The call whose turn it is writes all but the fields under mu, which is a leaf lock.
type progress struct {
	pairs [trackedCalls]eventPair
	made  int // pairs that have their events
	// used counts the calls that have taken a pair, and calls those that needed none too.
	used, calls atomic.Uint64

	mu       sync.Mutex
	passed   uint64 // of used, those that are known to have finished
	finished uint64 // of calls
}

type eventPair struct {
	before, after devicedriver.Event
	call          atomic.Uint64 // the number of calls before its own
}

// nextPair makes events many at a time, so that most calls are one crossing.
func (c *comm) nextPair() (pair *eventPair, err error) {
	p, index := &c.progress, int(c.progress.used.Load()%trackedCalls)
	if index < p.made {
		return &p.pairs[index], nil
	}
	for ; p.made < min(2*index+1, trackedCalls); p.made++ {
		for _, event := range [...]*devicedriver.Event{&p.pairs[p.made].before, &p.pairs[p.made].after} {
			if *event == 0 && err == nil {
				*event, err = c.cc.gpu.NewEvent(false)
			}
		}
		if err != nil {
			return nil, err
		}
	}
	return &p.pairs[index], nil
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
	first := max(p.passed, max(used, trackedCalls)-trackedCalls)
	passed := first + uint64(sort.Search(int(used-first), func(i int) bool { return !isDone(p.pairs[(first+uint64(i))%trackedCalls].after) }))
	begun, finished = calls, calls
	if pair := &p.pairs[passed%trackedCalls]; passed < used {
		finished = min(pair.call.Load(), calls)
		begun = finished
		if isDone(pair.before) {
			begun++
		}
	}
	if c.Err() != nil || passed == first && first > p.passed { // the latter has overrun the events
		return p.finished, p.finished
	}
	p.passed, p.finished = passed, finished
	return begun, finished
}

func (p *progress) destroy(attachment gpu.Attachment) (err error) {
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
func (c *comm) nextQueue(target C.hy_handle) C.hy_queue {
	queue := C.hy_queue{stream: target}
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

// marks are the events that a call is yet to record. A blocking call has none before it.
type marks struct{ before, after devicedriver.Event }
