package driver

import (
	"fmt"

	"github.com/halyard/halyard/device"
)

// Call is one checked operation. A field that it does not use is zero, as is a
// span that this rank does not use, such as Recv of a Reduce away from the root.
type Call struct {
	Kind Kind
	Type DataType
	Op   Op
	// PreMultiplies says that this rank's input to a Sum of floats is multiplied by Factor first.
	// It is set only with [CapPreMultiply].
	PreMultiplies bool

	rewritten bool
	asked     Operation

	// Peer is the root, or the other end of a Send or Recv.
	Peer int
	// Count is the number of elements in the smaller of the two buffers; for
	// AllToAll, in the block for each rank.
	Count      int
	Send, Recv device.Span
	// SendParts and RecvParts have one entry for each rank, in an AllToAllV.
	SendParts, RecvParts []Part
	Factor               float64
}

// Operation is what a call does, apart from its buffers and ranks.
type Operation struct {
	Kind Kind
	Type DataType
	Op   Op
}

// Asked returns the operation as the program has named it. A library that compares calls compares this.
func (c *Call) Asked() Operation {
	if c.rewritten {
		return c.asked
	}
	return Operation{c.Kind, c.Type, c.Op}
}

// Rewrite is for package ccl, which replaces an operation by one that more libraries have.
func (c *Call) Rewrite(to Operation) {
	c.asked, c.rewritten = c.Asked(), true
	c.Kind = to.Kind
	c.Type, c.Op = to.Type, to.Op
}

// Part is a range of a buffer, in elements.
type Part struct{ Offset, Count int }

// Kind names an operation.
type Kind uint8

// The operations. Split and WindowRegister are only ever announced. A driver sees
// AllGatherV as a Broadcast from each rank in turn, and ReduceScatterV as a Reduce to each.
const (
	AllReduce Kind = iota
	Reduce
	ReduceScatter
	Broadcast
	AllGather
	Gather
	Scatter
	AllToAll
	AllToAllV
	Send
	Recv
	Barrier
	Split
	WindowRegister
	AllGatherV
	ReduceScatterV
)

var kindNames = [...]string{
	"AllReduce", "Reduce", "ReduceScatter", "Broadcast", "AllGather", "Gather", "Scatter",
	"AllToAll", "AllToAllV", "Send", "Recv", "Barrier", "Split", "WindowRegister", "AllGatherV", "ReduceScatterV",
}

func (k Kind) String() string { return name(kindNames[:], "Kind", uint8(k)) }

// Reduces reports whether the operation has an operator.
func (k Kind) Reduces() bool { return k <= ReduceScatter || k == ReduceScatterV }

// Rooted reports whether the operation has a root.
func (k Kind) Rooted() bool { return k == Reduce || k == Broadcast || k == Gather || k == Scatter }

// DataType is the type of the elements. Up to the 8-bit floats, the numbers are those of NCCL and MCCL.
type DataType uint8

// The data types.
const (
	Int8 DataType = iota
	Uint8
	Int32
	Uint32
	Int64
	Uint64
	Float16
	Float32
	Float64
	BFloat16
	// The 8-bit floats can be reduced only with [CapFP8]. A driver sees them only in
	// reductions: elsewhere it is given Uint8.
	Float8E4M3
	Float8E5M2
	// Int16 can be reduced only with [CapInt16]. Elsewhere a driver is given Float16, whose bits it must keep.
	Int16
	// Bool is a byte that is 0 or 1. A driver is given Uint8, and Max, Min or BitXor.
	Bool
)

var (
	typeNames = [...]string{"int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16", "f8e4m3", "f8e5m2", "int16", "bool"}
	typeSizes = [len(typeNames)]int{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1, 2, 1}
)

func (t DataType) String() string { return name(typeNames[:], "DataType", uint8(t)) }

// Size returns the bytes in one element, or 0 if t is no data type.
func (t DataType) Size() int {
	if int(t) >= len(typeSizes) {
		return 0
	}
	return typeSizes[t]
}

// IsFloat reports whether t is a floating-point type.
func (t DataType) IsFloat() bool { return t >= Float16 && t <= Float8E5M2 }

// Op is the operator of a reduction. Up to Avg, the numbers are those of NCCL and MCCL.
type Op uint8

// The operators. Integer sums and products wrap around. Avg is the sum divided by the
// number of ranks, for integers towards zero; that sum may be beyond the type's range.
const (
	Sum Op = iota
	Prod
	Max
	Min
	Avg
	// The bitwise operators are for integers, and need [CapBitwise].
	BitAnd
	BitOr
	BitXor
	// PreMultipliedSum is only ever in [Call.Asked], for a library whose calls package ccl compares.
	PreMultipliedSum
)

var opNames = [...]string{"sum", "prod", "max", "min", "avg", "and", "or", "xor", "pre-multiplied sum"}

func (op Op) String() string { return name(opNames[:], "Op", uint8(op)) }

func name(names []string, typeName string, value uint8) string {
	if int(value) >= len(names) {
		return fmt.Sprintf("%s(%d)", typeName, value)
	}
	return names[value]
}
