package main

import "github.com/mmcloughlin/avo/operand"

// A fold combines src, a vector in memory or in a register, into acc.
type fold func(e *emitter, src operand.Op, acc vector)

// An instruction is one of the emitter's variadic instruction methods.
type instruction func(*emitter, ...operand.Op)

// single is the fold for an operator that the CPU has.
func single(op instruction) fold {
	return func(e *emitter, src operand.Op, acc vector) { op(e, src, acc, acc) }
}

// bitwise is single for the instructions that always take three operands.
func bitwise(op func(e *emitter, a, b, result operand.Op)) fold {
	return func(e *emitter, src operand.Op, acc vector) { op(e, src, acc, acc) }
}

// multiply8 multiplies the even and the odd bytes separately, as 16-bit lanes.
func multiply8(e *emitter, src operand.Op, acc vector) {
	factor := e.inRegister(src)
	odd, oddFactor := e.YMM(), e.YMM()
	e.VPSRLW(operand.U8(8), acc, odd)
	e.VPAND(e.splat32(0xff00_ff00), factor, oddFactor)
	e.VPMULLW(oddFactor, odd, odd)
	e.VPMULLW(factor, acc, acc)
	e.VPAND(e.splat32(0x00ff_00ff), acc, acc)
	e.VPOR(odd, acc, acc)
}

// multiply64 adds up the three 32-bit partial products that reach the low 64 bits.
func multiply64(e *emitter, src operand.Op, acc vector) {
	factor := e.inRegister(src)
	cross, otherCross := e.YMM(), e.YMM()
	e.VPSRLQ(operand.U8(32), acc, cross)
	e.VPMULUDQ(factor, cross, cross)
	e.VPSRLQ(operand.U8(32), factor, otherCross)
	e.VPMULUDQ(acc, otherCross, otherCross)
	e.VPADDQ(otherCross, cross, cross)
	e.VPSLLQ(operand.U8(32), cross, cross)
	e.VPMULUDQ(factor, acc, acc)
	e.VPADDQ(cross, acc, acc)
}

// A comparison returns a mask of the lanes in which a > b.
type comparison func(e *emitter, a, b vector) vector

func greaterInt64(e *emitter, a, b vector) vector {
	mask := e.YMM()
	e.VPCMPGTQ(b, a, mask)
	return mask
}

// greaterUint64 flips the top bits, which turns unsigned order into signed order.
func greaterUint64(e *emitter, a, b vector) vector {
	signedA, signedB := e.YMM(), e.YMM()
	e.VPXOR(e.splat64(1<<63), a, signedA)
	e.VPXOR(e.splat64(1<<63), b, signedB)
	return greaterInt64(e, signedA, signedB)
}

func max64(greater comparison) fold {
	return func(e *emitter, src operand.Op, acc vector) {
		other := e.inRegister(src)
		e.VBLENDVPD(greater(e, other, acc), other, acc, acc)
	}
}

func min64(greater comparison) fold {
	return func(e *emitter, src operand.Op, acc vector) {
		other := e.inRegister(src)
		e.VBLENDVPD(greater(e, acc, other), other, acc, acc)
	}
}
