//go:build cgo

package gpuccl

// #include "calls.h"
import "C"

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/health/board"
)

const (
	// blockedPolls is how often an abort checks whether a blocking call has returned before
	// it aborts anyway. It is a count, since a deadline would expire while the process is stopped.
	blockedPolls = int(500 * time.Millisecond / wait.MaxSleep)
	// settleTimeout is how long an abort waits for a call in progress, where it gains by its end.
	settleTimeout = 500 * time.Millisecond
	// leaveTimeout is how long a closing rank waits to see whether all the others close too.
	leaveTimeout = 100 * time.Millisecond
	// finalizeTimeout bounds the wait for ranks that have announced that they are closing.
	finalizeTimeout = time.Second
)

// monitor is the communicator's subscription to the health service. Its task looks for a failure, and
// ends the library's communicator.
type monitor struct {
	task    health.Task
	formed  atomic.Bool // from then on, package ccl knows whether a lost rank is needed
	closing atomic.Bool
	failed  chan struct{} // closed when the monitor has seen a failure
	ended   chan struct{} // closed when the library's communicator is gone, and its kernels too
	endErr  error         // from ending it; read after ended is closed

	blockedCall watchedContext
}

// watchedContext is the context of a call that blocks in the library and so cannot check it.
type watchedContext struct {
	mu  sync.Mutex
	ctx context.Context
}

func (w *watchedContext) set(ctx context.Context) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ctx = ctx
}

// ifEnded holds the lock, so that the call cannot return success meanwhile.
func (w *watchedContext) ifEnded(fail func(context.Context)) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx != nil && w.ctx.Err() != nil {
		fail(w.ctx)
	}
}

func (c *comm) startMonitor() {
	check := c.check
	unsubscribe := c.board.View().Watch(func() { c.task.Try(check) })
	c.life.Settle = func(ctx context.Context) error {
		c.closing.Store(true)
		c.task.Try(check)
		return c.awaitMonitor(ctx)
	}
	c.life.Defer(func() (err error) {
		unsubscribe()
		c.task.Wait()
		err, c.endErr = c.endErr, nil
		return err
	})
}

func (c *comm) awaitMonitor(ctx context.Context) error {
	select {
	case <-c.ended:
		return nil
	case <-ctx.Done():
		if failure := c.Err(); failure != nil && c.serial != nil {
			return c.serial.errHeld(failure)
		}
		return ctx.Err()
	}
}

func (c *comm) check() {
	if wait.IsClosed(c.ended) {
		return
	}
	if c.Err() == nil && c.closing.Load() {
		c.endErr = c.leave()
		close(c.ended)
		return
	}
	if c.Err() == nil {
		c.blockedCall.ifEnded(func(ctx context.Context) { _ = c.fail(ctx, ctx.Err()) }) // the call returns it
		if err := c.checkHealth(); err != nil {
			c.Abort(err)
		}
	}
	if c.Err() != nil {
		close(c.failed)
		if c.serial != nil {
			c.endErr = c.serial.outlast()
		} else {
			c.endErr = c.abortLibrary()
			c.awaitKernels()
		}
		c.board.SetQuiet()
		close(c.ended)
	}
}

func (c *comm) checkHealth() error {
	if !c.formed.Load() {
		if err := c.board.Check(); err != nil {
			return err
		}
	}
	if err := c.config.Device.Err(); err != nil || !c.callMu.TryLock() {
		return err
	}
	defer c.callMu.Unlock()
	if c.serial != nil {
		return c.serial.poll()
	}
	if err := c.cc.check(C.hy_ccl_poll(c.cc.c, C.hy_queue{})); !errors.Is(err, errInProgress) {
		return err
	}
	return nil
}

// leave ends an idle communicator. Finalize and destroy may wait for the other ranks,
// which Close must not, so they are used only if all ranks close at once. Destroy blocks even a
// non-blocking communicator, so all must also have finished finalize.
func (c *comm) leave() error {
	if c.serial != nil {
		return c.serial.destroy() // which waits for no other rank
	}
	if !c.board.Arrive(board.Leaving, leaveTimeout) {
		return c.abortLibrary()
	}
	err := c.finalizeLibrary()
	switch {
	case err != nil:
		c.board.Cancel(board.Flushed)
	case c.board.Arrive(board.Flushed, finalizeTimeout) && c.Err() == nil:
		return c.end(func(cc *C.hy_call_context) C.int { return C.hy_ccl_destroy(cc, cc.comm) })
	}
	if errors.Is(err, context.DeadlineExceeded) || errors.Is(err, errs.ErrAborted) {
		err = nil // another rank failed, not this one
	}
	return errors.Join(err, c.abortLibrary())
}

func (c *comm) finalizeLibrary() error {
	if !c.library.support[Finalize].Supported {
		return nil
	}
	err := c.enter(func(cc *C.hy_call_context) C.int { return C.hy_ccl_finalize(cc, cc.comm) })
	if !errors.Is(err, errInProgress) {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), finalizeTimeout)
	defer cancel()
	return wait.Poll(ctx, func() (bool, error) { return c.poll(C.hy_queue{}) })
}

// abortLibrary holds no lock meanwhile: the library may take long, or wait forever on a
// kernel that ignores it, and a call that is polling must still learn of the failure.
func (c *comm) abortLibrary() (err error) {
	isAlone := c.awaitCrossing()
	if c.cc.c.comm == 0 {
		return nil // its set-up failed
	}
	if isAlone {
		c.releaseCapture()
		err = c.freeWindows()
	} else {
		c.config.Logger.Warn("aborting a communicator under a blocked call, which the library does not promise to survive")
	}
	return errors.Join(err, c.end(abort))
}

// releaseCapture lets go of the stream of a call that failed while it was captured. The abort
// waits for that graph, which closing the stream would destroy.
func (c *comm) releaseCapture() {
	if !c.hasCaptured.Load() || !wait.AtMost(settleTimeout, c.isSettled) {
		return
	}
	select {
	case c.turn <- struct{}{}:
		if !c.held.mayRun {
			c.held.release()
		}
		c.endTurn()
	case <-time.After(settleTimeout): // the driver holds up a call until the abort has ended a kernel
	}
}

// isSettled reports whether the library has no call in progress.
func (c *comm) isSettled() bool {
	return !errors.Is(c.callApart(func(cc *C.hy_call_context) C.int { return C.hy_ccl_poll(cc, C.hy_queue{}) }), errInProgress)
}

func abort(cc *C.hy_call_context) C.int { return C.hy_ccl_abort(cc, cc.comm) }

// end makes one of the last calls on the communicator. A destroy or abort may free it even if it fails.
func (c *comm) end(last func(*C.hy_call_context) C.int) error {
	if err := c.callApart(last); !errors.Is(err, errInProgress) {
		return err
	}
	return nil
}

// callApart uses a separate call context, since a blocked call may still hold the main one.
func (c *comm) callApart(crossing func(*C.hy_call_context) C.int) error {
	cc := c.library.newCallContext()
	cc.gpu, cc.c.caller, cc.c.comm = c.cc.gpu, c.cc.c.caller, c.cc.c.comm
	return errors.Join(cc.check(c.thread.doSetUpOrEnd(cc.c, crossing)), cc.life.Close())
}

// awaitCrossing reports whether the latest crossing is done with the library's communicator. One that
// is in the GPU driver is not waited for: a free may hold it up there until the abort has ended a kernel.
func (c *comm) awaitCrossing() bool {
	done := func() bool {
		if !c.callMu.TryLock() {
			return c.thread == nil && C.hy_ccl_interrupt(c.cc.c) != 0
		}
		c.callMu.Unlock()
		return true
	}
	if !c.blocking {
		wait.Forever(done)
		return true
	}
	for range blockedPolls {
		if done() {
			return true
		}
		time.Sleep(wait.MaxSleep)
	}
	return false
}

// awaitKernels waits until the library's kernels have ended, or the device has.
func (c *comm) awaitKernels() {
	c.turn <- struct{}{}
	defer c.endTurn()
	defer c.held.release()
	c.awaitQueued()
}

// awaitQueued is awaitKernels for a caller that has the turn.
func (c *comm) awaitQueued() {
	gpu := c.cc.gpu
	passed := func() (bool, error) { return gpu.QueryEvent(c.event) }
	pollUntilDone(func() (bool, error) { return gpu.QueryEvent(c.previous) })
	pollUntilDone(passed)
	if c.held.mayRun {
		pollUntilDone(func() (bool, error) { return gpu.RecordOutsideCapture(c.event, c.target(c.held.stream)) })
		pollUntilDone(passed)
	}
}

// pollUntilDone retries after any error but the loss of the device: memory that may be in use must not be freed.
func pollUntilDone(step func() (done bool, err error)) {
	_ = wait.Poll(context.Background(), func() (bool, error) {
		done, err := step()
		return done || errors.Is(err, errs.ErrDeviceLost), nil
	})
}
