//go:build cgo

package gpuccl

// #include "calls.h"
import "C"

import (
	"context"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/binding/gpu"
)

// Capture adds only the library's own kernels to the graph: an event of ours would be captured too.
func (c *comm) Capture(ctx context.Context, calls []driver.Call, stream *device.Stream) error {
	if err := c.checkReductions(calls); err != nil {
		return err
	}
	for i := range calls {
		if call := &calls[i]; c.planner.widens(call) {
			return errs.New(errs.ErrNotSupported, "an average of %s cannot be captured into a graph, since the host widens the integers; capture their sum", call.Type)
		}
	}
	return c.inTurn(ctx, calls, stream, func() error {
		c.hasCaptured.Store(true)
		groups, err := c.planner.plan(calls)
		for i := 0; err == nil && i < len(groups); i++ {
			if len(groups[i]) > 0 {
				c.next = launch{groups[i], C.hy_queue{stream: C.hy_handle(gpu.Handle(c.target(stream)))}}
				err = c.call(ctx, c.next.queue, c.issue)
			}
		}
		return err
	})
}

// Replay may race with an abort. That frees nothing while the graph lives, and its kernels then end at once.
func (c *comm) Replay(ctx context.Context, stream *device.Stream, launch func() error) error {
	return c.inTurn(ctx, nil, stream, func() error {
		pair, err := c.nextPair()
		if err != nil {
			return err
		}
		c.upcoming, c.held.mayRun = marks{pair.before, pair.after}, true
		if err := c.openQueue(c.target(stream)); err != nil {
			return err
		}
		if err := launch(); err != nil {
			return err
		}
		if err := c.cc.gpu.RecordEvent(c.event, c.target(stream)); err != nil {
			return err
		}
		c.progress.queued(pair)
		return nil
	})
}
