package ccl

import "github.com/halyard/halyard/ccl/driver"

type (
	// DataType is the type of a collective's elements.
	DataType = driver.DataType
	// Op is the operator of a reduction.
	Op = driver.Op
	// Part is a range of a buffer, in elements.
	Part = driver.Part
	// WindowOptions tunes a window. The zero value asks for a symmetric one.
	WindowOptions = driver.WindowOptions
	// Route says how a communicator's data reaches a rank, and why.
	Route = driver.Route
)

// The data types.
const (
	Int8     = driver.Int8
	Uint8    = driver.Uint8
	Int32    = driver.Int32
	Uint32   = driver.Uint32
	Int64    = driver.Int64
	Uint64   = driver.Uint64
	Float16  = driver.Float16
	Float32  = driver.Float32
	Float64  = driver.Float64
	BFloat16 = driver.BFloat16
	// The 8-bit floats can be moved by every library, and reduced with [CapFP8].
	Float8E4M3 = driver.Float8E4M3
	Float8E5M2 = driver.Float8E5M2
	// Int16 can be moved by every library, and reduced with [CapInt16].
	Int16 = driver.Int16
	// Bool is a byte that is 0 or 1. Sum and Max are OR, Prod and Min are AND, and it has no Avg.
	Bool = driver.Bool
)

// The operators. Integer sums and products wrap around. Avg is the sum divided by the
// number of ranks, for integers towards zero; that sum may be beyond the type's range.
const (
	Sum  = driver.Sum
	Prod = driver.Prod
	Max  = driver.Max
	Min  = driver.Min
	Avg  = driver.Avg
	// The bitwise operators are for integers and Bool. They need [CapBitwise], but for BitAnd and BitOr of Bool.
	BitAnd = driver.BitAnd
	BitOr  = driver.BitOr
	BitXor = driver.BitXor
)

// The capabilities of a collective library.
const (
	CapMemAlloc       = driver.CapMemAlloc
	CapRegister       = driver.CapRegister
	CapWindowRegister = driver.CapWindowRegister
	CapFP8            = driver.CapFP8
	CapInt16          = driver.CapInt16
	CapBitwise        = driver.CapBitwise
	CapPreMultiply    = driver.CapPreMultiply
	CapGraphs         = driver.CapGraphs
	CapSafeAbort      = driver.CapSafeAbort
)
