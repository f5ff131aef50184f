//go:build cgo && gpu

package rma_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	_ "github.com/halyard/halyard/device/cuda"
	_ "github.com/halyard/halyard/device/maca"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/rma"
)

func init() {
	watchBackends = sim.Watch
	gatedLayouts = append(gatedLayouts,
		layout{"cuda flat", []string{"cuda", "cuda", "cuda"}, "", true},
		layout{"gpus with slices on tcp", []string{"cuda/slice", "maca/slice", "host"}, p2p.TCP, false},
	)
	layouts = append(slices.Clone(gatedLayouts),
		layout{"maca flat beside host", []string{"maca", "maca", "host"}, "", true},
		layout{"plain cuda", []string{"cuda/plain", "cuda/plain", "cuda/slice"}, "", false},
		layout{"three vendors", []string{"cuda", "maca", "host"}, "", false},
		layout{"three vendors on tcp", []string{"maca/plain", "cuda", "host/slice"}, p2p.TCP, false},
	)
}

// Ranks within an island are not ranks of the segment.
func TestInterleavedIslandsNameRanksAsTheSegmentDoes(t *testing.T) {
	w := newWorld(t, layout{placements: []string{"host", "cuda", "maca", "cuda", "host"}})
	for _, onStream := range []bool{false, true} {
		w.open(8)
		for rank, flat := range []bool{false, true, false, true, false} {
			route, err := w.segments[1].Route(t.Context(), rank)
			require.NoError(t, err)
			assert.Equal(t, flat, route.Flat, "rank %d: %s", rank, route.Reason)
		}
		require.NoError(t, w.segments[3].Close())
		var stream *device.Stream
		if onStream {
			stream = w.stream(1)
		}
		err := w.segments[1].WaitValue(t.Context(), 3, 0, 1, stream)
		if err == nil {
			err = stream.Wait(t.Context())
		}
		assert.Equal(t, 3, culprit(t, err, errs.ErrPeerLost))
	}
}

// The sender never asks how its put went, and the target's device is what fails.
func TestAPutThatFailsUnseenEndsTheWaitForItsSignal(t *testing.T) {
	w := newWorld(t, layout{placements: []string{"host", "cuda"}, transport: p2p.TCP}).open(8)
	simulator, err := sim.Control("cuda")
	require.NoError(t, err)
	simulator.FailAt(1, 0)
	defer simulator.Trace()
	require.NoError(t, w.segments[0].PutSignal(t.Context(), 1, rma.Piece{Len: 8}, once, nil))
	testutil.SameError(t, testutil.Each(2, func(rank int) error {
		return w.segments[rank].WaitValue(t.Context(), 1-rank, 0, 1, nil)
	}), errs.ErrAborted)
	assert.Len(t, simulator.Fired(), 1)
}
