package ccl

import (
	"context"
	"errors"
	"slices"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/sys"
)

const (
	stageAlignment = 256
	// keptStage is the size of the stage that is kept between calls. A larger one is
	// made for its call alone.
	keptStage = 1 << 20
)

// needsStage reports whether a checked span is host memory that the device cannot reach.
func (c *Comm) needsStage(span device.Span) bool {
	return span.UnsafePointer() != nil && c.device.Reaches(span) != nil
}

// runStaged runs the calls with device memory in place of such spans. So the library
// never sees a Go slice, which it might still write to after a cancelled call.
func (c *Comm) runStaged(ctx context.Context, calls []driver.Call) error {
	if err := c.drv.Err(); err != nil {
		return err
	}
	staged := slices.Clone(calls)
	var spans []*device.Span
	size := 0
	for i := range staged {
		for _, span := range [...]*device.Span{&staged[i].Send, &staged[i].Recv} {
			if c.needsStage(*span) {
				spans, size = append(spans, span), size+sys.RoundUp(span.Len(), stageAlignment)
			}
		}
	}
	stage, err := c.takeStage(size)
	if err == nil {
		offset := 0
		for _, span := range spans {
			*span = stage.Span().Slice(offset, span.Len())
			offset += sys.RoundUp(span.Len(), stageAlignment)
		}
		err = c.runThrough(ctx, calls, staged)
	}
	if err != nil {
		c.Abort(err) // the other ranks expect the call
		if stage != nil {
			c.busyStages.Store(stage, nil)
		}
		return err
	}
	return c.returnStage(stage)
}

func (c *Comm) runThrough(ctx context.Context, calls, staged []driver.Call) error {
	for i, call := range calls {
		if c.needsStage(call.Send) {
			if err := c.workspace.Copy(staged[i].Send, call.Send); err != nil {
				return err
			}
		}
	}
	if err := c.drv.Run(ctx, staged, nil); err != nil {
		return err
	}
	for i, call := range calls {
		if !c.needsStage(call.Recv) {
			continue
		}
		size, parts := call.Type.Size(), call.RecvParts
		if call.Kind != driver.AllToAllV {
			parts = []Part{{Count: call.Recv.Len() / size}}
		}
		for _, p := range parts {
			if err := c.workspace.Copy(call.Recv.Slice(p.Offset*size, p.Count*size), staged[i].Recv.Slice(p.Offset*size, p.Count*size)); err != nil {
				return err
			}
		}
	}
	return nil
}

func (c *Comm) takeStage(size int) (*device.Buffer, error) {
	if size <= keptStage {
		if stage := c.stage.Swap(nil); stage != nil {
			return stage, nil
		}
	}
	return c.workspace.Alloc(device.DeviceMemory, max(size, keptStage))
}

func (c *Comm) returnStage(stage *device.Buffer) error {
	if stage.Span().Len() == keptStage && c.stage.CompareAndSwap(nil, stage) {
		return nil
	}
	return stage.Close()
}

func (c *Comm) freeStage() (err error) {
	for stage := range c.busyStages.Range {
		err = errors.Join(err, stage.(*device.Buffer).Close())
	}
	if stage := c.stage.Load(); stage != nil {
		err = errors.Join(err, stage.Close())
	}
	return err
}
