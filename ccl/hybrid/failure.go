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
	wait.TrySend(c.wake, struct{}{})
}

func (c *comm) Err() error { return c.board.Err() }

// fail aborts the communicator for a call that has begun, and returns the error that all ranks report.
func (c *comm) fail(ctx context.Context, err error) error {
	if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
		err = fmt.Errorf("gave up: %w", context.Cause(ctx))
	} else if errors.Is(err, errs.ErrPeerLost) || errors.Is(err, errs.ErrAborted) {
		err = cmp.Or(c.board.AwaitCause(ctx), err)
	}
	c.Abort(err)
	return wait.Ended(ctx, c.Err())
}

// fromIsland translates the island rank in an error to a rank of this communicator.
func (c *comm) fromIsland(err error) error {
	if rankErr, ok := errors.AsType[*errs.RankError](err); ok && rankErr.Rank < len(c.islandRanks()) {
		return &errs.RankError{Rank: c.islandRanks()[rankErr.Rank], Err: rankErr.Err}
	}
	return err
}

// ownVote turns the island's result into this rank's vote. An error that names another live
// rank becomes nil, since that rank reports it itself.
func (c *comm) ownVote(result error) error {
	rankErr, ok := errors.AsType[*errs.RankError](result)
	switch {
	case !ok:
		return result
	case rankErr.Rank == c.rank:
		return rankErr.Err
	case errors.Is(result, errs.ErrPeerLost):
		return result
	default:
		return nil
	}
}

// startWatching starts the goroutine that ends every wait after a failure, even between calls.
func (c *comm) startWatching() {
	var cancel context.CancelCauseFunc
	c.alive, cancel = context.WithCancelCause(context.Background())
	c.wake = make(chan struct{}, 1)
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
		cancel(cmp.Or(c.Err(), errs.ErrClosed))
	})
	c.life.Settle = func(context.Context) error { stop(); watcher.Wait(); return nil }
}

// watch returns a failure, or nil when open ends.
func (c *comm) watch(open context.Context) error {
	ticker := wait.NewTicker()
	for {
		select {
		case <-c.wake:
		case <-ticker.Next():
		case <-open.Done():
			return nil
		}
		if err := cmp.Or(c.board.Check(), c.device.Err()); err != nil {
			return err
		}
	}
}
