package simd

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// extremes returns the finite values of the largest magnitude, and some nearly as large.
func (e element) extremes() []uint64 {
	top := e.signBit()
	if e.infinity != 0 {
		top = e.infinity
	}
	values := []uint64{top - 1, top - 2, top - 37, e.signBit() | (top - 1), e.signBit() | (top - 37)}
	if e.infinity == 0 {
		values = append(values, e.signBit())
	}
	return values
}

func averageInSteps(e element, srcs [][]byte) []byte {
	count := len(srcs[0]) / e.bytes
	wide, parts := e.t.Wide()
	terms := make([][]byte, len(srcs))
	for i, src := range srcs {
		terms[i] = make([]byte, count*parts*elements[wide].bytes)
		Widen(pointersTo(terms[i])[0], pointersTo(src)[0], count, e.t)
	}
	result, sums := make([]byte, len(srcs[0])), pointersTo(terms[0])
	Reduce(sums, pointersTo(terms...), count*parts, wide, Sum, 0)
	Narrow(pointersTo(result)[0], sums[0], count, e.t, len(srcs))
	return result
}

// The extreme takes each place in turn among zeros, so that it is alone in every lane of every loop.
func TestTheAverageOfEqualExtremesIsThatValue(t *testing.T) {
	for _, e := range elements {
		for _, sources := range []int{2, 3, 7, 8, 100} {
			const size = 256 + 64 + 32 + 8
			for place := range size / e.bytes {
				want := make([]byte, size)
				e.put(want, place, e.extremes()[place%len(e.extremes())])
				srcs := slices.Repeat([][]byte{want}, sources)
				require.Equal(t, want, averageInSteps(e, srcs), "%d of %s in steps", sources, e.name)
				srcs[0] = slices.Clone(want)
				Reduce(pointersTo(srcs[0]), pointersTo(srcs...), size/e.bytes, e.t, Avg, place%2)
				require.Equal(t, want, srcs[0], "%d of %s in place", sources, e.name)
			}
		}
	}
}

func TestAnAverageInStepsMatchesTheModel(t *testing.T) {
	for _, e := range elements {
		assert.Equal(t, model(e, Avg, e.edgePairs()), averageInSteps(e, e.edgePairs()), e.name)
		if e.infinity == 0 {
			srcs := e.randomSources(1, 7, 300, 1)
			assert.Equal(t, model(e, Avg, srcs), averageInSteps(e, srcs), e.name)
		}
	}
}

func TestASumThatIsNotFiniteIsFoundAndStaysSo(t *testing.T) {
	const count = 2*chunkLen + 1
	for _, e := range elements[Float16:] {
		for bits, finite := range map[uint64]bool{e.infinity - 1: true, e.infinity: false, e.infinity | e.signBit(): false, e.nan: false} {
			for _, place := range []int{1, chunkLen, count - 1} {
				sums := make([]byte, count*e.bytes)
				e.put(sums, 0, e.encode(6))
				e.put(sums, place, bits)
				assert.Equal(t, finite, Finite(pointersTo(sums)[0], count, e.t), "%s %#x", e.name, bits)
				Divide(pointersTo(sums)[0], count, e.t, 3)
				assert.Equal(t, finite, Finite(pointersTo(sums)[0], count, e.t), "%s %#x, divided", e.name, bits)
				assert.Equal(t, e.encode(2), e.get(sums, 0))
			}
		}
	}
}
