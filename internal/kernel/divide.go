package kernel

import (
	"math"
	"unsafe"
)

// Divide turns a sum of that many terms, which was made in steps, into their average as Avg gives it.
func Divide(sum unsafe.Pointer, count int, t Type, terms int) {
	switch t {
	case Int8:
		divide[int8, int64](view[int8](sum, 0, count), terms)
	case Uint8:
		divide[uint8, uint64](view[uint8](sum, 0, count), terms)
	case Int32:
		divide[int32, int64](view[int32](sum, 0, count), terms)
	case Uint32:
		divide[uint32, uint64](view[uint32](sum, 0, count), terms)
	case Int64:
		divide[int64, int64](view[int64](sum, 0, count), terms)
	case Uint64:
		divide[uint64, uint64](view[uint64](sum, 0, count), terms)
	case Float32:
		finish(view[float32](sum, 0, count), terms, Avg, math.Float32frombits(nan32))
	case Float64:
		finish(view[float64](sum, 0, count), terms, Avg, math.Float64frombits(nan64))
	case Float16, BFloat16:
		var widened [chunkLen]float32
		for at := 0; at < count; at += chunkLen {
			halves := view[uint16](sum, at, min(chunkLen, count-at))
			widen(widened[:], halves, t)
			finish(widened[:len(halves)], terms, Avg, math.Float32frombits(nan32))
			narrow(halves, widened[:len(halves)], t)
		}
	}
}

// divide works in Wide because the number of terms may not fit in T.
func divide[T signed | unsigned, Wide int64 | uint64](sums []T, terms int) {
	for i, sum := range sums {
		sums[i] = T(Wide(sum) / Wide(terms))
	}
}
