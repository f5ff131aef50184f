package workload

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/internal/base/simd/float16"
)

// A GPU library may fold in any order, and round to the type after every step.
func TestFloatPatternsSurviveAnyOrderAndRounding(t *testing.T) {
	for dataType, round := range map[ccl.DataType]func(float64) float64{
		ccl.Float8E4M3: func(x float64) float64 { return decodeFloat8(uint64(float16.Float8FromFloat64(x, 3)), 3, 7) },
		ccl.Float8E5M2: func(x float64) float64 { return decodeFloat8(uint64(float16.Float8FromFloat64(x, 2)), 2, 15) },
		ccl.Float16:    func(x float64) float64 { return float64(ccl.NewF16(float32(x)).Float32()) },
		ccl.BFloat16:   func(x float64) float64 { return float64(ccl.NewBF16(float32(x)).Float32()) },
	} {
		for _, op := range []ccl.Op{ccl.Sum, ccl.Prod, ccl.Avg} {
			for _, ranks := range []int{1, 2, 3, 7, 8, 9, 100} {
				p := pattern{dataType: dataType, op: op, ranks: ranks, seed: 1}
				for position := range period {
					result := foldWithRounding(p, position, round)
					require.InDelta(t, p.element(reduction, position), p.encode(result), float64(p.tolerance()), "%+v at %d", p, position)
				}
			}
		}
	}
}

func foldWithRounding(p pattern, position int, round func(float64) float64) (result float64) {
	scale := 1.0
	if p.op == ccl.Avg {
		scale = round(1 / float64(p.ranks))
	}
	for i, rank := range rand.Perm(p.ranks) {
		term := round(p.float(rank, position) * scale)
		if i > 0 && p.op == ccl.Prod {
			result = round(result * term)
		} else {
			result = round(result + term)
		}
	}
	return result
}

func TestPatternsVaryWithRankPositionAndSeed(t *testing.T) {
	for _, dataType := range Types {
		for _, op := range Ops {
			p := pattern{dataType: dataType, op: op, ranks: 3, seed: 1}
			next := p
			next.seed++
			same := map[string]int{}
			for position := range period {
				for what, pair := range map[string][2]uint64{
					"rank":     {p.element(0, position), p.element(1, position)},
					"position": {p.element(reduction, position), p.element(reduction, position+1024)},
					"seed":     {p.element(reduction, position), next.element(reduction, position)},
				} {
					if pair[0] == pair[1] {
						same[what]++
					}
				}
			}
			for what, count := range same {
				limit := period / 5
				if what == "rank" && IsFP8(dataType) {
					limit = period * 3 / 5 // an exact sum leaves room for as few as two terms
				}
				assert.Less(t, count, limit, "%s of %+v", what, p)
			}
		}
	}
}

func decodeFloat8(bits uint64, fractionBits, bias int) float64 {
	exponent, fraction := int(bits&0x7f>>fractionBits), math.Ldexp(float64(bits%(1<<fractionBits)), -fractionBits)
	if exponent > 0 {
		fraction++
	}
	return (1 - float64(bits>>7*2)) * math.Ldexp(fraction, max(exponent, 1)-bias)
}

func TestFloat8Encodings(t *testing.T) {
	for value, want := range map[float64]uint64{0: 0, 1: 0x38, -2: 0xc0, 448: 0x7e, 0x1p-9: 1, 17: 0x58, 19: 0x5a, 15.9: 0x58} {
		assert.Equal(t, want, uint64(float16.Float8FromFloat64(value, 3)), "e4m3 of %v", value)
	}
	for bits := range uint64(0x7c) { // e5m2 is the upper byte of a float16
		assert.Equal(t, bits, uint64(float16.Float8FromFloat64(float64(ccl.F16(bits<<8).Float32()), 2)))
	}
}

func TestUnevenPartsFillTheBufferAndPairUp(t *testing.T) {
	const count = 100
	for ranks := 2; ranks <= 9; ranks++ {
		for rank := range ranks {
			parts, end := unevenParts(rank, ranks, count), 0
			for peer, part := range parts {
				assert.Equal(t, ccl.Part{Offset: end, Count: unevenParts(peer, ranks, count)[rank].Count}, part)
				end += part.Count
			}
			assert.Equal(t, ranks*count, end)
			assert.NotEqual(t, parts[0].Count, parts[1].Count)
		}
	}
}
