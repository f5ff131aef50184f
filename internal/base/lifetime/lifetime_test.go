package lifetime_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
)

// In any tree, closed in any order with any steps failing once, every step is undone
// exactly once, and never before what rests on it.
func TestEveryStepIsUndoneOnceAndInOrder(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		count := rapid.IntRange(1, 6).Draw(t, "handles")
		handles, parents, left := make([]lifetime.Handle, count), make([]int, count), make([][]int, count)
		handles[0].Init("root", 0)
		for i := range handles {
			if i > 0 {
				parents[i] = rapid.IntRange(0, i-1).Draw(t, "parent")
				require.NoError(t, handles[parents[i]].Adopt(&handles[i], "child"))
			}
			for step := range rapid.IntRange(1, 3).Draw(t, "steps") {
				fails, foundation := rapid.Bool().Draw(t, "fails"), rapid.Bool().Draw(t, "foundation")
				left[i] = append(left[i], step)
				undo := func() error {
					require.Error(t, handles[i].Err())
					require.Contains(t, left[i], step)
					require.True(t, !foundation || slices.Max(left[i]) == step)
					for child := 1; child < count; child++ {
						require.True(t, parents[child] != i || len(left[child]) == 0)
					}
					if fails {
						fails = false
						return errors.New("injected")
					}
					left[i] = slices.DeleteFunc(left[i], func(s int) bool { return s == step })
					return nil
				}
				if foundation {
					handles[i].DeferFoundation(undo)
				} else {
					handles[i].Defer(undo)
				}
			}
		}
		for _, i := range rapid.Permutation([]int{0, 1, 2, 3, 4, 5}[:count]).Draw(t, "order") {
			_ = handles[i].Close()
		}
		for retries := 0; handles[0].Close() != nil; retries++ {
			require.Less(t, retries, 3*count, "each failure is one step's only one")
		}
		require.Empty(t, slices.Concat(left...))
	})
}

func TestAHoldMakesCloseBusy(t *testing.T) {
	var h lifetime.Handle
	h.Init("thing", time.Millisecond)
	freed := false
	h.Defer(func() error { freed = true; return nil })
	require.NoError(t, h.Hold())
	require.ErrorIs(t, h.Close(), errs.ErrBusy)
	require.ErrorIs(t, h.Hold(), errs.ErrClosed)
	require.False(t, freed)
	h.Release()
	require.NoError(t, h.Close())
	require.True(t, freed)
}

func TestHoldsKeepTheFirstRefusalUntilReopened(t *testing.T) {
	var h lifetime.Holds
	require.NoError(t, h.Hold())
	h.Refuse(errs.ErrStaleKey)
	h.Refuse(errs.ErrClosed)
	require.ErrorIs(t, h.Hold(), errs.ErrStaleKey)
	h.Retain()
	h.Release()
	require.False(t, h.Idle())
	go h.Release()
	h.Drain(errs.ErrClosed)
	require.True(t, h.Idle())
	h.Reopen()
	require.NoError(t, h.Hold())
}
