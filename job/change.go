package job

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/health"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
)

// SetUp builds what a program needs on a group that is being formed, such as a communicator.
// All its ranks run it, and it succeeds or fails with the forming. If it has succeeded here but
// the group does not come about, undo is called. A nil SetUp builds nothing.
type SetUp func(ctx context.Context, group *Group) (undo func() error, err error)

// causeTimeout is how much later than its effect the news of a loss or a failure may arrive.
const causeTimeout = time.Second

// change is one rank's part in a change of membership. The ranks agree through notes of the
// health service, since the hub may be among the lost.
type change struct {
	group *Group
	view  *health.View
	// name is equal on all ranks, and starts the data of the notes. slot starts their names.
	name, slot string
}

// keptGrows is how many calls of Grow have their notes kept, since a job may try one after each step.
// A rank that is further behind than that reports its own error.
const keptGrows = 32

// changes is what a group remembers of its calls of Shrink and Grow.
type changes struct {
	// These are counted apart, since a loss may keep some ranks from a Grow that others have begun.
	shrinks, grows atomic.Uint64
	// doubt is set if a Grow that has failed here may have succeeded beyond a cut.
	doubt atomic.Pointer[error]
}

// beginChange keeps the group's view open until end. Its notes replace those from kept calls before.
func (g *Group) beginChange(kind string, calls *atomic.Uint64, kept uint64) (c *change, end func(), err error) {
	watch, err := g.Watch()
	if err != nil {
		return nil, nil, err
	}
	number := calls.Add(1)
	c = &change{group: g, view: g.view(), name: fmt.Sprint(kind, " ", number), slot: fmt.Sprint(kind, " ", number%kept)}
	c.log("begun")
	return c, func() { c.view.Flush(); _ = watch.Close() }, nil // closing a view cannot fail
}

func (c *change) log(step string) { c.group.logStep(c.name, step) }

func (cfg config) logStep(change, step string) {
	cmp.Or(cfg.logger, slog.New(slog.DiscardHandler)).Debug("changing the membership", "change", change, "step", step, "rank", cfg.rank)
}

// isGone reports whether the rank will take no more part.
func (c *change) isGone(rank int) bool {
	return c.view.Status(rank) != health.Alive || c.view.IsLeaving(rank)
}

// isUnheard reports whether the rank is lost, but may go on beyond a cut. One that is suspended
// on this machine cannot: it learns on resuming that it was lost.
func (c *change) isUnheard(rank int) bool {
	status := c.view.Status(rank)
	return status != health.Alive && !status.Ended() && !c.view.IsLeaving(rank) && !c.view.SharesNode(rank)
}

// ranks returns those for which is holds.
func (c *change) ranks(is func(rank int) bool) (ranks []int) {
	for rank := range c.view.Size() {
		if is(rank) {
			ranks = append(ranks, rank)
		}
	}
	return ranks
}

// outnumber reports whether one side of a cut goes on in place of the other. Both are sorted.
func outnumber(side, other []int) bool {
	return len(side) > len(other) || len(side) == len(other) && slices.Compare(side, other) < 0
}

// replacedNote is posted by a rank that has gone on in the group's successor.
const replacedNote = "replaced"

func (c *change) markReplaced() { c.view.Post(replacedNote, []byte{1}) }

func (c *change) isReplaced(rank int) bool { return c.view.Note(rank, replacedNote) != nil }

// failure is an error as it travels, with the rank at fault.
type failure struct {
	Rank  int              `json:"rank"`
	Error *remoteerr.Error `json:"error"`
}

// packFailure lays an error that names no rank to the rank own.
func packFailure(own int, err error) failure {
	if blame, ok := errors.AsType[*errs.RankError](err); ok {
		return failure{blame.Rank, remoteerr.Pack(blame.Err)}
	}
	return failure{own, remoteerr.Pack(err)}
}

func (f failure) unpack() error { return &errs.RankError{Rank: f.Rank, Err: f.Error.Unpack()} }

// giveUp fails the change on all ranks, and returns the error.
func (c *change) giveUp(err error) error {
	if earlier := c.failure(); earlier != nil {
		return earlier
	}
	post(c, "failure", packFailure(c.group.rank, err))
	return c.failure()
}

// failure says why the change has failed, if it has.
func (c *change) failure() error {
	if err := c.group.life.Err(); err != nil {
		return err
	}
	if c.view.Status(c.group.rank) != health.Alive {
		return c.view.Explain(c.group.rank)
	}
	for _, rank := range slices.Sorted(slices.Values(c.view.Suspects())) {
		if f, ok := read[failure](c, rank, "failure"); ok && f.Error != nil {
			return f.unpack()
		}
	}
	return nil
}

func post[T any](c *change, step string, value T) {
	data, _ := json.Marshal(value) // the values are plain data
	c.view.Post(c.slot+" "+step, append([]byte(c.name+" "), data...))
}

// note returns what the rank has posted for a step of this change.
func (c *change) note(rank int, step string) (data []byte, posted bool) {
	return bytes.CutPrefix(c.view.Note(rank, c.slot+" "+step), []byte(c.name+" "))
}

func read[T any](c *change, rank int, step string) (value T, ok bool) {
	data, posted := c.note(rank, step)
	return value, posted && json.Unmarshal(data, &value) == nil
}

// decide returns one value on all ranks that survive it, whoever dies meanwhile. Each takes
// the value of the nearest lower rank that posts one, and the lowest proposes its own. So
// every rank above the lowest survivor ends with that one's. It stops early if stop returns an error.
func decide[T any](ctx context.Context, c *change, step string, propose func() T, stop func() error) (value T, err error) {
	lower, adopted := c.group.rank-1, false
	ended := c.view.Await(ctx, func() bool {
		for ; lower >= 0; lower-- {
			gone := c.isGone(lower) // first, since a note comes before its rank's loss
			value, adopted = read[T](c, lower, step)
			if adopted || !gone {
				break
			}
		}
		if !adopted && (lower >= 0 || c.view.Status(c.group.rank) != health.Alive) {
			err = stop()
			return err != nil
		}
		return true
	})
	if ended != nil {
		return value, c.absent(ctx, step)
	}
	if err != nil {
		return value, err
	}
	if !adopted {
		value = propose()
	}
	post(c, step, value)
	c.log(step)
	return value, nil
}

func (c *change) hasTaken(rank int, step string) bool {
	_, posted := c.note(rank, step)
	return posted
}

// firstAwaited returns the lowest rank that is there but has yet to take the step, or -1.
func (c *change) firstAwaited(step string, from int) int {
	for rank := from; rank < c.view.Size(); rank++ {
		if !c.isGone(rank) && !c.hasTaken(rank, step) {
			return rank
		}
	}
	return -1
}

// absent is the error of a wait for the step that ctx has ended.
func (c *change) absent(ctx context.Context, step string) error {
	rank := c.firstAwaited(step, 0)
	if rank < 0 {
		rank = c.group.rank
	}
	return c.view.Blame(rank, errs.New(errs.ErrAborted, "has not come to the change of membership in time: %v", context.Cause(ctx)))
}

// withGrace returns a context that ends somewhat after ctx, for the steps that keep ranks in agreement.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	graceful, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		select {
		case <-graceful.Done():
		case <-time.After(withdrawalGrace):
			cancel(context.Cause(ctx))
		}
	})
	return graceful, func() { stop(); cancel(nil) }
}

// watch returns a context that also ends when check fails, which it asks after each change.
func (c *change) watch(ctx context.Context, check func() error) (context.Context, func()) {
	watched, cancel := context.WithCancelCause(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		var err error
		_ = c.view.Await(watched, func() bool { err = check(); return err != nil }) // or else it has ended already
		cancel(err)
	}()
	return watched, func() { cancel(nil); <-done }
}

// explain returns what has made a step fail with err: what check returns, or else err, which
// then fails the change. An error that only says that a rank gave up or left waits for its cause.
func (c *change) explain(ctx context.Context, err error, check func() error) error {
	if ctx.Err() == nil && hasCause(err) {
		limited, cancel := context.WithTimeout(ctx, causeTimeout)
		defer cancel()
		_ = c.view.Await(limited, func() bool { return check() != nil }) // on a timeout, err stands
	}
	if cause := check(); cause != nil {
		return cause
	}
	return c.giveUp(ownFailure(ctx, c.group.rank, err))
}

// ownFailure is what a rank reports if it knows no cause for err. The end of its context loses no rank,
// though a bootstrap says so of those that it awaited.
func ownFailure(ctx context.Context, own int, err error) error {
	switch {
	case err == nil:
		return errs.New(errs.ErrAborted, "the new group has failed on another rank")
	case ctx.Err() != nil && (hasCause(err) || errors.Is(err, ctx.Err())):
		f := packFailure(own, err)
		return &errs.RankError{Rank: f.Rank, Err: errs.New(errs.ErrAborted, "%s", f.Error.Text)}
	default:
		return err
	}
}

// hasCause reports whether err may only say that a rank gave up or left.
func hasCause(err error) bool {
	return err == nil || errors.Is(err, errs.ErrPeerLost) || errors.Is(err, errs.ErrAborted)
}

// build runs the set-up on a group that has formed, and takes a last vote. It reports whether
// this rank has voted for the group: only then may any rank have seen that vote succeed.
func (c *change) build(ctx context.Context, next *Group, setUp SetUp) (undo func() error, voted bool, err error) {
	c.log("formed")
	undo = func() error { return nil }
	if setUp != nil {
		own, err := setUp(ctx, next)
		if err != nil {
			return undo, false, err
		}
		if own != nil {
			undo = own
		}
	}
	c.log("set up")
	return undo, true, next.Vote(ctx, nil)
}

// commit decides whether the new group stands, since the death of its hub may give its ranks
// different results of the last vote.
func (c *change) commit(ctx context.Context, step string, succeeded bool) (bool, error) {
	c.log("voted")
	ctx, cancel := withGrace(ctx)
	defer cancel()
	stands, err := decide(ctx, c, step, func() bool { return succeeded && c.failure() == nil }, c.failure)
	if err != nil {
		err = c.giveUp(err)
	}
	return stands, err
}

// Epoch returns how often the job has shrunk or grown.
func (g *Group) Epoch() int { return g.epoch }

// PreviousRank returns the number that a rank had before the [Group.Shrink] or [Group.Grow] that
// made this group. It is -1 for a rank that has only just joined, or that the group does not have.
func (g *Group) PreviousRank(rank int) int {
	if rank < 0 || rank >= len(g.previous) {
		return -1
	}
	return g.previous[rank]
}

// ended gives a change's error the class of ctx's too.
func ended(ctx context.Context, op string, err error) error {
	return errs.Wrap(op, "", wait.Ended(ctx, err))
}
