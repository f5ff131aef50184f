//go:build cgo

package gpuccl

// #include "calls.h"
import "C"

import (
	"context"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/average"
)

// widens reports whether the call is an average that the library would take from a wrapped sum.
func (p *planner) widens(call *driver.Call) bool { return average.OfIntegers(call) && p.ranks > 1 }

// averageWide queues a whole integer average. The event keeps other streams out of the stage meanwhile.
func (c *comm) averageWide(ctx context.Context, call *driver.Call, stream devicedriver.Stream) error {
	if err := c.openQueue(stream); err != nil {
		return err
	}
	for piece := range average.Pieces(c.planner.stage, *call, c.planner.rank, 0, call.Send.Len()/call.Type.Size()) {
		if err := c.averagePiece(ctx, piece, stream); err != nil {
			return err
		}
	}
	return c.cc.gpu.RecordEvent(c.event, stream)
}

func (c *comm) averagePiece(ctx context.Context, p average.Piece, stream devicedriver.Stream) error {
	gpu, ranks := c.cc.gpu, c.planner.ranks
	if err := gpu.Copy(pointerTo(p.Staged), pointerTo(p.Input), p.Input.Len(), stream); err != nil {
		return err
	}
	if err := gpu.HostFunc(stream, p.Widen); err != nil {
		return err
	}
	sums := C.hy_address(p.Sum.Send.UnsafeAddress())
	step := C.hy_step{kind: C.HY_ALL_REDUCE, datatype: c.planner.typeOf(p.Sum.Type), op: c.planner.opOf(p.Sum.Op), send: sums, recv: sums, count: C.size_t(p.Sum.Count)}
	if err := c.launch(ctx, []C.hy_step{step}, stream); err != nil || p.Output.Len() == 0 {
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
