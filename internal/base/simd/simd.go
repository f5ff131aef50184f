// Package simd reduces and copies ranges of host memory.
//
// There are three implementations: AVX2, NEON and portable Go. They give the
// same bits for every input, whatever its length and alignment, so ranks that
// compute a result separately agree on it. The purego build tag leaves the
// assembly out.
package simd

import "unsafe"

//go:generate go run -C gen .

// Type is the type of the elements that [Reduce] folds.
type Type uint8

// The element types.
const (
	Int8 Type = iota
	Uint8
	Int32
	Uint32
	Int64
	Uint64
	Float16
	Float32
	Float64
	BFloat16
	Int16 Type = 12
)

var elementBytes = [...]int{
	Int8: 1, Uint8: 1, Int32: 4, Uint32: 4, Int64: 8, Uint64: 8,
	Float16: 2, Float32: 4, Float64: 8, BFloat16: 2, Int16: 2,
}

// Size returns the bytes in one element.
func (t Type) Size() int { return elementBytes[t] }

func (t Type) isFloat() bool { return t >= Float16 && t <= BFloat16 }

// Op is the operator that [Reduce] folds with.
type Op uint8

// The operators. Integer sums and products wrap. On floats, Max and Min propagate
// NaN and order -0 below +0. Avg is the sum divided by the number of sources,
// truncated towards zero for integers; that sum never overflows. The bitwise
// operators are for integers.
const (
	Sum Op = iota
	Prod
	Max
	Min
	Avg
	BitAnd
	BitOr
	BitXor
)

// blockBytes bounds the work between two chances to preempt the goroutine.
// Assembly, the runtime's memmove included, offers none, and a garbage
// collection stops the whole program until it gets one.
const blockBytes = 256 << 10

// Reduce folds count elements of every source, left to right, and stores the
// result in every destination. It needs at least one of each, and does not
// allocate.
//
// The pointers may have any alignment. A destination may be at the same address
// as a source, but must not partly overlap one. The first streamed destinations
// are written with non-temporal stores where the CPU and their alignment allow,
// and those stores are fenced before Reduce returns.
//
// The 16-bit floats are accumulated in float32 and rounded once, to nearest
// even. Every NaN result is the type's positive quiet NaN without a payload.
func Reduce(dsts, srcs []unsafe.Pointer, count int, t Type, op Op, streamed int) {
	if len(dsts) == 0 || len(srcs) == 0 || t > BFloat16 && t != Int16 || op > BitXor {
		panic("kernel: Reduce needs a destination, a source, and a known type and operator")
	}
	if op >= BitAnd {
		count, t = count*t.Size(), Uint8
	}
	// No vector unit here has integer division.
	if hasVectors && (op != Avg || t.isFloat()) {
		reduceVectors(dsts, srcs, count, t, op, streamed)
		return
	}
	reducePortable(dsts, srcs, 0, count, t, op)
}

// Copy copies n bytes between ranges that do not overlap. If streamed, it
// writes as [Reduce] does to a streamed destination.
func Copy(dst, src unsafe.Pointer, n int, streamed bool) {
	if streamed && hasVectors && hasStreaming {
		// The sum of one source is that source.
		reduceVectors([]unsafe.Pointer{dst}, []unsafe.Pointer{src}, n, Uint8, Sum, 1)
		return
	}
	for at := 0; at < n; at += blockBytes {
		copyBlock(unsafe.Add(dst, at), unsafe.Add(src, at), min(blockBytes, n-at))
	}
}

// CopyTwice is a streamed Copy to first and an ordinary one to second. It makes
// both in one pass, in which the second hides behind the slow stores of the first.
func CopyTwice(first, second, src unsafe.Pointer, n int) {
	if hasVectors && hasStreaming {
		reduceVectors([]unsafe.Pointer{first, second}, []unsafe.Pointer{src}, n, Uint8, Sum, 1)
		return
	}
	Copy(first, src, n, false)
	Copy(second, src, n, false)
}

// copyBlock is not inlined because its prologue is where Copy is preempted.
//
//go:noinline
func copyBlock(dst, src unsafe.Pointer, n int) {
	copy(unsafe.Slice((*byte)(dst), n), unsafe.Slice((*byte)(src), n))
}

// Fill sets n bytes, at least one. It doubles a filled prefix up to a size that
// stays in the cache, and repeats that.
func Fill(dst unsafe.Pointer, value byte, n int) {
	const pattern = 16 << 10
	*(*byte)(dst) = value
	for done := 1; done < n; {
		step := min(done, pattern, n-done)
		copyBlock(unsafe.Add(dst, done), dst, step)
		done += step
	}
}

// Name says which implementation runs: "avx2", "neon" or "portable".
func Name() string {
	if hasVectors {
		return vectorName
	}
	return "portable"
}
