package host

import (
	"context"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
)

// batch is a group of calls waiting on a stream. Batches are reused, so that
// queueing allocates nothing.
type batch struct {
	comm  *comm
	turn  uint64
	calls []driver.Call
	parts []driver.Part
	bound func(context.Context) error // run, as the stream takes it
}

func (c *comm) queue(calls []driver.Call, stream *device.Stream) error {
	// Turns must be in the stream's order, or an earlier call would wait for a later one.
	c.queueMu.Lock()
	defer c.queueMu.Unlock()
	b := c.spareBatch()
	b.calls = append(b.calls, calls...)
	for i := range b.calls {
		b.calls[i].SendParts, b.calls[i].RecvParts = b.keep(calls[i].SendParts), b.keep(calls[i].RecvParts)
	}
	b.turn = c.turns.Add(1) - 1
	err := stream.HostFunc(b.bound)
	if err != nil {
		c.Abort(err) // the turn is taken, and the other ranks count on the call
		c.finished.Increment()
	}
	return err
}

func (c *comm) spareBatch() (b *batch) {
	if last := len(c.spare) - 1; last >= 0 {
		b, c.spare = c.spare[last], c.spare[:last]
		return b
	}
	b = &batch{comm: c}
	b.bound = b.run
	return b
}

// keep copies parts, which the caller may reuse.
func (b *batch) keep(parts []driver.Part) []driver.Part {
	b.parts = append(b.parts, parts...)
	return b.parts[len(b.parts)-len(parts):]
}

func (b *batch) run(ctx context.Context) error {
	c := b.comm
	if c.awaitTurn(ctx, b.turn) == nil { // an earlier call's stream may be held up
		c.begun.Add(1)
	}
	err := c.runInTurn(ctx, b.turn, b.calls)
	if err == nil {
		c.succeeded.Add(1)
	}
	clear(b.calls)
	b.calls, b.parts = b.calls[:0], b.parts[:0]
	c.queueMu.Lock()
	defer c.queueMu.Unlock()
	c.spare = append(c.spare, b)
	return err
}

func (c *comm) Progress() (begun, finished uint64) { return c.begun.Load(), c.succeeded.Load() }
