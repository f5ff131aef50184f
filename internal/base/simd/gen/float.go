package main

import (
	"github.com/mmcloughlin/avo/operand"
	"github.com/mmcloughlin/avo/reg"
)

// unordered is the comparison predicate that holds if either operand is a NaN.
const unordered = operand.U8(3)

// floatLanes holds the instructions for one width of float.
type floatLanes struct {
	add, subtract, multiply, divide, max, min, compare, fromInt, broadcast instruction
	// nans is the canonical NaN, repeated to fill 64 bits.
	nans uint64
}

var float32Lanes = &floatLanes{
	add: (*emitter).VADDPS, subtract: (*emitter).VSUBPS, multiply: (*emitter).VMULPS, divide: (*emitter).VDIVPS,
	max: (*emitter).VMAXPS, min: (*emitter).VMINPS, compare: (*emitter).VCMPPS,
	fromInt:   func(e *emitter, ops ...operand.Op) { e.VCVTSI2SSQ(ops[0], ops[1], ops[2]) },
	broadcast: (*emitter).VPBROADCASTD,
	nans:      0x7fc0_0000_7fc0_0000,
}

var float64Lanes = &floatLanes{
	add: (*emitter).VADDPD, subtract: (*emitter).VSUBPD, multiply: (*emitter).VMULPD, divide: (*emitter).VDIVPD,
	max: (*emitter).VMAXPD, min: (*emitter).VMINPD, compare: (*emitter).VCMPPD,
	fromInt:   func(e *emitter, ops ...operand.Op) { e.VCVTSI2SDQ(ops[0], ops[1], ops[2]) },
	broadcast: (*emitter).VPBROADCASTQ,
	nans:      0x7ff8_0000_0000_0000,
}

// foldMin takes the minimum both ways round, because for two zeros or a NaN the
// instruction just returns one fixed operand. OR then keeps a NaN and prefers -0.
func (l *floatLanes) foldMin(e *emitter, src operand.Op, acc vector) {
	other, swapped := e.inRegister(src), e.YMM()
	l.min(e, acc, other, swapped)
	l.min(e, other, acc, acc)
	e.VORPS(swapped, acc, acc)
}

// foldMax is like foldMin, but preferring +0 takes an AND, which can lose a
// NaN. The all-ones mask of an unordered comparison is a NaN to replace it.
func (l *floatLanes) foldMax(e *emitter, src operand.Op, acc vector) {
	other := e.inRegister(src)
	swapped, isNaN := e.YMM(), e.YMM()
	l.compare(e, unordered, other, acc, isNaN)
	l.max(e, acc, other, swapped)
	l.max(e, other, acc, acc)
	e.VANDPS(swapped, acc, acc)
	e.VORPS(isNaN, acc, acc)
}

// splatInt returns a vector with the value of n in every lane.
func (l *floatLanes) splatInt(e *emitter, n reg.Register) vector {
	v := e.YMM()
	e.VPXOR(v, v, v)
	l.fromInt(e, n, v.AsX(), v.AsX())
	l.broadcast(e, v.AsX(), v)
	return v
}

// stopUnlessFinite leaves the kernel, with the stride not stored, if any of accs is not
// finite. Their total less itself is 0 otherwise, unless the total overflows, which only costs time.
func (l *floatLanes) stopUnlessFinite(e *emitter, accs []vector) {
	total := e.YMM()
	l.add(e, accs[0], accs[len(accs)-1], total)
	for i := 1; i < len(accs)-1; i++ {
		l.add(e, accs[i], total, total)
	}
	l.subtract(e, total, total, total)
	e.VPTEST(total, total)
	e.JNZ(operand.LabelRef("stop"))
}

// canonicalise replaces every NaN in accs. NaNs are rare, so it first looks for
// one, two vectors to a comparison, and jumps to the label done if there is none.
func (l *floatLanes) canonicalise(e *emitter, accs []vector, done string) {
	anyNaN := e.YMM()
	isNaN, signs := e.YMM(), e.GP32()
	l.compare(e, unordered, accs[0], accs[len(accs)-1], anyNaN)
	for i := 1; i < len(accs)-1; i += 2 {
		l.compare(e, unordered, accs[i], accs[i+1], isNaN)
		e.VORPS(isNaN, anyNaN, anyNaN)
	}
	e.VMOVMSKPS(anyNaN, signs)
	e.TESTL(signs, signs)
	e.JZ(operand.LabelRef(done))
	for _, acc := range accs {
		l.compare(e, unordered, acc, acc, isNaN)
		e.VBLENDVPS(isNaN, e.splat64(l.nans), acc, acc)
	}
	e.Label(done)
}
