package simd

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var short = element{name: "int16", t: Int16, bytes: 2, signed: true}

// requireBoth compares the chosen kernel and the portable one with a model, in place and off alignment.
func requireBoth(t *testing.T, e element, op Op, srcs [][]byte, want []byte) {
	count, what := len(want)/e.bytes, fmt.Sprint(len(want), " bytes of ", e.name, " by ", op)
	got := make([]byte, len(want)+1)[1:]
	reducePortable(pointersTo(got), pointersTo(srcs...), 0, count, e.t, op)
	require.Equal(t, want, got, what)
	for streamed := range 2 {
		copy(got, srcs[0])
		Reduce(pointersTo(got), pointersTo(append([][]byte{got}, srcs[1:]...)...), count, e.t, op, streamed)
		require.Equal(t, want, got, what)
	}
}

func TestInt16MatchesTheModel(t *testing.T) {
	for _, srcs := range [][][]byte{short.edgePairs(), short.randomSources(1, 1, 1, 1), short.randomSources(2, 5, 1003, 3)} {
		for op := range Avg + 1 {
			requireBoth(t, short, op, srcs, model(short, op, srcs))
		}
		assert.Equal(t, model(short, Avg, srcs), averageInSteps(short, srcs))
	}
}

func TestBitwiseOperatorsOfEveryWidth(t *testing.T) {
	for _, e := range append([]element{short}, elements[:Float16]...) {
		for _, count := range []int{1, 7, 1303} {
			srcs := e.randomSources(uint64(count), 3, count, 1)
			for op, fold := range map[Op]func(a, b, c byte) byte{
				BitAnd: func(a, b, c byte) byte { return a & b & c },
				BitOr:  func(a, b, c byte) byte { return a | b | c },
				BitXor: func(a, b, c byte) byte { return a ^ b ^ c },
			} {
				want := make([]byte, len(srcs[0]))
				for i := range want {
					want[i] = fold(srcs[0][i], srcs[1][i], srcs[2][i])
				}
				requireBoth(t, e, op, srcs, want)
			}
		}
	}
}

func TestAWeightedSumIsRoundedOnce(t *testing.T) {
	const count = 2*2*weightedWords + 5
	factors := []float64{0.1, -3, 1e-3}
	for _, e := range elements[Float16:] {
		srcs, want := e.randomSources(1, len(factors), count, 50), make([]byte, count*e.bytes)
		for i := range count {
			single, double := float32(math.Copysign(0, -1)), math.Copysign(0, -1)
			for s, src := range srcs {
				term := loadFloat(pointersTo(src)[0], i, e.t)
				single += float32(float32(term) * float32(factors[s]))
				double += float64(term * factors[s])
			}
			if e.t != Float64 {
				double = float64(single)
			}
			e.put(want, i, e.encode(double))
			if math.IsNaN(double) {
				e.put(want, i, e.nan)
			}
		}
		apart := make([]byte, len(want))
		dsts, inputs := pointersTo(apart, srcs[1]), pointersTo(srcs...)
		WeightedSum(dsts, inputs, factors, count, e.t)
		require.Equal(t, want, apart, e.name)
		require.Equal(t, want, srcs[1], "%s in place", e.name)
		assert.Zero(t, testing.AllocsPerRun(3, func() { WeightedSum(dsts, inputs, factors, count, e.t) }), e.name)
	}
}
