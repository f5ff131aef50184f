package ccl_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

func TestSlicesOfBoolAndInt16(t *testing.T) {
	comms := newComms(t, 2)
	testutil.All(t, 2, func(rank int) error {
		ctx, c := t.Context(), comms[rank]
		flags, either, differ := []bool{true, rank == 0, false}, make([]bool, 3), make([]bool, 3)
		shorts, gathered := []int16{int16(-3 - rank), 6}, make([]int16, 3)
		err := errors.Join(
			ccl.AllReduce(ctx, c, flags, either, ccl.Sum), ccl.AllReduce(ctx, c, flags, differ, ccl.BitXor),
			ccl.AllGatherV(ctx, c, shorts[:rank+1], gathered, ccl.PartsOf([]int{1, 2})),
			ccl.ReduceScatterV(ctx, c, gathered, ccl.PartsOf([]int{2, 1}), shorts[rank:], ccl.Sum))
		assert.Equal(t, []bool{true, true, false}, either)
		assert.Equal(t, []bool{false, true, false}, differ)
		assert.Equal(t, []int16{-3, -4, 6}, gathered)
		assert.Equal(t, [][]int16{{-6, -8}, {-4, 12}}[rank], shorts)
		return err
	})
	stats := comms[0].Stats().ByCall
	assert.Equal(t, uint64(1), stats["AllGatherV"].Calls)
	assert.Equal(t, uint64(6), stats["ReduceScatterV"].Bytes)
	assert.NotContains(t, stats, "Broadcast")
}

// The products are beyond the range of float16, and their sum is not.
func TestFactorsOnEveryRoute(t *testing.T) {
	const longest = 300_001
	comms := newComms(t, 3)
	windows, _ := newWindows(t, comms, 4*longest)
	for _, count := range []int{3, longest} {
		for _, inWindow := range []bool{false, true} {
			testutil.All(t, 3, func(rank int) error {
				data := make([]ccl.F16, 2*count)
				if inWindow {
					data = testutil.Must(device.UnsafeSlice[ccl.F16](windows[rank]))(t)
				}
				input := slices.Repeat([]ccl.F16{ccl.NewF16([]float32{40000, 5, 20000}[rank])}, count)
				send, recv := data[:copy(data, input)], data[count:2*count]
				err := comms[rank].Group(t.Context(), nil, func(g *ccl.Group) {
					g.AllReduce(device.SpanOf(send), device.SpanOf(recv), ccl.Float16, ccl.Sum)
					g.Broadcast(device.Span{}, device.Span{}, ccl.Bool, 0)
					if rank != 1 {
						g.PreMultiply([]float64{2, 0, -4}[rank])
					}
				})
				assert.True(t, slices.Equal(input, send), "the input has changed")
				assert.True(t, slices.Equal(slices.Repeat([]ccl.F16{ccl.NewF16(5)}, count), recv), "the sum begins with %v", recv[0].Float32())
				return err
			})
			requireUsable(t, comms)
		}
	}
}

func TestBadOperationsAreRefused(t *testing.T) {
	comms := newComms(t, 2)
	whole := device.SpanOf(make([]int32, 8))
	a, b, none := whole.Slice(0, 16), whole.Slice(16, 16), device.Span{}
	parts := ccl.PartsOf([]int{1, 3})
	for want, record := range map[string]func(*ccl.Group){
		"xor is for integers and bool, not float32": func(g *ccl.Group) { g.AllReduce(a, b, ccl.Float32, ccl.BitXor) },
		"and is for integers and bool, not f8e4m3":  func(g *ccl.Group) { g.AllReduce(a, b, ccl.Float8E4M3, ccl.BitAnd) },
		"is not an operator":                        func(g *ccl.Group) { g.AllReduce(a, b, ccl.Float32, ccl.BitXor+1) },
		"bool has no average":                       func(g *ccl.Group) { g.AllReduce(a, b, ccl.Bool, ccl.Avg) },
		"whole elements of int16":                   func(g *ccl.Group) { g.Send(a.Slice(0, 3), ccl.Int16, 1) },
		"follows no reduction":                      func(g *ccl.Group) { g.PreMultiply(2); g.AllReduce(a, b, ccl.Float32, ccl.Sum) },
		"called twice":                              func(g *ccl.Group) { g.AllReduce(a, b, ccl.Float32, ccl.Sum); g.PreMultiply(2); g.PreMultiply(2) },
		"floats, not max of float32":                func(g *ccl.Group) { g.AllReduce(a, b, ccl.Float32, ccl.Max); g.PreMultiply(2) },
		"floats, not sum of int32":                  func(g *ccl.Group) { g.AllReduce(a, b, ccl.Int32, ccl.Sum); g.PreMultiply(2) },
		"1 recv parts for 2 ranks":                  func(g *ccl.Group) { g.AllGatherV(none, b, parts[:1], ccl.Int32) },
		"send part of rank 1, -1 elements":          func(g *ccl.Group) { g.ReduceScatterV(a, ccl.PartsOf([]int{0, -1}), none, ccl.Int32, ccl.Sum) },
		"recv parts of ranks 0 and 1 overlap":       func(g *ccl.Group) { g.AllGatherV(a, b, []ccl.Part{{Count: 4}, {Count: 1}}, ccl.Int32) },
		"send must be this rank's part of recv":     func(g *ccl.Group) { g.AllGatherV(b.Slice(4, 4), b, parts, ccl.Int32) },
		"call 1 (AllGatherV) writes memory that call 2 (Send) reads": func(g *ccl.Group) {
			g.AllGatherV(b.Slice(0, 4), b, parts, ccl.Int32)
			g.Send(b.Slice(12, 4), ccl.Int32, 1)
		},
		"call 1 (ReduceScatterV) writes memory that call 2 (Send) reads": func(g *ccl.Group) {
			g.ReduceScatterV(b, parts, b.Slice(0, 4), ccl.Int32, ccl.Sum)
			g.Send(b, ccl.Int32, 1)
		},
	} {
		err := comms[0].Group(t.Context(), nil, record)
		require.ErrorIs(t, err, errs.ErrInvalidArgument, want)
		assert.ErrorContains(t, err, want)
	}
	requireUsable(t, comms)
}

func TestMismatchesNameWhatTheProgramAskedFor(t *testing.T) {
	gather := func(own int, counts ...int) func(*ccl.Group, device.Span) {
		return func(g *ccl.Group, s device.Span) {
			g.AllGatherV(s.Slice(0, own), s.Slice(8, 8), ccl.PartsOf(counts), ccl.Bool)
		}
	}
	reduce := func(dataType ccl.DataType, op ccl.Op) func(*ccl.Group, device.Span) {
		return func(g *ccl.Group, s device.Span) { g.AllReduce(s, s, dataType, op) }
	}
	broadcast := func(dataType ccl.DataType) func(*ccl.Group, device.Span) {
		return func(g *ccl.Group, s device.Span) { g.Broadcast(s, s, dataType, 0) }
	}
	for want, calls := range map[string][2]func(*ccl.Group, device.Span){
		"AllReduce of 16 bool by max":            {reduce(ccl.Uint8, ccl.Max), reduce(ccl.Bool, ccl.Max)},
		"AllReduce of 16 bool by or":             {reduce(ccl.Bool, ccl.Sum), reduce(ccl.Bool, ccl.BitOr)},
		"Broadcast of 8 int16":                   {broadcast(ccl.Float16), broadcast(ccl.Int16)},
		"AllGatherV of 0 bool from rank 2":       {gather(1, 1, 1, 1), gather(1, 1, 1, 0)},
		"has a send of 2 elements in AllGatherV": {gather(1, 1, 1, 1), gather(2, 1, 1, 1)},
	} {
		t.Run(want, func(t *testing.T) {
			comms := newComms(t, 3)
			for _, err := range testutil.Each(3, func(rank int) error {
				return comms[rank].Group(t.Context(), nil, func(g *ccl.Group) { calls[rank%2](g, device.SpanOf(make([]int16, 8))) })
			}) {
				var named *errs.RankError
				require.ErrorAs(t, err, &named)
				assert.Equal(t, 1, named.Rank)
				assert.ErrorIs(t, err, errs.ErrInvalidArgument)
				assert.ErrorContains(t, err, want)
			}
		})
	}
}

func TestAMessageOfInt16IsNotOneOfFloat16(t *testing.T) {
	comms := newComms(t, 2)
	require.NoError(t, ccl.Send(t.Context(), comms[0], []int16{1}, 1))
	assert.ErrorContains(t, ccl.Recv(t.Context(), comms[1], []ccl.F16{0}, 0), "expects 1 float16 from rank 0, which sends 1 int16")
}

func TestCollectivesOnEmptyAllocations(t *testing.T) {
	comms := newComms(t, 2)
	testutil.All(t, 2, func(rank int) error {
		c, stream := comms[rank], newStream(t, comms[rank])
		a, b := testutil.Made(c.MemAlloc(0))(t).Span(), testutil.Made(c.Device().WrapPointer(device.DeviceMemory, 3, 0))(t).Span()
		_, err := c.MemAlloc(-1)
		assert.ErrorIs(t, err, errs.ErrInvalidArgument)
		return errors.Join(
			c.AllReduce(t.Context(), a, b, ccl.Float64, ccl.Sum, nil),
			c.ReduceScatterV(t.Context(), a, make([]ccl.Part, 2), b, ccl.Float64, ccl.Sum, stream), stream.Wait(t.Context()))
	})
}

func TestUnevenAndPreMultipliedCallsAllocateNothing(t *testing.T) {
	c, ctx := newComms(t, 1)[0], t.Context()
	data, parts := make([]float32, 4), ccl.PartsOf([]int{4})
	span := device.SpanOf(data)
	var err error
	assert.Zero(t, testing.AllocsPerRun(20, func() {
		err = errors.Join(ccl.AllGatherV(ctx, c, data, data, parts), c.Group(ctx, nil, func(g *ccl.Group) {
			g.ReduceScatterV(span, parts, span, ccl.Float32, ccl.Sum)
			g.PreMultiply(2)
		}))
	}))
	assert.NoError(t, err)
}

func ExamplePartsOf() {
	fmt.Println(ccl.PartsOf([]int{2, 0, 3}))
	// Output: [{0 2} {2 0} {2 3}]
}
