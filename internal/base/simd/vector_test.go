//go:build (amd64 || arm64) && !purego

package simd

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// requireVectors skips only if the OS agrees that the assembly cannot run, so that
// broken detection cannot hide it from the tests.
func requireVectors(t *testing.T) {
	if Name() != "portable" {
		return
	}
	info, err := os.ReadFile("/proc/cpuinfo")
	require.NoError(t, err)
	words := strings.Fields(string(info))
	require.False(t, slices.Contains(words, "avx2") && slices.Contains(words, "f16c"),
		"/proc/cpuinfo lists avx2 and f16c, but the portable kernels were chosen")
	t.Skip("this CPU lacks AVX2 or F16C")
}

func portableResult(e element, op Op, srcs [][]byte) []byte {
	result := make([]byte, len(srcs[0]))
	reducePortable(pointersTo(result), pointersTo(srcs...), 0, len(result)/e.bytes, e.t, op)
	return result
}

func TestVectorsMatchPortable(t *testing.T) {
	requireVectors(t)
	checkAgainst(t, Reduce, portableResult)
}

func TestVectorsAcrossBlocks(t *testing.T) {
	requireVectors(t)
	for _, e := range elements {
		t.Run(e.name, func(t *testing.T) {
			srcs := e.randomSources(1, 2, blockBytes/e.bytes+37, 200)
			for streamed := range 4 {
				// In place, a byte that two blocks both reduce comes out wrong.
				scenario{
					e: e, op: Sum, srcs: srcs,
					srcAt:   []placement{{AtEnd: true}, {Gap: 1}},
					dstAt:   []placement{{}, {AtEnd: true}, {Gap: 5}},
					inPlace: map[int]int{0: 0}, streamed: streamed,
				}.check(t, Reduce, portableResult)
			}
		})
	}
}

// A vector looks for NaNs before it replaces them, and must not miss a lone one.
func TestVectorsFindANaNInEveryLane(t *testing.T) {
	requireVectors(t)
	for _, e := range elements[Float16:] {
		count := strideBytes / e.bytes
		for lane := range count {
			data := make([]byte, strideBytes)
			e.put(data, lane, e.signBit()|(e.infinity+1))
			both := pointersTo(data)
			Reduce(both, both, count, e.t, Sum, 0)
			require.Equal(t, e.nan, e.get(data, lane), "%s lane %d", e.name, lane)
		}
	}
}

func TestVectorsRoundEveryHalf(t *testing.T) {
	requireVectors(t)
	for _, e := range []element{elements[Float16], elements[BFloat16]} {
		// The average of two neighbours is a tie.
		lower, upper := make([]byte, 2<<16), make([]byte, 2<<16)
		for h := range 1 << 16 {
			e.put(lower, h, uint64(h))
			e.put(upper, h, uint64(h+1))
		}
		for _, op := range []Op{Avg, Prod} {
			scenario{
				e: e, op: op, srcs: [][]byte{lower, upper},
				srcAt: []placement{{}}, dstAt: []placement{{}},
			}.check(t, Reduce, portableResult)
		}
	}
}
