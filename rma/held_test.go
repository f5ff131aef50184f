//go:build cgo && gpu

package rma_test

import (
	"bytes"
	"cmp"
	"context"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	_ "github.com/halyard/halyard/ccl/hybrid"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/rma"
)

// holdDevice has a stream wait on each of the simulated GPU's queues, until release is called.
func (w *world) holdDevice(rank int) (release func()) {
	const queues = 8
	word := testutil.Made(w.devices[rank].Alloc(device.PinnedMemory, 8))(w.t).Span()
	value := (*atomic.Uint64)(word.UnsafePointer())
	value.Store(0)
	for range queues {
		require.NoError(w.t, w.stream(rank).WaitValue(word, 1))
	}
	return func() { value.Store(1) }
}

// The target's device is held, so the put cannot land although its stream has passed it.
func TestWhatFollowsAStagedPutWaitsUntilItHasLanded(t *testing.T) {
	w := newWorld(t, layout{placements: []string{"cuda", "cuda", "maca"}}).open(64)
	ctx, s, want := t.Context(), w.segments[0], w.scramble(0)
	stream, other := w.stream(0), w.stream(0)
	event := testutil.Made(w.devices[0].NewEvent(device.EventOptions{}))(t)
	release := w.holdDevice(2)
	defer release()
	require.NoError(t, cmp.Or(s.Put(ctx, 2, rma.Piece{Len: 64}, stream), stream.Record(event), other.WaitEvent(event)))
	require.NoError(t, s.PutSignal(ctx, 2, rma.Piece{}, once, other))
	for name, err := range map[string]error{
		"the stream":                 stream.Wait(testutil.Soon(t)),
		"an event":                   event.Wait(testutil.Soon(t)),
		"a flush":                    s.Flush(testutil.Soon(t), 2, stream),
		"a get":                      s.Get(testutil.Soon(t), 2, rma.Piece{Len: 8}, stream),
		"a flat signal":              s.PutSignal(testutil.Soon(t), 1, rma.Piece{}, once, stream),
		"a signal on another stream": w.segments[2].WaitValue(testutil.Soon(t), 0, 0, 1, nil),
	} {
		assert.ErrorIs(t, err, context.DeadlineExceeded, name)
	}
	release()
	require.NoError(t, cmp.Or(w.segments[2].WaitValue(ctx, 0, 0, 1, nil), event.Wait(ctx), s.Err()))
	assert.Equal(t, want, w.read(2))
}

// The target is in the barrier first, and the put's stream is another one than the barrier's.
func TestAPutIsThereAfterALaterCollective(t *testing.T) {
	sim.ForQueues(t, func(t *testing.T) {
		w := newWorld(t, gpusOnTCP).open(1 << 20)
		ctx, want, got := t.Context(), w.scramble(0), make([]byte, 1<<20)
		putting, streams := w.stream(0), []*device.Stream{w.stream(0), w.stream(1)}
		event := testutil.Made(w.devices[0].NewEvent(device.EventOptions{}))(t)
		testutil.All(t, 2, func(rank int) error {
			comm, err := ccl.New(ctx, w.groups[rank], w.devices[rank], ccl.Options{})
			if err != nil {
				return err
			}
			if rank == 0 {
				time.Sleep(50 * time.Millisecond)
				err = cmp.Or(w.segments[0].Put(ctx, 1, rma.Piece{Len: len(want)}, putting), putting.Record(event), streams[0].WaitEvent(event))
			}
			err = cmp.Or(err, comm.Barrier(ctx, streams[rank]))
			if rank == 1 {
				err = cmp.Or(err, streams[1].Copy(device.SpanOf(got), w.segments[1].Local()))
			}
			return cmp.Or(err, streams[rank].Wait(ctx), comm.Close())
		})
		assert.True(t, bytes.Equal(want, got))
	})
}

func TestGivingUpAStagedTransferThatHasBegunFailsTheSegment(t *testing.T) {
	w := newWorld(t, gpusOnTCP).open(8)
	s, stream := w.segments[0], w.stream(0)
	release := w.holdDevice(1)
	defer release()
	for s.Err() == nil { // on a busy machine the context may end first
		require.ErrorIs(t, s.Get(testutil.Soon(t), 1, rma.Piece{Len: 8}, stream), context.DeadlineExceeded)
	}
	assert.ErrorContains(t, s.Err(), "rank 0: gave up a stream's transfer with rank 1")
}
