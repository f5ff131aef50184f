package hybrid

import (
	"cmp"
	"context"
	"errors"

	"github.com/halyard/halyard/ccl/hybrid/internal/network"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
)

func (c *comm) Abort(cause error) {
	if blame := c.islandBlame(); blame != nil && c.board.Err() == nil {
		cause = blame // it came first, and a stream that it has failed passes it on as this rank's
	}
	c.abort(cause)
}

func (c *comm) abort(cause error) {
	c.board.Abort(cause)
	c.board.View().Wake()
}

// Err includes the failure of a GPU's island, whose calls on a stream return before they can tell.
func (c *comm) Err() error {
	if err := c.board.Err(); err != nil {
		return err
	}
	if blame := c.islandBlame(); blame != nil {
		// Another rank may have aborted the island for the board's failure, whose note then came first.
		return cmp.Or[error](c.board.LatestErr(), remoteerr.Aborted(blame))
	}
	return nil
}

// errTainted stands in until that rank's own report arrives.
var errTainted = errors.New("another rank of its island has failed")

func (c *comm) islandBlame() *errs.RankError {
	switch {
	case c.gpu == nil || c.island == nil:
		return nil
	case c.island.Err() != nil:
		return remoteerr.Blame(c.rank, c.ranks, c.fromIsland(c.island.Err()))
	case c.isWide && c.gpu.isTainted():
		return &errs.RankError{Rank: c.rank, Err: errTainted}
	default:
		return nil
	}
}

// agreed waits until a failure that only the island knows of is that of all ranks.
func (c *comm) agreed(ctx context.Context, result error) error {
	blame := c.islandBlame()
	if blame == nil || !errors.Is(result, errs.ErrAborted) {
		return result
	}
	return c.fail(ctx, blame)
}

const islandCauseWaits = 4

// fail aborts the communicator for a call that has begun, and returns the error that all ranks report.
func (c *comm) fail(ctx context.Context, err error) error {
	if blame := c.islandBlame(); blame != nil && errors.Is(err, errs.ErrAborted) {
		err = blame
	}
	switch {
	case c.board.Err() != nil || ctx.Err() != nil && errors.Is(err, ctx.Err()):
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
	c.abort(err)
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
func (c *comm) startWatching(cancel context.CancelCauseFunc) {
	var stopping health.Task
	stop := func(cause error) {
		cause = c.fail(context.Background(), cause)
		if c.island != nil {
			c.island.Abort(cause)
		}
		cancel(cause)
		c.network.Stop()
	}
	unsubscribe := c.board.View().Watch(func() {
		if c.alive.Err() != nil {
			return
		}
		if err := cmp.Or(c.Err(), c.device.Err(), c.network.Starved()); err != nil {
			stopping.Try(func() { stop(err) })
		}
	})
	c.life.Settle = func(context.Context) error {
		unsubscribe()
		stopping.Wait()
		if err := c.Err(); err != nil && c.alive.Err() == nil {
			stop(err) // or a stream may wait for the island for good
		}
		return nil
	}
}

// awaits reports whether a call is waiting for the rank's data, or for it to take some. The
// island's library does not tell, so there it may be.
func (c *comm) awaits(rank int) bool {
	return c.places[rank].island == c.ownIsland || c.network.Awaits(rank)
}

// hasServed reports whether a peer that was lost before it acknowledged our data may have gone
// because it had all of it. In a collective this rank's result does not depend on that.
func (c *comm) hasServed(peer int, channel network.Channel) bool {
	if channel == network.Collectives {
		return true
	}
	served, _ := c.board.AwaitCauseOr(c.alive, func() bool { return c.recorder.HasServed(peer) })
	return served
}
