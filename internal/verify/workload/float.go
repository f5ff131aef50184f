package workload

import (
	"math"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/internal/base/simd/float16"
)

// budget keeps every partial result of a float sum or product exact, in any order and
// for any job size: at one position, only so many contributors hold more than the identity.
type budget struct {
	contributors, largestTerm, largestExtreme int
	// scales is among how many powers of two a position chooses, where the terms are too few to tell positions apart.
	scales int
}

// The budget for wider types fits bfloat16's 8 bits and float16's range.
func budgetOf(t ccl.DataType) budget {
	switch t {
	case ccl.Float8E4M3:
		return budget{contributors: 4, largestTerm: 4, largestExtreme: 16, scales: 4}
	case ccl.Float8E5M2:
		return budget{contributors: 4, largestTerm: 2, largestExtreme: 8, scales: 10}
	default:
		return budget{contributors: 8, largestTerm: 31, largestExtreme: 255, scales: 1}
	}
}

// topScales take a budget's largest term to the top of the type's range.
var topScales = [...]int{ccl.Float16: 11, ccl.BFloat16: 123, ccl.Float32: 123, ccl.Float64: 1019, ccl.Float8E4M3: 6, ccl.Float8E5M2: 14}

func (p pattern) float(rank, position int) float64 {
	b, noise := budgetOf(p.dataType), p.noise(rank, position)
	upTo := func(largest int) float64 { return float64(1 + noise%uint64(largest)) }
	sign, scale := float64(noise>>63)*2-1, int(p.noise(p.ranks, position)%uint64(b.scales))
	if p.extreme {
		scale = topScales[p.dataType] - scale
	}
	turn := (rank + position) % p.ranks
	switch {
	case p.op == ccl.Max || p.op == ccl.Min:
		return sign * math.Ldexp(upTo(b.largestExtreme), scale)
	case p.op == ccl.Prod && turn == 0:
		return sign * math.Ldexp(upTo(b.largestTerm), scale)
	case p.op == ccl.Prod && turn < b.contributors:
		return sign * math.Ldexp(1, int(noise%2)*2-1)
	case p.op == ccl.Prod:
		return 1
	case turn < b.contributors:
		return math.Ldexp(upTo(b.largestTerm), scale)
	default:
		return 0
	}
}

func (p pattern) reduceFloats(position int) float64 {
	if p.op != ccl.Avg {
		return fold(p.op, p.ranks, func(rank int) float64 { return p.float(rank, position) })
	}
	const headroom = 1 << 16 // or a sum of extremes would overflow here too
	return fold(p.op, p.ranks, func(rank int) float64 { return p.float(rank, position) / headroom }) / float64(p.ranks) * headroom
}

func (p pattern) encode(value float64) uint64 {
	switch p.dataType {
	case ccl.Float8E4M3:
		return uint64(float16.Float8FromFloat64(value, 3))
	case ccl.Float8E5M2:
		return uint64(float16.Float8FromFloat64(value, 2))
	case ccl.Float16:
		return uint64(float16.FromFloat32(float32(value)))
	case ccl.BFloat16:
		return uint64(float16.BrainFromFloat32(float32(value)))
	case ccl.Float32:
		return uint64(math.Float32bits(float32(value)))
	default:
		return math.Float64bits(value)
	}
}
