//go:build cgo && (cuda || maca)

package gpuccl

// #include "calls.h"
import "C"

import (
	"context"
	"math"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/simd/float16"
	"github.com/halyard/halyard/internal/binding/average"
)

// widens reports whether the call is an average that the library would take from a wrapped sum.
func (p *planner) widens(call *driver.Call) bool { return average.OfIntegers(call) && p.ranks > 1 }

// operator returns the library's operator for a call that reduces.
func (p *planner) operator(call *driver.Call) C.int {
	switch {
	case call.Op == driver.Avg && p.ranks == 1:
		// NCCL's own refuses 8-bit floats there, and before 2.29.7 leaves the last elements unwritten.
		return C.int(driver.Sum)
	case p.needsScaledSum(call):
		return p.scaledSums[call.Type]
	default:
		return C.int(call.Op)
	}
}

// needsScaledSum reports whether the library's average might sum first, and so overflow.
// A scaled sum is what it computes everywhere else.
func (p *planner) needsScaledSum(call *driver.Call) bool {
	return p.scalesLate && call.Kind == driver.ReduceScatter && call.Op == driver.Avg && call.Type >= driver.Float16 && p.ranks > 1
}

// makeScaledSums makes the operators that the calls need. They are freed with the communicator.
func (c *comm) makeScaledSums(ctx context.Context, calls []driver.Call) error {
	p := &c.planner
	for i := range calls {
		dataType := calls[i].Type
		if !p.needsScaledSum(&calls[i]) || p.scaledSums[dataType] != 0 {
			continue
		}
		op, scalar := new(C.int), encode(1/float64(p.ranks), dataType)
		err := c.call(ctx, C.hy_queue{}, func(cc *C.hy_call_context) C.int {
			return C.hy_ccl_make_scaled_sum(cc, op, scalar, C.int(dataType), C.HY_CCL_SCALAR_ON_HOST, cc.comm)
		})
		if err != nil {
			return err
		}
		p.scaledSums[dataType] = *op
	}
	return nil
}

func encode(value float64, t driver.DataType) unsafe.Pointer {
	switch t {
	case driver.Float8E4M3:
		return unsafe.Pointer(new(float16.Float8FromFloat64(value, 3)))
	case driver.Float8E5M2:
		return unsafe.Pointer(new(float16.Float8FromFloat64(value, 2)))
	case driver.Float16:
		return unsafe.Pointer(new(float16.FromFloat32(float32(value))))
	case driver.BFloat16:
		return unsafe.Pointer(new(float16.BrainFromFloat32(float32(value))))
	case driver.Float32:
		return unsafe.Pointer(new(float32(value)))
	default:
		return unsafe.Pointer(new(math.Float64bits(value)))
	}
}

// averageWide queues a whole integer average. The event keeps other streams out of the stage meanwhile.
func (c *comm) averageWide(ctx context.Context, call *driver.Call, target C.hy_handle) error {
	gpu, stream := c.cc.gpu, devicedriver.Stream(target)
	if target == 0 {
		stream = devicedriver.DefaultStream
	}
	queue := c.nextQueue(target)
	if queue.follow != 0 {
		if err := gpu.WaitEvent(stream, devicedriver.Event(queue.follow)); err != nil {
			return err
		}
	}
	if queue.before != 0 {
		if err := gpu.RecordEvent(devicedriver.Event(queue.before), stream); err != nil {
			return err
		}
	}
	for piece := range average.Pieces(c.planner.stage, *call, c.planner.rank, 0, call.Send.Len()/call.Type.Size()) {
		if err := c.averagePiece(ctx, piece, stream, target); err != nil {
			return err
		}
	}
	return gpu.RecordEvent(c.event, stream)
}

func (c *comm) averagePiece(ctx context.Context, p average.Piece, stream devicedriver.Stream, target C.hy_handle) error {
	gpu, ranks := c.cc.gpu, c.planner.ranks
	if err := gpu.Copy(pointerTo(p.Staged), pointerTo(p.Input), p.Input.Len(), stream); err != nil {
		return err
	}
	if err := gpu.HostFunc(stream, p.Widen); err != nil {
		return err
	}
	sums := C.hy_address(p.Sum.Send.UnsafeAddress())
	step := C.hy_step{kind: C.HY_ALL_REDUCE, datatype: C.int(p.Sum.Type), op: C.int(p.Sum.Op), send: sums, recv: sums, count: C.size_t(p.Sum.Count)}
	if err := c.launch(ctx, []C.hy_step{step}, target); err != nil || p.Output.Len() == 0 {
		return err
	}
	if err := gpu.HostFunc(stream, func() { p.Narrow(ranks) }); err != nil {
		return err
	}
	return gpu.Copy(pointerTo(p.Output), pointerTo(p.Result), p.Output.Len(), stream)
}

func pointerTo(span device.Span) devicedriver.Pointer {
	return devicedriver.Pointer{Host: span.UnsafePointer(), Device: devicedriver.Address(span.UnsafeAddress())}
}
