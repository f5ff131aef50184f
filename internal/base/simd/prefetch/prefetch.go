// Package prefetch warms the cache for small pieces. A copy of one is over before the
// CPU has noticed a pattern, so without help each stalls on its own cache misses.
package prefetch

import (
	"sync/atomic"
	"unsafe"
)

const (
	// Longest is the size of piece above which the CPU does as well by itself.
	Longest = 4 << 10
	// Distance is how many pieces before its copy a piece is best asked for.
	Distance = 4
	// longestSignalled is the size of piece above which a waiter takes the word's line back before the copy ends.
	longestSignalled = 1 << 10
)

// Bytes asks for the piece, if it is short, and does not wait for it.
func Bytes(piece []byte) {
	if len(piece) > 0 && len(piece) <= Longest {
		lines(unsafe.Pointer(unsafe.SliceData(piece)), len(piece))
	}
}

// ForSignalling is [ForWriting] for a piece and the word that will announce it, so that their lines
// travel while the call makes its checks. The word comes last, since its waiter takes it back at once.
// The memory need not be held: a prefetch never faults.
func ForSignalling(piece []byte, word *atomic.Uint64) {
	if len(piece) > longestSignalled {
		return
	}
	if len(piece) > 0 {
		ForWriting(unsafe.Pointer(unsafe.SliceData(piece)), len(piece))
	}
	ForWriting(unsafe.Pointer(word), int(unsafe.Sizeof(*word)))
}

// ForWriting asks for the only copy of a range that is not empty, which a store would otherwise wait for.
//
//go:noescape
func ForWriting(start unsafe.Pointer, size int)

//go:noescape
func lines(start unsafe.Pointer, size int)
