//go:build cgo

package gpuccl

// #include "calls.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health/board"
)

// comm is one rank of a communicator.
//
// Lock order: turn, then callMu. blockedCall's lock is never taken under callMu.
// Only the monitor ends the library's communicator, and no call into the
// library begins once the board has a failure.
type comm struct {
	life     lifetime.Handle
	config   driver.Config
	library  *library
	shared   map[Feature]device.Support // by all ranks
	blocking bool
	board    *board.Board
	monitor

	// callMu is held for each cgo crossing on cc.
	callMu sync.Mutex
	cc     *callContext
	thread *thread
	serial *serialComm // makes the calls in place of cc, for a library that is not like NCCL

	progress progress
	// hasCaptured says that graphs may hold its kernels. The library's end then waits until those are destroyed.
	hasCaptured atomic.Bool
	windowed    sync.Map // the allocation of each open window, by its registration
	windows     windows

	// turn is held from the start of a call until the library has left "in progress".
	// It guards the fields below.
	turn chan struct{}
	// event follows all work that the library has queued. stream is where the latest went.
	event     devicedriver.Event
	previous  devicedriver.Event // does so if a call has failed before it could record event
	upcoming  marks
	ownEvent  devicedriver.Event // follows blocking calls
	stream    devicedriver.Stream
	ownStream devicedriver.Stream // for calls that are given none
	planner   planner
	held      holds
	next      launch
	issue     func(*C.hy_call_context) C.int // next.issue, bound once so that calls allocate nothing
}

var _ interface {
	driver.Comm
	driver.Tracker
	driver.Capturer
	driver.Allocator
	driver.Registrar
	driver.WindowRegistrar
} = (*comm)(nil)

func (c *comm) Abort(cause error) {
	c.board.Abort(cause)
	c.board.View().Wake()
}

func (c *comm) Err() error { return c.board.Err() }

// fail aborts the communicator for a call that has begun, and returns the error that all ranks report.
func (c *comm) fail(ctx context.Context, err error) error {
	if c.Err() == nil {
		err = c.config.Explain(ctx, err)
	}
	c.Abort(err)
	return wait.Ended(ctx, c.Err())
}

// takeTurn must be followed by endTurn, if it succeeds.
func (c *comm) takeTurn(ctx context.Context) error {
	select {
	case c.turn <- struct{}{}:
		return nil
	default: // a free turn is taken even if ctx has ended
	}
	select {
	case c.turn <- struct{}{}:
		return nil
	case <-c.failed:
		return c.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *comm) endTurn() { <-c.turn }

// cross makes one cgo crossing, unless the communicator has failed: the monitor may have freed it.
func (c *comm) cross(crossing func(*C.hy_call_context) C.int) error {
	c.callMu.Lock()
	defer c.callMu.Unlock()
	if err := c.Err(); err != nil {
		return err
	}
	return c.cc.check(crossing(c.cc.c))
}

// enter is cross on the communicator's own thread, if it has one. Only polls may skip that.
func (c *comm) enter(crossing func(*C.hy_call_context) C.int) error {
	return c.cross(func(cc *C.hy_call_context) C.int { return c.thread.do(cc, crossing) })
}

// call makes a crossing, and returns once the library has left "in progress". The
// caller has the turn. The monitor interrupts a blocking call whose context ends.
func (c *comm) call(ctx context.Context, queue C.hy_queue, crossing func(*C.hy_call_context) C.int) error {
	if c.blocking {
		c.blockedCall.set(ctx)
	}
	err := c.enter(crossing)
	if c.blocking {
		c.blockedCall.set(context.Background())
		err = cmp.Or(c.Err(), err)
	}
	if errors.Is(err, errInProgress) {
		return c.awaitLibrary(ctx, queue)
	}
	return err
}

// awaitLibrary fails the communicator unless the call in progress succeeds, since no other call could follow it.
func (c *comm) awaitLibrary(ctx context.Context, queue C.hy_queue) error {
	if err := wait.Poll(ctx, func() (bool, error) { return c.poll(queue) }); err != nil {
		return c.fail(ctx, err)
	}
	return nil
}

func (c *comm) poll(queue C.hy_queue) (ready bool, err error) {
	err = c.cross(func(cc *C.hy_call_context) C.int { return C.hy_ccl_poll(cc, queue) })
	if errors.Is(err, errInProgress) {
		return false, nil
	}
	return err == nil, err
}

// awaitWork waits for the work that has been queued. An abort ends it too, so the
// communicator's error is read last. The caller has the turn.
func (c *comm) awaitWork(ctx context.Context) error {
	return wait.Poll(ctx, func() (bool, error) {
		done, err := c.cc.gpu.QueryEvent(c.event)
		if errors.Is(err, errs.ErrDeviceLost) {
			c.Abort(err)
		}
		return done, cmp.Or(c.Err(), err)
	})
}

// whenIdle runs step in its turn, once the calls so far have finished. If the
// communicator has failed, it waits for this rank's kernels to end instead.
func (c *comm) whenIdle(ctx context.Context, step func() error) error {
	err := c.takeTurn(ctx)
	if err == nil {
		err = c.awaitWork(ctx)
		if err == nil {
			err = step()
		}
		c.endTurn()
	}
	if errors.Is(err, errs.ErrAborted) {
		return c.awaitMonitor(ctx)
	}
	return err
}

func (c *comm) Finalize(ctx context.Context) error {
	return c.whenIdle(ctx, func() error { c.board.Finalize(); return nil })
}

func (c *comm) Close() error { return c.life.Close() }
