package bench

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/internal/verify/workload"
)

func TestSizes(t *testing.T) {
	for sizes, want := range map[Sizes][]int{
		{Min: 8, Max: 8, Step: 1, Factor: 1}:                   {8},
		{Min: 8, Max: 30, Step: 10, Factor: 1}:                 {8, 18, 28},
		{Min: 8, Max: 128, Step: 1, Factor: 4}:                 {8, 32, 128},
		{Min: 0, Max: 5, Step: 1, Factor: 2}:                   {0, 1, 2, 4},
		{Min: 8, Max: 1 << 52, Step: 1, Factor: math.MaxInt64}: {8},
	} {
		assert.Equal(t, want, slices.Collect(sizes.all()), "%+v", sizes)
		assert.Equal(t, want[len(want)-1], sizes.largest(), "%+v", sizes)
	}
}

func TestCountsAndBandwidthsFollowNCCLTests(t *testing.T) {
	const ranks, size = 4, 1000
	for name, want := range map[string]struct {
		count     int
		busFactor float64
	}{
		"all_reduce": {250, 1.5}, "broadcast": {250, 1}, "reduce": {250, 1}, "sendrecv": {250, 1},
		"all_gather": {60, 0.75}, "reduce_scatter": {60, 0.75}, "gather": {60, 0.75}, "scatter": {60, 0.75},
		"alltoall": {60, 0.75}, "alltoallv": {60, 0.75},
	} {
		config := Config{Collective: collectiveNamed(t, name), Iterations: 10, Checks: 1}
		assert.Equal(t, want.count, config.count(size, ranks, ccl.Float32), name)
		result := config.combine([]sample{{2000, 1}, {4000, 0}, {6000, 2}, {8000, 0}}, size, config.Collective.BusFactor(ranks))
		assert.Equal(t, Result{Microseconds: 0.5, AlgBandwidth: 2, BusBandwidth: 2 * want.busFactor, Wrong: new(3)}, result, name)
	}
}

func TestNumbersGiveUpDecimalsToFit(t *testing.T) {
	for value, want := range map[float64]string{1.234: "  1.23", 999.999: "1000.0", 12345.6: " 12346", 12345678: "12345678"} {
		assert.Equal(t, want, fit(value, 6))
	}
}

func TestAverages(t *testing.T) {
	for number, want := range map[string]float64{"0": 4, "1": 5, "2": 2, "3": 9} {
		average, err := ParseAverage(number)
		require.NoError(t, err)
		result := Config{Iterations: 1, Average: average}.combine([]sample{{4000, 0}, {2000, 0}, {9000, 0}}, 8, 1)
		assert.InDelta(t, want, result.Microseconds, 0, number)
	}
}

func TestNamesAsPeopleTypeThem(t *testing.T) {
	for want, names := range map[string][]string{
		"all_reduce": {"allreduce", "AllReduce", "all-reduce", "all_reduce_perf", "/opt/build/all_reduce_perf_mpi", "all_reduce\r"},
		"alltoall":   {"all_to_all", "alltoall_perf", "all2all"}, "broadcast": {"Bcast"}, "put_signal": {"PutSignal"},
	} {
		for _, name := range names {
			var config Config
			require.NoError(t, config.SetOp(name))
			assert.Equal(t, want, config.name(), name)
		}
	}
	for want, names := range map[ccl.DataType][]string{
		ccl.Float16: {"half", "fp16", "FP16", "torch.float16", "ncclHalf"}, ccl.BFloat16: {"bf16", "BFloat16"},
		ccl.Float32: {"float", "fp32", "np.float32"}, ccl.Float64: {"double", "f64"},
		ccl.Int32: {"int", "int32_t"}, ccl.Int64: {"torch.long"}, ccl.Float8E4M3: {"fp8_e4m3", "torch.float8_e4m3fn"},
	} {
		for _, name := range names {
			assert.Equal(t, []ccl.DataType{want}, parsed(t, ParseTypes, name), name)
		}
	}
	for _, dataType := range workload.Types {
		assert.Equal(t, []ccl.DataType{dataType, dataType}, parsed(t, ParseTypes, dataType.String()+","+typeName(dataType)))
	}
	assert.Equal(t, []ccl.Op{ccl.Sum, ccl.Avg, ccl.Prod}, parsed(t, ParseOps, "ncclSum, mean, dist.ReduceOp.PRODUCT"))
	for _, name := range []string{"", "fp8", "int16", "sum", "float8_e4m3fnuz"} {
		_, err := ParseTypes(name)
		require.ErrorContains(t, err, "want one of", name)
	}
}

func parsed[T any](t *testing.T, parse func(string) (T, error), text string) T {
	t.Helper()
	value, err := parse(text)
	require.NoError(t, err, text)
	return value
}
