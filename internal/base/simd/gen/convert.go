package main

import (
	"go/types"

	"github.com/mmcloughlin/avo/attr"
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// floatsPerVector is how many float32 a vector holds.
const floatsPerVector = vectorBytes / 4

// An encoding converts between a vector of float32 and the same elements, in order, as they are stored.
type encoding struct {
	Type         string
	elementBytes int
	// widen takes memory, or the lower half of a register.
	widen func(e *emitter, stored operand.Op) vector
	// narrow leaves the elements at the start of v.
	narrow func(e *emitter, v vector)
}

var halfEncodings = []encoding{
	{
		Type: "Float16", elementBytes: 2,
		widen: func(e *emitter, stored operand.Op) vector {
			v := e.YMM()
			e.VCVTPH2PS(stored, v)
			return v
		},
		narrow: func(e *emitter, v vector) { e.VCVTPS2PH(nearestEven, v, v.AsX()) },
	},
	{
		Type: "BFloat16", elementBytes: 2,
		widen: func(e *emitter, stored operand.Op) vector {
			v := e.YMM()
			e.VPMOVZXWD(stored, v)
			e.VPSLLD(operand.U8(16), v, v)
			return v
		},
		narrow: func(e *emitter, v vector) {
			upper := e.XMM()
			roundToUpperWord(e, v)
			e.VPSRLD(operand.U8(16), v, v)
			e.VEXTRACTI128(operand.U8(1), v, upper)
			e.VPACKUSDW(upper, v.AsX(), v.AsX())
		},
	},
}

var float32Encoding = encoding{Type: "Float32", elementBytes: 4, narrow: func(*emitter, vector) {}}

func (e *emitter) conversions() {
	for _, f := range halfEncodings {
		e.reduceToFloat32("Sum", f, float32Lanes.add)
		e.reduceToFloat32("Prod", f, float32Lanes.multiply)
		e.fromFloat32(f)
	}
	e.fromFloat32(float32Encoding)
	e.carries()
}

// A step is one of a conversion's loops, which advances by a fixed number of elements.
type step struct {
	stride
	elements int
}

// vectors is how many the step fills. A single element fills one, by repetition.
func (s step) vectors() int { return max(s.elements/floatsPerVector, 1) }

// convertLoops emits three loops over the elements from the parameter at up to end, and the return.
func (e *emitter) convertLoops(body func(s step, at reg.Register)) {
	at, end := e.Load(e.Param("at"), e.GP64()), e.Load(e.Param("end"), e.GP64())
	for _, s := range []step{
		{stride{name: "lines"}, accumulators * floatsPerVector}, {stride{name: "vector"}, floatsPerVector}, {stride{name: "element"}, 1},
	} {
		next := e.GP64()
		e.Label(s.label("loop"))
		e.LEAQ(operand.Mem{Base: at, Disp: s.elements}, next)
		e.CMPQ(next, end)
		e.JG(s.ref("done"))
		body(s, at)
		e.MOVQ(next, at)
		e.JMP(s.ref("loop"))
		e.Label(s.label("done"))
	}
	e.VZEROUPPER()
	e.RET()
}

// vectorAt returns the place of the i-th vector's elements from index at on.
func (f encoding) vectorAt(base, at reg.Register, i int) operand.Mem {
	return operand.Mem{Base: base, Index: at, Scale: uint8(f.elementBytes), Disp: i * floatsPerVector * f.elementBytes}
}

// store narrows the vectors, and writes exactly the step's elements.
func (f encoding) store(e *emitter, s step, vectors []vector, dst, at reg.Register) {
	for i, v := range vectors {
		f.narrow(e, v)
		e.write(min(s.elements, floatsPerVector)*f.elementBytes, v, f.vectorAt(dst, at, i))
	}
}

func (e *emitter) reduceToFloat32(op string, f encoding, combine instruction) {
	e.Function("avx2" + op + f.Type + "ToFloat32")
	e.Attributes(attr.NOSPLIT)
	e.Signature(signature(nil, param("dst", pointerType), param("srcs", types.NewSlice(pointerType)), param("at", intType), param("end", intType)))
	dst := e.loadPointer("dst")
	srcs, srcCount := e.Load(e.Param("srcs").Base(), e.GP64()), e.Load(e.Param("srcs").Len(), e.GP64())
	e.convertLoops(func(s step, at reg.Register) {
		src, index := e.GP64(), e.GP64()
		read := func(i int) vector {
			if s.elements == 1 {
				return f.widen(e, e.readElement(f.elementBytes, f.vectorAt(src, at, 0)).AsX())
			}
			return f.widen(e, f.vectorAt(src, at, i))
		}
		accs := make([]vector, s.vectors())
		e.MOVQ(operand.Mem{Base: srcs}, src)
		for i := range accs {
			accs[i] = read(i)
		}
		e.MOVQ(operand.U32(1), index)
		e.Label(s.label("fold"))
		e.CMPQ(index, srcCount)
		e.JGE(s.ref("folded"))
		e.MOVQ(operand.Mem{Base: srcs, Index: index, Scale: 8}, src)
		for i, acc := range accs {
			combine(e, read(i), acc, acc)
		}
		e.INCQ(index)
		e.JMP(s.ref("fold"))
		e.Label(s.label("folded"))
		float32Lanes.canonicalise(e, accs, s.label("canonical"))
		float32Encoding.store(e, s, accs, dst, at)
	})
}

func (e *emitter) fromFloat32(f encoding) {
	e.Function("avx2" + f.Type + "FromFloat32")
	e.Attributes(attr.NOSPLIT)
	e.Signature(signature(nil, param("dst", pointerType), param("src", pointerType), param("at", intType), param("end", intType), param("divisor", intType)))
	dst, src := e.loadPointer("dst"), e.loadPointer("src")
	divisor := e.Load(e.Param("divisor"), e.GP64())
	divisors := float32Lanes.splatInt(e, divisor)
	e.convertLoops(func(s step, at reg.Register) {
		values := make([]vector, s.vectors())
		for i := range values {
			if s.elements == 1 {
				values[i] = e.readElement(float32Encoding.elementBytes, float32Encoding.vectorAt(src, at, 0))
			} else {
				values[i] = e.inRegister(float32Encoding.vectorAt(src, at, i))
			}
		}
		e.CMPQ(divisor, operand.U8(1))
		e.JE(s.ref("divided"))
		for _, v := range values {
			float32Lanes.divide(e, divisors, v, v)
		}
		e.Label(s.label("divided"))
		float32Lanes.canonicalise(e, values, s.label("canonical"))
		f.store(e, s, values, dst, at)
	})
}

// carries emits the OR of word&mask + ones, over the words in a positive number of whole cache lines.
func (e *emitter) carries() {
	word := types.Typ[types.Uint64]
	e.Function("avx2Carries")
	e.Attributes(attr.NOSPLIT)
	e.Signature(signature(word, param("data", pointerType), param("lines", intType), param("mask", word), param("ones", word)))
	data, lines := e.loadPointer("data"), e.Load(e.Param("lines"), e.GP64())
	splat := func(name string) vector {
		v := e.YMM()
		e.VMOVQ(e.Load(e.Param(name), e.GP64()), v.AsX())
		e.VPBROADCASTQ(v.AsX(), v)
		return v
	}
	mask, ones := splat("mask"), splat("ones")
	all, v := e.YMM(), e.YMM()
	e.VPXOR(all, all, all)
	e.Label("loop")
	for at := 0; at < cacheLineBytes; at += vectorBytes {
		e.VPAND(operand.Mem{Base: data, Disp: at}, mask, v)
		e.VPADDQ(ones, v, v)
		e.VPOR(v, all, all)
	}
	e.ADDQ(operand.U8(cacheLineBytes), data)
	e.DECQ(lines)
	e.JNZ(operand.LabelRef("loop"))

	lower, upper := e.GP64(), e.GP64()
	e.VEXTRACTI128(operand.U8(1), all, v.AsX())
	e.VPOR(v.AsX(), all.AsX(), all.AsX())
	e.VMOVQ(all.AsX(), lower)
	e.VPEXTRQ(operand.U8(1), all.AsX(), upper)
	e.ORQ(upper, lower)
	e.Store(lower, e.ReturnIndex(0))
	e.VZEROUPPER()
	e.RET()
}
