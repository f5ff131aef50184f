package wait

import "sync/atomic"

// StoreRelease stores after all earlier loads and stores. Unlike Go's own store it takes no locked
// instruction, so a later load may pass it. The race detector does not see it.
//
//go:noescape
func StoreRelease(word *atomic.Uint64, value uint64)

// StoreRelease32 is [StoreRelease] for 32 bits.
//
//go:noescape
func StoreRelease32(word *atomic.Uint32, value uint32)
