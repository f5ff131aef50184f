package recorder

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl/driver"
)

func TestOnlyAShortCallOfTheSameShapeLendsItsTime(t *testing.T) {
	const long, sampled = 100 * longestBrief, 7
	r := &Recorder{log: &log{}}
	// timeOf returns what is logged for a call that has taken long, though it has not waited.
	timeOf := func(call driver.Call) uint64 {
		number := r.Reserve()
		r.Log(&call)
		e := r.log.entry(number)
		e.began -= long
		r.Brief()
		require.NoError(t, r.Finish(t.Context(), number, nil))
		return e.ended - e.began
	}
	call := driver.Call{Kind: driver.AllReduce, Type: driver.Float32, Count: 2}
	for range 2 {
		require.GreaterOrEqual(t, timeOf(call), uint64(long))
	}

	r.log.sample = sample{whatOf(&call), 2, sampled}
	require.EqualValues(t, sampled, timeOf(call))
	larger, average := call, call
	larger.Count, average.Op = 2000, driver.Avg
	require.GreaterOrEqual(t, timeOf(larger), uint64(long))
	require.GreaterOrEqual(t, timeOf(average), uint64(long))
}
