//go:build cgo && gpu

package rma_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/rma"
)

// beyondAllStages is more than a segment's staging buffer, and than a lane's stages.
const beyondAllStages = 9<<20 + 1

var (
	gpusOnTCP  = layout{"gpus on tcp", []string{"cuda", "maca/plain"}, p2p.TCP, false}
	stagedPair = []layout{
		gpusOnTCP,
		{"gpus on shm", []string{"cuda/plain", "cuda/plain"}, "", false},
		{"device memory and a slice on tcp", []string{"cuda", "cuda/slice"}, p2p.TCP, false},
	}
)

// unrelated returns a buffer of each rank's. Closing it waits for all the work of its device.
func (w *world) unrelated() (buffers []*device.Buffer) {
	for _, dev := range w.devices {
		buffers = append(buffers, testutil.Made(dev.Alloc(device.DeviceMemory, 8))(w.t))
	}
	return buffers
}

func TestOnlyRanksWhoseDriverCopiesAreStaged(t *testing.T) {
	for _, c := range []struct {
		layout
		want []bool
	}{
		{layout{name: "flat", placements: []string{"cuda", "cuda"}}, []bool{false, false}},
		{layout{name: "slices", placements: []string{"cuda/slice", "maca/slice"}, transport: p2p.TCP}, []bool{false, false}},
		{layout{name: "beside host", placements: []string{"cuda", "cuda", "host"}}, []bool{true, true, false}},
		{layout{name: "beside device memory", placements: []string{"cuda/plain", "cuda/slice"}}, []bool{true, true}},
	} {
		t.Run(c.name, func(t *testing.T) {
			for rank, s := range newWorld(t, c.layout).open(8).segments {
				assert.Equal(t, c.want[rank], s.Staged(), "rank %d", rank)
			}
		})
	}
}

func TestAPutOnAStreamWaitsForNeitherTheStreamNorAFree(t *testing.T) {
	const size = 1 << 20
	sim.ForQueues(t, func(t *testing.T) {
		onEach(t, stagedPair, size, func(t *testing.T, w *world) {
			ctx, s, want, buffers := t.Context(), w.segments[0], w.scramble(0), w.unrelated()
			stream, release := w.heldStream(0)
			require.NoError(t, cmp.Or(s.Put(ctx, 1, rma.Piece{Len: size}, stream), stream.Fill(s.Local(), 0)))
			release()
			require.NoError(t, cmp.Or(buffers[0].Close(), stream.Wait(ctx)))
			assert.True(t, bytes.Equal(want, w.read(1)))
		})
	})
}

func TestRanksThatTransferBothWaysMayFreeAtOnce(t *testing.T) {
	transfers := map[string]func(ctx context.Context, s *rma.Segment, size int, total uint64, stream *device.Stream) error{
		"put": func(ctx context.Context, s *rma.Segment, size int, total uint64, stream *device.Stream) error {
			peer := 1 - s.Rank()
			return cmp.Or(s.PutSignal(ctx, peer, rma.Piece{RemoteOffset: size, Len: size}, once, stream), s.WaitValue(ctx, peer, 0, total, stream))
		},
		"get": func(ctx context.Context, s *rma.Segment, size int, _ uint64, stream *device.Stream) error {
			return s.Get(ctx, 1-s.Rank(), rma.Piece{LocalOffset: size, Len: size}, stream)
		},
	}
	sim.ForQueues(t, func(t *testing.T) {
		for name, transfer := range transfers {
			t.Run(name, func(t *testing.T) {
				onEach(t, stagedPair, 3*beyondAllStages, func(t *testing.T, w *world) {
					streams := []*device.Stream{w.stream(0), w.stream(1)}
					for round, size := range []int{4096, beyondAllStages} {
						want, buffers := [][]byte{w.scramble(0), w.scramble(1)}, w.unrelated()
						w.all(func(rank int, s *rma.Segment) error {
							return cmp.Or(transfer(t.Context(), s, size, uint64(round+1), streams[rank]),
								streams[rank].Copy(s.Local().Slice(2*size, size), s.Local().Slice(size, size)),
								buffers[rank].Close(), streams[rank].Wait(t.Context()))
						})
						for rank, s := range w.segments {
							got := testutil.Read(t, w.devices[rank], s.Local().Slice(2*size, size))
							assert.True(t, bytes.Equal(want[1-rank][:size], got), "rank %d, %d bytes", rank, size)
						}
					}
				})
			})
		}
	})
}

// Rank 1's flat signal to rank 0 comes only after it has heard from rank 2, whose put needs rank 0's driver.
func TestAFlatWaitDoesNotHoldUpARoutedPut(t *testing.T) {
	sim.ForQueues(t, func(t *testing.T) {
		w := newWorld(t, layout{placements: []string{"cuda", "cuda", "maca"}}).open(64)
		ctx, stream, want, buffers := t.Context(), w.stream(0), w.scramble(2), w.unrelated()
		w.all(func(rank int, s *rma.Segment) error {
			switch rank {
			case 0:
				return cmp.Or(s.WaitValue(ctx, 1, 0, 1, stream), buffers[0].Close(), stream.Wait(ctx))
			case 1:
				return cmp.Or(s.WaitValue(ctx, 2, 0, 1, nil), s.PutSignal(ctx, 0, rma.Piece{}, once, nil))
			default:
				<-testutil.Soon(t).Done()
				return cmp.Or(s.Put(ctx, 0, rma.Piece{Len: 64}, nil), s.Flush(ctx, 0, nil), s.PutSignal(ctx, 1, rma.Piece{}, once, nil))
			}
		})
		assert.Equal(t, want, w.read(0))
	})
}

// The puts add up to more than the staging buffer, and each overwrites the source of the last.
func TestStagedPutsKeepTheirStreamsOrder(t *testing.T) {
	const rounds, slot = 24, 700_001
	sim.ForQueues(t, func(t *testing.T) {
		w := newWorld(t, gpusOnTCP).open(rounds * slot)
		ctx, s, stream := t.Context(), w.segments[0], w.stream(0)
		var want []byte
		for round := range rounds {
			require.NoError(t, cmp.Or(
				stream.Fill(s.Local().Slice(0, slot), byte(1+round)),
				s.PutBatch(ctx, 1, []rma.Piece{{LocalOffset: 7, RemoteOffset: round*slot + 7, Len: slot - 7}, {}, {RemoteOffset: round * slot, Len: 7}}, stream)))
			want = append(want, bytes.Repeat([]byte{byte(1 + round)}, slot)...)
		}
		require.NoError(t, cmp.Or(s.PutSignal(ctx, 1, rma.Piece{}, once, stream), w.segments[1].WaitValue(ctx, 0, 0, 1, nil)))
		assert.True(t, bytes.Equal(want, w.read(1)))
	})
}

func TestAStagedPutThatFailsFailsItsStream(t *testing.T) {
	w := newWorld(t, gpusOnTCP).open(8)
	stream, release := w.heldStream(0)
	require.NoError(t, cmp.Or(w.segments[0].Put(t.Context(), 1, rma.Piece{Len: 8}, stream), w.segments[1].Close()))
	release()
	assert.Equal(t, 1, culprit(t, stream.Wait(t.Context()), errs.ErrPeerLost))
}

func TestAStreamThatFailsBeforeAStagedPutSendsNothing(t *testing.T) {
	w := newWorld(t, gpusOnTCP).open(8)
	w.scramble(0)
	before := w.scramble(1)
	stream, release := w.heldStream(0)
	require.NoError(t, w.segments[0].PutSignal(t.Context(), 1, rma.Piece{Len: 8}, once, stream))
	stream.Abort(errors.New("no more time"))
	release()
	assert.Equal(t, 0, culprit(t, w.segments[1].WaitValue(t.Context(), 0, 0, 1, nil), errs.ErrAborted))
	assert.Equal(t, before, w.read(1))
}

func TestAContextThatEndsBeforeAStagedTransferBeginsFailsOnlyItsCall(t *testing.T) {
	w := newWorld(t, gpusOnTCP).open(8)
	s, want := w.segments[0], w.scramble(1)
	stream, release := w.heldStream(0)
	require.ErrorIs(t, s.Get(testutil.Soon(t), 1, rma.Piece{Len: 8}, stream), context.DeadlineExceeded)
	require.ErrorIs(t, s.WaitValue(testutil.Soon(t), 1, 0, 1, stream), context.DeadlineExceeded)
	release()
	require.NoError(t, s.Get(t.Context(), 1, rma.Piece{Len: 8}, stream))
	assert.Equal(t, want, w.read(0))
}

func TestWithoutStreamValuesTheCallerWaits(t *testing.T) {
	if !testutil.Apart(t, "HALYARD_SIM_OFF=stream_values") {
		return
	}
	onEach(t, []layout{{"device memory", []string{"cuda", "cuda"}, p2p.TCP, false}, {"slices", []string{"cuda/slice", "cuda/slice"}, p2p.TCP, false}}, 128, func(t *testing.T, w *world) {
		require.False(t, w.devices[0].Supports(device.CapStreamValues).Supported)
		ctx, want := t.Context(), [][]byte{w.scramble(0), w.scramble(1)}
		streams := []*device.Stream{w.stream(0), w.stream(1)}
		w.all(func(rank int, s *rma.Segment) error {
			return cmp.Or(s.PutSignal(ctx, 1-rank, rma.Piece{RemoteOffset: 64, Len: 64}, once, streams[rank]), s.WaitValue(ctx, 1-rank, 0, 1, streams[rank]))
		})
		for rank := range 2 {
			assert.Equal(t, want[1-rank][:64], w.read(rank)[64:])
		}
	})
}

// The race detector empties the pool of a GPU's batches at random, so some rounds may allocate.
func TestStagedCallsAllocateNothing(t *testing.T) {
	w := newWorld(t, gpusOnTCP).open(4096)
	ctx, a, b := t.Context(), w.segments[0], w.segments[1]
	sender, receiver := w.stream(0), w.stream(1)
	var total uint64
	var err error
	round := func() {
		total++
		err = cmp.Or(err, a.PutSignal(ctx, 1, rma.Piece{Len: 8}, once, sender), b.WaitValue(ctx, 0, 0, total, receiver),
			b.Get(ctx, 0, rma.Piece{Len: 8}, receiver), sender.Wait(ctx))
	}
	least := math.Inf(1)
	for try := 0; try < 500 && least > 0; try++ {
		least = min(least, testing.AllocsPerRun(1, round))
	}
	assert.Zero(t, least)
	assert.NoError(t, err)
}
