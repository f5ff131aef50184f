package rma_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testkit"
	"github.com/halyard/halyard/rma"
)

// culprit requires that the segment has failed for a cause of that class, and returns the rank named.
func culprit(t *testing.T, err, class error) int {
	t.Helper()
	require.ErrorIs(t, err, errs.ErrAborted)
	require.ErrorIs(t, err, class)
	blame, ok := errors.AsType[*errs.RankError](err)
	require.True(t, ok, "%v", err)
	return blame.Rank
}

func TestAnAbortEndsEveryWaitAndCall(t *testing.T) {
	onLayouts(t, 8, func(t *testing.T, w *world) {
		ctx, stream := t.Context(), w.stream(0)
		require.NoError(t, w.segments[0].WaitValue(ctx, 1, 0, 1, stream))
		defer time.AfterFunc(20*time.Millisecond, func() { w.segments[2].Abort(errors.New("bad weights")) }).Stop()
		results := testkit.Each(3, func(rank int) error { return w.segments[rank].WaitValue(ctx, (rank+1)%3, 0, 1, nil) })
		assert.Equal(t, "rma.WaitValue: aborted: rank 2: bad weights", testkit.Verdict(t, results, errs.ErrAborted))
		assert.Equal(t, 2, culprit(t, stream.Wait(ctx), errs.ErrAborted))
		require.NoError(t, stream.Close())
		for _, s := range w.segments {
			assert.Equal(t, 2, culprit(t, s.Put(ctx, 0, rma.Piece{}, nil), errs.ErrAborted))
			assert.Equal(t, 2, culprit(t, s.Err(), errs.ErrAborted))
		}
		w.all(func(_ int, s *rma.Segment) error { return s.Drain(ctx) })
		w.open(8).all(func(_ int, s *rma.Segment) error { return s.Err() })
	})
}

func TestARankMayLeaveOnceItHasDoneItsPart(t *testing.T) {
	const size = 3 << 20
	onLayouts(t, size, func(t *testing.T, w *world) {
		ctx, a, b, want := t.Context(), w.segments[0], w.segments[1], w.scramble(1)
		require.NoError(t, cmp.Or(b.Put(ctx, 0, rma.Piece{Len: size}, nil), b.PutSignal(ctx, 0, rma.Piece{}, once, nil), b.Close(), b.Close()))
		require.ErrorIs(t, b.Put(ctx, 0, rma.Piece{}, nil), errs.ErrClosed)
		require.ErrorIs(t, b.Local().Err(), errs.ErrClosed)
		require.NoError(t, a.WaitValue(ctx, 1, 0, 1, nil))
		assert.True(t, bytes.Equal(want, w.read(0)))

		time.Sleep(200 * time.Millisecond) // long enough for a death to be noticed
		require.NoError(t, cmp.Or(a.PutSignal(ctx, 2, rma.Piece{Len: 8}, once, nil), w.segments[2].WaitValue(ctx, 0, 0, 1, nil)))

		err := a.WaitValue(ctx, 1, 0, 2, nil)
		assert.Equal(t, 1, culprit(t, err, errs.ErrPeerLost))
		require.ErrorContains(t, err, "rank 1: has drained or closed its segment")
		assert.Equal(t, 1, culprit(t, w.segments[2].WaitValue(ctx, 0, 0, 2, nil), errs.ErrPeerLost))
	})
}

func TestAPutToARankThatHasClosedNamesIt(t *testing.T) {
	for _, l := range layouts {
		for name, connected := range map[string]bool{"connected": true, "unconnected": false} {
			if l.flat {
				continue // its memory stays mapped
			}
			t.Run(l.name+"/"+name, func(t *testing.T) {
				w := newWorld(t, l).open(8)
				put := func() error {
					return cmp.Or(w.segments[0].Put(t.Context(), 1, rma.Piece{Len: 8}, nil), w.segments[0].Flush(t.Context(), 1, nil))
				}
				if connected {
					require.NoError(t, put())
				}
				require.NoError(t, w.segments[1].Close())
				assert.Equal(t, 1, culprit(t, put(), errs.ErrPeerLost))
			})
		}
	}
}

func TestDrainWaitsForTheOthersAndServesThemMeanwhile(t *testing.T) {
	onLayouts(t, 64, func(t *testing.T, w *world) {
		ctx, s, want := t.Context(), w.segments[0], w.scramble(1)
		require.ErrorIs(t, s.Drain(testkit.Soon(t)), context.DeadlineExceeded)
		err := s.Put(ctx, 1, rma.Piece{}, nil)
		require.ErrorIs(t, err, errs.ErrClosed)
		require.ErrorContains(t, err, "drained")
		require.NoError(t, w.segments[1].Put(ctx, 0, rma.Piece{Len: 64}, nil))
		require.NoError(t, w.segments[2].Close())
		testkit.All(t, 2, func(rank int) error { return w.segments[rank].Drain(ctx) })
		assert.Equal(t, want, w.read(0))
		assert.NoError(t, s.Err())
	})
}

func TestCloseIsBusyWhileAStreamWaits(t *testing.T) {
	for _, l := range hostLayouts {
		t.Run(l.name, func(t *testing.T) {
			w := newWorld(t, l)
			w.devices[0] = testkit.Made(device.Open("host", 0, device.Options{CloseTimeout: 500 * time.Millisecond}))(t)
			ctx, s, stream := t.Context(), w.open(8).segments[0], w.stream(0)
			require.NoError(t, s.WaitValue(ctx, 1, 0, 1, stream))
			require.ErrorIs(t, s.Close(), errs.ErrBusy)
			require.NoError(t, cmp.Or(w.segments[1].PutSignal(ctx, 0, rma.Piece{Len: 8}, once, nil), stream.Wait(ctx), s.Close()))
		})
	}
}
