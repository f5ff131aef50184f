package simd

import (
	"bytes"
	"fmt"
	"testing"
	"unsafe"
)

var benchmarkSizes = []int{8, 4 << 10, 128 << 10, 1 << 20, 32 << 20}

// filledRanges returns n ranges whose bytes are normal numbers in every type.
func filledRanges(n, size int) []unsafe.Pointer {
	ranges := make([][]byte, n)
	for i := range ranges {
		ranges[i] = bytes.Repeat([]byte{0x3f}, size)
	}
	return pointersTo(ranges...)
}

// A shape is the arguments of a benchmarked call. Rates count one range's bytes.
type shape struct {
	t                          Type
	op                         Op
	srcs, dsts, streamed, size int
}

func (s shape) run(b *testing.B) {
	b.Helper()
	e := elements[s.t]
	name := fmt.Sprintf("%s/%s/srcs=%d/dsts=%d/streamed=%d/bytes=%d",
		e.name, opNames[s.op], s.srcs, s.dsts, s.streamed, s.size)
	b.Run(name, func(b *testing.B) {
		dsts, srcs, count := filledRanges(s.dsts, s.size), filledRanges(s.srcs, s.size), s.size/e.bytes
		b.SetBytes(int64(s.size))
		for b.Loop() {
			Reduce(dsts, srcs, count, s.t, s.op, s.streamed)
		}
	})
}

func BenchmarkSum(b *testing.B) {
	for _, size := range benchmarkSizes {
		for _, s := range []shape{
			{t: Float32, srcs: 2, dsts: 1},
			{t: Float32, srcs: 2, dsts: 1, streamed: 1},
			{t: Float32, srcs: 2, dsts: 2},
			{t: Float32, srcs: 2, dsts: 2, streamed: 2},
			{t: Float32, srcs: 4, dsts: 1},
			{t: Float32, srcs: 8, dsts: 1},
			{t: Float16, srcs: 2, dsts: 1},
			{t: BFloat16, srcs: 2, dsts: 1},
		} {
			s.op, s.size = Sum, size
			s.run(b)
		}
	}
}

func BenchmarkEveryOperator(b *testing.B) {
	for _, e := range elements {
		for op := range Avg + 1 {
			shape{t: e.t, op: op, srcs: 2, dsts: 1, size: 128 << 10}.run(b)
		}
	}
}

func BenchmarkCopy(b *testing.B) {
	for _, size := range benchmarkSizes {
		for _, streamed := range []bool{false, true} {
			b.Run(fmt.Sprintf("streamed=%t/bytes=%d", streamed, size), func(b *testing.B) {
				ranges := filledRanges(2, size)
				b.SetBytes(int64(size))
				for b.Loop() {
					Copy(ranges[0], ranges[1], size, streamed)
				}
			})
		}
	}
}
