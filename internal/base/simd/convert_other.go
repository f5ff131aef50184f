//go:build !amd64 || purego

package simd

import "unsafe"

func reduceToFloat32Block(dst unsafe.Pointer, srcs []unsafe.Pointer, at, end int, t Type, op Op) {
	reduceToFloat32Portable(dst, srcs, at, end, t, op)
}

func fromFloat32Block(dst, src unsafe.Pointer, at, end int, t Type, divisor int) {
	fromFloat32Portable(dst, src, at, end, t, divisor)
}

func carriesBlock(words []uint64, mask, ones uint64) uint64 {
	return carriesPortable(words, mask, ones)
}
