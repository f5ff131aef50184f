//go:build cgo && (cuda || maca)

package gpuccl

// #include "calls.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health/board"
)

// comm is one rank of a communicator.
type comm struct {
	life     lifetime.Handle
	config   driver.Config
	library  *library
	shared   map[Feature]device.Support // by all ranks
	blocking bool
	board    *board.Board
	keeper

	// inside is held for each crossing on the line. None begins once the communicator has failed.
	inside sync.Mutex
	line   *line
	thread *thread

	windowed allocations

	// turn is held from the start of a call until the library has left "in progress".
	// The rest belongs to its holder.
	turn chan struct{}
	// event follows all work that the library has queued. stream is where the latest went.
	event     devicedriver.Event
	stream    C.hy_handle
	ownStream devicedriver.Stream // for calls that are given none
	planner   planner
	held      holds
	next      launch
	issue     func(*C.hy_line) C.int // of next; made once, since a crossing escapes to the thread
}

var _ interface {
	driver.Comm
	driver.Allocator
	driver.Registrar
	driver.WindowRegistrar
	driver.Announcer
} = (*comm)(nil)

func (c *comm) Abort(cause error) {
	c.board.Abort(cause)
	select {
	case c.alarm <- struct{}{}:
	default:
	}
}

func (c *comm) Err() error { return c.board.Err() }

// fail aborts the communicator for a call that has begun, and returns the verdict of all ranks.
func (c *comm) fail(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = gaveUp(ctx)
	}
	c.Abort(err)
	return wait.Ended(ctx, c.Err())
}

func gaveUp(ctx context.Context) error { return fmt.Errorf("gave up: %w", context.Cause(ctx)) }

// takeTurn must be followed by endTurn, if it succeeds.
func (c *comm) takeTurn(ctx context.Context) error {
	select {
	case c.turn <- struct{}{}:
		return nil
	default:
		return c.awaitTurn(ctx)
	}
}

func (c *comm) awaitTurn(ctx context.Context) error {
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

// cross makes one crossing, unless the communicator has failed: then the library's may be gone.
func (c *comm) cross(crossing func(*C.hy_line) C.int) error {
	c.inside.Lock()
	defer c.inside.Unlock()
	if err := c.Err(); err != nil {
		return err
	}
	return c.line.check(crossing(c.line.c))
}

// enter is cross for all but polls, which any thread may make.
func (c *comm) enter(crossing func(*C.hy_line) C.int) error {
	return c.cross(func(line *C.hy_line) C.int { return c.thread.do(line, crossing) })
}

// call makes a crossing, and returns once the library has left "in progress". The
// caller has the turn. A blocking library is left to the keeper to interrupt.
func (c *comm) call(ctx context.Context, queue C.hy_queue, crossing func(*C.hy_line) C.int) error {
	if c.blocking {
		c.blockedCall.set(ctx)
	}
	err := c.enter(crossing)
	if c.blocking {
		c.blockedCall.clear()
		err = cmp.Or(c.Err(), err)
	}
	if errors.Is(err, errInProgress) {
		return c.awaitLibrary(ctx, queue)
	}
	return err
}

// awaitLibrary fails the communicator unless the call in progress ends well: no other could follow.
func (c *comm) awaitLibrary(ctx context.Context, queue C.hy_queue) error {
	if err := wait.Poll(ctx, func() (bool, error) { return c.poll(queue) }); err != nil {
		return c.fail(ctx, err)
	}
	return nil
}

func (c *comm) poll(queue C.hy_queue) (ready bool, err error) {
	err = c.cross(func(line *C.hy_line) C.int { return C.hy_ccl_poll(line, queue) })
	if errors.Is(err, errInProgress) {
		return false, nil
	}
	return err == nil, err
}

// awaitWork waits for the work that has been queued. An abort ends it too, so the
// verdict is read last. The caller has the turn.
func (c *comm) awaitWork(ctx context.Context) error {
	return wait.Poll(ctx, func() (bool, error) {
		done, err := c.line.gpu.QueryEvent(c.event)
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
		if err = c.awaitWork(ctx); err == nil {
			err = step()
		}
		c.endTurn()
	}
	if errors.Is(err, errs.ErrAborted) {
		return c.awaitKeeper(ctx)
	}
	return err
}

// Announce only lets a rank that has closed be missed: the set-up that follows meets
// the others by itself.
func (c *comm) Announce(context.Context, driver.Kind) error {
	c.board.CountCollective()
	return nil
}

func (c *comm) Finalize(ctx context.Context) error {
	return c.whenIdle(ctx, func() error { c.board.Finalize(); return nil })
}

func (c *comm) Close() error { return c.life.Close() }
