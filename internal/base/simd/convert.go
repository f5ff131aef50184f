package simd

import (
	"math"
	"unsafe"
)

// ReduceToFloat32 folds count 16-bit floats of every source with Sum or Prod, as [Reduce] does, and
// stores the float32 results without rounding them. No source may overlap dst.
func ReduceToFloat32(dst unsafe.Pointer, srcs []unsafe.Pointer, count int, t Type, op Op) {
	var term [chunkLen]float32
	for at := 0; at < count; at += chunkLen {
		sums := view[float32](dst, at, min(chunkLen, count-at))
		widen(sums, view[uint16](srcs[0], at, len(sums)), t)
		for _, src := range srcs[1:] {
			widen(term[:], view[uint16](src, at, len(sums)), t)
			fold(sums, term[:len(sums)], op)
		}
	}
}

// FromFloat32 divides count float32 by the divisor, and rounds them to the float type t, which is
// not Float64, as [Reduce] does. dst may be src if t is Float32, and must not overlap it otherwise.
func FromFloat32(dst, src unsafe.Pointer, count int, t Type, divisor int) {
	var chunk [chunkLen]float32
	for at := 0; at < count; at += chunkLen {
		values := chunk[:copy(chunk[:], view[float32](src, at, min(chunkLen, count-at)))]
		divideSums(values, divisor, math.Float32frombits(nan32))
		if t == Float32 {
			copy(view[float32](dst, at, len(values)), values)
		} else {
			narrow(view[uint16](dst, at, len(values)), values, t)
		}
	}
}
