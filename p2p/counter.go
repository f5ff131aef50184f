package p2p

import (
	"context"
	"sync/atomic"

	"github.com/halyard/halyard/internal/base/wait"
)

// Counter counts the operations that were posted with it, as they finish. It needs no Close.
type Counter struct {
	engine              *Engine
	successes, failures atomic.Uint64
	reported            atomic.Uint64 // failures that a Wait has returned
	latest              atomic.Pointer[error]
	changed             wait.Notifier
}

// NewCounter returns a counter at zero.
func (e *Engine) NewCounter() *Counter { return &Counter{engine: e} }

// Successes returns how many operations have succeeded.
func (c *Counter) Successes() uint64 { return c.successes.Load() }

// Failures returns how many have failed.
func (c *Counter) Failures() uint64 { return c.failures.Load() }

func (c *Counter) count(err error) {
	if err == nil {
		c.successes.Add(1)
	} else {
		c.latest.Store(new(err))
		c.failures.Add(1)
	}
	c.changed.Notify()
}

// Wait returns nil once there are that many successes. Short of those it returns the
// latest failure, if no Wait had returned it before this one began. It also ends with
// ctx, and when the engine is closed.
func (c *Counter) Wait(ctx context.Context, successes uint64) error {
	known := c.reported.Load()
	err := c.engine.await(ctx, &c.changed, nil, func() bool {
		return c.Successes() >= successes || c.Failures() > known
	})
	if err == nil && c.Successes() < successes {
		c.reported.Store(c.Failures())
		err = *c.latest.Load()
	}
	return wrap("Wait", err)
}
