package conformance

import (
	"encoding/binary"
	"fmt"
	"math"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

// operands is the count of each rank's block in these cases. It fills some vectors, and leaves a rest.
const operands = 301

// reduction is one whose terms and results are given as the bits of their elements.
type reduction struct {
	dataType ccl.DataType
	op       ccl.Op
	factor   *float64
	term     func(rank, i int) uint64
	result   func(terms []uint64) uint64
}

func encoded(t ccl.DataType, count int, bits func(i int) uint64) (data []byte) {
	for i := range count {
		data = binary.LittleEndian.AppendUint64(data, bits(i))[:len(data)+t.Size()]
	}
	return data
}

// reducer returns a function that tries a reduction in every kind of call.
func (r *rank) reducer(comm *ccl.Comm) func(reduction) {
	count, stream := r.size*operands, r.stream()
	input, output := r.alloc(device.DeviceMemory, 8*count), r.alloc(device.DeviceMemory, 8*count)
	return func(x reduction) {
		data := encoded(x.dataType, count, func(i int) uint64 { return x.term(r.number, i) })
		want := encoded(x.dataType, count, func(i int) uint64 {
			terms := make([]uint64, r.size)
			for rank := range terms {
				terms[rank] = x.term(rank, i)
			}
			return x.result(terms)
		})
		send, recv, share := input.Slice(0, len(data)), output.Slice(0, len(data)), len(data)/r.size
		try := func(name string, on *device.Stream, result device.Span, want []byte, record func(*ccl.Group)) {
			what := fmt.Sprintf("%s of %s by %s", name, x.dataType, x.op)
			r.write(send, data)
			r.write(recv, filled(guardValue, len(data)))
			check(comm.Group(r.ctx, on, func(g *ccl.Group) {
				record(g)
				if x.factor != nil {
					g.PreMultiply(*x.factor)
				}
			}))
			r.expectAfter(on, result, want, what)
			if !result.Overlaps(send) {
				r.expectContent(send, data, "the input of "+what)
			}
		}
		try("an all-reduce", nil, recv, want, func(g *ccl.Group) { g.AllReduce(send, recv, x.dataType, x.op) })
		try("an all-reduce in place", stream, send, want, func(g *ccl.Group) { g.AllReduce(send, send, x.dataType, x.op) })
		own := recv.Slice(0, share)
		try("a reduce-scatter", stream, own, want[r.number*share:][:share], func(g *ccl.Group) { g.ReduceScatter(send, own, x.dataType, x.op) })
		if r.number != 0 {
			want = filled(guardValue, len(data))
		}
		try("a reduce", nil, recv, want, func(g *ccl.Group) { g.Reduce(send, recv, x.dataType, x.op, 0) })
	}
}

func anyBits(rank, i int) uint64 {
	x := uint64(i*64+rank+1) * 0x9e3779b97f4a7c15
	return x ^ x>>31
}

func anyBool(rank, i int) uint64 { return uint64(i >> rank & 1) }

func folding(with func(a, b uint64) uint64) func([]uint64) uint64 {
	return func(terms []uint64) uint64 {
		result := terms[0]
		for _, term := range terms[1:] {
			result = with(result, term)
		}
		return result
	}
}

var bitwise = map[ccl.Op]func([]uint64) uint64{
	ccl.BitAnd: folding(func(a, b uint64) uint64 { return a & b }),
	ccl.BitOr:  folding(func(a, b uint64) uint64 { return a | b }),
	ccl.BitXor: folding(func(a, b uint64) uint64 { return a ^ b }),
}

// tryBool has what every library does with bool and int16, and the refusal of what this one lacks.
func tryBool(r *rank) {
	comm := r.comm()
	word := r.alloc(device.DeviceMemory, 4)
	for _, record := range []struct {
		device.Capability
		call func(*ccl.Group)
	}{
		{ccl.CapInt16, func(g *ccl.Group) { g.AllReduce(word, word, ccl.Int16, ccl.Sum) }},
		{ccl.CapBitwise, func(g *ccl.Group) { g.AllReduce(word, word, ccl.Bool, ccl.BitXor) }},
		{ccl.CapPreMultiply, func(g *ccl.Group) { g.AllReduce(word, word, ccl.Float32, ccl.Sum); g.PreMultiply(2) }},
	} {
		if !comm.Supports(record.Capability).Supported {
			expectClass(comm.Group(r.ctx, nil, record.call), errs.ErrNotSupported, "a call that needs "+string(record.Capability))
		}
	}
	try := r.reducer(comm)
	for _, ops := range [][]ccl.Op{{ccl.BitOr, ccl.Sum, ccl.Max}, {ccl.BitAnd, ccl.Prod, ccl.Min}} {
		for _, op := range ops {
			try(reduction{dataType: ccl.Bool, op: op, term: anyBool, result: bitwise[ops[0]]})
		}
	}
	// The library moves int16 as float16, and must keep the bits of every NaN.
	const every = 1 << 16
	values := encoded(ccl.Int16, every, func(i int) uint64 { return uint64(i) })
	send, recv := r.allocWith(device.DeviceMemory, values), r.allocWith(device.DeviceMemory, filled(0, len(values)))
	check(comm.Broadcast(r.ctx, send, recv, ccl.Int16, 0, nil))
	r.expectContent(recv, values, "a broadcast of every int16")
}

func reduceInt16(r *rank) {
	try := r.reducer(r.comm())
	for op, result := range []func([]uint64) uint64{
		ccl.Sum:  folding(func(a, b uint64) uint64 { return a + b }),
		ccl.Prod: folding(func(a, b uint64) uint64 { return a * b }),
		ccl.Max:  folding(func(a, b uint64) uint64 { return uint64(max(int16(a), int16(b))) }),
		ccl.Min:  folding(func(a, b uint64) uint64 { return uint64(min(int16(a), int16(b))) }),
		ccl.Avg: func(terms []uint64) uint64 {
			sum := 0
			for _, term := range terms {
				sum += int(int16(term))
			}
			return uint64(sum / len(terms))
		},
	} {
		try(reduction{dataType: ccl.Int16, op: ccl.Op(op), term: anyBits, result: result})
	}
}

func reduceBitwise(r *rank) {
	comm := r.comm()
	try, types := r.reducer(comm), []ccl.DataType{ccl.Int8, ccl.Uint8, ccl.Int32, ccl.Uint32, ccl.Int64, ccl.Uint64}
	if comm.Supports(ccl.CapInt16).Supported {
		types = append(types, ccl.Int16)
	}
	for _, t := range types {
		for op := ccl.BitAnd; op <= ccl.BitXor; op++ {
			try(reduction{dataType: t, op: op, term: anyBits, result: bitwise[op]})
		}
	}
	try(reduction{dataType: ccl.Bool, op: ccl.BitXor, term: anyBool, result: bitwise[ccl.BitXor]})
}

// preMultiply has terms and factors whose every sum is exact. Each call has other factors than the one before.
func preMultiply(r *rank) {
	try := r.reducer(r.comm())
	for round, t := range []ccl.DataType{ccl.Float16, ccl.BFloat16, ccl.Float32, ccl.Float32, ccl.Float64} {
		factor := func(rank int) float64 { return float64((rank+round)%5-1) / 2 }
		try(reduction{
			dataType: t, op: ccl.Sum, factor: new(factor(r.number)),
			term: func(rank, i int) uint64 { return floatBits(t, float64(1+(i+rank)%7)) },
			result: func(terms []uint64) uint64 {
				sum := math.Copysign(0, -1)
				for rank, term := range terms {
					sum += factor(rank) * floatValue(t, term)
				}
				return floatBits(t, sum)
			},
		})
	}
}

func floatBits(t ccl.DataType, value float64) uint64 {
	switch t {
	case ccl.Float16:
		return uint64(ccl.NewF16(float32(value)))
	case ccl.BFloat16:
		return uint64(ccl.NewBF16(float32(value)))
	case ccl.Float32:
		return uint64(math.Float32bits(float32(value)))
	default:
		return math.Float64bits(value)
	}
}

func floatValue(t ccl.DataType, bits uint64) float64 {
	switch t {
	case ccl.Float16:
		return float64(ccl.F16(bits).Float32())
	case ccl.BFloat16:
		return float64(ccl.BF16(bits).Float32())
	case ccl.Float32:
		return float64(math.Float32frombits(uint32(bits)))
	default:
		return math.Float64frombits(bits)
	}
}
