package job

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
)

// admission is what a rank needs to bootstrap with a job that grows.
type admission struct {
	Rank     int           `json:"rank"`
	Size     int           `json:"size"`
	Members  int           `json:"members"`  // the size before
	Acceptor int           `json:"acceptor"` // the member that gave it
	Epoch    int           `json:"epoch"`
	Identity string        `json:"identity"` // random, so it serves as the secret too
	Address  string        `json:"address,omitempty"`
	Apart    bool          `json:"apart,omitempty"`
	Silence  time.Duration `json:"silence"`
	Contact  contact       `json:"contact"`
}

// group returns the admission's group, which is yet to bootstrap. own has this rank's logger and secret.
func (a admission) group(own config) *Group {
	cfg := config{
		rank: a.Rank, size: a.Size, identity: a.Identity, address: a.Address, apart: a.Apart, silence: a.Silence,
		logger: own.logger, contact: a.Contact, whole: true, epoch: a.Epoch, previous: make([]int, a.Members),
	}
	cfg.contact.secret = own.contact.secret
	for rank := range cfg.previous {
		cfg.previous[rank] = rank
	}
	return newGroup(cfg)
}

// Grow waits for newcomers, who call [Join] with [Options.Join], and returns a new group of size
// ranks. The present ranks keep their numbers. All ranks of the job call it, and all get the new
// group or all an error, as do the newcomers that were admitted. This group must still be closed.
//
// A job that has lost a rank must [Group.Shrink] first.
func (g *Group) Grow(ctx context.Context, size int, setUp SetUp) (*Group, error) {
	c, end, err := g.beginChange("grow", &g.changes.grows, keptGrows)
	if err != nil {
		return nil, errs.Wrap("Grow", "", err)
	}
	defer end()
	acceptor, err := g.openAcceptor(size)
	defer acceptor.close()
	next, err := c.admit(ctx, acceptor, size, err)
	if err == nil {
		next, err = c.grow(ctx, next, setUp)
	}
	if err == nil {
		c.markReplaced()
		c.view.Retire()
		return next, nil
	}
	err = c.agreeOnError(ctx, err)
	acceptor.dismiss(packFailure(g.rank, err))
	return nil, ended(ctx, "Grow", err)
}

// admit returns this rank's new group, once enough newcomers wait and have their admissions.
func (c *change) admit(ctx context.Context, acceptor *acceptor, size int, failure error) (*Group, error) {
	g := c.group
	first, count, err := g.awaitNewcomers(ctx, acceptor, size, failure)
	if err != nil {
		return nil, err
	}
	c.log("counted")
	a := admission{Size: size, Members: g.size, Epoch: g.epoch + 1, Apart: g.apart, Silence: g.silence, Contact: g.contact}
	var next *Group
	var mine Parcel
	if g.rank == 0 {
		next, err = g.openGrownHub(ctx, &a)
		mine.Data, _ = json.Marshal(a) // it is plain data
	}
	parcels, err := g.exchange(ctx, "Grow: hub", mine, err)
	if err == nil && json.Unmarshal(parcels[0].Data, &a) != nil {
		err = invalid("the admission of rank 0 is malformed")
	}
	if err != nil {
		if next != nil {
			err = errors.Join(err, next.Close())
		}
		return nil, err
	}
	c.log("opened")
	a.Acceptor = g.rank
	acceptor.admit(a, first, count, func(rank int, err error) { _ = c.giveUp(&errs.RankError{Rank: rank, Err: err}) })
	c.log("admitted")
	a.Rank = g.rank
	if next == nil {
		next = a.group(g.config)
	}
	return next, nil
}

// awaitNewcomers returns the first rank, and the number of ranks, that go to those at this rank's acceptor.
func (g *Group) awaitNewcomers(ctx context.Context, acceptor *acceptor, size int, failure error) (first, count int, err error) {
	const longestPause = 100 * time.Millisecond
	graceful, cancel := withGrace(ctx) // a round outlasts ctx, so that every rank gets the cause below
	defer cancel()
	step, since, warned := fmt.Sprint("Grow to ", size), time.Now(), false
	defer g.admitting.Store(nil)
	for pause := time.Millisecond; ; pause = min(2*pause, longestPause) {
		parcels, err := g.exchange(graceful, step, Parcel{Data: []byte(strconv.Itoa(acceptor.waiting()))}, failure)
		if err != nil {
			return 0, 0, err
		}
		next := g.size
		for rank, parcel := range parcels {
			waiting, _ := strconv.Atoi(string(parcel.Data)) // or else none
			taken := min(max(waiting, 0), size-next)
			if rank == g.rank {
				first, count = next, taken
			}
			next += taken
		}
		if next == size {
			return first, count, nil
		}
		// It has no number, since members may be seen in different rounds.
		g.admitting.Store(&health.Round{Step: step, Since: since, Newcomers: size - next})
		if !warned && time.Since(since) > cmp.Or(g.warnAfter, health.WarnAfter) {
			warned = true
			g.warner().WarnContext(ctx, "halyard: still waiting for other ranks", "rank", g.rank, "call", "Grow", "awaiting", format.Count(size-next, "newcomer"))
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			failure = errs.New(errs.ErrAborted, "gave up waiting for newcomers, with %d of %d: %v", next-g.size, size-g.size, context.Cause(ctx))
		}
	}
}

// openGrownHub completes the admission.
func (g *Group) openGrownHub(ctx context.Context, a *admission) (*Group, error) {
	host, _, _ := splitAddress(g.contact.Address) // the acceptor has checked it
	if host != "" && !g.where.host.IsLoopback() {
		host = g.where.host.String()
	}
	a.Identity = rand.Text()
	if host != "" {
		a.Address = net.JoinHostPort(host, "0")
	}
	next := a.group(g.config)
	err := next.connectOnce(ctx)
	if err == nil && host != "" {
		_, port, _ := net.SplitHostPort(next.hub.listener.Addr().String())
		a.Address = net.JoinHostPort(host, port)
	}
	return next, err
}

// grow is a member's part in forming the new group, which it closes on a failure.
func (c *change) grow(ctx context.Context, next *Group, setUp SetUp) (*Group, error) {
	check := func() error { return cmp.Or(c.failure(), c.group.anyLost()) }
	watched, stop := c.watch(ctx, check)
	defer stop()
	return formGrown(ctx, watched, next, setUp, func(err error) error {
		if errors.Is(err, errMayHaveGrown) {
			c.group.changes.doubt.Store(new(err))
		}
		return c.explain(ctx, c.locateDead(err), check)
	})
}

// locateDead words a death that only the new group's bootstrap has seen as the health service will,
// so that members agree even if they cannot yet hear each other.
func (c *change) locateDead(err error) error {
	if lost, ok := errors.AsType[*errs.RankError](err); ok && lost.Rank < c.view.Size() && lost.Err.Error() == health.ErrDied.Error() {
		return c.view.Blame(lost.Rank, health.ErrDied)
	}
	return err
}

// grownChange names the steps that members and newcomers take together.
const grownChange = "grown"

// formGrown bootstraps the group of members and newcomers, and has them decide whether it stands.
// watched also ends when that cannot be. explain turns a failure into its cause, before this rank leaves.
func formGrown(ctx, watched context.Context, next *Group, setUp SetUp, explain func(error) error) (*Group, error) {
	err := next.enter(watched)
	if err == nil {
		next.logStep(grownChange, "entered")
		next, err = next.complete(watched)
	}
	if err != nil {
		return nil, errors.Join(explain(err), next.Close())
	}
	c := &change{group: next, view: next.view(), name: grownChange, slot: grownChange}
	undo, voted, err := c.build(watched, next, setUp)
	if voted {
		stands, undecided := c.commit(ctx, "result", err == nil)
		c.view.Flush()
		if stands {
			return next, nil
		}
		err = cmp.Or(c.doubt(ctx), undecided, err, c.failure(), next.anyLost())
	}
	return nil, errors.Join(explain(err), undo(), next.Close())
}

var errMayHaveGrown = errs.New(errs.ErrPeerLost, "the job may have grown beyond a cut in the network")

// doubt returns an error if the grown group, for which this rank has voted in vain, may stand on
// ranks that it cannot hear, and go on there. A majority of the old group is then no quorum.
func (c *change) doubt(ctx context.Context) error {
	if c.ranks(c.isUnheard) == nil {
		return nil
	}
	ctx, cancel := withGrace(ctx)
	defer cancel()
	_ = c.awaitAll(ctx, "result") // a rank that has yet to be heard counts for the other side
	away := c.ranks(func(rank int) bool {
		return c.isUnheard(rank) || !c.isGone(rank) && !c.hasTaken(rank, "result")
	})
	here := c.ranks(func(rank int) bool { return c.view.Status(rank) != health.Died && !slices.Contains(away, rank) })
	if away == nil || outnumber(here, away) {
		return nil
	}
	return c.view.Blame(away[0], fmt.Errorf("cannot be reached: %w, and go on with %s", errMayHaveGrown, format.Ranks(away)))
}

// agreeOnError returns the error of the lowest member, or this rank's own if that does not come in time.
func (c *change) agreeOnError(ctx context.Context, own error) error {
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*causeTimeout)
	defer cancel()
	if _, blames := errors.AsType[*errs.RankError](own); !blames {
		return own // all have refused the call alike, or the group is closed
	}
	agreed, err := decide(limited, c, "error", func() failure { return packFailure(c.group.rank, own) }, c.group.life.Err)
	if err != nil || agreed.Error == nil {
		return own
	}
	return wait.Ended(ctx, agreed.unpack())
}
