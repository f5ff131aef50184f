//go:build !purego

package simd

import "unsafe"

// These are not inlined because their prologues are where a long call is preempted.

//go:noinline
func reduceToFloat32Block(dst unsafe.Pointer, srcs []unsafe.Pointer, at, end int, t Type, op Op) {
	switch {
	case !hasVectors:
		reduceToFloat32Portable(dst, srcs, at, end, t, op)
	case t == Float16 && op == Sum:
		avx2SumFloat16ToFloat32(dst, srcs, at, end)
	case t == Float16:
		avx2ProdFloat16ToFloat32(dst, srcs, at, end)
	case op == Sum:
		avx2SumBFloat16ToFloat32(dst, srcs, at, end)
	default:
		avx2ProdBFloat16ToFloat32(dst, srcs, at, end)
	}
}

//go:noinline
func fromFloat32Block(dst, src unsafe.Pointer, at, end int, t Type, divisor int) {
	switch {
	case !hasVectors:
		fromFloat32Portable(dst, src, at, end, t, divisor)
	case t == Float16:
		avx2Float16FromFloat32(dst, src, at, end, divisor)
	case t == BFloat16:
		avx2BFloat16FromFloat32(dst, src, at, end, divisor)
	default:
		avx2Float32FromFloat32(dst, src, at, end, divisor)
	}
}

//go:noinline
func carriesBlock(words []uint64, mask, ones uint64) uint64 {
	const lineWords = cacheLineBytes / 8
	lines := len(words) / lineWords
	if !hasVectors || lines == 0 {
		return carriesPortable(words, mask, ones)
	}
	return avx2Carries(unsafe.Pointer(&words[0]), lines, mask, ones) | carriesPortable(words[lines*lineWords:], mask, ones)
}
