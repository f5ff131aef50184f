package bench

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/ccl"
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
