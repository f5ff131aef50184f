package main

import (
	"go/token"
	"go/types"
	"slices"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/gotypes"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

const (
	cacheLineBytes = 64
	// accumulators is how many registers the widest loop fills. It spreads the
	// cost of walking the pointer lists and leaves as many again for scratch.
	accumulators = 8
)

// A frame holds the arguments of the kernel being emitted.
type frame struct {
	*emitter
	k kernel

	dsts, dstCount, srcs, srcCount, at, end, streamed reg.Register
	// divisor is nil unless the kernel averages.
	divisor vector
}

// A stride is one of a kernel's loops, which advances by a fixed number of bytes.
type stride struct {
	name  string
	bytes int
}

func (s stride) label(place string) string         { return s.name + "_" + place }
func (s stride) ref(place string) operand.LabelRef { return operand.LabelRef(s.label(place)) }

// kernel emits a function with three loops. The last takes one element at a
// time through the same vector instructions, so it cannot give other bits.
func (e *emitter) kernel(k kernel) {
	e.Function(k.Name())
	e.Attributes(attr.NOSPLIT)
	e.Signature(kernelSignature())
	load := func(c gotypes.Component) reg.Register { return e.Load(c, e.GP64()) }
	f := frame{
		emitter: e, k: k,
		dsts: load(e.Param("dsts").Base()), dstCount: load(e.Param("dsts").Len()),
		srcs: load(e.Param("srcs").Base()), srcCount: load(e.Param("srcs").Len()),
		at: load(e.Param("at")), end: load(e.Param("end")), streamed: load(e.Param("streamed")),
	}
	if k.Op == "Avg" {
		f.divisor = k.floats.splatInt(e, f.srcCount)
	}

	f.loop(stride{"lines", accumulators / k.layout.parts * vectorBytes})
	f.loop(stride{"vector", vectorBytes})
	f.loop(stride{"element", k.layout.elementBytes})

	e.Label("stop")
	e.Store(f.at, e.ReturnIndex(0))
	e.TESTQ(f.streamed, f.streamed)
	e.JZ(operand.LabelRef("fenced"))
	e.SFENCE()
	e.Label("fenced")
	e.VZEROUPPER()
	e.RET()
}

func kernelSignature() *gotypes.Signature {
	pointers := types.NewSlice(pointerType)
	return signature(intType, param("dsts", pointers), param("srcs", pointers), param("at", intType), param("end", intType), param("streamed", intType))
}

var pointerType, intType = types.Typ[types.UnsafePointer], types.Typ[types.Int]

func param(name string, t types.Type) *types.Var { return types.NewParam(token.NoPos, nil, name, t) }

// signature is built from parts because avo's parser cannot import unsafe. The result may be nil.
func signature(result types.Type, params ...*types.Var) *gotypes.Signature {
	results := types.NewTuple()
	if result != nil {
		results = types.NewTuple(param("", result))
	}
	return gotypes.NewSignature(nil, types.NewSignatureType(nil, nil, nil, types.NewTuple(params...), results, false))
}

// loop advances for as long as a whole stride is left. Each round reads all
// sources before it writes, which makes reducing in place safe.
func (f frame) loop(s stride) {
	next := f.GP64()
	f.Label(s.label("loop"))
	f.LEAQ(operand.Mem{Base: f.at, Disp: s.bytes}, next)
	f.CMPQ(next, f.end)
	f.JG(s.ref("done"))
	f.storeAll(s, f.finish(s, f.accumulate(s)))
	f.MOVQ(next, f.at)
	f.JMP(s.ref("loop"))
	f.Label(s.label("done"))
}

// accumulate folds one stride of every source.
func (f frame) accumulate(s stride) []vector {
	var accs []vector
	f.read(s, f.address(operand.Mem{Base: f.srcs}), func(_ int, part operand.Op) {
		accs = append(accs, f.inRegister(part))
	})

	index := f.GP64()
	f.MOVQ(operand.U32(1), index)
	f.CMPQ(index, f.srcCount)
	f.JGE(s.ref("folded"))
	f.Label(s.label("fold"))
	f.read(s, f.address(operand.Mem{Base: f.srcs, Index: index, Scale: 8}), func(i int, part operand.Op) {
		f.k.fold(f.emitter, part, accs[i])
	})
	f.INCQ(index)
	f.CMPQ(index, f.srcCount)
	f.JL(s.ref("fold"))
	f.Label(s.label("folded"))
	return accs
}

// finish turns the accumulators into the vectors to store.
func (f frame) finish(s stride, accs []vector) []vector {
	if f.divisor != nil {
		f.k.floats.stopUnlessFinite(f.emitter, accs)
		for _, acc := range accs {
			f.k.floats.divide(f.emitter, f.divisor, acc, acc)
		}
	} else if f.k.floats != nil {
		f.k.floats.canonicalise(f.emitter, accs, s.label("canonical"))
	}
	var results []vector
	for parts := range slices.Chunk(accs, f.k.layout.parts) {
		results = append(results, f.k.layout.narrow(f.emitter, parts))
	}
	return results
}

// storeAll writes the results to one destination after another. Only whole,
// aligned cache lines are streamed: a partial one costs more than it saves.
func (f frame) storeAll(s stride, results []vector) {
	index := f.GP64()
	f.XORQ(index, index)
	f.Label(s.label("store"))
	dst := f.address(operand.Mem{Base: f.dsts, Index: index, Scale: 8})
	if s.bytes >= cacheLineBytes {
		f.CMPQ(index, f.streamed)
		f.JGE(s.ref("cached"))
		f.TESTQ(operand.U32(cacheLineBytes-1), dst.Base)
		f.JNZ(s.ref("cached"))
		for i, result := range results {
			f.VMOVNTDQ(result, dst.Offset(i*vectorBytes))
		}
		f.JMP(s.ref("stored"))
		f.Label(s.label("cached"))
	}
	for i, result := range results {
		f.write(s.bytes, result, dst.Offset(i*vectorBytes))
	}
	f.Label(s.label("stored"))
	f.INCQ(index)
	f.CMPQ(index, f.dstCount)
	f.JL(s.ref("store"))
}

// address returns the current position in the range whose pointer is in slot.
func (f frame) address(slot operand.Mem) operand.Mem {
	position := f.GP64()
	f.MOVQ(slot, position)
	f.ADDQ(f.at, position)
	return operand.Mem{Base: position}
}

// read widens one stride and passes each part to use, with its accumulator's
// index. It does so vector by vector, so that few registers are live at once.
func (f frame) read(s stride, src operand.Mem, use func(i int, part operand.Op)) {
	for v := 0; v*vectorBytes < s.bytes; v++ {
		var stored operand.Op = src.Offset(v * vectorBytes)
		if s.bytes < vectorBytes {
			stored = f.readElement(s.bytes, src)
		}
		for i, part := range f.k.layout.widen(f.emitter, stored) {
			use(v*f.k.layout.parts+i, part)
		}
	}
}
