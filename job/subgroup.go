package job

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
)

// probePeriod is the time between two of a waiting member's checks that another is there.
const probePeriod = 200 * time.Millisecond

// Subgroup makes a new group of the listed ranks, numbered in the list's order. Only they call
// it, all with the same name and list. It is not one of this group's collective calls, so it may
// run beside those, and beside calls with another name or list. A name may be used again.
// The new group does not depend on this one, or on ranks outside it.
//
// If a member is lost, or has not come when the context of one ends, all fail with an
// [*errs.RankError] that has its number in this group.
func (g *Group) Subgroup(ctx context.Context, name string, ranks []int) (*Group, error) {
	sub, err := g.formSubgroup(ctx, name, slices.Clone(ranks))
	return sub, ended(ctx, "Subgroup", err)
}

// forming is one rank's call of Subgroup. The first member opens a hub, the others ask it where
// that is, and the hub's bootstrap decides for all. They ask directly, since notes may have to
// pass a rank that is suspended.
type forming struct {
	parent  *Group
	members []int
	key     string // of the name and the list
	call    string // for people
}

func (g *Group) formSubgroup(ctx context.Context, name string, members []int) (*Group, error) {
	if err := g.checkMembers(members); err != nil {
		return nil, err
	}
	watch, err := g.Watch()
	if err != nil {
		return nil, err
	}
	defer func() { _ = watch.Close() }() // closing a view cannot fail
	f := &forming{parent: g, members: members, key: digest(fmt.Sprintf("%q %v", name, members)), call: "Subgroup " + input.Quote(name)}
	if !g.offers.begin(f.key) {
		return nil, errs.New(errs.ErrBusy, "another goroutine is in %s with the same ranks", f.call)
	}
	defer g.offers.end(f.key)
	watched, stop := f.watch(ctx)
	defer stop()
	if members[0] == g.rank {
		return f.lead(watched)
	}
	return f.follow(watched)
}

func (g *Group) checkMembers(members []int) error {
	listed := make(map[int]bool, min(len(members), g.size))
	for _, rank := range members {
		if err := g.checkRank(rank); err != nil {
			return err
		}
		if listed[rank] {
			return invalid("rank %d is listed twice", rank)
		}
		listed[rank] = true
	}
	if !listed[g.rank] {
		return invalid("the list lacks the caller, rank %d; only members call", g.rank)
	}
	return nil
}

func (f *forming) lead(ctx context.Context) (*Group, error) {
	for ctx.Err() == nil {
		token := rand.Text()
		sub := f.newGroup(token)
		if err := sub.connectOnce(ctx); err != nil {
			if closeErr := sub.Close(); ctx.Err() == nil {
				return nil, errors.Join(own(err), closeErr)
			}
			break
		}
		o := offer{Token: token}
		if sub.address != "" {
			o.Address = sub.hub.listener.Addr().String()
		}
		f.parent.offers.set(f.key, o)
		stopWarning := f.warnOfLongWait(ctx, func() []int { return f.inParent(sub.hub.awaited()) })
		err := f.enter(ctx, sub)
		stopWarning()
		if err == nil {
			return sub, nil
		}
		if _, again := errors.AsType[retryableError](err); !again {
			return nil, err
		}
	}
	return nil, f.interrupted(ctx, f.members[0], errs.New(errs.ErrAborted, "gave up on %s: %v", f.call, context.Cause(ctx)))
}

// follow asks again after an offer whose attempt is over.
func (f *forming) follow(ctx context.Context) (*Group, error) {
	leader, longest, why := f.members[0], localRetry, ""
	if f.parent.Machine(leader) != f.parent.Machine(f.parent.rank) {
		longest = networkRetry
	}
	stopWarning := f.warnOfLongWait(ctx, func() []int { return f.members[:1] })
	defer stopWarning()
	for delay := longest / 400; ctx.Err() == nil; delay = min(2*delay, longest) {
		var o offer
		err := f.parent.view().Ask(ctx, leader, offerHandler, f.key, &o)
		if err == nil {
			sub := f.newGroup(o.Token)
			sub.address = o.Address
			err = sub.dialHub(ctx)
			if err == nil {
				stopWarning()
				err = f.enter(ctx, sub)
				if err == nil {
					return sub, nil
				}
				if _, again := errors.AsType[retryableError](err); !again {
					return nil, err
				}
			}
			if ctx.Err() == nil {
				why = fmt.Sprintf(" (%v)", err)
			}
		}
		if errors.Is(err, errs.ErrOutOfMemory) {
			return nil, err
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
	}
	absent := errs.New(errs.ErrAborted, "has not come to %s with the same list of ranks, or had given up%s: %v", f.call, why, context.Cause(ctx))
	return nil, f.interrupted(ctx, leader, absent)
}

// newGroup keeps the parent's identity in the new one, since the token travels unencrypted.
func (f *forming) newGroup(token string) *Group {
	sub := f.parent.part(f.members, f.parent.identity+" "+token)
	sub.forming = f
	return sub
}

// enter bootstraps a group that has reached its hub, or else closes it. The view comes
// last, since a rank may open it only once, and may meet one attempt twice.
func (f *forming) enter(ctx context.Context, sub *Group) error {
	err := sub.enter(ctx)
	if err == nil {
		sub.subscribeWithin(f.parent, f.members)
		sub.watchHub()
		return nil
	}
	if closeErr := sub.Close(); closeErr != nil {
		return closeErr
	}
	if closed := f.parent.life.Err(); closed != nil {
		return closed
	}
	if blame, ok := errors.AsType[*errs.RankError](err); ok && blame.Rank < len(f.members) {
		return f.parent.view().Blame(f.members[blame.Rank], blame.Err)
	}
	return err
}

// interrupted returns why ctx has ended. If the caller ended it, that is the rank's err.
func (f *forming) interrupted(ctx context.Context, rank int, err error) error {
	if closed := f.parent.life.Err(); closed != nil {
		return closed
	}
	if lost, ok := errors.AsType[lostMemberError](context.Cause(ctx)); ok {
		rank, err = f.members[lost.index], lost.error
	}
	return f.parent.view().Blame(rank, err)
}

// absence is the hub's result when a member gives up before all have come.
func (f *forming) absence(rank int, req request, missing []int, hints string) result {
	switch {
	case req.Failure != nil && req.Lost >= 0 && req.Lost < len(f.members):
		return result{Failure: req.Failure, Culprit: &req.Lost}
	case req.Starved:
		return blame(rank, errs.New(errs.ErrOutOfMemory, "%s", req.GiveUp))
	case missing == nil:
		return blame(rank, errs.New(errs.ErrAborted, "gave up: %s", req.GiveUp))
	default:
		return blame(missing[0], errs.New(errs.ErrAborted, "has not come to %s with the same list of ranks; rank %d gave up waiting for %s: %s%s",
			f.call, f.members[rank], format.Ranks(f.inParent(missing)), req.GiveUp, hints))
	}
}

func (f *forming) inParent(indexes []int) (ranks []int) {
	for _, index := range indexes {
		ranks = append(ranks, f.members[index])
	}
	slices.Sort(ranks)
	return ranks
}

// lostMemberError is why a member gives up, if another is gone.
type lostMemberError struct {
	error
	index int // in the list
}

// watch returns a context that also ends when the parent is closed or a member is gone.
func (f *forming) watch(ctx context.Context) (context.Context, func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	watched, stop := wait.Watch(ctx, f.check)
	var probing sync.WaitGroup
	probing.Go(func() { cancel(f.probe(ctx)) })
	return watched, func() { stop(); cancel(nil); probing.Wait() }
}

// check names a death before a departure, since ranks often leave because another was lost.
func (f *forming) check() error {
	if err := f.parent.life.Err(); err != nil {
		return err
	}
	view := f.parent.view()
	if err := view.Cause(f.parent.rank); err != nil {
		return lostMemberError{err, slices.Index(f.members, f.parent.rank)}
	}
	var left error
	for _, rank := range view.Suspects() {
		err, index := view.Cause(rank), slices.Index(f.members, rank)
		switch {
		case err == nil || index < 0:
		case !view.IsLeaving(rank):
			return lostMemberError{err, index}
		case left == nil:
			left = lostMemberError{err, index}
		}
	}
	return left
}

// probe tries the members in turn, and returns one that has ended. The news of that may be
// held up by a suspended rank that is no member.
func (f *forming) probe(ctx context.Context) error {
	for index := slices.Index(f.members, f.parent.rank); ; {
		select {
		case <-time.After(probePeriod):
		case <-ctx.Done():
			return nil
		}
		index = (index + 1) % len(f.members)
		err := f.parent.view().Ask(ctx, f.members[index], offerHandler, f.key, new(offer))
		if errors.Is(err, health.ErrRefused) {
			return cmp.Or[error](f.check(), lostMemberError{health.ErrDied, index})
		}
	}
}

func (f *forming) warnOfLongWait(ctx context.Context, awaited func() []int) (stop func() bool) {
	g := f.parent
	return time.AfterFunc(cmp.Or(g.warnAfter, health.WarnAfter), func() {
		g.warner().WarnContext(ctx, "halyard: still waiting for other ranks", "rank", g.rank, "call", f.call, "awaiting", format.Ranks(awaited()))
	}).Stop
}
