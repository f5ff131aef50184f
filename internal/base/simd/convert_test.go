package simd

import (
	"math"
	"math/bits"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

var (
	halves = []element{elements[Float16], elements[BFloat16]}
	single = elements[Float32]
	// guarded put a guard page before a range, behind it, and misalign it.
	guarded = []placement{{}, {AtEnd: true}, {Gap: 1}}
	// counts reach each loop of the assembly alone, all of them together, and a second block.
	counts = []int{0, 1, 7, 8, 9, 63, 64, 75, 137, blockFloats + 75}
)

// everyHalf returns each 16-bit value once, in an order that the odd multiplier decides.
func everyHalf(multiplier int) []byte {
	data := make([]byte, 2<<16)
	for h := range 1 << 16 {
		halves[0].put(data, h, uint64(uint16(h*multiplier)))
	}
	return data
}

func (e element) round(v float32) uint64 {
	if math.IsNaN(float64(v)) {
		return e.nan
	}
	return e.encode(float64(v))
}

func checkReduceToFloat32(t *testing.T, e element, op Op, srcs [][]byte, at placement) {
	count := len(srcs[0]) / e.bytes
	want := make([]byte, 4*count)
	for i := range count {
		result := float32(e.decode(e.get(srcs[0], i)))
		for _, src := range srcs[1:] {
			if term := float32(e.decode(e.get(src, i))); op == Sum {
				result += term
			} else {
				result *= term
			}
		}
		single.put(want, i, single.round(result))
	}
	var pointers []unsafe.Pointer
	for _, src := range srcs {
		pointers = append(pointers, newArena(t, src, at).pointer())
	}
	dst, portable := newArena(t, make([]byte, len(want)), at), newArena(t, make([]byte, len(want)), at)
	ReduceToFloat32(dst.pointer(), pointers, count, e.t, op)
	dst.requireHolds(t, want, e.name+" "+opNames[op])
	reduceToFloat32Portable(portable.pointer(), pointers, 0, count, e.t, op)
	portable.requireHolds(t, want, "portable "+e.name+" "+opNames[op])
}

func TestReduceToFloat32MatchesTheModel(t *testing.T) {
	for _, e := range halves {
		for _, op := range []Op{Sum, Prod} {
			every := [][]byte{everyHalf(1), everyHalf(-1), everyHalf(40503)}
			for sources := range every {
				checkReduceToFloat32(t, e, op, every[:sources+1], placement{})
			}
			checkReduceToFloat32(t, e, op, e.edgePairs(), placement{})
			for seed, count := range counts {
				for i, at := range guarded {
					checkReduceToFloat32(t, e, op, e.randomSources(uint64(seed), 1+2*i, count, 5), at)
				}
			}
		}
	}
}

func checkFromFloat32(t *testing.T, e element, divisor int, values []byte, at placement) {
	count := len(values) / 4
	want := make([]byte, count*e.bytes)
	for i := range count {
		e.put(want, i, e.round(float32(single.decode(single.get(values, i)))/float32(divisor)))
	}
	src := newArena(t, values, at)
	dst, portable := newArena(t, make([]byte, len(want)), at), newArena(t, make([]byte, len(want)), at)
	fromFloat32Portable(portable.pointer(), src.pointer(), 0, count, e.t, divisor)
	portable.requireHolds(t, want, "portable "+e.name)
	FromFloat32(dst.pointer(), src.pointer(), count, e.t, divisor)
	dst.requireHolds(t, want, e.name)
	if e.t == Float32 {
		FromFloat32(src.pointer(), src.pointer(), count, e.t, divisor)
		src.requireHolds(t, want, "in place")
	}
}

// aroundEveryHalf returns, as float32, each value, the tie above it, and the tie's neighbours.
func (e element) aroundEveryHalf() []byte {
	values := make([]byte, 4*4<<16)
	for h := range uint64(1 << 16) {
		value, next := e.decode(h), e.decode(h+1)
		if math.IsInf(next, 0) {
			next = 2*value - e.decode(h-1)
		}
		tie := single.encode((value + next) / 2)
		for i, bits := range []uint64{single.encode(value), tie - 1, tie, tie + 1} {
			single.put(values, 4*int(h)+i, bits)
		}
	}
	return values
}

func TestFromFloat32MatchesTheModel(t *testing.T) {
	for _, divisor := range []int{1, 3} {
		for _, e := range halves {
			checkFromFloat32(t, e, divisor, e.aroundEveryHalf(), placement{})
		}
		for _, e := range append([]element{single}, halves...) {
			checkFromFloat32(t, e, divisor, single.edgePairs()[1], placement{})
			for seed, count := range counts {
				for _, at := range guarded {
					checkFromFloat32(t, e, divisor, single.randomSources(uint64(seed), 1, count, 5)[0], at)
				}
			}
		}
	}
}

func TestSummableMatchesTheModel(t *testing.T) {
	const size = 152 // two cache lines, and words after them
	for _, e := range elements[Float16:] {
		data, count := make([]byte, size), size/e.bytes-1
		for _, terms := range []int{0, 1, 2, 1000} {
			// In the wider types, the upper 16 bits have all of the exponent.
			for h := range 1 << 16 {
				value := uint64(h) << (8*e.bytes - 16)
				scaled := math.Ldexp(e.decode(value), bits.Len(uint(terms)))
				want := math.Abs(scaled) <= e.decode(e.infinity-1)
				e.put(data, h%count, value)
				if Summable(unsafe.Pointer(&data[0]), count, e.t, terms) != want {
					require.Failf(t, "wrong answer", "%d terms of %s %#x: want %v", terms, e.name, value, want)
				}
				e.put(data, h%count, 0)
			}
		}
	}
}

func TestSummableLooksAtEveryElementAndNoOther(t *testing.T) {
	for _, e := range elements[Float16:] {
		for _, count := range []int{1, 75, blockBytes/e.bytes + 75} {
			for _, at := range guarded {
				a := newArena(t, make([]byte, count*e.bytes), at)
				data := a.memory[a.start:a.end]
				for i := max(count-150, 0); i < count; i++ {
					e.put(data, i, e.infinity-1)
					require.False(t, Summable(a.pointer(), count, e.t, 2), "%s %d of %d", e.name, i, count)
					require.True(t, Summable(a.pointer(), i, e.t, 2), "%s before %d", e.name, i)
					e.put(data, i, 0)
				}
			}
		}
	}
}

func TestConversionsAllocateNothing(t *testing.T) {
	assert.Zero(t, testing.AllocsPerRun(10, func() {
		var narrow [100]uint16
		var wide [100]float32
		ReduceToFloat32(unsafe.Pointer(&wide), []unsafe.Pointer{unsafe.Pointer(&narrow)}, len(wide), BFloat16, Sum)
		FromFloat32(unsafe.Pointer(&narrow), unsafe.Pointer(&wide), len(wide), BFloat16, 2)
		Summable(unsafe.Pointer(&wide), len(wide), Float32, 2)
	}))
}
