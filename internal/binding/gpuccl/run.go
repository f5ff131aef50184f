//go:build cgo

package gpuccl

// #include "calls.h"
import "C"

import (
	"context"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

func (c *comm) Run(ctx context.Context, calls []driver.Call, stream *device.Stream) error {
	if err := c.checkReductions(calls); err != nil {
		return err
	}
	return c.inTurn(ctx, calls, stream, func() error { return c.run(ctx, calls, stream) })
}

// inTurn holds what the calls use while issue hands them to the library.
func (c *comm) inTurn(ctx context.Context, calls []driver.Call, stream *device.Stream, issue func() error) error {
	if err := c.takeTurn(ctx); err != nil {
		return c.fail(ctx, err)
	}
	defer c.endTurn()
	if err := c.Err(); err != nil {
		return err
	}
	if err := c.held.take(calls, stream); err != nil {
		return err
	}
	if err := issue(); err != nil {
		return c.fail(ctx, err) // the monitor releases the holds
	}
	c.held.release()
	return nil
}

func (c *comm) checkReductions(calls []driver.Call) error {
	if c.serial != nil {
		return nil // the CPU makes those that the library lacks
	}
	for i := range calls {
		call := &calls[i]
		if call.PreMultiplies {
			if err := c.checkFactor(call); err != nil {
				return err
			}
		}
		if call.Kind.Reduces() && (c.planner.typeOf(call.Type) < 0 || c.planner.opOf(call.Op) < 0) {
			return errs.New(errs.ErrNotSupported, "%s has no %s of %s", c.library.title(), call.Op, call.Type)
		}
		if call.Kind.Reduces() && (call.Op == driver.Avg || call.Type == driver.BFloat16) {
			if support := c.shared[AvgBFloat16]; !support.Supported {
				return errs.New(errs.ErrNotSupported, "%s of %s is not supported: %s", call.Op, call.Type, support.Reason)
			}
		}
	}
	return nil
}

func (c *comm) run(ctx context.Context, calls []driver.Call, stream *device.Stream) (err error) {
	c.held.mayRun = true
	var pair *eventPair
	c.upcoming = marks{after: c.ownEvent}
	if stream != nil {
		pair, err = c.nextPair()
		if err != nil {
			return err
		}
		c.upcoming = marks{pair.before, pair.after}
	}
	if c.serial != nil {
		err = c.serial.queue(ctx, calls, c.target(stream))
	} else {
		err = c.queue(ctx, calls, c.target(stream))
	}
	if err != nil {
		return err
	}
	if stream == nil {
		return c.awaitWork(ctx)
	}
	if c.upcoming != (marks{}) {
		pair = nil
	}
	c.progress.queued(pair)
	return nil
}

func (c *comm) queue(ctx context.Context, calls []driver.Call, target devicedriver.Stream) error {
	groups, err := c.planner.plan(calls)
	if err != nil {
		return err
	}
	for _, steps := range groups {
		if len(steps) == 0 {
			continue
		}
		if err := c.launch(ctx, steps, target); err != nil {
			return err
		}
	}
	for i := range calls {
		if call := &calls[i]; c.planner.widens(call) && !isEmpty(call) {
			if err := c.averageWide(ctx, call, target); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *comm) launch(ctx context.Context, steps []C.hy_step, target devicedriver.Stream) error {
	c.next = launch{steps, c.nextQueue(target)}
	return c.call(ctx, c.next.queue, c.issue)
}

// launch is one of the library's groups, and where it is queued.
type launch struct {
	steps []C.hy_step
	queue C.hy_queue
}

func (l *launch) issue(cc *C.hy_call_context) C.int {
	return C.hy_ccl_run(cc, &l.steps[0], C.size_t(len(l.steps)), l.queue)
}

func (c *comm) target(stream *device.Stream) devicedriver.Stream {
	if stream == nil {
		return c.ownStream
	}
	return stream.DriverStream()
}

// holds keeps what a call uses in place. After a failure the library may still queue
// the call, be running it, or have its memory registered, so only the monitor knows when to release it.
type holds struct {
	spans  []device.Span
	stream *device.Stream
	mayRun bool // the call may have queued work, and no event after it
}

func (h *holds) take(calls []driver.Call, stream *device.Stream) error {
	if stream != nil {
		if err := stream.Hold(); err != nil {
			return err
		}
	}
	h.stream = stream
	for i := range calls {
		for _, span := range [...]*device.Span{&calls[i].Send, &calls[i].Recv} {
			if err := h.add(span); err != nil {
				h.release()
				return err
			}
		}
	}
	return nil
}

func (h *holds) add(span *device.Span) error {
	err := span.Hold()
	if err == nil {
		h.spans = append(h.spans, *span)
	}
	return err
}

func (h *holds) release() {
	for i := range h.spans {
		h.spans[i].Release()
	}
	if h.stream != nil {
		h.stream.Release()
	}
	clear(h.spans)
	*h = holds{spans: h.spans[:0]}
}
