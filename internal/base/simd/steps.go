package simd

import (
	"encoding/binary"
	"math"
	"math/bits"
	"unsafe"
)

// These serve an average whose sum is made elsewhere, in steps.

// Wide returns the type that [Widen] makes of t, and how many of it stand for one element.
func (t Type) Wide() (wide Type, parts int) {
	switch t {
	case Int8, Uint8:
		return Int32, 1
	case Int16, Int32, Uint32:
		return Int64, 1
	case Int64, Uint64:
		return Int64, 2
	case Float64:
		return Float64, 2
	default:
		return Float64, 1
	}
}

// Widen converts count elements to a form in which a [Sum] of up to 2^23 of them cannot
// overflow. The ranges must not overlap.
func Widen(dst, src unsafe.Pointer, count int, t Type) {
	switch t {
	case Int8:
		convert(view[int32](dst, 0, count), view[int8](src, 0, count))
	case Uint8:
		convert(view[int32](dst, 0, count), view[uint8](src, 0, count))
	case Int16:
		convert(view[int64](dst, 0, count), view[int16](src, 0, count))
	case Int32:
		convert(view[int64](dst, 0, count), view[int32](src, 0, count))
	case Uint32:
		convert(view[int64](dst, 0, count), view[uint32](src, 0, count))
	case Int64:
		split(view[int64](dst, 0, 2*count), view[int64](src, 0, count), splitInteger)
	case Uint64:
		split(view[int64](dst, 0, 2*count), view[uint64](src, 0, count), splitInteger)
	case Float64:
		split(view[float64](dst, 0, 2*count), view[float64](src, 0, count), splitFloat)
	default:
		wide := view[float64](dst, 0, count)
		for i := range wide {
			wide[i] = loadFloat(src, i, t)
		}
	}
}

func convert[To, From number](dst []To, src []From) {
	for i, v := range src {
		dst[i] = To(v)
	}
}

func split[Part, T number](dst []Part, src []T, parts func(T) (high, low Part)) {
	for i, v := range src {
		dst[2*i], dst[2*i+1] = parts(v)
	}
}

// Narrow turns count sums, each of that many terms from [Widen], into averages of type t.
// The ranges must not overlap.
func Narrow(dst, sums unsafe.Pointer, count int, t Type, terms int) {
	switch t {
	case Int8:
		divideIntegers(view[int8](dst, 0, count), view[int32](sums, 0, count), terms)
	case Uint8:
		divideIntegers(view[uint8](dst, 0, count), view[int32](sums, 0, count), terms)
	case Int16:
		divideIntegers(view[int16](dst, 0, count), view[int64](sums, 0, count), terms)
	case Int32:
		divideIntegers(view[int32](dst, 0, count), view[int64](sums, 0, count), terms)
	case Uint32:
		divideIntegers(view[uint32](dst, 0, count), view[int64](sums, 0, count), terms)
	case Int64, Uint64:
		join(view[int64](dst, 0, count), view[int64](sums, 0, 2*count), terms, joinIntegers)
	case Float64:
		join(view[float64](dst, 0, count), view[float64](sums, 0, 2*count), terms, joinFloats)
		canonicalise(view[float64](dst, 0, count), math.Float64frombits(nan64))
	default:
		narrowShortFloats(dst, view[float64](sums, 0, count), t, terms)
	}
}

func join[T int64 | float64](dst, sums []T, terms int, average func(high, low, terms T) T) {
	for i := range dst {
		dst[i] = average(sums[2*i], sums[2*i+1], T(terms))
	}
}

func narrowShortFloats(dst unsafe.Pointer, sums []float64, t Type, terms int) {
	var chunk [chunkLen]float32
	for at := 0; at < len(sums); at += chunkLen {
		averages := chunk[:min(chunkLen, len(sums)-at)]
		for i := range averages {
			averages[i] = float32(sums[at+i] / float64(terms))
		}
		canonicalise(averages, math.Float32frombits(nan32))
		if t == Float32 {
			copy(view[float32](dst, at, len(averages)), averages)
		} else {
			narrow(view[uint16](dst, at, len(averages)), averages, t)
		}
	}
}

// Divide turns float sums of that many terms into their averages.
func Divide(sums unsafe.Pointer, count int, t Type, terms int) {
	switch t {
	case Float32:
		divideSums(view[float32](sums, 0, count), terms, math.Float32frombits(nan32))
	case Float64:
		divideSums(view[float64](sums, 0, count), terms, math.Float64frombits(nan64))
	default:
		var widened [chunkLen]float32
		for at := 0; at < count; at += chunkLen {
			halves := view[uint16](sums, at, min(chunkLen, count-at))
			widen(widened[:], halves, t)
			divideSums(widened[:len(halves)], terms, math.Float32frombits(nan32))
			narrow(halves, widened[:len(halves)], t)
		}
	}
}

func divideSums[T float](sums []T, terms int, nan T) {
	if !divideFloats(sums, terms) {
		canonicalise(sums, nan)
	}
}

// exponents masks the exponent of each float in a word.
var exponents = [...]uint64{
	Float16: 0x7c00_7c00_7c00_7c00, BFloat16: 0x7f80_7f80_7f80_7f80, Float32: 0x7f80_0000_7f80_0000, Float64: 0x7ff0 << 48,
}

// Finite reports whether none of count floats is an infinity or a NaN.
func Finite(data unsafe.Pointer, count int, t Type) bool { return hasHeadroom(data, count, t, 0) }

// hasHeadroom reports whether each float stays finite when it is doubled that many times.
func hasHeadroom(data unsafe.Pointer, count int, t Type, doublings int) bool {
	// Adding 1 to the exponent of what is not finite, and to no other, carries into the sign's place.
	mask, size := exponents[t], count*elementBytes[t]
	ones, signs := mask&^(mask<<1)*uint64(doublings+1), mask<<1&^mask
	var last [8]byte
	copy(last[:], view[uint8](data, 0, size)[size&^7:])
	carries := binary.NativeEndian.Uint64(last[:])&mask + ones
	for at, words := 0, size/8; at < words; at += blockBytes / 8 {
		carries |= carriesBlock(view[uint64](data, at, min(blockBytes/8, words-at)), mask, ones)
	}
	return carries&signs == 0
}

func carriesPortable(words []uint64, mask, ones uint64) (carries uint64) {
	for _, word := range words {
		carries |= word&mask + ones
	}
	return carries
}

// Summable reports whether a sum of that many terms, each no larger than the largest of count floats, is sure to be finite.
func Summable(data unsafe.Pointer, count int, t Type, terms int) bool {
	return hasHeadroom(data, count, t, bits.Len(uint(terms)))
}
