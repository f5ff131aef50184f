//go:build !purego

package simd

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

const (
	vectorName   = "avx2"
	hasStreaming = true

	cacheLineBytes = 64
	// strideBytes is the most that one round of an assembly loop consumes.
	strideBytes = 256
	f16cFeature = 1 << 29
)

// hasVectors relies on package cpu to check that the OS saves the vector registers.
var hasVectors = cpu.X86.HasAVX2 && cpuidLeaf1ECX()&f16cFeature != 0

// reduceVectors cuts the ranges into blocks for the assembly. It passes offsets
// rather than advanced pointers, so the callers' lists need no copy.
func reduceVectors(dsts, srcs []unsafe.Pointer, count int, t Type, op Op, streamed int) {
	size := elementBytes[t]
	at, end := 0, count*size
	if streamed > 0 {
		head := int(-uintptr(dsts[0]) % cacheLineBytes)
		if end-head < cacheLineBytes {
			streamed = 0 // There is no whole cache line to stream, so skip the fence.
		} else if head > 0 && head%size == 0 {
			if stop := reduceBlock(dsts, srcs, 0, head, 0, t, op); stop < head {
				resume(dsts, srcs, stop, head, t)
			}
			at = head
		}
	}
	for block := blockFor(dsts, srcs); at < end; {
		next := min(at+block, end)
		at = reduceBlock(dsts, srcs, at, next, streamed, t, op)
		if at < next {
			at = resume(dsts, srcs, at, next, t)
		}
	}
}
