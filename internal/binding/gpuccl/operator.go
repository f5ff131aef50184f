//go:build cgo

package gpuccl

// #include "calls.h"
import "C"

import (
	"math"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/simd/float16"
)

// loneBlock is how many bytes NCCL gives each block of its kernel for one rank.
const loneBlock = 16 << 10

// addReduction completes the step of a call that reduces, and adds it.
func (p *planner) addReduction(call *driver.Call, step C.hy_step) {
	step.datatype, step.count = p.typeOf(call.Type), C.size_t(call.Count)
	switch {
	case call.PreMultiplies:
		step.op, step.scalar = C.HY_SCALED_SUM, encode(call.Factor, call.Type)
	case call.Op == driver.Avg && p.ranks == 1:
		// NCCL's own refuses 8-bit floats there, and before 2.29.7 leaves the last elements unwritten.
		step.op = p.opOf(driver.Sum)
	case p.scalesLate && call.Kind == driver.ReduceScatter && call.Op == driver.Avg:
		// The library's average might sum first, and so overflow. A scaled sum is what it computes everywhere else.
		step.op, step.scalar = C.HY_SCALED_SUM, encode(1/float64(p.ranks), call.Type)
	default:
		step.op = p.opOf(call.Op)
	}
	// A scaled sum of one rank has that fault too, but not in whole blocks or in less than one.
	if whole := call.Send.Len() &^ (loneBlock - 1); call.PreMultiplies && p.ranks == 1 && whole > 0 && whole < call.Send.Len() {
		head := step
		head.count = C.size_t(whole / call.Type.Size())
		p.groups[collectives] = append(p.groups[collectives], head)
		step.send, step.recv = step.send+C.hy_address(whole), step.recv+C.hy_address(whole)
		step.count -= head.count
	}
	p.groups[collectives] = append(p.groups[collectives], step)
}

// largestFactors is for the types of short range. The library takes a factor in the call's own type.
var largestFactors = map[driver.DataType]float64{driver.Float16: 65504, driver.Float8E4M3: 448, driver.Float8E5M2: 57344}

func (c *comm) checkFactor(call *driver.Call) error {
	switch largest, isShort := largestFactors[call.Type]; {
	case call.Type >= driver.Float8E4M3 && c.planner.ranks == 1:
		return errs.New(errs.ErrNotSupported, "%s does not pre-multiply %s on a communicator of one rank", c.library.title(), call.Type)
	case isShort && (math.Abs(call.Factor) > largest || math.IsNaN(call.Factor)):
		// The other ranks have factors of their own, and go ahead.
		c.Abort(errs.New(errs.ErrInvalidArgument, "the factor %g is beyond the range of %s, in which %s takes it", call.Factor, call.Type, c.library.title()))
		return c.Err()
	default:
		return nil
	}
}

func encode(value float64, t driver.DataType) C.uint64_t {
	switch t {
	case driver.Float8E4M3:
		return C.uint64_t(float16.Float8FromFloat64(value, 3))
	case driver.Float8E5M2:
		return C.uint64_t(float16.Float8FromFloat64(value, 2))
	case driver.Float16:
		return C.uint64_t(float16.FromFloat32(float32(value)))
	case driver.BFloat16:
		return C.uint64_t(float16.BrainFromFloat32(float32(value)))
	case driver.Float32:
		return C.uint64_t(math.Float32bits(float32(value)))
	default:
		return C.uint64_t(math.Float64bits(value))
	}
}
