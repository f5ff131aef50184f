package hybrid

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/cluster/streamq"
)

// queue is the calls that wait on streams. The host runs each while a gate blocks its stream.
// Lock order: placing, then mu.
type queue struct {
	// placing keeps turns in the stream's order, or an earlier call would wait for a later one.
	// The worker never takes it: a driver whose queue is full blocks until the worker has gone on.
	placing sync.Mutex

	mu      sync.Mutex
	batches []*batch // the first is the worker's
	worker  sync.WaitGroup

	begun, succeeded atomic.Uint64
}

type batch struct {
	turn  uint64
	calls []driver.Call
	gate  *streamq.Gate
	// The caller may close its buffers as soon as the call is queued.
	borrowed []*device.Buffer
}

func (c *comm) enqueue(calls []driver.Call, stream *device.Stream) (err error) {
	b := &batch{calls: slices.Clone(calls)}
	if err := c.borrow(b); err != nil {
		c.release(b)
		return err
	}
	q := &c.queue
	q.placing.Lock()
	defer q.placing.Unlock()
	b.gate, err = c.gates.Place(stream)
	if err != nil {
		c.release(b)
		c.Abort(err) // the other ranks expect the call
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	b.turn = c.turns.Add(1) - 1
	q.batches = append(q.batches, b)
	if len(q.batches) == 1 {
		q.worker.Go(func() { c.work(b) })
	}
	return nil
}

func (c *comm) borrow(b *batch) error {
	for i := range b.calls {
		call := &b.calls[i]
		call.SendParts, call.RecvParts = slices.Clone(call.SendParts), slices.Clone(call.RecvParts)
		for _, span := range [...]*device.Span{&call.Send, &call.Recv} {
			if span.Len() > 0 {
				buffer, err := c.device.Borrow(*span)
				if err != nil {
					return err
				}
				*span, b.borrowed = buffer.Span(), append(b.borrowed, buffer)
			}
		}
	}
	return nil
}

// release leaves what it cannot close to the Close of the owner or the device.
func (c *comm) release(b *batch) {
	for _, buffer := range b.borrowed {
		if err := buffer.Close(); err != nil {
			c.config.Logger.Warn("a call's memory could not be released", "error", err)
		}
	}
}

func (c *comm) work(b *batch) {
	for ; b != nil; b = c.queue.next() {
		// The stream learns of a failure from the communicator.
		err := c.inTurn(c.alive, b.turn, func() error {
			if err := b.gate.Await(c.alive); err != nil {
				return err
			}
			c.queue.begun.Add(1)
			return c.run(c.alive, b.calls)
		})
		if err == nil {
			c.queue.succeeded.Add(1)
		}
		b.gate.Open()
		c.release(b)
	}
}

func (q *queue) next() *batch {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.batches[0], q.batches = nil, q.batches[1:]
	if len(q.batches) == 0 {
		return nil
	}
	return q.batches[0]
}

func (c *comm) Progress() (begun, finished uint64) {
	return c.queue.begun.Load(), c.queue.succeeded.Load()
}
