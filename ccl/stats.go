package ccl

import "time"

// Counts sums up calls.
type Counts struct {
	Calls uint64
	// Bytes counts the larger of each call's two buffers, and for AllToAllV what it sends.
	Bytes uint64
	// Time is spent in calls that have ended, waiting for other ranks included. For a call on a
	// stream it lasts from its queueing, or the end of the call before, until it is seen to have finished.
	Time time.Duration
}

// Stats counts the calls that this rank has made on a communicator.
type Stats struct {
	Counts
	// ByCall has the same by the name of the call, such as "AllReduce".
	ByCall map[string]Counts
}

// Stats returns the counts that halyard status shows for this rank. It is local, and works after Close too.
func (c *Comm) Stats() Stats {
	stats := Stats{ByCall: map[string]Counts{}}
	if c.recorder == nil {
		return stats
	}
	for _, t := range c.recorder.Totals() {
		stats.ByCall[t.Kind.String()] = Counts{t.Calls, t.Bytes, t.Time}
		stats.Calls += t.Calls
		stats.Bytes += t.Bytes
		stats.Time += t.Time
	}
	return stats
}

// Lateness returns, by rank, how long after the first rank each usually makes a collective: the
// median over the last few hundred calls. It is not collective, and disturbs no call. Between
// machines it asks the other ranks, and fails within about a second if one does not answer.
func (c *Comm) Lateness() ([]time.Duration, error) {
	if err := c.life.Err(); err != nil || c.recorder == nil {
		return nil, c.wrap("Lateness", err)
	}
	lateness, err := c.recorder.Lateness()
	return lateness, c.wrap("Lateness", err)
}
