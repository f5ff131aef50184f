//go:build amd64 && !race

package wait

import (
	"sync/atomic"
	"unsafe"
)

// StoreRelease stores after all earlier loads and stores, as any store does on this CPU. Unlike
// Go's own it takes no locked instruction, so a later load may pass it.
func StoreRelease(word *atomic.Uint64, value uint64) { *(*uint64)(unsafe.Pointer(word)) = value }

// StoreRelease32 is [StoreRelease] for 32 bits.
func StoreRelease32(word *atomic.Uint32, value uint32) { *(*uint32)(unsafe.Pointer(word)) = value }

// Fence keeps later loads from passing an earlier [StoreRelease].
func Fence() {
	var word atomic.Uint32
	word.Store(0)
}
