package wait

import "time"

// Cycles reads the CPU's counter, which all processes of a machine share. It costs a third of [time.Now].
func Cycles() uint64

var startCycles = Cycles()

// Clock converts readings of [Cycles], at the rate that it has had since this process started.
type Clock struct {
	Now      time.Time
	cycles   uint64
	perCycle float64 // in nanoseconds
}

// NewClock measures the rate.
func NewClock() Clock {
	c := Clock{Now: time.Now(), cycles: Cycles()}
	c.perCycle = float64(c.Now.Sub(start)) / float64(max(c.cycles-startCycles, 1))
	return c
}

// Duration converts a difference of readings.
func (c Clock) Duration(cycles uint64) time.Duration {
	return time.Duration(float64(int64(cycles)) * c.perCycle)
}

// Age returns how long before Now the reading was taken, or 0 if it was taken later.
func (c Clock) Age(reading uint64) time.Duration { return max(c.Duration(c.cycles-reading), 0) }

// UnixNano returns when the reading was taken.
func (c Clock) UnixNano(reading uint64) int64 {
	return c.Now.UnixNano() - int64(c.Duration(c.cycles-reading))
}
