// Package float16 converts between float32 and the bit patterns of the two 16-bit
// float formats, IEEE 754 binary16 and bfloat16. It also rounds to the 8-bit ones.
package float16

import "math"

const (
	sign32     = 1 << 31
	infinity32 = 0x7f80_0000

	sign16           = 1 << 15
	infinity16       = 0x7c00
	quiet16          = 0x0200
	fraction16       = 0x03ff
	smallestNormal16 = 0x0400

	// extraBits is how many more fraction bits float32 has than binary16.
	extraBits = 13
	// rebias is the difference of their exponent biases, in float32's field.
	rebias = (127 - 15) << 23
	// overflow is 65520, the smallest float32 that rounds to infinity.
	overflow = 0x477f_f000
	// oneHalf is 0.5, whose last place is worth one binary16 subnormal step.
	oneHalf = 0x3f00_0000

	brainExtraBits = 16
	brainQuiet     = 0x0040
)

// FromFloat32 rounds f to the nearest binary16, ties to even. A NaN becomes a
// quiet NaN with the same sign and leading payload bits.
func FromFloat32(f float32) uint16 {
	bits := math.Float32bits(f)
	sign, magnitude := uint16(bits>>16)&sign16, bits&^sign32
	switch {
	case magnitude > infinity32:
		return sign | infinity16 | quiet16 | uint16(magnitude>>extraBits)&fraction16
	case magnitude >= overflow:
		return sign | infinity16
	case magnitude >= rebias+smallestNormal16<<extraBits:
		return sign | roundOff(magnitude-rebias, extraBits)
	default:
		// The addition rounds to a whole number of subnormal steps.
		return sign | uint16(math.Float32bits(math.Float32frombits(magnitude)+0.5)-oneHalf)
	}
}

// ToFloat32 returns the exact value of the binary16 h.
func ToFloat32(h uint16) float32 {
	magnitude := uint32(h &^ sign16)
	switch {
	case magnitude >= infinity16:
		magnitude = magnitude<<extraBits | infinity32
	case magnitude >= smallestNormal16:
		magnitude = magnitude<<extraBits + rebias
	default:
		magnitude = math.Float32bits(float32(magnitude) * 0x1p-24)
	}
	return math.Float32frombits(uint32(h&sign16)<<16 | magnitude)
}

// BrainFromFloat32 rounds f to the nearest bfloat16, ties to even. A NaN becomes
// a quiet NaN with the same sign and leading payload bits.
func BrainFromFloat32(f float32) uint16 {
	bits := math.Float32bits(f)
	if bits&^sign32 > infinity32 {
		return uint16(bits>>brainExtraBits) | brainQuiet
	}
	return roundOff(bits, brainExtraBits)
}

// BrainToFloat32 returns the exact value of the bfloat16 h.
func BrainToFloat32(h uint16) float32 {
	return math.Float32frombits(uint32(h) << brainExtraBits)
}

// Float8FromFloat64 rounds a value that is within range to the nearest 8-bit float with
// that many fraction bits, ties to even.
func Float8FromFloat64(value float64, fractionBits int) uint8 {
	least := 2 - 1<<(6-fractionBits) // the exponent of the smallest normal number
	exponent := max(math.Ilogb(value), least)
	steps := math.RoundToEven(math.Ldexp(math.Abs(value), fractionBits-exponent))
	return uint8(math.Float64bits(value)>>63<<7) | uint8((exponent-least)<<fractionBits+int(steps))
}

// roundOff drops the low n bits, rounding to nearest even. A carry out of the
// fraction raises the exponent, which is the correct result.
func roundOff(bits uint32, n uint) uint16 {
	return uint16((bits + 1<<(n-1) - 1 + bits>>n&1) >> n)
}
