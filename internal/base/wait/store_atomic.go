//go:build !amd64 || race

package wait

import "sync/atomic"

// StoreRelease stores after all earlier loads and stores.
func StoreRelease(word *atomic.Uint64, value uint64) { word.Store(value) }

// StoreRelease32 is [StoreRelease] for 32 bits.
func StoreRelease32(word *atomic.Uint32, value uint32) { word.Store(value) }

// Fence has nothing to do, since no load passes those stores.
func Fence() {}
