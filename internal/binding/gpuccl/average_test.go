//go:build cgo && gpu

package gpuccl_test

import (
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/workload"
)

func TestIntegerAveragesOfManyPieces(t *testing.T) {
	const count = 50_001 // so that pieces end within the ranks' blocks
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		inputs, outputs := memAlloc(t, comms, 3*3*8*count), memAlloc(t, comms, 3*3*8*count)
		streams := []*device.Stream{r.stream(0), nil, r.stream(2)}
		trials := append(workload.Averages([]ccl.DataType{ccl.Int64}, count, 1), workload.Averages([]ccl.DataType{ccl.Uint32}, 3*count, 0)...)
		all(t, comms, func(c *ccl.Comm) error {
			return verify(t.Context(), c, streams[c.Rank()], inputs[c.Rank()], outputs[c.Rank()], trials...)
		})
	})
}

func TestAveragesInAGroupOfGoSlices(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		all(t, r.connect(), func(c *ccl.Comm) error {
			long, short, float, sum := []int64{math.MinInt64, math.MaxInt64}, []int8{-128, int8(125 + c.Rank())}, []float64{1.5}, []int32{1}
			err := c.Group(t.Context(), nil, func(g *ccl.Group) {
				g.AllReduce(device.SpanOf(long), device.SpanOf(long), ccl.Int64, ccl.Avg)
				g.AllReduce(device.SpanOf(sum), device.SpanOf(sum), ccl.Int32, ccl.Sum)
				g.AllReduce(device.SpanOf(short), device.SpanOf(short), ccl.Int8, ccl.Avg)
				g.AllReduce(device.SpanOf(float), device.SpanOf(float), ccl.Float64, ccl.Avg)
			})
			assert.Equal(t, []any{[]int64{math.MinInt64, math.MaxInt64}, []int8{-128, 126}, 1.5, int32(3)}, []any{long, short, float[0], sum[0]})
			return err
		})
	})
}

// All integer averages pass through one buffer, whichever streams they are on.
func TestIntegerAveragesOnTwoStreamsKeepTheirOrder(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		spans := memAlloc(t, comms, 16*room)
		var streams [][2]*device.Stream
		for rank := range comms {
			streams = append(streams, [2]*device.Stream{r.stream(rank), r.stream(rank)})
		}
		all(t, comms, func(c *ccl.Comm) (err error) {
			var want []byte
			pair := streams[c.Rank()]
			for i := range 16 {
				span := spans[c.Rank()].Slice(i*room, room)
				want = append(want, slices.Repeat([]byte{byte(201 + i)}, room)...)
				err = errors.Join(err, pair[i%2].Fill(span, byte(200+i+c.Rank())), c.AllReduce(t.Context(), span, span, ccl.Uint8, ccl.Avg, pair[i%2]))
			}
			err = errors.Join(err, pair[0].Wait(t.Context()), pair[1].Wait(t.Context()))
			assert.Equal(t, want, testutil.Read(t, c.Device(), spans[c.Rank()]))
			return err
		})
	})
}

func TestAnIntegerAverageThatNobodyJoinsCanBeGivenUp(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms, span := r.connect(), r.alloc(0, 1<<20)
		require.ErrorIs(t, comms[0].AllReduce(testutil.Soon(t), span, span, ccl.Int32, ccl.Avg, nil), errs.ErrAborted)
	})
}

func TestOneRankAveragesEveryElementOfEveryType(t *testing.T) {
	const count = 4097
	if testutil.Apart(t, nccl.version(22809)) {
		r := newRig(t, nccl, 0)
		require.NoError(t, verify(t.Context(), r.connect()[0], nil, r.alloc(0, 8*count), r.alloc(0, 8*count), workload.Averages(workload.Types, count, 0)...))
	}
}

func TestAveragesInSymmetricWindowsDoNotOverflow(t *testing.T) {
	comms := newRig(t, nccl, 0, 1, 2).connect()
	spans := memAlloc(t, comms, 2*room)
	openWindows(t, comms, spans, 0, 2*room)
	all(t, comms, func(c *ccl.Comm) error {
		span := spans[c.Rank()]
		return verify(t.Context(), c, nil, span.Slice(0, room), span.Slice(room, room), workload.Averages(workload.Types, 131, 0)...)
	})
}

func TestOneGoroutineQueuesTheIntegerAveragesOfAllRanks(t *testing.T) {
	const size = 1<<19 + 3
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		spans, streams := memAlloc(t, comms, size), []*device.Stream{r.stream(0), r.stream(1), r.stream(2)}
		connectFor(t, comms, spans, ccl.Uint8, ccl.Avg)
		for rank, c := range comms {
			require.NoError(t, streams[rank].Fill(spans[rank], byte(250+rank)))
			require.NoError(t, c.AllReduce(t.Context(), spans[rank], spans[rank], ccl.Uint8, ccl.Avg, streams[rank]))
		}
		for rank, c := range comms {
			require.NoError(t, streams[rank].Wait(t.Context()))
			assert.True(t, slices.Equal(slices.Repeat([]byte{251}, size), testutil.Read(t, c.Device(), spans[rank])))
		}
	})
}

func TestAnAbortEndsTheIntegerAveragesOfAStream(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms, stream := r.connect(), r.stream(0)
		spans := memAlloc(t, comms, 1<<20)
		connectFor(t, comms, spans, ccl.Int8, ccl.Avg)
		for range 2 {
			require.NoError(t, comms[0].AllReduce(t.Context(), spans[0], spans[0], ccl.Int8, ccl.Avg, stream))
		}
		comms[1].Abort(errors.New("no more data"))
		testutil.Refused(t, stream.Wait(t.Context()), errs.ErrAborted, "no more data")
		require.NoError(t, comms[0].Close())
	})
}
