package host

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheTunerFollowsTheFasterWayAndSpendsLittleOnTheOther(t *testing.T) {
	const calls, streamed = 10_000, 130.0
	var tuner tuner
	for _, cached := range []float64{650, 75, 650, 125, 75} {
		total := 0.0
		for range calls {
			cost := streamed
			if tuner.nextCached() {
				cost = cached
			}
			tuner.record(cost)
			total += cost
		}
		assert.Less(t, total/calls, 1.06*min(cached, streamed), "with a cost of %v through the cache", cached)
	}
}
