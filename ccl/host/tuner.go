package host

// way is how large data reaches a peer.
type way uint8

const (
	// Cores that share a cache are up to twice as fast through it; cores that do not are five times slower.
	streamed way = iota
	cached
	// attached is for data that is only moved, and not in a window.
	attached
	// split is half attached and half streamed, for a broadcast.
	split
)

// A call can take the first so many ways.
const (
	stagedWays = int(cached) + 1
	wholeWays  = int(attached) + 1
	allWays    = int(split) + 1
)

// tuner finds the fastest way. Nothing tells a virtual machine which cores share a cache, and it
// changes, so the tuner keeps to the fastest and now and then tries the others.
type tuner struct {
	kept, tried way
	trial       int // calls that are left of one
	// costs is a running mean for the kept way, and the others' at their last trials, in time for each byte.
	costs [allWays]float64
	spent [allWays]float64 // since those trials
}

const (
	// The first call of a trial pays for the change.
	trialCalls = 2
	// A way's first trial may also pay for the page faults of both stages.
	firstTrialCalls = 3
	// A trial comes when the time spent is worth trialEvery of its calls, or
	// firstTrial ordinary ones.
	trialEvery = 150
	firstTrial = 16
)

// next says which way the next call takes.
func (t *tuner) next() way {
	if t.trial > 0 {
		return t.tried
	}
	return t.kept
}

// record takes in the cost of that call. It could have taken that many ways.
func (t *tuner) record(cost float64, ways int) {
	if t.trial > 0 {
		t.recordTrial(cost)
		return
	}
	mean := &t.costs[t.kept]
	if *mean == 0 {
		*mean = cost
	}
	*mean += (cost - *mean) / 4
	for other := range way(ways) {
		t.spent[other] += cost
		due, calls := t.spent[other] > trialEvery*t.costs[other] || *mean > t.costs[other], trialCalls
		if t.costs[other] == 0 {
			due, calls = t.spent[other] > firstTrial**mean, firstTrialCalls
		}
		if due && other != t.kept && t.trial == 0 {
			t.tried, t.trial, t.spent[other] = other, calls, 0
		}
	}
}

// recordTrial keeps the lower cost of the last two calls.
func (t *tuner) recordTrial(cost float64) {
	if t.trial >= trialCalls || cost < t.costs[t.tried] {
		t.costs[t.tried] = cost
	}
	t.trial--
	if t.trial == 0 && t.costs[t.tried] < t.costs[t.kept] {
		t.kept, t.spent[t.kept] = t.tried, 0
	}
}
