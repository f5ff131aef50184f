package hybrid_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/workload"
)

// float is a data type, with its bits of precision and the exponent at which it overflows.
type float struct {
	dataType       ccl.DataType
	precision, top int
}

var (
	half   = float{ccl.Float16, 11, 16}
	brain  = float{ccl.BFloat16, 8, 128}
	single = float{ccl.Float32, 24, 128}
	double = float{ccl.Float64, 53, 1024}
	floats = []float{half, brain, single, double}

	reductions = []string{"all_reduce", "reduce", "reduce_scatter"}
)

// bottom is the exponent of the smallest denormal.
func (f float) bottom() int { return 4 - f.top - f.precision - 1 }

// accumulator is the type in which one machine reduces.
func (f float) accumulator() float {
	if f == double {
		return double
	}
	return single
}

func (f float) encode(data []byte, x float64) []byte {
	switch f {
	case half:
		return binary.LittleEndian.AppendUint16(data, uint16(ccl.NewF16(float32(x))))
	case brain:
		return binary.LittleEndian.AppendUint16(data, uint16(ccl.NewBF16(float32(x))))
	case single:
		return binary.LittleEndian.AppendUint32(data, math.Float32bits(float32(x)))
	default:
		return binary.LittleEndian.AppendUint64(data, math.Float64bits(x))
	}
}

func (f float) decode(data []byte) float64 {
	switch f {
	case half:
		return float64(ccl.F16(binary.LittleEndian.Uint16(data)).Float32())
	case brain:
		return float64(ccl.BF16(binary.LittleEndian.Uint16(data)).Float32())
	case single:
		return float64(math.Float32frombits(binary.LittleEndian.Uint32(data)))
	default:
		return math.Float64frombits(binary.LittleEndian.Uint64(data))
	}
}

func (f float) round(x float64) float64 { return f.decode(f.encode(nil, x)) }

// reduction is a call whose blocks repeat a few columns. A column has an element for each rank.
type reduction struct {
	name string
	float
	op      ccl.Op
	root    int
	columns [][]float64
	repeats int
}

func (c reduction) String() string {
	return fmt.Sprintf("%s of %d %s by %s with root %d", c.name, c.repeats*len(c.columns), c.dataType, c.op, c.root)
}

// run returns the results of the columns. They may differ with the place, since the order of the ranks does.
func (c reduction) run(t *testing.T, comms []*ccl.Comm) (results [][]float64) {
	ctx, size, outputs := patient(t), c.dataType.Size(), make([][]byte, len(comms))
	period := len(c.columns) * size
	testutil.All(t, len(comms), func(rank int) error {
		var row []byte
		for _, column := range c.columns {
			row = c.encode(row, column[rank])
		}
		outputs[rank] = make([]byte, c.repeats*period)
		input, output := bytes.Repeat(row, c.repeats), device.SpanOf(outputs[rank])
		switch c.name {
		case "all_reduce":
			return comms[rank].AllReduce(ctx, device.SpanOf(input), output, c.dataType, c.op, nil)
		case "reduce":
			return comms[rank].Reduce(ctx, device.SpanOf(input), output, c.dataType, c.op, c.root, nil)
		default:
			return comms[rank].ReduceScatter(ctx, device.SpanOf(bytes.Repeat(input, len(comms))), output, c.dataType, c.op, nil)
		}
	})
	seen := map[string]bool{}
	for rank, output := range outputs {
		require.True(t, c.name != "all_reduce" || bytes.Equal(output, outputs[0]), "%v: ranks 0 and %d differ", c, rank)
		if c.name == "all_reduce" && rank > 0 || c.name == "reduce" && rank != c.root {
			continue
		}
		for row := range slices.Chunk(output, period) {
			if !seen[string(row)] {
				seen[string(row)] = true
				var values []float64
				for element := range slices.Chunk(row, size) {
					values = append(values, c.decode(element))
				}
				results = append(results, values)
			}
		}
	}
	return results
}

// randomColumn has ordinary values, among which kinds allows ever more difficult ones.
func randomColumn(random *rand.Rand, f float, ranks, kinds int) []float64 {
	column, kind := make([]float64, ranks), random.IntN(kinds)
	for rank := range column {
		exponent, sign := random.IntN(9)-4, float64(2*random.IntN(2)-1)
		switch {
		case kind == 1:
			exponent = f.bottom() + random.IntN(f.precision+2)
		case kind == 2:
			exponent = f.bottom() + random.IntN(f.top-8-f.bottom())
		case kind == 3:
			exponent, sign = f.top-1-random.IntN(2), 1
		case kind == 4 || kind == 5 && random.IntN(2) == 0:
			exponent = f.top - 1 - random.IntN(5)
		}
		column[rank] = f.round(sign * math.Ldexp(1+0.99*random.Float64(), exponent))
		if kind == 6 && random.IntN(3) == 0 {
			column[rank] = []float64{math.NaN(), math.Inf(1), math.Inf(-1), 0}[random.IntN(4)]
		}
	}
	if random.IntN(2) == 0 { // pairs cancel, and leave what the last ranks have
		pairs := max((ranks-1)/2, 1)
		for i := range pairs {
			column[pairs+i] = -column[i]
		}
	}
	random.Shuffle(ranks, func(i, j int) { column[i], column[j] = column[j], column[i] })
	return column
}

// exact has room for any sum of float64s.
func exact(x float64) *big.Float { return new(big.Float).SetPrec(2200).SetFloat64(x) }

func power(exponent int) *big.Float { return exact(0).SetMantExp(exact(1), exponent) }

// bounds returns between which results the accumulator's rounding can put a reduction. It reports false
// if a sum or product leaves the accumulator's range in some order of the ranks, on one machine too.
func (c reduction) bounds(column []float64) (low, high float64, bounded bool) {
	switch c.op {
	case ccl.Min:
		return slices.Min(column), slices.Min(column), true
	case ccl.Max:
		return slices.Max(column), slices.Max(column), true
	default:
	}
	acc, ranks := c.accumulator(), exact(float64(len(column)))
	sum, positive, negative := exact(0), exact(0), exact(0)
	product, large, small := exact(1), exact(1), exact(1)
	specialSum, specialProduct := 0.0, 1.0
	for _, x := range column {
		if math.IsNaN(x) || math.IsInf(x, 0) {
			specialSum, specialProduct = specialSum+x, specialProduct*x
			continue
		}
		specialProduct *= math.Copysign(min(math.Ceil(math.Abs(x)), 1), x)
		sum.Add(sum, exact(x))
		positive.Add(positive, exact(max(x, 0)))
		negative.Sub(negative, exact(min(x, 0)))
		product.Mul(product, exact(x))
		large.Mul(large, exact(max(math.Abs(x), 1)))
		if x != 0 {
			small.Mul(small, exact(min(math.Abs(x), 1)))
		}
	}
	limit := exact(0).Mul(power(acc.top), exact(1-1e-5))
	value, scale, special := sum, exact(0).Add(positive, negative), specialSum
	switch c.op {
	case ccl.Avg:
		bounded = true
		value.Quo(value, ranks)
		scale.Quo(scale, ranks)
	case ccl.Prod:
		bounded = large.Cmp(limit) < 0 && small.Cmp(power(acc.bottom()+acc.precision)) > 0
		value, scale, special = product, exact(0).Abs(product), specialProduct
	default:
		bounded = positive.Cmp(limit) < 0 && negative.Cmp(limit) < 0
	}
	if specialSum != 0 {
		return special, special, bounded
	}
	slack := scale.Mul(scale.Mul(scale, ranks), power(-acc.precision))
	low, _ = exact(0).Sub(value, slack).Float64()
	high, _ = exact(0).Add(value, slack).Float64()
	return c.round(low), c.round(high), bounded
}

func TestNoLayoutIsFurtherFromTheExactResultThanOneMachine(t *testing.T) {
	layouts := 3
	if testing.Short() {
		layouts = 1
	}
	for size := 2; size <= 9; size++ {
		t.Run(fmt.Sprint(size), func(t *testing.T) {
			if size != 3 && size != 6 {
				testutil.Long(t)
			}
			random, machine := rand.New(rand.NewPCG(uint64(size), 0)), testutil.Comms(t, make([]ccl.Options, size)...)
			require.Equal(t, "host", machine[0].Library())
			for i := range layouts {
				letters, islands := []byte("ab"), 2+random.IntN(size-1)
				for len(letters) < size {
					letters = append(letters, byte('a'+random.IntN(islands)))
				}
				random.Shuffle(size, func(i, j int) { letters[i], letters[j] = letters[j], letters[i] })
				layout := string(letters)
				if i == 1 {
					layout += " tcp"
				}
				t.Run(layout, func(t *testing.T) { compareWithOneMachine(t, random, newComms(t, layout), machine) })
			}
		})
	}
}

func compareWithOneMachine(t *testing.T, random *rand.Rand, comms, machine []*ccl.Comm) {
	const columns = 37
	for _, f := range floats {
		for _, op := range append(workload.Ops, ccl.Avg, ccl.Sum) {
			c := reduction{name: reductions[random.IntN(3)], float: f, op: op, root: random.IntN(len(comms)), repeats: 1}
			kinds := []int{3, 7, 7}[random.IntN(3)] // an average takes another way if nothing can overflow
			for range columns {
				c.columns = append(c.columns, randomColumn(random, f, len(comms), kinds))
			}
			references := c.run(t, machine)[0]
			c.repeats = []int{1, 170 * kib / columns / f.dataType.Size()}[random.IntN(2)]
			results := c.run(t, comms)
			for i, column := range c.columns {
				low, high, bounded := c.bounds(column)
				if !math.IsNaN(low) && !math.IsInf(references[i], 0) && !math.IsNaN(references[i]) {
					low, high = min(low, references[i]), max(high, references[i])
				}
				for _, row := range results {
					if got := row[i]; bounded && (got < low || got > high || math.IsNaN(got) != math.IsNaN(low)) {
						require.Failf(t, "a result is off", "%v: %v gives %v, not %v to %v; one machine gives %v", c, column, got, low, high, references[i])
					}
				}
			}
		}
	}
}

func TestShortFloatsKeepTheirRangeAndPrecisionBetweenIslands(t *testing.T) {
	cases := []struct {
		float
		op     ccl.Op
		column []float64
		want   float64
	}{
		{half, ccl.Avg, slices.Repeat([]float64{20000}, 4), 20000},
		{half, ccl.Avg, slices.Repeat([]float64{5000}, 16), 5000},
		{half, ccl.Avg, slices.Repeat([]float64{40000}, 4), 40000},
		{half, ccl.Sum, []float64{60000, 60000, -60000, -60000}, 0},
		{brain, ccl.Sum, []float64{256, 1, 1, 0}, 258},
	}
	for _, layout := range []string{"aaaa tcp", "aabb", "abab", "abbb", strings.Repeat("abcd", 4)} {
		t.Run(layout, func(t *testing.T) {
			comms := newComms(t, layout)
			for _, c := range cases {
				for _, name := range reductions {
					for _, repeats := range []int{1, 17_001} {
						if call := (reduction{name, c.float, c.op, 1, [][]float64{c.column}, repeats}); len(c.column) == len(comms) {
							assert.Equal(t, [][]float64{{c.want}}, call.run(t, comms), "%v of %v", call, c.column)
						}
					}
				}
			}
		})
	}
}
