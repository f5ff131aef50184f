package ccl_test

import (
	"context"
	"errors"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
)

func TestSliceHelpers(t *testing.T) {
	comms, ctx := newComms(t, 2), t.Context()
	type score float64
	testutil.All(t, 2, func(rank int) error {
		c, mine := comms[rank], []score{score(rank + 1), score(10 * (rank + 1))}
		got := make([]score, 21)
		swapped := []ccl.Part{{Offset: 1, Count: 1}, {Offset: 0, Count: 1}}
		err := errors.Join(
			ccl.AllReduce(ctx, c, mine, got[0:2], ccl.Avg), ccl.Reduce(ctx, c, mine, got[2:4], ccl.Prod, 1),
			ccl.ReduceScatter(ctx, c, mine, got[4:5], ccl.Max), ccl.Broadcast(ctx, c, mine, got[5:7], 1),
			ccl.AllGather(ctx, c, mine, got[7:11]), ccl.Gather(ctx, c, mine, got[11:15], 0), ccl.Scatter(ctx, c, mine, got[15:16], 0),
			ccl.AllToAll(ctx, c, mine, got[16:18]), ccl.AllToAllV(ctx, c, mine, swapped, got[18:20], swapped),
			ccl.Send(ctx, c, mine[:1], 1-rank), ccl.Recv(ctx, c, got[20:], 1-rank))
		assert.Equal(t, [][]score{
			{1.5, 15, 0, 0, 2, 2, 20, 1, 10, 2, 20, 1, 10, 2, 20, 1, 1, 2, 20, 10, 2},
			{1.5, 15, 2, 200, 20, 2, 20, 1, 10, 2, 20, 0, 0, 0, 0, 10, 10, 20, 2, 1, 1},
		}[rank], got)
		return err
	})
	got := []ccl.DataType{
		ccl.TypeOf[int8](), ccl.TypeOf[byte](), ccl.TypeOf[int32](), ccl.TypeOf[uint32](), ccl.TypeOf[int](), ccl.TypeOf[uint64](),
		ccl.TypeOf[ccl.F16](), ccl.TypeOf[ccl.BF16](), ccl.TypeOf[float32](), ccl.TypeOf[score](),
	}
	assert.Equal(t, allTypes, got)
}

func TestSmallFloatsAccumulateInFloat32(t *testing.T) {
	comms := newComms(t, 3)
	testutil.All(t, 3, func(rank int) error {
		// Rounded after each step, the two ones would be lost.
		half, brain := []ccl.F16{ccl.NewF16([]float32{2048, 1, 1}[rank])}, []ccl.BF16{ccl.NewBF16([]float32{256, 1, 1}[rank])}
		err := errors.Join(ccl.AllReduce(t.Context(), comms[rank], half, half, ccl.Sum), ccl.AllReduce(t.Context(), comms[rank], brain, brain, ccl.Sum))
		assert.Equal(t, []float32{2050, 258}, []float32{half[0].Float32(), brain[0].Float32()})
		return err
	})
}

func TestNaNsGiveEveryRankTheSameBits(t *testing.T) {
	comms := newComms(t, 3)
	for _, op := range allOps {
		var results [3][]uint32
		testutil.All(t, 3, func(rank int) error {
			results[rank] = slices.Repeat([]uint32{0x7fc00001 + uint32(rank)}, 50+rank)[rank:]
			span := device.SpanOf(results[rank])
			return comms[rank].AllReduce(t.Context(), span, span, ccl.Float32, op, nil)
		})
		assert.True(t, math.IsNaN(float64(math.Float32frombits(results[0][0]))))
		assert.Equal(t, [3][]uint32{results[0], results[0], results[0]}, results)
	}
}

func TestAGroupMatchesMessagesInOrderAndRunsItsCollectives(t *testing.T) {
	comms := newComms(t, 3)
	sizes := []int{700_001, 0, 3, 1 << 20}
	testutil.All(t, 3, func(rank int) error {
		var got, want [][]byte
		sum, peak := device.SpanOf([]int32{1}), []int32{int32(rank)}
		err := comms[rank].Group(t.Context(), nil, func(g *ccl.Group) {
			g.AllReduce(sum, sum, ccl.Int32, ccl.Sum)
			for i, size := range sizes {
				for peer := range 3 {
					g.Send(device.SpanOf(slices.Repeat([]byte{byte(100*rank + 10*peer + i)}, size)), ccl.Uint8, peer)
					got, want = append(got, make([]byte, size)), append(want, slices.Repeat([]byte{byte(100*peer + 10*rank + i)}, size))
					g.Recv(device.SpanOf(got[len(got)-1]), ccl.Uint8, peer)
				}
			}
			g.AllReduce(device.SpanOf(peak), device.SpanOf(peak), ccl.Int32, ccl.Max)
		})
		assert.True(t, slices.EqualFunc(want, got, slices.Equal))
		assert.Equal(t, []int32{2}, peak)
		return err
	})
}

func TestCallsRunInTheOrderThatTheyWereMadeAcrossStreams(t *testing.T) {
	comms, ctx := newComms(t, 2), t.Context()
	testutil.All(t, 2, func(rank int) error {
		c, first, second := comms[rank], newStream(t, comms[rank]), newStream(t, comms[rank])
		blocked, open := context.WithCancel(ctx)
		values := []int64{int64(rank + 1), 0}
		span, parts := device.SpanOf(values[:1]), []ccl.Part{{Count: 1 - rank}, {Count: rank}}
		err := errors.Join(
			first.HostFunc(func(context.Context) error { <-blocked.Done(); return nil }),
			c.AllReduce(ctx, span, span, ccl.Int64, ccl.Sum, first),
			c.AllReduce(ctx, span, span, ccl.Int64, ccl.Prod, second),
			c.AllToAllV(ctx, span, parts, device.SpanOf(values[1:]), parts, ccl.Int64, first))
		clear(parts) // they were copied
		open()
		err = errors.Join(err, c.AllReduce(ctx, span, span, ccl.Int64, ccl.Sum, nil))
		assert.Equal(t, []int64{18, 9}, values)
		return err
	})
}

func TestSplit(t *testing.T) {
	comms := newComms(t, 5)
	testutil.All(t, 5, func(rank int) error {
		sub, err := comms[rank].Split(t.Context(), []int{ccl.NoColor, 1, 0, 1, 0}[rank], -rank)
		if err := errors.Join(err, comms[rank].Close()); err != nil || rank == 0 {
			assert.Nil(t, sub)
			return err
		}
		members := make([]int, 2)
		err = ccl.AllGather(t.Context(), sub, []int{rank}, members)
		assert.Equal(t, [][]int{{4, 2}, {3, 1}}[rank%2], members)
		return errors.Join(err, sub.Close())
	})
}

func TestCallsAllocateNothing(t *testing.T) {
	comms, ctx := newComms(t, 2), t.Context()
	spans, _ := newWindows(t, comms, 1<<16)
	var calls [2]func() error
	for rank, c := range comms {
		stream, slice := newStream(t, c), make([]float32, 1<<14)
		parts := []ccl.Part{{Count: 8}, {Offset: 8, Count: 8}}
		exchange := func(g *ccl.Group) {
			g.Recv(spans[rank].Slice(64, 64), ccl.Uint8, 1-rank)
			g.Send(spans[rank].Slice(0, 64), ccl.Uint8, 1-rank)
		}
		calls[rank] = func() error {
			return errors.Join(c.Group(ctx, nil, exchange),
				ccl.AllReduce(ctx, c, slice[:2], slice[:2], ccl.Sum), ccl.AllReduce(ctx, c, slice, slice, ccl.Sum),
				c.AllReduce(ctx, spans[rank], spans[rank], ccl.Float32, ccl.Sum, nil),
				c.AllReduce(ctx, spans[rank], spans[rank], ccl.Float32, ccl.Sum, stream),
				c.AllToAllV(ctx, spans[rank], parts, spans[rank], parts, ccl.Float32, stream), stream.Wait(ctx),
				ccl.Send(ctx, c, slice, 1-rank), ccl.Recv(ctx, c, slice, 1-rank), c.Barrier(ctx, nil))
		}
	}
	const runs = 200
	var failures [2]error
	done := make(chan struct{})
	go func() {
		defer close(done)
		for i := 0; i <= runs && failures[1] == nil; i++ { // AllocsPerRun warms up once
			failures[1] = calls[1]()
		}
	}()
	allocations := testing.AllocsPerRun(runs, func() { failures[0] = errors.Join(failures[0], calls[0]()) })
	<-done
	require.NoError(t, errors.Join(failures[:]...))
	assert.Zero(t, allocations)
}
