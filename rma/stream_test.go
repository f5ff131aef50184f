package rma_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/rma"
)

// Each rank queues all its rounds before the first can run. A round fills the source,
// sends it, and overwrites it; the receiver files it away and gives the slot back.
func TestAStreamOrdersOperationsWithItsOtherWork(t *testing.T) {
	const rounds, slot = 20, 4096
	onEach(t, gatedLayouts, (2+rounds)*slot, func(t *testing.T, w *world) {
		ctx := t.Context()
		receiver, a, b := w.stream(1), w.segments[0], w.segments[1]
		sender, release := w.heldStream(0)
		var want []byte
		for round := range rounds {
			require.NoError(t, cmp.Or(
				sender.Fill(a.Local().Slice(0, slot), byte(1+round)),
				a.PutSignal(ctx, 1, rma.Piece{RemoteOffset: slot, Len: slot}, once, sender),
				sender.Fill(a.Local().Slice(0, slot), 0xff),
				a.WaitValue(ctx, 1, 0, uint64(1+round), sender),

				b.WaitValue(ctx, 0, 0, uint64(1+round), receiver),
				receiver.Copy(b.Local().Slice((2+round)*slot, slot), b.Local().Slice(slot, slot)),
				b.PutSignal(ctx, 0, rma.Piece{}, once, receiver)))
			want = append(want, bytes.Repeat([]byte{byte(1 + round)}, slot)...)
		}
		require.ErrorIs(t, b.WaitValue(testutil.Soon(t), 0, 0, 1, nil), context.DeadlineExceeded)
		release()
		require.NoError(t, cmp.Or(sender.Wait(ctx), receiver.Wait(ctx)))
		assert.True(t, bytes.Equal(want, w.read(1)[2*slot:]))
	})
}

func TestAWaitOnOneStreamHoldsUpNoOther(t *testing.T) {
	onEach(t, gatedLayouts, 8, func(t *testing.T, w *world) {
		ctx, a, b := t.Context(), w.segments[0], w.segments[1]
		waiting, sending := w.stream(0), w.stream(0)
		require.NoError(t, cmp.Or(
			a.WaitValue(ctx, 1, 0, 1, waiting),
			a.PutSignal(ctx, 1, rma.Piece{Len: 8}, once, sending),
			b.WaitValue(ctx, 0, 0, 1, nil),
			b.PutSignal(ctx, 0, rma.Piece{}, once, nil),
			waiting.Wait(ctx), sending.Wait(ctx)))
	})
}

func TestAFlushOnAStreamWaitsForTheHostsOperations(t *testing.T) {
	const size = 4 << 20
	onLayouts(t, size, func(t *testing.T, w *world) {
		ctx, s, stream, want := t.Context(), w.segments[0], w.stream(0), w.scramble(0)
		require.NoError(t, cmp.Or(
			s.Put(ctx, 1, rma.Piece{Len: size}, nil), s.Put(ctx, 2, rma.Piece{Len: size}, nil),
			s.FlushAll(ctx, stream), stream.Fill(s.Local(), 0), stream.Wait(ctx)))
		assert.True(t, bytes.Equal(want, w.read(1)))
		assert.True(t, bytes.Equal(want, w.read(2)))
	})
}

func TestACounterHasOneWriter(t *testing.T) {
	onLayouts(t, 8, func(t *testing.T, w *world) {
		ctx, s, other := t.Context(), w.segments[0], w.stream(0)
		held, release := w.heldStream(0)
		require.NoError(t, s.PutSignal(ctx, 1, rma.Piece{}, once, held))
		for _, err := range []error{s.PutSignal(ctx, 1, rma.Piece{}, once, nil), s.PutSignal(ctx, 1, rma.Piece{}, once, other)} {
			require.ErrorIs(t, err, errs.ErrBusy)
			require.ErrorContains(t, err, "signal to rank 1 is still pending on a stream")
		}
		require.NoError(t, s.PutSignal(ctx, 1, rma.Piece{}, rma.Signal{Channel: 1, Add: 1}, nil))
		release()
		require.NoError(t, cmp.Or(held.Wait(ctx), s.PutSignal(ctx, 1, rma.Piece{}, once, nil), w.segments[1].WaitValue(ctx, 0, 0, 2, nil)))
		assert.ErrorIs(t, w.segments[1].WaitValue(testutil.Soon(t), 0, 0, 3, nil), context.DeadlineExceeded)
	})
}

func TestAFailedStreamFailsTheSegmentOnAllRanks(t *testing.T) {
	onEach(t, gatedLayouts, 8, func(t *testing.T, w *world) {
		ctx, stream := t.Context(), w.stream(1)
		require.NoError(t, w.segments[1].WaitValue(ctx, 0, 0, 1, stream))
		stream.Abort(errors.New("no more time"))
		for _, s := range w.segments {
			err := s.WaitValue(ctx, 1, 0, 1, nil)
			assert.Equal(t, 1, culprit(t, err, errs.ErrAborted))
			assert.ErrorContains(t, err, "no more time")
		}
		assert.NoError(t, stream.Close(), "the stream is released")
	})
}
