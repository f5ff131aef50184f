package job_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
)

// A job may look for newcomers after each step, for as long as it runs.
func TestGrowsThatFailLeaveNothingBehind(t *testing.T) {
	const calls = 400
	groups := testutil.JoinAll(t, job.Options{Size: 2})
	ctx, cancel := context.WithCancelCause(t.Context())
	cancel(errors.New(strings.Repeat("x", 500)))
	heapAfterCalls := func() int {
		for range calls {
			results := testutil.Each(2, func(rank int) error {
				_, err := groups[rank].Grow(ctx, 3, nil)
				return err
			})
			require.ErrorIs(t, results[0], errs.ErrAborted)
			require.EqualError(t, results[1], results[0].Error())
		}
		var stats runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	before := heapAfterCalls()
	assert.Less(t, (heapAfterCalls()-before)/calls, 1000, "bytes kept for each call")
}
