//go:build !purego

package simd

import (
	"math"
	"unsafe"
)

// Every arm64 CPU that runs Linux has NEON.
const (
	vectorName = "neon"
	hasVectors = true
	// hasStreaming is off because these CPUs stream long runs of stores by themselves.
	hasStreaming = false

	strideBytes = 64
)

// reduceVectors leaves to Go the bytes after the last whole stride, the product of
// 64-bit integers, which NEON lacks, and Int16 and the bitwise operators, which have no loop.
func reduceVectors(dsts, srcs []unsafe.Pointer, count int, t Type, op Op, _ int) {
	size := elementBytes[t]
	end := count * size &^ (strideBytes - 1)
	if op == Prod && (t == Int64 || t == Uint64) || t == Int16 || op >= BitAnd {
		end = 0
	}
	for at, block := 0, blockFor(dsts, srcs); at < end; {
		next := min(at+block, end)
		at = reduceBlock(dsts, srcs, at, next, t, op)
		if at < next {
			// A 16-bit loop may stop halfway through a stride.
			at = resume(dsts, srcs, at, at&^(strideBytes-1)+strideBytes, t)
		}
	}
	if end < count*size {
		reducePortable(dsts, srcs, end/size, count, t, op)
	}
}

// reduceBlock returns the offset that it has come to. It is not inlined because its
// prologue is where a long reduction is preempted.
//
//go:noinline
func reduceBlock(dsts, srcs []unsafe.Pointer, at, end int, t Type, op Op) int {
	const bothLanes = 1<<32 + 1
	nan, divisor := uint64(nan32*bothLanes), uint64(math.Float32bits(float32(len(srcs))))*bothLanes
	if t == Float64 {
		nan, divisor = nan64, math.Float64bits(float64(len(srcs)))
	}
	neonReduce(dsts, srcs, &at, end, int(t)*int(Avg+1)+int(op), nan, divisor)
	return at
}

//go:noescape
func neonReduce(dsts, srcs []unsafe.Pointer, at *int, end, loop int, nan, divisor uint64)
