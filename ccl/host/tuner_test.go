package host

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestTheTunerFollowsTheFasterWayAndSpendsLittleOnTheOther(t *testing.T) {
	const calls = 10_000
	var tuner tuner
	for _, costs := range [][]float64{{130, 650, 200}, {130, 75, 200}, {130, 650, 90}, {130, 125, 400}, {130, 75, 60}} {
		total := 0.0
		for range calls {
			cost := costs[tuner.next()]
			tuner.record(cost, wholeWays)
			total += cost
		}
		assert.Less(t, total/calls, 1.08*slices.Min(costs), "with the costs %v", costs)
	}
}

func TestTheTunerDoesNotJudgeAWayByItsPageFaults(t *testing.T) {
	var tuner tuner
	costs, untouched := []float64{130, 90}, []int{0, len(area{}.stages)}
	for range 2 * firstTrial {
		way := tuner.next()
		cost := costs[way]
		if untouched[way] > 0 {
			untouched[way]--
			cost *= 5
		}
		tuner.record(cost, stagedWays)
	}
	assert.Equal(t, cached, tuner.kept)
}
