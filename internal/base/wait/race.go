//go:build race

package wait

import "sync/atomic"

var order atomic.Uint32

// Synchronize shows the race detector an order that runs through shared memory or the
// kernel, where it cannot see. Without it, two ranks or engines in one process would give
// their users false reports.
func Synchronize() { order.Add(1) }
