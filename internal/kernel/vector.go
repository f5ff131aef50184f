//go:build (amd64 || arm64) && !purego

package kernel

import (
	"math/bits"
	"unsafe"
)

var elementBytes = [...]int{
	Int8: 1, Uint8: 1, Int32: 4, Uint32: 4, Int64: 8, Uint64: 8,
	Float16: 2, Float32: 4, Float64: 8, BFloat16: 2,
}

// blockFor shares one block's work among the ranges. A power of two keeps every block aligned.
func blockFor(dsts, srcs []unsafe.Pointer) int {
	return max(strideBytes, blockBytes>>bits.Len(uint(len(dsts)+len(srcs)-1)))
}
