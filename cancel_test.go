package halyard_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

// onStep is a log handler that is called at each step of a change of membership.
type onStep func(step string)

func (onStep) Enabled(context.Context, slog.Level) bool { return true }
func (f onStep) WithAttrs([]slog.Attr) slog.Handler     { return f }
func (f onStep) WithGroup(string) slog.Handler          { return f }

func (f onStep) Handle(_ context.Context, record slog.Record) error {
	for attr := range record.Attrs {
		if attr.Key == "step" && record.Message == "changing the membership" {
			f(attr.Value.String())
		}
	}
	return nil
}

// initHooked makes a job of goroutine ranks that call the hook at each step.
func initHooked(t *testing.T, name string, size int, hook func(rank int, step string)) []*halyard.Rank {
	ranks := make([]*halyard.Rank, size)
	testutil.All(t, size, func(i int) (err error) {
		ranks[i], err = halyard.Init(t.Context(), halyard.Options{Job: name, Rank: i, Size: size, Logger: slog.New(onStep(func(step string) { hook(i, step) }))})
		return err
	})
	for _, rank := range ranks {
		testutil.Closing(t, rank)
	}
	return ranks
}

// cancellation ends one process's context at a step.
type cancellation struct {
	change, step string
	id           int
}

func (c cancellation) String() string { return fmt.Sprintf("%s %d at %s", c.change, c.id, c.step) }

func (c cancellation) run(t *testing.T) {
	name, contexts := rand.Text(), slices.Repeat([]context.Context{t.Context()}, sizeBeforeGrow+1)
	cancelled, cancel := context.WithCancel(t.Context())
	defer cancel()
	contexts[c.id] = cancelled
	hook := func(id int, step string) {
		if id == c.id && step == c.step {
			cancel()
		}
	}
	ranks := initHooked(t, name, sizeBeforeGrow, hook)
	var results []error
	if c.change == "shrink" {
		results = testutil.Each(len(ranks), func(i int) error { return ranks[i].Shrink(contexts[i]) })
	} else {
		ranks = append(ranks, nil)
		results = testutil.Each(len(ranks), func(i int) (err error) {
			if i < sizeBeforeGrow {
				return ranks[i].Grow(contexts[i], len(ranks))
			}
			ranks[i], err = halyard.Init(contexts[i], halyard.Options{Join: true, Job: name, Logger: slog.New(onStep(func(step string) { hook(i, step) }))})
			return err
		})
		if ranks[sizeBeforeGrow] != nil {
			testutil.Closing(t, ranks[sizeBeforeGrow])
		}
	}
	if results[0] == nil {
		require.Equal(t, make([]error, len(ranks)), results)
		requireWhole(t, 1, ranks)
		return
	}
	require.NotContains(t, results, nil)
	require.ErrorIs(t, results[c.id], context.Canceled)
	testutil.SameError(t, results[:sizeBeforeGrow], errs.ErrAborted)
	if c.change == "grow" {
		requireWhole(t, 0, ranks[:sizeBeforeGrow])
	}
	requireWhole(t, 1, shrink(t, ranks[:sizeBeforeGrow]))
}

func TestAContextThatEndsAtAnyStepLeavesOneResult(t *testing.T) {
	testutil.NoLeaks(t)
	var cases []cancellation
	for _, id := range []int{0, 2} {
		for _, step := range shrinkSteps {
			cases = append(cases, cancellation{"shrink", step, id})
		}
	}
	for _, id := range []int{0, 2, sizeBeforeGrow} {
		steps := stepsOf("grow", id)
		for _, step := range steps[slices.Index(steps, "admitted"):] { // before that, some would rightly go on waiting
			cases = append(cases, cancellation{"grow", step, id})
		}
	}
	inParallel(t, cases, func(t *testing.T, c cancellation) { c.run(t) })
}

func TestARankThatHasMissedAChangeCannotGoOnAlone(t *testing.T) {
	testutil.NoLeaks(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	gaveUp := make(chan struct{})
	ranks := initHooked(t, rand.Text(), 3, func(rank int, step string) {
		switch {
		case rank == 0 && step == "attempt 1 result":
			cancel()
		case rank == 1 && step == "voted":
			<-gaveUp
		}
	})
	testutil.All(t, 3, func(i int) error {
		if i < 2 {
			return ranks[i].Shrink(t.Context())
		}
		defer close(gaveUp)
		assert.ErrorIs(t, ranks[i].Shrink(ctx), errs.ErrAborted)
		return nil
	})
	requireWhole(t, 2, shrink(t, ranks[:2]))
	testutil.Refused(t, ranks[2].Shrink(t.Context()), errs.ErrPeerLost, "rank 2: has missed a change of membership")
}
