package simd

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func pointersTo(ranges ...[]byte) []unsafe.Pointer {
	pointers := make([]unsafe.Pointer, len(ranges))
	for i, r := range ranges {
		pointers[i] = unsafe.Pointer(unsafe.SliceData(r))
	}
	return pointers
}

func TestReduceKnownAnswers(t *testing.T) {
	for _, c := range []struct {
		name   string
		t      Type
		op     Op
		column []uint64
		want   uint64
	}{
		{"integers wrap", Int8, Sum, []uint64{127, 1}, 0x80},
		{"the average is of the true sum", Uint8, Avg, []uint64{200, 100}, 150},
		{"a long average truncates towards zero", Int64, Avg, []uint64{1 << 63, 1<<63 + 1}, 1<<63 + 1},
		{"an infinity outweighs an overflow", Float32, Avg, []uint64{0x7f7f_ffff, 0x7f7f_ffff, 0xff80_0000}, 0xff80_0000},
		{"the average truncates towards zero", Int8, Avg, []uint64{0xf9, 0}, 0xfd},
		{"the source count is not narrowed", Int8, Avg, append(make([]uint64, 256), 100), 0},
		{"float16 rounds once: 2048+1+1", Float16, Sum, []uint64{0x6800, 0x3c00, 0x3c00}, 0x6801},
		{"bfloat16 rounds once: 256+1+1", BFloat16, Sum, []uint64{0x4380, 0x3f80, 0x3f80}, 0x4381},
		{"float16 divides before it rounds", Float16, Avg, []uint64{0x7bff, 0x7bff}, 0x7bff},
		{"left to right: 1+2^25-2^25", Float32, Sum, []uint64{0x3f80_0000, 0x4c00_0000, 0xcc00_0000}, 0},
		{"subnormals are kept", Float32, Sum, []uint64{1, 2}, 3},
		{"-0 is the smaller zero", Float32, Min, []uint64{0, 1 << 31}, 1 << 31},
		{"+0 is the larger zero", Float32, Max, []uint64{0, 1 << 31}, 0},
		{"NaN beats infinity", Float32, Max, []uint64{0xff80_0001, 0x7f80_0000}, 0x7fc0_0000},
	} {
		e := elements[c.t]
		srcs, got := make([][]byte, len(c.column)), make([]byte, e.bytes)
		for i, bits := range c.column {
			srcs[i] = make([]byte, e.bytes)
			e.put(srcs[i], 0, bits)
		}
		Reduce(pointersTo(got), pointersTo(srcs...), 1, c.t, c.op, 0)
		assert.Equal(t, c.want, e.get(got, 0), c.name)
	}
}

func TestEmptyRangesMayBeNil(t *testing.T) {
	null := []unsafe.Pointer{nil}
	require.NotPanics(t, func() {
		Reduce(null, null, 0, Float32, Sum, 1)
		Copy(nil, nil, 0, false)
		Copy(nil, nil, 0, true)
	})
}

func TestReducePanicsOnMisuse(t *testing.T) {
	one := pointersTo(make([]byte, 8))
	assert.Panics(t, func() { Reduce(nil, one, 1, Int8, Sum, 0) })
	assert.Panics(t, func() { Reduce(one, nil, 1, Int8, Sum, 0) })
	assert.Panics(t, func() { Reduce(one, one, 1, BFloat16+1, Sum, 0) })
	assert.Panics(t, func() { Reduce(one, one, 1, Int8, BitXor+1, 0) })
}

func TestCopy(t *testing.T) {
	noise := make([]byte, 2*blockBytes+1000)
	_, err := rand.NewChaCha8([32]byte{}).Read(noise)
	require.NoError(t, err)
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(0, 2).Draw(t, "blocks")*blockBytes + rapid.IntRange(0, 1000).Draw(t, "rest")
		src := newArena(t, noise[:n], placements.Draw(t, "source"))
		dst := newArena(t, bytes.Repeat([]byte{canary}, n), placements.Draw(t, "destination"))
		Copy(dst.pointer(), src.pointer(), n, rapid.Bool().Draw(t, "streamed"))
		dst.requireHolds(t, noise[:n], "destination")
		first, second := newArena(t, make([]byte, n), placements.Draw(t, "first")), newArena(t, make([]byte, n), placements.Draw(t, "second"))
		CopyTwice(first.pointer(), second.pointer(), src.pointer(), n)
		first.requireHolds(t, noise[:n], "first")
		second.requireHolds(t, noise[:n], "second")
		src.requireHolds(t, noise[:n], "source")
	})
}

// The pointer lists are built inside the measured function, so that it would
// count them if they escaped to the heap.
func TestNothingAllocates(t *testing.T) {
	const count = 300
	buffers := pointersTo(make([]byte, 8*count), make([]byte, 8*count))
	dst, src := buffers[0], buffers[1]
	assert.Zero(t, testing.AllocsPerRun(5, func() {
		for streamed := range 2 {
			Copy(dst, src, count, streamed > 0)
			CopyTwice(dst, unsafe.Add(dst, count), src, count)
			for _, e := range elements {
				for op := range Avg + 1 {
					Reduce([]unsafe.Pointer{dst}, []unsafe.Pointer{dst, src}, count, e.t, op, streamed)
				}
			}
		}
	}))
}
