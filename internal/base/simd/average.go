package simd

import (
	"math"
	"unsafe"

	"github.com/halyard/halyard/internal/base/simd/float16"
)

// An average is taken from a sum in a wider type. The 64-bit types have none, so
// each is split into a high and a low part, which are summed apart.
const (
	lowBits = 32
	// highUnit leaves both parts of a float64 room for 2^26 terms.
	highUnit = 0x1p997
)

func splitInteger[T int64 | uint64](v T) (high, low int64) {
	return int64(v >> lowBits), int64(v & math.MaxUint32)
}

// joinIntegers returns the average, truncated towards zero, by long division.
func joinIntegers(high, low, terms int64) int64 {
	high, low = high+low>>lowBits, low&math.MaxUint32
	upper, rest := high/terms, high%terms
	if rest < 0 {
		upper, rest = upper-1, rest+terms
	}
	rest = rest<<lowBits | low
	floor := upper<<lowBits + rest/terms
	if high < 0 && rest%terms != 0 {
		return floor + 1
	}
	return floor
}

// splitFloat leaves all but the largest numbers wholly to the low part.
func splitFloat(v float64) (high, low float64) {
	if !isFinite(v) || math.Abs(v) < highUnit {
		return 0, v
	}
	high = math.Trunc(v / highUnit)
	return high, v - high*highUnit
}

func joinFloats(high, low, terms float64) float64 {
	if high == 0 || !isFinite(low) {
		return low / terms
	}
	low = float64(low / highUnit) // the conversion keeps it from being fused with the sums
	average := (high + low) / terms
	average += (math.FMA(-average, terms, high) + low) / terms // what rounding the sum has lost
	return average * highUnit
}

func isFinite[T float](v T) bool { return v*0 == 0 }

func averageIntegers(dsts, srcs []unsafe.Pointer, from, count int, t Type) {
	switch t {
	case Int8:
		averageShortIntegers[int8](dsts, srcs, from, count)
	case Uint8:
		averageShortIntegers[uint8](dsts, srcs, from, count)
	case Int16:
		averageShortIntegers[int16](dsts, srcs, from, count)
	case Int32:
		averageShortIntegers[int32](dsts, srcs, from, count)
	case Uint32:
		averageShortIntegers[uint32](dsts, srcs, from, count)
	case Int64:
		averageLongIntegers[int64](dsts, srcs, from, count)
	default:
		averageLongIntegers[uint64](dsts, srcs, from, count)
	}
}

func averageShortIntegers[T int8 | uint8 | int16 | int32 | uint32](dsts, srcs []unsafe.Pointer, from, count int) {
	var result [chunkLen]T
	for at := from; at < count; at += chunkLen {
		var sums [chunkLen]int64
		n := min(chunkLen, count-at)
		for _, src := range srcs {
			for i, v := range view[T](src, at, n) {
				sums[i] += int64(v)
			}
		}
		divideIntegers(result[:n], sums[:n], len(srcs))
		store(dsts, at, result[:n])
	}
}

// divideIntegers works in int64 because the number of terms may not fit in T.
func divideIntegers[T int8 | uint8 | int16 | int32 | uint32, Sum int32 | int64](averages []T, sums []Sum, terms int) {
	for i, sum := range sums {
		averages[i] = T(int64(sum) / int64(terms))
	}
}

func averageLongIntegers[T int64 | uint64](dsts, srcs []unsafe.Pointer, from, count int) {
	var result [chunkLen]T
	for at := from; at < count; at += chunkLen {
		var highs, lows [chunkLen]int64
		n := min(chunkLen, count-at)
		for _, src := range srcs {
			for i, v := range view[T](src, at, n) {
				high, low := splitInteger(v)
				highs[i], lows[i] = highs[i]+high, lows[i]+low
			}
		}
		for i := range n {
			result[i] = T(joinIntegers(highs[i], lows[i], int64(len(srcs))))
		}
		store(dsts, at, result[:n])
	}
}

func divideFloats[T float](sums []T, terms int) (finite bool) {
	finite, divisor := true, T(terms)
	for i, sum := range sums {
		sums[i] = sum / divisor
		if !isFinite(sum) {
			finite = false
		}
	}
	return finite
}

// redoOverflows takes each average that is not finite again, from a sum that cannot overflow.
func redoOverflows[T float](averages []T, srcs []unsafe.Pointer, at int, t Type) {
	for i, average := range averages {
		if isFinite(average) {
			continue
		}
		var highs, lows float64
		for _, src := range srcs {
			high, low := splitFloat(loadFloat(src, at+i, t))
			highs, lows = highs+high, lows+low
		}
		averages[i] = T(joinFloats(highs, lows, float64(len(srcs))))
	}
}

func loadFloat(base unsafe.Pointer, i int, t Type) float64 {
	switch t {
	case Float16:
		return float64(float16.ToFloat32(view[uint16](base, i, 1)[0]))
	case BFloat16:
		return float64(float16.BrainToFloat32(view[uint16](base, i, 1)[0]))
	case Float32:
		return float64(view[float32](base, i, 1)[0])
	default:
		return view[float64](base, i, 1)[0]
	}
}
