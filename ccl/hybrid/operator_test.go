package hybrid_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/hybrid"
	"github.com/halyard/halyard/device"
)

// tryReduction runs each kind of reduction on a stream, with terms that repeat after a prime number of elements.
func tryReduction[T ccl.Element](ctx context.Context, r *benchRank, block int, op ccl.Op, factor float64, term func(rank, i int) T, result func(i int) T) error {
	const period = 13
	count, dataType, stream := block*r.Size(), ccl.TypeOf[T](), r.streams[0]
	repeated := func(value func(i int) T) []T {
		values := make([]T, period)
		for i := range values {
			values[i] = value(i)
		}
		return slices.Repeat(values, count/period+1)[:count]
	}
	input, want := repeated(func(i int) T { return term(r.Rank(), i) }), repeated(result)
	send, recv := r.input.Slice(0, count*dataType.Size()), r.output.Slice(0, count*dataType.Size())
	holds := func(span device.Span, want []T) bool {
		got := make([]T, len(want))
		return r.Device().Copy(device.SpanOf(got), span.Slice(0, len(want)*dataType.Size())) == nil && slices.Equal(got, want)
	}
	try := func(name string, want []T, record func(*ccl.Group)) error {
		err := cmp.Or(stream.Fill(recv, 0xff), r.Group(ctx, stream, func(g *ccl.Group) {
			record(g)
			if factor != 1 {
				g.PreMultiply(factor)
			}
		}), stream.Wait(ctx))
		if err == nil && (!holds(recv, want) || !holds(send, input)) {
			return fmt.Errorf("rank %d: %s of %d %s by %s is wrong", r.Rank(), name, count, dataType, op)
		}
		return err
	}
	counts := make([]int, r.Size())
	counts[0], counts[r.Size()-1] = 1, count-1
	parts := ccl.PartsOf(counts)
	own := parts[r.Rank()]
	return errors.Join(
		r.Device().Copy(send, device.SpanOf(input)),
		try("AllReduce", want, func(g *ccl.Group) { g.AllReduce(send, recv, dataType, op) }),
		try("ReduceScatter", want[r.Rank()*block:][:block], func(g *ccl.Group) {
			g.ReduceScatter(send, recv.Slice(0, block*dataType.Size()), dataType, op)
		}),
		try("ReduceScatterV", want[own.Offset:][:own.Count], func(g *ccl.Group) {
			g.ReduceScatterV(send, parts, recv.Slice(0, own.Count*dataType.Size()), dataType, op)
		}))
}

// checkOperators has what an island's library may lack. Rank 1 has no factor.
func checkOperators(t *testing.T, b *bench) {
	ctx, size := patient(t), len(b.ranks)
	short := func(rank, i int) int16 { return int16((rank + 3) * (i + 1) * 7919) }
	factor := func(rank int) float32 { return float32(3-rank) / 2 }
	weighted := func(i int) (sum float32) {
		for rank := range size {
			sum += factor(rank) * float32(i+rank+1)
		}
		return sum
	}
	fold := func(with func(a, b int) int, divisor int) func(int) int16 {
		return func(i int) int16 {
			result := 0
			for rank := range size {
				result = with(result, int(short(rank, i)))
			}
			return int16(result / divisor)
		}
	}
	add, xor := func(a, b int) int { return a + b }, fold(func(a, b int) int { return a ^ b }, 1)
	for _, block := range []int{5, hybrid.ChunkBytes(b.comms[0])/4/size + 3} {
		require.NoError(t, b.each(func(r *benchRank) error {
			own := float64(factor(r.Rank()))
			return errors.Join(
				tryReduction(ctx, r, block, ccl.Sum, 1, short, fold(add, 1)),
				tryReduction(ctx, r, block, ccl.Avg, 1, short, fold(add, size)),
				tryReduction(ctx, r, block, ccl.BitXor, 1, func(rank, i int) int32 { return int32(short(rank, i)) }, func(i int) int32 { return int32(xor(i)) }),
				tryReduction(ctx, r, block, ccl.Sum, own, func(rank, i int) float32 { return float32(i + rank + 1) }, weighted),
				tryReduction(ctx, r, block, ccl.Sum, own, func(rank, i int) ccl.F16 { return ccl.NewF16(float32(i + rank + 1)) }, func(i int) ccl.F16 { return ccl.NewF16(weighted(i)) }))
		}))
	}
}

func TestOperatorsBetweenCPUIslands(t *testing.T) {
	for _, layout := range []string{"aab", "aaa tcp"} {
		t.Run(layout, func(t *testing.T) { checkOperators(t, newBench(t, layout)) })
	}
}
