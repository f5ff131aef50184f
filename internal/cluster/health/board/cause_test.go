package board_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/cluster/health/board"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/job"
)

func TestALossWaitsForWhatTheBoardSaysOfIt(t *testing.T) {
	for name, apart := range map[string]bool{"one machine": false, "several": true} {
		t.Run(name, func(t *testing.T) {
			ctx, groups := t.Context(), testutil.JoinAll(t, job.Options{Size: 3, Apart: apart})
			boards := make([]*board.Board, len(groups))
			testutil.All(t, len(groups), func(rank int) (err error) {
				boards[rank], err = board.New(ctx, groups[rank])
				return err
			})
			for _, b := range boards {
				testutil.Closing(t, b)
			}
			served, cause := boards[0].AwaitCauseOr(ctx, func() bool { return boards[0].HasServed(1) })
			require.NoError(t, cause)
			assert.False(t, served, "nothing has happened")

			time.AfterFunc(10*time.Millisecond, boards[1].Finalize)
			served, cause = boards[0].AwaitCauseOr(ctx, func() bool { return boards[0].HasServed(1) })
			require.NoError(t, cause)
			assert.True(t, served)

			time.AfterFunc(10*time.Millisecond, func() { boards[2].Abort(errors.New("bad weights")) })
			require.ErrorContains(t, boards[0].AwaitCause(ctx), "rank 2: bad weights")
			served, cause = boards[0].AwaitCauseOr(ctx, func() bool { return boards[0].HasServed(1) })
			require.ErrorContains(t, cause, "rank 2: bad weights")
			assert.False(t, served)
		})
	}
}
