package bench

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
)

// A GPU library may fold in any order, and round to the type after every step.
func TestFloatPatternsSurviveAnyOrderAndRounding(t *testing.T) {
	for dataType, round := range map[ccl.DataType]func(float64) float64{
		ccl.Float16:  func(x float64) float64 { return float64(ccl.NewF16(float32(x)).Float32()) },
		ccl.BFloat16: func(x float64) float64 { return float64(ccl.NewBF16(float32(x)).Float32()) },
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
	for _, dataType := range allTypes {
		for _, op := range allOps {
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
				assert.Less(t, count, period/5, "%s of %+v", what, p)
			}
		}
	}
}
