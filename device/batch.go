package device

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

// Batch gathers copies and makes them together. It reuses its storage from one use to the
// next, and serves one goroutine at a time. The zero Batch is ready.
type Batch struct {
	device *Device
	pieces []driver.Piece
	added  int // a copy may take several pieces, or none
	held   []Span
	err    error
}

// Add notes a copy, for the device to make; see [Device.Copy]. Copies may run in any
// order, so none may use what another writes. Their memory is held until Run, which
// also reports a copy that was refused.
func (b *Batch) Add(d *Device, dst, src Span) {
	if d != b.device {
		err := b.Run()
		b.err, b.device = err, d
	}
	if b.err != nil {
		return
	}
	if d == nil {
		b.err = errs.Wrap("Batch", "", invalid("the device is nil"))
	} else if err := b.admit(dst, src); err != nil {
		b.err = d.wrap("Batch", fmt.Errorf("piece %d: %w", b.added, err))
	}
	b.added++
}

func (b *Batch) admit(dst, src Span) error {
	if err := cmp.Or(b.hold(dst), b.hold(src)); err != nil {
		return err
	}
	to, dstErr := dst.pointerFor(b.device)
	from, srcErr := src.pointerFor(b.device)
	if err := cmp.Or(dstErr, srcErr, checkCopy(&dst, &src)); err != nil || dst.size == 0 {
		return err
	}
	b.pieces = b.device.appendPiece(b.pieces, driver.Piece{Dst: to, Src: from, Size: dst.size})
	return nil
}

// hold skips an owner that the previous piece holds already, which is the usual case.
func (b *Batch) hold(span Span) error {
	for _, held := range b.held[max(len(b.held)-2, 0):] {
		if held.owner == span.owner {
			return nil
		}
	}
	err := span.Hold()
	if err == nil {
		b.held = append(b.held, span)
	}
	return err
}

// Run makes the copies, returns when they are done, and empties the batch. On a GPU it
// takes two calls of the driver for each run of copies by one device.
func (b *Batch) Run() error {
	err := b.err
	if err == nil && len(b.pieces) > 0 {
		err = b.device.wrap("Batch", b.device.copyAll(b.pieces))
	}
	release(b.held)
	*b = Batch{pieces: slices.Delete(b.pieces, 0, len(b.pieces)), held: slices.Delete(b.held, 0, len(b.held))}
	return err
}

func (d *Device) copyAll(pieces []driver.Piece) error {
	return d.now(&d.life, Span{}, Span{}, func(_, _ driver.Pointer) error {
		if batcher, ok := d.batcher.(driver.BlockingBatchCopier); ok {
			return batcher.CopyBatchNow(pieces)
		}
		return d.copyEach(pieces, driver.NoStream)
	})
}
