package simd

import (
	"math"
	"unsafe"

	"github.com/halyard/halyard/internal/base/simd/float16"
)

// chunkLen is how many elements are accumulated on the stack at a time. Every
// call zeroes that many, so a longer chunk would slow the tiny calls.
const chunkLen = 128

// The NaNs that stand for all others. The 16-bit ones are nan32, rounded.
const (
	nan32 = 0x7fc0_0000
	nan64 = 0x7ff8_0000_0000_0000
)

type (
	signed   interface{ int8 | int16 | int32 | int64 }
	unsigned interface{ uint8 | uint32 | uint64 }
	float    interface{ float32 | float64 }
	number   interface{ signed | unsigned | float }
)

// reducePortable skips the elements before from.
func reducePortable(dsts, srcs []unsafe.Pointer, from, count int, t Type, op Op) {
	if op == Avg && !t.isFloat() {
		averageIntegers(dsts, srcs, from, count, t)
		return
	}
	if op >= BitAnd {
		first, end := from*t.Size(), count*t.Size()
		words := (end - first) / 8
		reduceBits[uint64](dsts, srcs, first, words, op)
		reduceBits[uint8](dsts, srcs, first+8*words, (end-first)%8, op)
		return
	}
	switch t {
	case Int16:
		reduceIntegers[int16](dsts, srcs, from, count, op)
	case Int8:
		reduceIntegers[int8](dsts, srcs, from, count, op)
	case Uint8:
		reduceIntegers[uint8](dsts, srcs, from, count, op)
	case Int32:
		reduceIntegers[int32](dsts, srcs, from, count, op)
	case Uint32:
		reduceIntegers[uint32](dsts, srcs, from, count, op)
	case Int64:
		reduceIntegers[int64](dsts, srcs, from, count, op)
	case Uint64:
		reduceIntegers[uint64](dsts, srcs, from, count, op)
	case Float32:
		reduceFloats(dsts, srcs, from, count, t, op, math.Float32frombits(nan32))
	case Float64:
		reduceFloats(dsts, srcs, from, count, t, op, math.Float64frombits(nan64))
	case Float16, BFloat16:
		reduceHalves(dsts, srcs, from, count, t, op)
	}
}

func reduceIntegers[T signed | unsigned](dsts, srcs []unsafe.Pointer, from, count int, op Op) {
	var chunk [chunkLen]T
	for at := from; at < count; at += chunkLen {
		acc := chunk[:min(chunkLen, count-at)]
		accumulate(acc, srcs, at, op)
		store(dsts, at, acc)
	}
}

// reduceBits folds count words, from an offset in bytes.
func reduceBits[T uint8 | uint64](dsts, srcs []unsafe.Pointer, offset, count int, op Op) {
	var chunk [chunkLen]T
	for at := 0; at < count; at += chunkLen {
		acc := chunk[:min(chunkLen, count-at)]
		copy(acc, view[T](unsafe.Add(srcs[0], offset), at, len(acc)))
		for _, src := range srcs[1:] {
			foldBits(acc, view[T](unsafe.Add(src, offset), at, len(acc)), op)
		}
		for _, dst := range dsts {
			copy(view[T](unsafe.Add(dst, offset), at, len(acc)), acc)
		}
	}
}

func foldBits[T uint8 | uint64](acc, src []T, op Op) {
	acc = acc[:len(src)]
	switch op {
	case BitAnd:
		for i, v := range src {
			acc[i] &= v
		}
	case BitOr:
		for i, v := range src {
			acc[i] |= v
		}
	default:
		for i, v := range src {
			acc[i] ^= v
		}
	}
}

func reduceFloats[T float](dsts, srcs []unsafe.Pointer, from, count int, t Type, op Op, nan T) {
	var chunk [chunkLen]T
	for at := from; at < count; at += chunkLen {
		acc := chunk[:min(chunkLen, count-at)]
		accumulate(acc, srcs, at, op)
		finish(acc, srcs, at, t, op, nan)
		store(dsts, at, acc)
	}
}

func reduceHalves(dsts, srcs []unsafe.Pointer, from, count int, t Type, op Op) {
	var chunk, widened [chunkLen]float32
	var rounded [chunkLen]uint16
	for at := from; at < count; at += chunkLen {
		n := min(chunkLen, count-at)
		acc := chunk[:n]
		widen(acc, view[uint16](srcs[0], at, n), t)
		for _, src := range srcs[1:] {
			widen(widened[:n], view[uint16](src, at, n), t)
			fold(acc, widened[:n], op)
		}
		finish(acc, srcs, at, t, op, math.Float32frombits(nan32))
		narrow(rounded[:n], acc, t)
		store(dsts, at, rounded[:n])
	}
}

// view returns n elements from index at. They may be misaligned, which plain
// loads and stores tolerate on every 64-bit Linux port.
func view[T number | uint16](base unsafe.Pointer, at, n int) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Add(base, at*int(unsafe.Sizeof(element)))), n)
}

func accumulate[T number](acc []T, srcs []unsafe.Pointer, at int, op Op) {
	copy(acc, view[T](srcs[0], at, len(acc)))
	for _, src := range srcs[1:] {
		fold(acc, view[T](src, at, len(acc)), op)
	}
}

func fold[T number](acc, src []T, op Op) {
	acc = acc[:len(src)]
	switch op {
	case Sum, Avg:
		for i, v := range src {
			acc[i] += v
		}
	case Prod:
		for i, v := range src {
			acc[i] *= v
		}
	case Max:
		for i, v := range src {
			acc[i] = max(acc[i], v)
		}
	default:
		for i, v := range src {
			acc[i] = min(acc[i], v)
		}
	}
}

func finish[T float](acc []T, srcs []unsafe.Pointer, at int, t Type, op Op, nan T) {
	if op == Avg {
		if divideFloats(acc, len(srcs)) {
			return
		}
		redoOverflows(acc, srcs, at, t)
	}
	canonicalise(acc, nan)
}

// canonicalise replaces each NaN, whose sign and payload depend on the CPU and on
// the operand order that the compiler chose.
func canonicalise[T float](acc []T, nan T) {
	for i, v := range acc {
		if math.IsNaN(float64(v)) {
			acc[i] = nan
		}
	}
}

func store[T number | uint16](dsts []unsafe.Pointer, at int, result []T) {
	for _, dst := range dsts {
		copy(view[T](dst, at, len(result)), result)
	}
}

func widen(dst []float32, src []uint16, t Type) {
	dst = dst[:len(src)]
	if t == BFloat16 {
		for i, h := range src {
			dst[i] = float16.BrainToFloat32(h)
		}
		return
	}
	for i, h := range src {
		dst[i] = float16.ToFloat32(h)
	}
}

func narrow(dst []uint16, src []float32, t Type) {
	dst = dst[:len(src)]
	if t == BFloat16 {
		for i, f := range src {
			dst[i] = float16.BrainFromFloat32(f)
		}
		return
	}
	for i, f := range src {
		dst[i] = float16.FromFloat32(f)
	}
}
