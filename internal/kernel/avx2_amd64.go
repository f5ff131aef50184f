//go:build !purego

package kernel

import (
	"math/bits"
	"unsafe"

	"golang.org/x/sys/cpu"
)

const (
	cacheLineBytes = 64
	// strideBytes is the most that one round of an assembly loop consumes.
	strideBytes = 256
	f16cFeature = 1 << 29
)

var elementBytes = [...]int{
	Int8: 1, Uint8: 1, Int32: 4, Uint32: 4, Int64: 8, Uint64: 8,
	Float16: 2, Float32: 4, Float64: 8, BFloat16: 2,
}

// hasAVX2 relies on package cpu to check that the OS saves the vector registers.
var hasAVX2 = cpu.X86.HasAVX2 && cpuidLeaf1ECX()&f16cFeature != 0

// reduceAVX2 cuts the ranges into blocks for the assembly. It passes offsets
// rather than advanced pointers, so the callers' lists need no copy.
func reduceAVX2(dsts, srcs []unsafe.Pointer, count int, t Type, op Op, streamed int) {
	size := elementBytes[t]
	at, end := 0, count*size
	if streamed > 0 {
		head := int(-uintptr(dsts[0]) % cacheLineBytes)
		if end-head < cacheLineBytes {
			streamed = 0 // There is no whole line to stream, so spare the fence.
		} else if head > 0 && head%size == 0 {
			reduceBlock(dsts, srcs, 0, head, 0, t, op)
			at = head
		}
	}
	// The ranges share one block's work. A power of two keeps every block aligned.
	block := max(strideBytes, blockBytes>>bits.Len(uint(len(dsts)+len(srcs)-1)))
	for ; at < end; at += block {
		reduceBlock(dsts, srcs, at, min(at+block, end), streamed, t, op)
	}
}
