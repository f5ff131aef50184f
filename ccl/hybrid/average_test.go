package hybrid_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/workload"
)

func TestAveragesDoNotOverflowOnIslandsOfEveryShape(t *testing.T) {
	types := slices.DeleteFunc(slices.Clone(workload.Types), workload.IsFP8)
	for _, islands := range []string{"ab", "abc", "aaab", "abcabdbe"} {
		t.Run(islands, func(t *testing.T) {
			b := newBench(t, islands)
			for _, trial := range append(workload.Averages(types, 1, 0), workload.Averages(types, 131, 1)...) {
				require.NoError(t, b.try(t.Context(), blocking, trial))
			}
		})
	}
}

func TestAveragesOfManyChunks(t *testing.T) {
	const size = 3 << 20
	b := newBench(t, "aba")
	for _, trial := range workload.Averages([]ccl.DataType{ccl.Int64, ccl.Float64}, 0, 1) {
		trial.Count = size/8/trial.Collective.Blocks(3) + 1
		require.NoError(t, b.try(t.Context(), blocking, trial))
	}
}

// One rank of each island sees the overflow, in one chunk of three. The others keep their first result.
func TestOneOverflowAmongOrdinaryAverages(t *testing.T) {
	const count, place = 1<<20 + 5, 1<<19 + 1<<18 + 9
	for _, islands := range []string{"abab", "abcd"} {
		comms := newComms(t, islands)
		want := slices.Repeat([]float32{1.5}, count)
		want[place], want[0] = 3e38, math.SmallestNonzeroFloat32
		testutil.All(t, len(comms), func(rank int) error {
			data := slices.Repeat([]float32{float32(rank)}, count)
			data[place], data[0] = want[place], want[0]
			err := ccl.AllReduce(t.Context(), comms[rank], data, data, ccl.Avg)
			assert.True(t, slices.Equal(want, data), "rank %d of %s", rank, islands)
			return err
		})
	}
}

func TestAnAverageDoesNotPassForTheSumThatCarriesIt(t *testing.T) {
	comms := newComms(t, "ab")
	for _, err := range testutil.Each(2, func(rank int) error {
		if rank == 0 {
			return ccl.AllReduce(t.Context(), comms[0], []int32{1}, []int32{0}, ccl.Avg)
		}
		return ccl.AllReduce(t.Context(), comms[1], []int64{1}, []int64{0}, ccl.Sum)
	}) {
		require.ErrorIs(t, err, errs.ErrInvalidArgument)
	}
}
