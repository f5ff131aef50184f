package acme

import (
	"math/big"
	"unsafe"

	"github.com/halyard/halyard/ccl"
)

type number interface {
	int8 | uint8 | int32 | uint32 | int64 | uint64 | float32 | float64
}

// reducers needs no 8-bit floats, since the library does not claim them.
var reducers = [...]func(ccl.Op, []byte, [][]byte){
	ccl.Int8: plain[int8], ccl.Uint8: plain[uint8], ccl.Int32: plain[int32], ccl.Uint32: plain[uint32],
	ccl.Int64: plain[int64], ccl.Uint64: plain[uint64], ccl.Float32: plain[float32], ccl.Float64: plain[float64],
	ccl.Float16:  func(op ccl.Op, result []byte, terms [][]byte) { fold(op, result, terms, ccl.F16.Float32, ccl.NewF16) },
	ccl.BFloat16: func(op ccl.Op, result []byte, terms [][]byte) { fold(op, result, terms, ccl.BF16.Float32, ccl.NewBF16) },
}

func plain[T number](op ccl.Op, result []byte, terms [][]byte) {
	same := func(x T) T { return x }
	fold(op, result, terms, same, same)
}

func fold[Stored number | ccl.F16 | ccl.BF16, T number](op ccl.Op, result []byte, terms [][]byte, load func(Stored) T, store func(T) Stored) {
	elements := func(bytes []byte) []Stored {
		return unsafe.Slice((*Stored)(unsafe.Pointer(unsafe.SliceData(bytes))), len(bytes)/int(unsafe.Sizeof(Stored(0))))
	}
	values := make([]T, len(terms))
	for i := range elements(result) {
		for rank, term := range terms {
			values[rank] = load(elements(term)[i])
		}
		elements(result)[i] = store(combine(op, values))
	}
}

func combine[T number](op ccl.Op, values []T) T {
	if op == ccl.Avg {
		return average(values)
	}
	x := values[0]
	for _, y := range values[1:] {
		switch op {
		case ccl.Prod:
			x *= y
		case ccl.Max:
			x = max(x, y)
		case ccl.Min:
			x = min(x, y)
		default:
			x += y
		}
	}
	return x
}

// average must not overflow, though the sum may be beyond the type's range.
func average[T number](values []T) (mean T) {
	if isFloat := T(1)/2 != 0; isFloat {
		for _, x := range values {
			mean += x / T(len(values))
		}
		return mean
	}
	var sum, term big.Int
	for _, x := range values {
		if x < 0 {
			sum.Add(&sum, term.SetInt64(int64(x)))
		} else {
			sum.Add(&sum, term.SetUint64(uint64(x)))
		}
	}
	if sum.Quo(&sum, term.SetInt64(int64(len(values)))).Sign() < 0 {
		return T(sum.Int64())
	}
	return T(sum.Uint64())
}
