//go:build race

package transport

import "sync/atomic"

var order atomic.Uint32

// Synchronize shows the race detector an order that runs through shared memory or the
// kernel, where it cannot see. Without it, two engines in one process would give their
// users false reports.
func Synchronize() { order.Add(1) }
