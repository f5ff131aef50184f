package workload

import (
	"slices"

	"github.com/halyard/halyard/ccl"
)

// Types and Ops list every data type and operator, in the order of nccl-tests.
var (
	Types = []ccl.DataType{
		ccl.Int8, ccl.Uint8, ccl.Int32, ccl.Uint32, ccl.Int64, ccl.Uint64,
		ccl.Float16, ccl.Float32, ccl.Float64, ccl.BFloat16, ccl.Float8E4M3, ccl.Float8E5M2,
	}
	Ops = []ccl.Op{ccl.Sum, ccl.Prod, ccl.Max, ccl.Min, ccl.Avg}
)

// IsFP8 reports whether reducing the type needs [ccl.CapFP8].
func IsFP8(t ccl.DataType) bool { return t == ccl.Float8E4M3 || t == ccl.Float8E5M2 }

// TypesOn returns those of the types that the communicator has for this collective.
func (c Collective) TypesOn(comm *ccl.Comm, types []ccl.DataType) []ccl.DataType {
	if !c.reduces || comm.Supports(ccl.CapFP8).Supported {
		return types
	}
	return slices.DeleteFunc(slices.Clone(types), IsFP8)
}

// Operators returns the operators, or just one for a collective that ignores it.
func (c Collective) Operators(ops []ccl.Op) []ccl.Op {
	if c.reduces {
		return ops
	}
	return []ccl.Op{ccl.Sum}
}
