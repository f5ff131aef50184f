//go:build (amd64 || arm64) && !purego

package simd

import (
	"math/bits"
	"unsafe"
)

// resume reduces a stride in Go, from where the assembly has stopped before an average
// that may have overflowed. It returns the offset at which to go on.
func resume(dsts, srcs []unsafe.Pointer, at, end int, t Type) int {
	end = min(at+strideBytes, end)
	reducePortable(dsts, srcs, at/elementBytes[t], end/elementBytes[t], t, Avg)
	return end
}

// blockFor shares one block's work among the ranges. A power of two keeps every block aligned.
func blockFor(dsts, srcs []unsafe.Pointer) int {
	return max(strideBytes, blockBytes>>bits.Len(uint(len(dsts)+len(srcs)-1)))
}
