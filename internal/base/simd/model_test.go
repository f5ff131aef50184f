package simd

import (
	"encoding/binary"
	"math"
	"math/big"

	"github.com/halyard/halyard/internal/base/simd/float16"
)

// An element describes a type to the tests, apart from the package's own tables.
type element struct {
	name     string
	t        Type
	bytes    int
	signed   bool
	infinity uint64 // Zero for integers.
	nan      uint64
}

var elements = []element{
	Int8:     {name: "int8", t: Int8, bytes: 1, signed: true},
	Uint8:    {name: "uint8", t: Uint8, bytes: 1},
	Int32:    {name: "int32", t: Int32, bytes: 4, signed: true},
	Uint32:   {name: "uint32", t: Uint32, bytes: 4},
	Int64:    {name: "int64", t: Int64, bytes: 8, signed: true},
	Uint64:   {name: "uint64", t: Uint64, bytes: 8},
	Float16:  {name: "float16", t: Float16, bytes: 2, infinity: 0x7c00, nan: 0x7e00},
	Float32:  {name: "float32", t: Float32, bytes: 4, infinity: 0x7f80 << 16, nan: 0x7fc0 << 16},
	Float64:  {name: "float64", t: Float64, bytes: 8, infinity: 0x7ff0 << 48, nan: 0x7ff8 << 48},
	BFloat16: {name: "bfloat16", t: BFloat16, bytes: 2, infinity: 0x7f80, nan: 0x7fc0},
}

var opNames = []string{Sum: "sum", Prod: "prod", Max: "max", Min: "min", Avg: "avg"}

func (e element) signBit() uint64 { return 1 << (8*e.bytes - 1) }

func (e element) get(data []byte, i int) uint64 {
	var word [8]byte
	copy(word[:e.bytes], data[i*e.bytes:])
	return binary.LittleEndian.Uint64(word[:])
}

func (e element) put(data []byte, i int, bits uint64) {
	var word [8]byte
	binary.LittleEndian.PutUint64(word[:], bits)
	copy(data[i*e.bytes:], word[:e.bytes])
}

// model reduces one element at a time, straight from the documented contract.
func model(e element, op Op, srcs [][]byte) []byte {
	result, column := make([]byte, len(srcs[0])), make([]uint64, len(srcs))
	for i := range len(result) / e.bytes {
		for s, src := range srcs {
			column[s] = e.get(src, i)
		}
		if e.infinity == 0 {
			e.put(result, i, modelInteger(e, op, column))
		} else {
			e.put(result, i, modelFloat(e, op, column))
		}
	}
	return result
}

func modelInteger(e element, op Op, column []uint64) uint64 {
	value := func(bits uint64) *big.Int {
		unused := 64 - 8*e.bytes
		if e.signed {
			return big.NewInt(int64(bits<<unused) >> unused)
		}
		return new(big.Int).SetUint64(bits << unused >> unused)
	}
	if op == Avg {
		sum := new(big.Int)
		for _, bits := range column {
			sum.Add(sum, value(bits))
		}
		sum.Quo(sum, big.NewInt(int64(len(column))))
		return sum.And(sum, new(big.Int).SetUint64(math.MaxUint64)).Uint64()
	}
	acc := column[0]
	for _, bits := range column[1:] {
		switch {
		case op == Sum:
			acc += bits
		case op == Prod:
			acc *= bits
		case op == Max && value(bits).Cmp(value(acc)) > 0, op == Min && value(bits).Cmp(value(acc)) < 0:
			acc = bits
		}
	}
	return acc
}

// modelFloat works in float64, which is wide enough that rounding each step to
// float32 gives exactly the result of float32 arithmetic.
func modelFloat(e element, op Op, column []uint64) uint64 {
	acc := e.decode(column[0])
	for _, bits := range column[1:] {
		switch v := e.decode(bits); {
		case op != Avg && (math.IsNaN(acc) || math.IsNaN(v)):
			return e.nan
		case op == Prod:
			acc *= v
		case op == Max:
			acc = math.Max(acc, v)
		case op == Min:
			acc = math.Min(acc, v)
		default:
			acc += v
		}
		if e.t != Float64 {
			acc = float64(float32(acc))
		}
	}
	if op == Avg {
		acc /= float64(len(column))
		if math.IsNaN(acc) || math.IsInf(acc, 0) {
			acc = exactAverage(e, column)
		}
	}
	if math.IsNaN(acc) {
		return e.nan
	}
	return e.encode(acc)
}

func exactAverage(e element, column []uint64) float64 {
	sum, beyond := new(big.Rat), 0.0
	for _, bits := range column {
		if v := e.decode(bits); math.IsNaN(v) || math.IsInf(v, 0) {
			beyond += v
		} else {
			sum.Add(sum, new(big.Rat).SetFloat64(v))
		}
	}
	average, _ := sum.Quo(sum, big.NewRat(int64(len(column)), 1)).Float64()
	return average + beyond
}

func (e element) decode(bits uint64) float64 {
	switch e.t {
	case Float16:
		return float64(float16.ToFloat32(uint16(bits)))
	case BFloat16:
		return float64(float16.BrainToFloat32(uint16(bits)))
	case Float32:
		return float64(math.Float32frombits(uint32(bits)))
	default:
		return math.Float64frombits(bits)
	}
}

func (e element) encode(v float64) uint64 {
	switch e.t {
	case Float16:
		return uint64(float16.FromFloat32(float32(v)))
	case BFloat16:
		return uint64(float16.BrainFromFloat32(float32(v)))
	case Float32:
		return uint64(math.Float32bits(float32(v)))
	default:
		return math.Float64bits(v)
	}
}
