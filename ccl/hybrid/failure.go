package hybrid

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
)

func (c *comm) Abort(cause error) {
	c.board.Abort(cause)
	select {
	case c.alarm <- struct{}{}:
	default:
	}
}

func (c *comm) Err() error { return c.board.Err() }

// fail aborts the communicator for a call that has begun, and returns the verdict.
func (c *comm) fail(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("gave up: %w", context.Cause(ctx))
	} else if errors.Is(err, errs.ErrPeerLost) || errors.Is(err, errs.ErrAborted) {
		err = cmp.Or(c.board.AwaitCause(ctx), err)
	}
	c.Abort(err)
	return wait.Ended(ctx, c.Err())
}

// fromIsland gives the rank that an island's error names its number here.
func (c *comm) fromIsland(err error) error {
	if blame, ok := errors.AsType[*errs.RankError](err); ok && blame.Rank < len(c.fellows()) {
		return &errs.RankError{Rank: c.fellows()[blame.Rank], Err: blame.Err}
	}
	return err
}

// ownPart is what this rank brings to a vote of a verdict that its island has reached:
// nothing if that names another, which speaks for itself or is missed.
func (c *comm) ownPart(verdict error) error {
	blame, ok := errors.AsType[*errs.RankError](verdict)
	switch {
	case !ok:
		return verdict
	case blame.Rank == c.rank:
		return blame.Err
	case errors.Is(verdict, errs.ErrPeerLost):
		return verdict
	default:
		return nil
	}
}

// startWatching has a failure end every wait, in a call or not.
func (c *comm) startWatching() {
	var kill context.CancelCauseFunc
	c.alive, kill = context.WithCancelCause(context.Background())
	c.alarm = make(chan struct{}, 1)
	open, stop := context.WithCancel(context.Background())
	var watcher sync.WaitGroup
	watcher.Go(func() {
		if err := c.watch(open); err != nil {
			c.Abort(err)
			if c.island != nil {
				c.island.Abort(c.Err())
			}
			_ = c.mesh.Close() // fails what is pending; the communicator's Close tries again
		}
		kill(cmp.Or(c.Err(), errs.ErrClosed))
	})
	c.life.Settle = func(context.Context) error { stop(); watcher.Wait(); return nil }
}

// watch returns a failure, or nil when open ends.
func (c *comm) watch(open context.Context) error {
	ticker := wait.NewTicker()
	for {
		select {
		case <-c.alarm:
		case <-ticker.Next():
		case <-open.Done():
			return nil
		}
		if err := cmp.Or(c.board.Check(), c.device.Err()); err != nil {
			return err
		}
	}
}
