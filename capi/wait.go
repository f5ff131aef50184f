package capi

// #include "entry.h"
import "C"

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
)

// interruptEvery is the least time between two runs of a thread's interrupt check, which may take an interpreter's lock.
const interruptEvery = 15 * time.Millisecond

var (
	// errPending is what a call returns when there is nothing to report yet.
	errPending           = errors.New("pending")
	errThreadInterrupted = errors.New("the wait was interrupted")
	errInterruptCause    = errors.New("was interrupted") // follows the rank's number
	errTimedOut          = errors.New("timed out")
)

func isInterrupted() bool {
	return C.hy_is_interrupted(C.int64_t(interruptEvery/time.Millisecond)) != 0
}

// lazyTimeout is [context.WithTimeout] that sets its timer only for a wait that sleeps on Done.
// Setting one may wake a thread, which costs more than a small collective.
type lazyTimeout struct {
	parent  context.Context //nolint:containedctx // it is a context
	began   time.Time
	timeout time.Duration // negative for none
	// interrupt, if set, is called when the thread's check says so. Only the caller's own thread has that check.
	interrupt func()

	starting sync.Once
	timed    atomic.Pointer[timedContext]
}

type timedContext struct {
	context.Context
	cancel context.CancelFunc
}

func newLazyTimeout(parent context.Context, timeout time.Duration) *lazyTimeout {
	return &lazyTimeout{parent: parent, began: time.Now(), timeout: timeout}
}

func (c *lazyTimeout) start() context.Context {
	if c.timeout < 0 {
		return c.parent
	}
	c.starting.Do(func() {
		cause := errs.New(context.DeadlineExceeded, "timed out after %v", c.timeout)
		ctx, cancel := context.WithDeadlineCause(c.parent, c.began.Add(c.timeout), cause)
		c.timed.Store(&timedContext{ctx, cancel})
	})
	return c.timed.Load()
}

func (c *lazyTimeout) stop() {
	if timed := c.timed.Load(); timed != nil {
		timed.cancel()
	}
}

func (c *lazyTimeout) current() context.Context {
	if timed := c.timed.Load(); timed != nil {
		return timed
	}
	return c.parent
}

func (c *lazyTimeout) Deadline() (time.Time, bool) { return c.start().Deadline() }

func (c *lazyTimeout) Done() <-chan struct{} { return c.start().Done() }

func (c *lazyTimeout) Value(key any) any { return c.current().Value(key) }

func (c *lazyTimeout) Err() error {
	waited := time.Since(c.began)
	if c.interrupt != nil && waited > interruptEvery && isInterrupted() {
		c.interrupt()
	}
	if c.timeout >= 0 && waited >= c.timeout {
		return c.start().Err()
	}
	return c.current().Err()
}

// classify marks the error of a call that has run out of time. That of a grow says only that it gave up.
func (c *lazyTimeout) classify(err error) error {
	gaveUp := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, errs.ErrAborted) && !errors.Is(err, errs.ErrPeerLost)
	if gaveUp && !errors.Is(err, errs.ErrInvalidArgument) && c.current().Err() != nil {
		return errs.New(errTimedOut, "%w", err)
	}
	return err
}

// withTimeout runs a wait that can be taken up again, and returns errPending after the timeout. A
// negative timeout is none. On a thread with an interrupt check, it waits in slices.
func withTimeout(ctx context.Context, timeout time.Duration, await func(context.Context) error) error {
	if timeout == 0 || C.hy_is_interruptible() == 0 {
		return waitOnce(ctx, timeout, await)
	}
	for began := time.Now(); ; {
		slice, isLast := 2*interruptEvery, false
		if left := timeout - time.Since(began); timeout > 0 && left <= slice {
			slice, isLast = max(left, 0), true
		}
		if err := waitOnce(ctx, slice, await); isLast || ctx.Err() != nil || !errors.Is(err, errPending) {
			return err
		}
		if isInterrupted() {
			return errThreadInterrupted
		}
	}
}

func waitOnce(parent context.Context, timeout time.Duration, await func(context.Context) error) error {
	ctx := newLazyTimeout(parent, timeout)
	defer ctx.stop()
	err := await(ctx)
	if err != nil && ctx.Err() != nil && errors.Is(err, ctx.Err()) && !errors.Is(err, errs.ErrPeerLost) && !errors.Is(err, errs.ErrAborted) {
		return errPending
	}
	return err
}

// polling runs a collective on the caller's thread. Its waits poll the context, so an interrupt can abort it from there.
func polling(timeout time.Duration, work device.Dependency, call func(context.Context) error) error {
	ctx, interrupted := newLazyTimeout(context.Background(), timeout), false
	defer ctx.stop()
	ctx.interrupt = func() {
		interrupted = true
		work.Abort(errInterruptCause)
	}
	err := call(ctx)
	if interrupted {
		return errThreadInterrupted
	}
	return ctx.classify(err)
}

// settingUp runs a collective set-up, whose waits sleep. If it succeeds despite an interrupt, so does the call.
func settingUp(timeout time.Duration, call func(context.Context) error) error {
	return beside(timeout, func(error) {}, call)
}

// beside runs the call on another goroutine, while the caller looks for an interrupt. That calls abort, and then ends the context.
func beside(timeout time.Duration, abort func(error), call func(context.Context) error) error {
	parent, cancel := context.WithCancelCause(context.Background())
	defer cancel(nil)
	ctx := newLazyTimeout(parent, timeout)
	defer ctx.stop()
	result := make(chan error, 1)
	go func() { result <- call(ctx) }()
	for {
		select {
		case err := <-result:
			if err != nil && parent.Err() != nil {
				return errThreadInterrupted
			}
			return ctx.classify(err)
		case <-time.After(2 * interruptEvery):
			if parent.Err() == nil && isInterrupted() {
				abort(errInterruptCause)
				cancel(errInterruptCause)
			}
		}
	}
}

// awaitDone is withTimeout for work that can be polled.
func awaitDone(timeout C.int64_t, done func() (bool, error)) error {
	if finished, err := done(); finished || err != nil {
		return err
	}
	if timeout == 0 {
		return errPending
	}
	return withTimeout(context.Background(), milliseconds(timeout), func(ctx context.Context) error { return wait.Poll(ctx, done) })
}

// awaitQuiet is withTimeout for a wait that gives errs.ErrBusy when its context ends.
func awaitQuiet(timeout C.int64_t, drain func(context.Context) error) error {
	return withTimeout(context.Background(), milliseconds(timeout), func(ctx context.Context) error {
		err := drain(ctx)
		if errors.Is(err, errs.ErrBusy) && ctx.Err() != nil {
			return ctx.Err()
		}
		return err
	})
}
