package ccl_test

import (
	"encoding/binary"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"unsafe"

	"github.com/halyard/halyard/ccl"
)

// The model works one element at a time, and shares no code with the kernels. Its loops
// touch only their own data, and would take most of the tests' time under the race detector.

var (
	allTypes = []ccl.DataType{ccl.Int8, ccl.Uint8, ccl.Int32, ccl.Uint32, ccl.Int64, ccl.Uint64, ccl.Float16, ccl.BFloat16, ccl.Float32, ccl.Float64}
	allOps   = []ccl.Op{ccl.Sum, ccl.Prod, ccl.Max, ccl.Min, ccl.Avg}
)

// smallFloat is a 16-bit format, by its fraction bits and exponent bias.
type smallFloat struct{ fraction, bias int }

var smallFloats = map[ccl.DataType]smallFloat{ccl.Float16: {10, 15}, ccl.BFloat16: {7, 127}}

//go:norace
func (f smallFloat) widen(word uint16) float32 {
	exponent, fraction := int(word&0x7fff)>>f.fraction, int(word)&(1<<f.fraction-1)
	if exponent > 0 {
		fraction += 1 << f.fraction
	}
	return float32(math.Ldexp(float64(fraction), max(exponent, 1)-f.bias-f.fraction)) * float32(1-2*int(word>>15))
}

// narrow rounds a number that is within the format's range.
//
//go:norace
func (f smallFloat) narrow(value float32) (word uint16) {
	if math.Signbit(float64(value)) {
		word = 0x8000
	}
	if value == 0 {
		return word
	}
	_, exponent := math.Frexp(float64(value))
	exponent = max(exponent-1+f.bias, 1)
	steps := math.RoundToEven(math.Ldexp(math.Abs(float64(value)), f.fraction+f.bias-exponent))
	return word | uint16((exponent-1)<<f.fraction+int(steps))
}

// randomElements returns any bits for integers, and for floats numbers whose sums
// round but whose products stay finite.
//
//go:norace
func randomElements(random *rand.Rand, t ccl.DataType, count int) []byte {
	data := make([]byte, 0, count*t.Size()+8)
	if t < ccl.Float16 {
		data = data[:count*t.Size()]
		_, _ = rand.NewChaCha8([32]byte(binary.NativeEndian.AppendUint64(make([]byte, 24), random.Uint64()))).Read(data) // never fails
	}
	for len(data) < count*t.Size() {
		value := (0.25 + random.Float64()) * float64(1-2*random.IntN(2))
		switch t {
		case ccl.Float16, ccl.BFloat16:
			data = binary.NativeEndian.AppendUint16(data, smallFloats[t].narrow(float32(value)))
		case ccl.Float32:
			data = binary.NativeEndian.AppendUint32(data, math.Float32bits(float32(value)))
		default:
			data = binary.NativeEndian.AppendUint64(data, math.Float64bits(value))
		}
	}
	return data[:count*t.Size()]
}

type number interface {
	int8 | uint8 | int32 | uint32 | int64 | uint64 | float32 | float64
}

//go:norace
func fold[T number](values []T, op ccl.Op) T {
	if isInteger := T(1)/2 == 0; isInteger && op == ccl.Avg {
		return averageIntegers(values)
	}
	result := values[0]
	for _, value := range values[1:] {
		switch op {
		case ccl.Prod:
			result *= value
		case ccl.Max:
			result = max(result, value)
		case ccl.Min:
			result = min(result, value)
		default:
			result += value
		}
	}
	if op == ccl.Avg {
		result /= T(len(values))
	}
	return result
}

// averageIntegers sums in 128 bits.
//
//go:norace
func averageIntegers[T number](values []T) T {
	var high, low, carry uint64
	for _, value := range values {
		low, carry = bits.Add64(low, uint64(value), 0)
		high += carry
		if value < 0 {
			high--
		}
	}
	if int64(high) >= 0 {
		quotient, _ := bits.Div64(high, low, uint64(len(values)))
		return T(quotient)
	}
	low, carry = bits.Sub64(0, low, 0)
	quotient, _ := bits.Div64(-high-carry, low, uint64(len(values)))
	return T(-quotient)
}

func view[T any](data []byte) []T {
	var element T
	return unsafe.Slice((*T)(unsafe.Pointer(&data[0])), len(data)/int(unsafe.Sizeof(element)))
}

//go:norace
func reduceAs[Stored any, T number](inputs [][]byte, op ccl.Op, widen func(Stored) T, narrow func(T) Stored) []byte {
	output, column := make([]byte, len(inputs[0]), len(inputs[0])+16), make([]T, len(inputs))
	typed := make([][]Stored, len(inputs))
	for rank, input := range inputs {
		typed[rank] = view[Stored](input)
	}
	for i, results := 0, view[Stored](output); i < len(results); i++ {
		for rank := range typed {
			column[rank] = widen(typed[rank][i])
		}
		results[i] = narrow(fold(column, op))
	}
	return output
}

func reducePlain[T number](inputs [][]byte, op ccl.Op) []byte {
	same := func(value T) T { return value }
	return reduceAs(inputs, op, same, same)
}

func modelReduce(inputs [][]byte, t ccl.DataType, op ccl.Op) []byte {
	if len(inputs[0]) == 0 {
		return nil
	}
	if format, small := smallFloats[t]; small {
		return reduceAs(inputs, op, format.widen, format.narrow)
	}
	return map[ccl.DataType]func([][]byte, ccl.Op) []byte{
		ccl.Int8: reducePlain[int8], ccl.Uint8: reducePlain[uint8], ccl.Int32: reducePlain[int32], ccl.Uint32: reducePlain[uint32],
		ccl.Int64: reducePlain[int64], ccl.Uint64: reducePlain[uint64], ccl.Float32: reducePlain[float32], ccl.Float64: reducePlain[float64],
	}[t](inputs, op)
}

func block(data []byte, index, blocks int) []byte {
	return data[len(data)/blocks*index : len(data)/blocks*(index+1)]
}

// model returns what each rank is to receive.
func (c *trial) model() [][]byte {
	ranks := len(c.inputs)
	outputs := make([][]byte, ranks)
	var whole []byte
	switch c.kind {
	case "AllReduce", "Reduce", "ReduceScatter":
		whole = modelReduce(c.inputs, c.dataType, c.op)
	case "AllGather", "Gather":
		whole = slices.Concat(c.inputs...)
	default:
		whole = c.inputs[c.root]
	}
	for rank := range outputs {
		switch c.kind {
		case "Reduce", "Gather":
			outputs[c.root] = whole
		case "ReduceScatter", "Scatter":
			outputs[rank] = block(whole, rank, ranks)
		case "AllToAll":
			for _, input := range c.inputs {
				outputs[rank] = append(outputs[rank], block(input, rank, ranks)...)
			}
		case "AllToAllV":
			size := c.dataType.Size()
			for peer, input := range c.inputs {
				part := c.sendParts[peer][rank]
				outputs[rank] = append(outputs[rank], input[part.Offset*size:][:part.Count*size]...)
			}
		case "SendRecv":
			outputs[rank] = c.inputs[(rank+ranks-c.root)%ranks]
		default:
			outputs[rank] = whole
		}
	}
	return outputs
}
