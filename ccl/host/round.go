package host

import (
	"context"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
)

// next returns the slot that this rank fills for the coming round.
func (c *comm) next() *slot { return &c.area(c.rank).slots[(c.round+1)&1] }

// posted returns a rank's slot of the round that has just completed.
func (c *comm) posted(rank int) *slot { return &c.area(rank).slots[c.round&1] }

// syncRound posts this rank's slot and waits for all the others'.
func (c *comm) syncRound(ctx context.Context) error {
	c.round++
	c.posted(c.rank).round.Store(c.round)
	for peer := range c.ranks {
		c.wake(peer)
	}
	if c.unlogged != nil {
		c.recorder.Log(c.unlogged)
		c.unlogged = nil
	}
	spinner := c.policy.Spinner()
	for peer := range c.ranks {
		for !c.arrived(peer) {
			if err := c.checkFailed(); err != nil {
				return err
			}
			if spinner.Spin() {
				continue
			}
			if c.sleep(uint32(peer)+1, &spinner, func() bool { return c.arrived(peer) }) {
				break
			}
			if err := c.checkRound(ctx); err != nil {
				return err
			}
		}
	}
	c.yielded = spinner.Yielded()
	// A rank that gave up may have reused its buffers, so what we read from them is invalid.
	return c.checkFailed()
}

func (c *comm) checkFailed() error {
	if c.area(c.rank).failed.Load() {
		return c.Err()
	}
	return nil
}

func (c *comm) arrived(peer int) bool {
	return peer == c.rank || c.posted(peer).round.Load() >= c.round
}

// sleep waits a while for a wake-up from the awaited rank, and reports whether ready holds.
// It reads the count, announces itself and only then tests ready, so no wake-up is missed.
func (c *comm) sleep(awaited uint32, spinner *wait.Spinner, ready func() bool) bool {
	own := c.area(c.rank)
	next := own.wakeUps.Load() + 1
	own.awaited.Store(awaited)
	defer own.awaited.Store(0)
	if ready() {
		return true
	}
	own.wakeUps.Sleep(next, max(wait.MaxSleep, spinner.SleepTime()))
	return ready()
}

// wake wakes the peer if it sleeps for this rank.
func (c *comm) wake(peer int) {
	a := c.area(peer)
	if awaited := a.awaited.Load(); (awaited == uint32(c.rank)+1 || awaited == anyRank) && a.awaited.CompareAndSwap(awaited, 0) {
		a.wakeUps.Increment()
	}
}

// wakeAll wakes every rank, and after a failure sets its flag first. It is safe on a closed communicator.
func (c *comm) wakeAll() {
	failed := c.Err() != nil
	flat := c.control.Flat()
	if flat.Hold() != nil {
		return
	}
	defer flat.Release()
	for peer := range c.ranks {
		if failed {
			c.area(peer).failed.Store(true)
		}
		c.area(peer).wakeUps.Increment()
	}
}

// checkRound returns an error if this round cannot complete, or ctx has ended.
func (c *comm) checkRound(ctx context.Context) error {
	if err := c.checkPeers(); err != nil || ctx.Err() == nil {
		return err
	}
	for peer := range c.ranks {
		if !c.arrived(peer) {
			return ctx.Err()
		}
	}
	return nil
}

// checkPeers fails if any rank is gone without having finished this collective. One
// that has finished may go, whether it closes or just exits.
func (c *comm) checkPeers() error {
	for peer := range c.ranks {
		if err := c.gone(peer); err != nil && c.area(peer).progress.Load() <= c.progress {
			return err
		}
	}
	return c.Err()
}

var errClosed = errs.New(errs.ErrPeerLost, "has closed the communicator")

func (c *comm) gone(peer int) error {
	if c.area(peer).closed.Load() != 0 {
		return &errs.RankError{Rank: peer, Err: errClosed}
	}
	return c.control.Lost(peer)
}
