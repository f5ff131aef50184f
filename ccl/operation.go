package ccl

import (
	"cmp"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/cluster/recorder"
)

// checkOperation is for the types and operators that not every library has. It rewrites
// the call to those that all have, or else requires the capability.
func (c *Comm) checkOperation(call *driver.Call) error {
	to := call.Asked()
	switch {
	case call.PreMultiplies && (to.Op != Sum || !to.Type.IsFloat()):
		return invalid("PreMultiply needs a sum of floats, not %s of %s", to.Op, to.Type)
	case to.Op >= BitAnd && to.Type.IsFloat():
		return invalid("the bitwise operator %s is for integers and bool, not %s", to.Op, to.Type)
	case to.Op == Avg && to.Type == Bool:
		return invalid("bool has no average")
	case !to.Kind.Reduces() && to.Type == Int16:
		to.Type = Float16
	case !to.Kind.Reduces():
		to.Type = Uint8
	case to.Type == Bool:
		to.Type, to.Op = Uint8, boolOps[to.Op]
	case call.PreMultiplies && c.checks == recorder.ChecksNothing:
		// NCCL picks its algorithm by the operator, so ranks without a factor must be found out.
		call.Op = driver.PreMultipliedSum
	}
	call.Rewrite(to)
	var typeErr, opErr error
	if to.Type == Int16 {
		typeErr = c.require(CapInt16)
	} else if to.Type >= Float8E4M3 {
		typeErr = c.require(CapFP8)
	}
	if to.Op >= BitAnd {
		opErr = c.require(CapBitwise)
	} else if call.PreMultiplies {
		opErr = c.require(CapPreMultiply)
	}
	return cmp.Or(typeErr, opErr)
}

// boolOps has the operator that gives the same result on bytes that are 0 or 1.
var boolOps = [...]Op{Sum: Max, Max: Max, BitOr: Max, Prod: Min, Min: Min, BitAnd: Min, BitXor: BitXor}
