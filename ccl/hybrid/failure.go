package hybrid

import (
	"cmp"
	"context"
	"errors"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
)

func (c *comm) Abort(cause error) {
	c.board.Abort(cause)
	c.board.View().Wake()
}

func (c *comm) Err() error { return c.board.Err() }

const islandCauseWaits = 4

// fail aborts the communicator for a call that has begun, and returns the error that all ranks report.
func (c *comm) fail(ctx context.Context, err error) error {
	switch {
	case ctx.Err() != nil && errors.Is(err, ctx.Err()):
	case errors.Is(err, errs.ErrPeerLost):
		err = cmp.Or(c.board.AwaitCause(ctx), err)
	case c.abortedByAnother(err): // it may be asking the others who is at fault
		for range islandCauseWaits {
			if cause := c.board.AwaitCause(ctx); cause != nil {
				err = cause
				break
			}
		}
	}
	if c.Err() == nil {
		err = c.config.Explain(ctx, err)
	}
	c.Abort(err)
	return wait.Ended(ctx, c.Err())
}

// abortedByAnother reports whether the island has failed because of another of its ranks.
func (c *comm) abortedByAnother(err error) bool {
	blame, ok := errors.AsType[*errs.RankError](err)
	return ok && blame.Rank != c.rank && c.island != nil && c.island.Err() != nil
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

// startWatching subscribes to the health service, so that a failure ends every wait, even between calls.
func (c *comm) startWatching() {
	var cancel context.CancelCauseFunc
	c.alive, cancel = context.WithCancelCause(context.Background())
	var stopping health.Task
	stop := func(cause error) {
		c.Abort(cause)
		if c.island != nil {
			c.island.Abort(c.Err())
		}
		_ = c.mesh.Close() // fails what is pending; the communicator's Close tries again
		cancel(c.Err())
	}
	unsubscribe := c.board.View().Watch(func() {
		if c.alive.Err() != nil {
			return
		}
		if err := cmp.Or(c.Err(), c.device.Err(), c.mesh.Starved()); err != nil {
			stopping.Try(func() { stop(err) })
		}
	})
	c.life.Settle = func(context.Context) error {
		unsubscribe()
		stopping.Wait()
		cancel(cmp.Or(c.Err(), errs.ErrClosed))
		return nil
	}
}

// awaits reports whether a call is waiting for the rank's message, or for it to take one. The
// island's library does not tell, so there it may be.
func (c *comm) awaits(rank int) bool {
	if c.places[rank].island == c.ownIsland {
		return true
	}
	for i := range c.slots {
		if c.slots[i].awaited.Load() == int64(rank)+1 {
			return true
		}
	}
	return false
}
