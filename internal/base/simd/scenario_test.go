package simd

import (
	"bytes"
	"testing"
	"unsafe"

	"pgregory.net/rapid"
)

// A reducer is an implementation of Reduce.
type reducer func(dsts, srcs []unsafe.Pointer, count int, t Type, op Op, streamed int)

// An oracle returns the bytes that a reducer should store.
type oracle func(e element, op Op, srcs [][]byte) []byte

// A scenario is one call of Reduce.
type scenario struct {
	e    element
	op   Op
	srcs [][]byte
	// srcAt is repeated if there are more sources than placements.
	srcAt []placement
	dstAt []placement
	// inPlace maps a destination to the source that it overwrites.
	inPlace  map[int]int
	streamed int
}

// check runs the scenario, and fails if any byte in or near a range is wrong.
func (s scenario) check(t testingT, reduce reducer, expect oracle) {
	want := expect(s.e, s.op, s.srcs)
	var srcArenas, dstArenas []arena
	var srcs, dsts []unsafe.Pointer
	for i, content := range s.srcs {
		a := newArena(t, content, s.srcAt[i%len(s.srcAt)])
		srcArenas, srcs = append(srcArenas, a), append(srcs, a.pointer())
	}
	overwritten := map[int]bool{}
	for i, p := range s.dstAt {
		var a arena
		if src, ok := s.inPlace[i]; ok {
			a, overwritten[src] = srcArenas[src], true
		} else {
			a = newArena(t, bytes.Repeat([]byte{canary}, len(want)), p)
		}
		dstArenas, dsts = append(dstArenas, a), append(dsts, a.pointer())
	}

	reduce(dsts, srcs, len(want)/s.e.bytes, s.e.t, s.op, s.streamed)

	for _, a := range dstArenas {
		a.requireHolds(t, want, "destination")
	}
	for i, a := range srcArenas {
		if !overwritten[i] {
			a.requireHolds(t, s.srcs[i], "source")
		}
	}
}

var placements = rapid.Custom(func(t *rapid.T) placement {
	return placement{
		Gap:   rapid.OneOf(rapid.SampledFrom([]int{0, 8, 32}), rapid.IntRange(0, 63)).Draw(t, "gap"),
		AtEnd: rapid.Bool().Draw(t, "at end"),
		Heap:  rapid.Bool().Draw(t, "heap"),
	}
})

func drawScenario(t *rapid.T, e element, op Op) scenario {
	sources := rapid.IntRange(1, 9).Draw(t, "sources")
	count := rapid.IntRange(0, 3).Draw(t, "chunks")*96 + rapid.IntRange(0, 95).Draw(t, "rest")
	wildEvery := rapid.SampledFrom([]int{1, 8, 200}).Draw(t, "wild every")
	dstAt := rapid.SliceOfN(placements, 1, 4).Draw(t, "destinations")
	return scenario{
		e: e, op: op,
		srcs:     e.randomSources(rapid.Uint64().Draw(t, "seed"), sources, count, wildEvery),
		srcAt:    rapid.SliceOfN(placements, 1, sources).Draw(t, "source placements"),
		dstAt:    dstAt,
		inPlace:  rapid.MapOfN(rapid.IntRange(0, 7), rapid.IntRange(0, sources-1), 0, 2).Draw(t, "in place"),
		streamed: rapid.IntRange(0, len(dstAt)).Draw(t, "streamed"),
	}
}

// checkAgainst compares a reducer with an oracle for every type and operator.
func checkAgainst(t *testing.T, reduce reducer, expect oracle) {
	for _, e := range elements {
		for op := range Avg + 1 {
			t.Run(e.name+"/"+opNames[op], func(t *testing.T) {
				t.Parallel()
				fixed := map[string][][]byte{
					"edge pairs":   e.edgePairs(),
					"one source":   e.edgePairs()[1:],
					"200 sources":  e.randomSources(1, 200, 300/e.bytes, 8),
					"1025 sources": e.randomSources(2, 1025, 300/e.bytes, 8),
				}
				for name, srcs := range fixed {
					t.Run(name, func(t *testing.T) {
						scenario{
							e: e, op: op, srcs: srcs,
							srcAt: []placement{{Heap: true}, {Heap: true, Gap: 3}},
							dstAt: []placement{{}, {AtEnd: true}}, streamed: 2,
						}.check(t, reduce, expect)
					})
				}
				rapid.Check(t, func(t *rapid.T) { drawScenario(t, e, op).check(t, reduce, expect) })
			})
		}
	}
}
