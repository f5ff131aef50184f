package wait

import (
	"sync/atomic"
	"time"
)

// Counter is a number that only grows, and that goroutines of one process can sleep on.
type Counter struct {
	value    atomic.Uint64
	sleepers atomic.Int32
}

// Load returns the number.
func (c *Counter) Load() uint64 { return c.value.Load() }

// Increment adds one and wakes the sleepers.
func (c *Counter) Increment() {
	c.value.Add(1)
	if c.sleepers.Load() != 0 {
		Wake(LowWord(&c.value))
	}
}

// Sleep blocks until the number changes or for at most limit, unless it has reached target.
func (c *Counter) Sleep(target uint64, limit time.Duration) {
	c.sleepers.Add(1)
	defer c.sleepers.Add(-1)
	if seen := c.value.Load(); seen < target {
		Sleep(LowWord(&c.value), uint32(seen), limit)
	}
}
