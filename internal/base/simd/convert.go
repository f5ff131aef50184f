package simd

import (
	"math"
	"math/bits"
	"unsafe"
)

// blockFloats is how many float32 a conversion takes between two chances to preempt it.
const blockFloats = blockBytes / 4

// ReduceToFloat32 folds count 16-bit floats of every source with Sum or Prod, as [Reduce] does, and
// stores the float32 results without rounding them. No source may overlap dst.
func ReduceToFloat32(dst unsafe.Pointer, srcs []unsafe.Pointer, count int, t Type, op Op) {
	if len(srcs) == 0 || t != Float16 && t != BFloat16 || op > Prod {
		panic("kernel: ReduceToFloat32 needs a source, a 16-bit float type, and Sum or Prod")
	}
	block := max(chunkLen, blockFloats>>bits.Len(uint(len(srcs)-1)))
	for at := 0; at < count; at += block {
		reduceToFloat32Block(dst, srcs, at, min(at+block, count), t, op)
	}
}

func reduceToFloat32Portable(dst unsafe.Pointer, srcs []unsafe.Pointer, at, end int, t Type, op Op) {
	var term [chunkLen]float32
	for ; at < end; at += chunkLen {
		sums := view[float32](dst, at, min(chunkLen, end-at))
		widen(sums, view[uint16](srcs[0], at, len(sums)), t)
		for _, src := range srcs[1:] {
			widen(term[:], view[uint16](src, at, len(sums)), t)
			fold(sums, term[:len(sums)], op)
		}
		canonicalise(sums, math.Float32frombits(nan32))
	}
}

// FromFloat32 divides count float32 by the divisor, and rounds them to the float type t, which is
// not Float64, as [Reduce] does. dst may be src if t is Float32, and must not overlap it otherwise.
func FromFloat32(dst, src unsafe.Pointer, count int, t Type, divisor int) {
	if t != Float16 && t != BFloat16 && t != Float32 {
		panic("kernel: FromFloat32 needs a float type of at most 32 bits")
	}
	for at := 0; at < count; at += blockFloats {
		fromFloat32Block(dst, src, at, min(at+blockFloats, count), t, divisor)
	}
}

func fromFloat32Portable(dst, src unsafe.Pointer, at, end int, t Type, divisor int) {
	var chunk [chunkLen]float32
	for ; at < end; at += chunkLen {
		values := chunk[:copy(chunk[:], view[float32](src, at, min(chunkLen, end-at)))]
		if divisor == 1 || !divideFloats(values, divisor) {
			canonicalise(values, math.Float32frombits(nan32))
		}
		if t == Float32 {
			copy(view[float32](dst, at, len(values)), values)
		} else {
			narrow(view[uint16](dst, at, len(values)), values, t)
		}
	}
}
