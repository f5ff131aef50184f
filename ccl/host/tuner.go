package host

// tuner finds out whether data for a peer should bypass the cache. Cores that share a
// cache are up to twice as fast through it; cores that do not are five times slower.
// Nothing tells a virtual machine which it has, and it changes, so the tuner keeps
// to the faster way and now and then tries the other.
type tuner struct {
	cached bool // the way that it keeps to
	// cost is a running mean for that way, and otherCost the other's at its last
	// trial, in time for each byte.
	cost, otherCost float64
	spent           float64 // since that trial
	trial           int     // calls that are left of one
}

const (
	// The first call of a trial pays for the change.
	trialCalls = 2
	// A trial comes when the time spent is worth trialEvery of its calls, or
	// firstTrial ordinary ones.
	trialEvery = 100
	firstTrial = 32
)

// nextCached says which way the next call takes.
func (t *tuner) nextCached() bool { return t.cached != (t.trial > 0) }

// record takes in the cost of that call.
func (t *tuner) record(cost float64) {
	if t.trial > 0 {
		t.recordTrial(cost)
		return
	}
	if t.cost == 0 {
		t.cost = cost
	}
	t.cost += (cost - t.cost) / 4
	t.spent += cost
	due := t.spent > trialEvery*t.otherCost || t.cost > t.otherCost
	if t.otherCost == 0 {
		due = t.spent > firstTrial*t.cost
	}
	if due {
		t.trial, t.spent = trialCalls, 0
	}
}

func (t *tuner) recordTrial(cost float64) {
	if t.trial == trialCalls || cost < t.otherCost {
		t.otherCost = cost
	}
	t.trial--
	if t.trial == 0 && t.otherCost < t.cost {
		t.cached = !t.cached
		t.cost, t.otherCost = t.otherCost, t.cost
	}
}
