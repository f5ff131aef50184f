package main

import "github.com/mmcloughlin/avo/operand"

// nearestEven is the rounding mode of a conversion to float16.
const nearestEven = operand.U8(0)

// A layout converts between a vector of elements as they are stored and the
// vectors that accumulate them.
type layout struct {
	elementBytes int
	// parts is how many accumulators one stored vector fills.
	parts int
	// widen returns the parts of stored, which is in memory or in a register.
	widen func(e *emitter, stored operand.Op) []operand.Op
	// narrow is the inverse of widen, and may overwrite the parts.
	narrow func(e *emitter, parts []vector) vector
}

func plainLayout(elementBytes int) layout {
	return layout{
		elementBytes: elementBytes,
		parts:        1,
		widen:        func(_ *emitter, stored operand.Op) []operand.Op { return []operand.Op{stored} },
		narrow:       func(_ *emitter, parts []vector) vector { return parts[0] },
	}
}

// float16Layout splits a vector into its lower and upper half.
var float16Layout = layout{
	elementBytes: 2,
	parts:        2,
	widen: func(e *emitter, stored operand.Op) []operand.Op {
		lower, upper := e.YMM(), e.YMM()
		switch stored := stored.(type) {
		case operand.Mem:
			e.VCVTPH2PS(stored, lower)
			e.VCVTPH2PS(stored.Offset(vectorBytes/2), upper)
		case vector:
			e.VCVTPH2PS(stored.AsX(), lower)
			e.VEXTRACTI128(operand.U8(1), stored, upper.AsX())
			e.VCVTPH2PS(upper.AsX(), upper)
		}
		return []operand.Op{lower, upper}
	},
	narrow: func(e *emitter, parts []vector) vector {
		lower, upper := parts[0], parts[1]
		e.VCVTPS2PH(nearestEven, lower, lower.AsX())
		e.VCVTPS2PH(nearestEven, upper, upper.AsX())
		e.VINSERTI128(operand.U8(1), upper.AsX(), lower, lower)
		return lower
	},
}

// bfloat16Layout splits a vector into its even and odd elements, which takes a
// shift and a mask where halves would take shuffles.
var bfloat16Layout = layout{
	elementBytes: 2,
	parts:        2,
	widen: func(e *emitter, stored operand.Op) []operand.Op {
		pairs := e.inRegister(stored)
		even, odd := e.YMM(), e.YMM()
		e.VPSLLD(operand.U8(16), pairs, even)
		e.VPAND(e.splat32(0xffff_0000), pairs, odd)
		return []operand.Op{even, odd}
	},
	narrow: func(e *emitter, parts []vector) vector {
		const oddWords = operand.U8(0b1010_1010)
		even, odd := parts[0], parts[1]
		roundToUpperWord(e, even)
		roundToUpperWord(e, odd)
		e.VPSRLD(operand.U8(16), even, even)
		e.VPBLENDW(oddWords, odd, even, even)
		return even
	},
}

// roundToUpperWord rounds each lane's upper 16 bits to nearest even. The
// canonical NaN has zeros below them, so it is left as it is.
func roundToUpperWord(e *emitter, v vector) {
	isOdd := e.YMM()
	e.VPSRLD(operand.U8(16), v, isOdd)
	e.VPAND(e.splat32(1), isOdd, isOdd)
	e.VPADDD(e.splat32(0x7fff), v, v)
	e.VPADDD(isOdd, v, v)
}
