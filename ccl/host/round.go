package host

import (
	"cmp"
	"context"
	"sync/atomic"
	"unsafe"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/simd/prefetch"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
)

// next returns the slot that this rank fills for the coming round.
func (c *comm) next() *slot { return &c.area(c.rank).slots[(c.round+1)&1] }

// posted returns a rank's slot of the round that has just completed.
func (c *comm) posted(rank int) *slot { return &c.area(rank).slots[c.round&1] }

// claimSlot prefetches the cache line of the next flag, so that posting need not wait for it.
func (c *comm) claimSlot() { prefetch.ForWriting(unsafe.Pointer(c.next()), 1) }

// syncRound is a round with nothing to say.
func (c *comm) syncRound(ctx context.Context) error {
	_, err := c.meet(ctx, terms{})
	return err
}

// meet posts this rank's slot, waits until all the others have, and returns their terms together.
func (c *comm) meet(ctx context.Context, mine terms) (all terms, err error) {
	if c.tree != nil {
		return c.meetInTree(ctx, mine, nil)
	}
	c.post(mine)
	return c.collect(ctx, mine)
}

// post logs the call while its stores are on their way.
func (c *comm) post(mine terms) {
	c.round++
	own := c.posted(c.rank)
	own.terms = mine
	wait.StoreRelease(&own.round, c.round)
	c.logCall()
	wait.Fence()
	for peer := range c.ranks {
		if peer != c.rank {
			c.wake(peer)
		}
	}
}

func (c *comm) logCall() {
	if c.unlogged != nil {
		c.recorder.Log(c.unlogged)
		c.unlogged = nil
	}
}

func (c *comm) collect(ctx context.Context, all terms) (terms, error) {
	c.yielded = false
	for peer := range c.ranks {
		if peer == c.rank {
			continue
		}
		theirs := c.posted(peer)
		if err := c.await(ctx, peer, &theirs.round); err != nil {
			return all, err
		}
		all = all.and(theirs.terms)
	}
	if all.flags&onStage != 0 {
		c.order = c.nextOrder()
	}
	// A rank that gave up may have reused its buffers, so what we read from them is invalid.
	return all, c.checkFailed()
}

// await returns when a peer's word shows this round.
func (c *comm) await(ctx context.Context, peer int, word *atomic.Uint64) error {
	if c.policy.Watch(word, c.round) {
		return nil
	}
	return c.awaitLate(ctx, peer, word)
}

func (c *comm) awaitLate(ctx context.Context, peer int, word *atomic.Uint64) error {
	c.yielded = true
	arrived := func() bool { return word.Load() >= c.round }
	if c.isCrowded() && !c.neighboursHavePosted() {
		c.yields++
		if c.yields%timedYieldEvery != 0 {
			c.policy.YieldUntimed()
		}
	}
	for spinner := c.policy.Yielder(); !arrived(); {
		if err := c.checkFailed(); err != nil {
			return err
		}
		if c.isCrowded() && c.neighboursHavePosted() && wait.Briefly(word, c.round) || spinner.Spin() || c.sleep(uint32(peer)+1, &spinner, arrived) {
			continue
		}
		if err := cmp.Or(c.checkPeers(), ctx.Err()); err != nil && !arrived() {
			return err
		}
	}
	return nil
}

const (
	// cpuCheckEvery is the rounds between two system calls for a rank's CPU. One that is out of date costs a few microseconds a round.
	cpuCheckEvery = 32
	// timedYieldEvery has the policy go on learning whether the core is shared, and with whom.
	timedYieldEvery = 8
)

// isCrowded reports whether processes of other ranks may share this core.
func (c *comm) isCrowded() bool {
	return c.tree == nil && !c.policy.Goroutines && c.policy.IsContended()
}

// neighboursHavePosted reports whether all ranks on this core have. To yield to them would only cost two switches.
func (c *comm) neighboursHavePosted() bool {
	own := &c.area(c.rank).cpu
	if c.round >= c.nextCPUCheck {
		cpu, _ := sys.CurrentCPU()
		own.Store(cpu)
		c.nextCPUCheck = c.round + cpuCheckEvery
	}
	cpu := own.Load()
	for peer := range c.ranks {
		if peer != c.rank && c.area(peer).cpu.Load() == cpu && c.posted(peer).round.Load() < c.round {
			return false
		}
	}
	return true
}

func (c *comm) checkFailed() error {
	if c.area(c.rank).failed.Load() {
		return c.Err()
	}
	return nil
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
