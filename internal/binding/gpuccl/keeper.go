//go:build cgo && (cuda || maca)

package gpuccl

// #include "calls.h"
import "C"

import (
	"context"
	"errors"
	"sync"
	"time"

	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health/board"
)

const (
	// blockedLooks is how often an abort looks whether a blocking call has returned,
	// before it takes the communicator from under it. It counts no time, which a
	// stopped process would find gone at once.
	blockedLooks = int(500 * time.Millisecond / wait.MaxNap)
	// leavingGrace is how long a rank that closes looks whether all the others do too.
	leavingGrace = 100 * time.Millisecond
	// finalizePatience bounds the wait for ranks that said that they would leave too.
	finalizePatience = time.Second
)

// keeper is the state of the goroutine that watches a communicator and ends it.
type keeper struct {
	alarm   chan struct{}
	closing chan struct{}
	failed  chan struct{} // closed when the keeper has seen a failure
	ended   chan struct{} // closed when the library's communicator is gone, and its kernels too
	outcome error         // of ending it

	blockedCall watchedContext
}

// watchedContext is the context of a call that cannot look at it by itself.
type watchedContext struct {
	mu  sync.Mutex
	ctx context.Context
}

func (w *watchedContext) set(ctx context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ctx = ctx
}

func (w *watchedContext) clear() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ctx = nil
}

// ifEnded holds the lock, so that the call cannot return success meanwhile.
func (w *watchedContext) ifEnded(abort func(error)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx != nil && w.ctx.Err() != nil {
		abort(gaveUp(w.ctx))
	}
}

func (c *comm) startKeeper() {
	stop := sync.OnceFunc(func() { close(c.closing) })
	c.life.Settle = func(ctx context.Context) error { stop(); return c.awaitKeeper(ctx) }
	c.life.Defer(func() (err error) { err, c.outcome = c.outcome, nil; return err })
	go c.keep()
}

func (c *comm) awaitKeeper(ctx context.Context) error {
	select {
	case <-c.ended:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *comm) keep() {
	defer close(c.ended)
	ticker := wait.NewTicker()
	for c.Err() == nil {
		select {
		case <-c.alarm:
		case <-ticker.Next():
			c.blockedCall.ifEnded(c.Abort)
			if err := c.inspect(); err != nil {
				c.Abort(err)
			}
		case <-c.closing:
			if c.Err() == nil {
				c.outcome = c.leave()
				return
			}
		}
	}
	close(c.failed)
	c.outcome = c.abortLibrary()
	c.awaitQuiet()
	c.board.SetQuiet()
}

func (c *comm) inspect() error {
	if err := c.board.Check(); err != nil {
		return err
	}
	if err := c.config.Device.Err(); err != nil || !c.inside.TryLock() {
		return err
	}
	defer c.inside.Unlock()
	if err := c.line.check(C.hy_ccl_poll(c.line.c, C.hy_queue{})); !errors.Is(err, errInProgress) {
		return err
	}
	return nil
}

// leave ends an idle communicator. Finalize and destroy may wait for the other ranks,
// which Close must not, so they serve only if all leave at once. Destroy blocks even a
// non-blocking communicator, so all must have lived through finalize too.
func (c *comm) leave() error {
	if !c.board.Arrive(board.Leaving, leavingGrace) {
		return c.abortLibrary()
	}
	err := c.finalizeLibrary()
	switch {
	case err != nil:
		c.board.Cancel(board.Flushed)
	case c.board.Arrive(board.Flushed, finalizePatience) && c.Err() == nil:
		return c.end(func(line *C.hy_line, comm C.hy_handle) C.int { return C.hy_ccl_destroy(line, comm) })
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, errs.ErrAborted) {
		err = nil // another rank's trouble
	}
	return errors.Join(err, c.abortLibrary())
}

func (c *comm) finalizeLibrary() error {
	if !c.library.support[Finalize].Supported {
		return nil
	}
	err := c.enter(func(line *C.hy_line) C.int { return C.hy_ccl_finalize(line, line.comm) })
	if !errors.Is(err, errInProgress) {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), finalizePatience)
	defer cancel()
	return wait.Poll(ctx, func() (bool, error) { return c.poll(C.hy_queue{}) })
}

// abortLibrary holds no lock meanwhile: the library may take long, or wait for good on a
// kernel that ignores it, and a call that is polling must still learn of the failure.
func (c *comm) abortLibrary() error {
	if c.lockForAbort() {
		c.inside.Unlock()
	} else {
		c.config.Logger.Warn("aborting a communicator under a blocked call, which the library does not promise to survive")
	}
	if c.line.c.comm == 0 {
		return nil // its set-up failed
	}
	return c.end(func(line *C.hy_line, comm C.hy_handle) C.int { return C.hy_ccl_abort(line, comm) })
}

// end makes the last call on the communicator, which may be freed even if that fails.
// It uses a line of its own, since a blocking call may still be on the other.
func (c *comm) end(last func(*C.hy_line, C.hy_handle) C.int) error {
	line, comm := c.library.newLine(), c.line.c.comm
	line.gpu, line.c.caller = c.line.gpu, c.line.c.caller
	err := line.check(c.thread.do(line.c, func(line *C.hy_line) C.int { return last(line, comm) }))
	if errors.Is(err, errInProgress) {
		err = nil
	}
	return errors.Join(err, line.life.Close())
}

func (c *comm) lockForAbort() bool {
	if !c.blocking {
		c.inside.Lock()
		return true
	}
	for range blockedLooks {
		if c.inside.TryLock() {
			return true
		}
		time.Sleep(wait.MaxNap)
	}
	return false
}

// awaitQuiet waits until the library's kernels have ended, or the device has.
func (c *comm) awaitQuiet() {
	c.turn <- struct{}{}
	defer c.endTurn()
	defer c.held.release()
	gpu := c.line.gpu
	passed := func() (bool, error) { return gpu.QueryEvent(c.event) }
	persist(passed)
	if len(c.held.spans) > 0 { // a call that failed has left no event behind whatever it queued
		stream := devicedriver.Stream(c.target(c.held.stream))
		persist(func() (bool, error) { err := gpu.RecordEvent(c.event, stream); return err == nil, err })
		persist(passed)
	}
}

// persist takes no error for an answer but the loss of the device: memory that may be in use must stay.
func persist(step func() (done bool, err error)) {
	_ = wait.Poll(context.Background(), func() (bool, error) {
		done, err := step()
		return done || errors.Is(err, errs.ErrDeviceLost), nil
	})
}
