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
	// Peer is the root, or the other end of a Send or Recv.
	Peer int
	// Count is the number of elements in the smaller of the two buffers; for
	// AllToAll, in the block for each rank.
	Count      int
	Send, Recv device.Span
	// SendParts and RecvParts have one entry for each rank, in an AllToAllV.
	SendParts, RecvParts []Part
}

// Part is a range of a buffer, in elements.
type Part struct{ Offset, Count int }

// Kind names an operation.
type Kind uint8

// The operations. Split and WindowRegister are only ever announced.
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
)

var kindNames = [...]string{
	"AllReduce", "Reduce", "ReduceScatter", "Broadcast", "AllGather", "Gather", "Scatter",
	"AllToAll", "AllToAllV", "Send", "Recv", "Barrier", "Split", "WindowRegister",
}

func (k Kind) String() string { return name(kindNames[:], "Kind", uint8(k)) }

// Reduces reports whether the operation has an operator.
func (k Kind) Reduces() bool { return k == AllReduce || k == Reduce || k == ReduceScatter }

// Rooted reports whether the operation has a root.
func (k Kind) Rooted() bool { return k == Reduce || k == Broadcast || k == Gather || k == Scatter }

// DataType is the type of the elements. The numbers are those of NCCL and MCCL.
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
)

var (
	typeNames = [...]string{"int8", "uint8", "int32", "uint32", "int64", "uint64", "float16", "float32", "float64", "bfloat16", "f8e4m3", "f8e5m2"}
	typeSizes = [len(typeNames)]int{1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1}
)

func (t DataType) String() string { return name(typeNames[:], "DataType", uint8(t)) }

// Size returns the bytes in one element, or 0 if t is no data type.
func (t DataType) Size() int {
	if int(t) >= len(typeSizes) {
		return 0
	}
	return typeSizes[t]
}

// Op is the operator of a reduction. The numbers are those of NCCL and MCCL.
type Op uint8

// The operators. Integer sums and products wrap around. Avg is the sum divided by the
// number of ranks, for integers towards zero; that sum may be beyond the type's range.
const (
	Sum Op = iota
	Prod
	Max
	Min
	Avg
)

var opNames = [...]string{"sum", "prod", "max", "min", "avg"}

func (op Op) String() string { return name(opNames[:], "Op", uint8(op)) }

func name(names []string, typeName string, value uint8) string {
	if int(value) >= len(names) {
		return fmt.Sprintf("%s(%d)", typeName, value)
	}
	return names[value]
}
