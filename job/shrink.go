package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/cluster/health"
)

// quorumTimeout is how long a rank without a quorum waits for proof that more of the lost have died.
const quorumTimeout = 250 * time.Millisecond

// Shrink returns a new group of the ranks that are not lost, in their order, once all of them have
// called it. They agree on who they are, whichever ranks die before or during the call, and
// all get the new group or all an error. This group stays as it was, and must still be closed.
//
// Where lost ranks may still run, as beyond a cut in the network, the survivors must outnumber
// them. Of two halves, the one with the lowest rank goes on. The others get [errs.ErrPeerLost].
func (g *Group) Shrink(ctx context.Context, setUp SetUp) (*Group, error) {
	c, end, err := g.beginChange("shrink", &g.changes.shrinks, math.MaxUint64) // a late rank needs every failure
	if err != nil {
		return nil, errs.Wrap("Shrink", "", err)
	}
	defer end()
	g.waitingIn.Store(&health.Round{Step: "Shrink", Since: time.Now(), Survivors: true})
	defer g.waitingIn.Store(nil)
	if doubt := g.changes.doubt.Load(); doubt != nil {
		return nil, errs.Wrap("Shrink", "", c.giveUp(*doubt))
	}
	for attempt := 1; ; attempt++ { // each but the last has lost a rank
		next, err := c.shrink(ctx, fmt.Sprint("attempt ", attempt), setUp)
		if next != nil || err != nil {
			return next, ended(ctx, "Shrink", err)
		}
	}
}

// proposal is a membership, and where its lowest rank has opened the hub.
type proposal struct {
	Members []int  `json:"members"`
	Address string `json:"address,omitempty"`
}

var errMemberLost = errs.New(errs.ErrPeerLost, "another rank has been lost meanwhile")

// shrink returns neither a group nor an error if it is to be tried again.
func (c *change) shrink(ctx context.Context, attempt string, setUp SetUp) (*Group, error) {
	next, members, err := c.agreeOnSurvivors(ctx, attempt)
	if err != nil {
		return nil, err
	}
	c.log("agreed")
	check := func() error {
		err := c.failure()
		if err == nil && slices.ContainsFunc(members, c.isGone) {
			return errMemberLost
		}
		return err
	}
	watched, stop := c.watch(ctx, check)
	undo, voted := func() error { return nil }, false
	err = next.enter(watched)
	if err == nil {
		next.watchHub()
		undo, voted, err = c.build(watched, next, setUp)
	}
	stop()
	if blame, ok := errors.AsType[*errs.RankError](err); ok && blame.Rank < len(members) {
		err = &errs.RankError{Rank: members[blame.Rank], Err: blame.Err}
	}
	if !voted {
		err = c.explain(ctx, err, check) // before this rank's leaving can seem to be the cause
	}
	stands, undecided := c.commit(ctx, attempt+" result", err == nil)
	if stands {
		c.markReplaced()
		if next.whole {
			next.view().MakeJob()
		}
		return next, nil
	}
	if undecided != nil {
		err = undecided
	} else if voted {
		err = c.explain(ctx, err, check)
	}
	if errors.Is(err, errMemberLost) {
		err = nil
	}
	if undoErr := errors.Join(undo(), next.Close()); undoErr != nil {
		return nil, c.giveUp(errors.Join(err, undoErr))
	}
	return nil, err
}

// agreeOnSurvivors returns a group that is yet to bootstrap, once all its ranks have come or are lost.
func (c *change) agreeOnSurvivors(ctx context.Context, attempt string) (next *Group, members []int, err error) {
	step := attempt + " members"
	defer time.AfterFunc(cmp.Or(c.group.warnAfter, health.WarnAfter), func() {
		if rank := c.firstAwaited(step, 0); rank >= 0 {
			c.group.warner().WarnContext(ctx, "halyard: still waiting for other ranks", "rank", c.group.rank, "call", "Shrink", "awaiting", format.Ranks([]int{rank}))
		}
	}).Stop()
	p, err := decide(ctx, c, step, func() (p proposal) {
		var err error
		next, p, err = c.propose(ctx, attempt)
		if err != nil {
			_ = c.giveUp(err) // it is read back below
		}
		return p
	}, c.failure)
	if err == nil {
		err = c.awaitAll(ctx, step)
	}
	if err == nil && !slices.Contains(p.Members, c.group.rank) {
		err = c.view.Blame(c.group.rank, errs.New(errs.ErrPeerLost, "was counted as lost by the other ranks"))
	} else if err != nil {
		err = c.giveUp(err)
	}
	switch {
	case err != nil && next != nil:
		return nil, nil, errors.Join(err, next.Close())
	case err != nil:
		return nil, nil, err
	case next == nil:
		next = c.survivors(p.Members, attempt)
		next.address = p.Address
	}
	return next, p.Members, nil
}

func (c *change) awaitAll(ctx context.Context, step string) (err error) {
	awaited := 0
	if c.view.Await(ctx, func() bool {
		err = c.failure()
		awaited = c.firstAwaited(step, max(awaited, 0))
		return err != nil || awaited < 0
	}) != nil {
		return c.absent(ctx, step)
	}
	return err
}

// propose is for the lowest survivor. It opens the hub.
func (c *change) propose(ctx context.Context, attempt string) (next *Group, p proposal, err error) {
	limited, cancel := context.WithTimeout(ctx, quorumTimeout)
	defer cancel()
	_ = c.view.Await(limited, func() bool { p.Members, err = c.quorum(); return err == nil }) // err tells
	if err != nil {
		return nil, proposal{}, err
	}
	next = c.survivors(p.Members, attempt)
	err = next.connectOnce(ctx)
	if err == nil && next.address != "" {
		p.Address = next.hub.listener.Addr().String()
	}
	return next, p, err
}

// quorum returns the survivors, unless another part of the group has gone on, or might.
func (c *change) quorum() ([]int, error) {
	own := c.group.rank
	survivors, unheard := c.ranks(func(rank int) bool { return !c.isGone(rank) }), c.ranks(c.isUnheard)
	if !slices.Contains(survivors, own) {
		return nil, c.view.Explain(own)
	}
	if others := c.ranks(c.isReplaced); others != nil && !c.isReplaced(own) {
		return nil, c.view.Blame(own, errs.New(errs.ErrPeerLost, "has missed a change of membership, which took effect on %s", format.Ranks(others)))
	}
	if outnumber(survivors, unheard) {
		return survivors, nil
	}
	return nil, c.view.Blame(unheard[0], errs.New(errs.ErrPeerLost,
		"cannot be reached, but may still run: %s cannot go on without %s, which may do so too", format.Ranks(survivors), format.Ranks(unheard)))
}

func (c *change) survivors(members []int, attempt string) *Group {
	g := c.group
	// A rank that was lost as it proposed may still hold its socket.
	next := g.subgroup(members, fmt.Sprint(g.identity, " ", c.name, " ", attempt, " of ", members[0]))
	next.epoch, next.previous = g.epoch+1, members
	if g.whole {
		next.becomeJob(g)
		next.view().Renumber()
		next.where.localRank = 0
		for rank := range next.rank {
			if next.view().SharesNode(rank) {
				next.where.localRank++
			}
		}
	}
	return next
}
