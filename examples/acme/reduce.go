package acme

import (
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
	for i := range elements(result) {
		x := load(elements(terms[0])[i])
		for _, term := range terms[1:] {
			switch y := load(elements(term)[i]); op {
			case ccl.Sum, ccl.Avg:
				x += y
			case ccl.Prod:
				x *= y
			case ccl.Max:
				x = max(x, y)
			case ccl.Min:
				x = min(x, y)
			}
		}
		if op == ccl.Avg {
			x /= T(len(terms))
		}
		elements(result)[i] = store(x)
	}
}
