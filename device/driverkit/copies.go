package driverkit

import (
	"cmp"
	"errors"
	"runtime"
	"sync"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/simd"
)

// Direction says which ends of a copy are on the device.
type Direction int

// The directions, as most vendors number them.
const (
	withinHost Direction = iota
	ToDevice
	FromDevice
	WithinDevices
)

func directionOf(dst, src driver.Pointer) (direction Direction) {
	if dst.Host == nil {
		direction |= ToDevice
	}
	if src.Host == nil {
		direction |= FromDevice
	}
	return direction
}

// address prefers the host's, which is the same for every device.
func address(p driver.Pointer) uintptr { return cmp.Or(uintptr(p.Host), uintptr(p.Device)) }

// Batch is copies in one direction, ToDevice or FromDevice, in the arrays that vendors take.
type Batch struct {
	Direction         Direction
	Count             int
	Dsts, Srcs, Sizes [512]uintptr
}

// Queue is a device's calls that put copies on a stream. They are never given [driver.NoStream].
type Queue interface {
	// QueueCopy must read host memory in the stream's order.
	QueueCopy(dst, src uintptr, size int, direction Direction, s driver.Stream) error
	// QueueBatch may refuse, with ErrInvalidArgument, memory that QueueCopy takes, such as a peer's.
	QueueBatch(b *Batch, s driver.Stream) error
	QueueFill(dst driver.Address, value byte, size int, s driver.Stream) error
	HostFunc(s driver.Stream, fn func()) error
	// Synchronize blocks until the stream's work has ended.
	Synchronize(s driver.Stream) error
}

// Copies gives a device that embeds it all the copies and fills of package driver. The CPU
// makes those within the host.
type Copies struct {
	Queue Queue
	// SyncStream runs the work that blocks.
	SyncStream driver.Stream
}

// Copy implements [driver.Device].
func (c *Copies) Copy(dst, src driver.Pointer, size int, s driver.Stream) error {
	direction := directionOf(dst, src)
	if direction == withinHost {
		return c.onCPU(s, func() { simd.Copy(dst.Host, src.Host, size, false) })
	}
	err := c.finish(s, c.Queue.QueueCopy(address(dst), address(src), size, direction, cmp.Or(s, c.SyncStream)))
	runtime.KeepAlive(dst.Host)
	runtime.KeepAlive(src.Host)
	return err
}

// Fill implements [driver.Device].
func (c *Copies) Fill(dst driver.Pointer, value byte, size int, s driver.Stream) error {
	if dst.Host != nil {
		return c.onCPU(s, func() { simd.Fill(dst.Host, value, size) })
	}
	return c.finish(s, c.Queue.QueueFill(dst.Device, value, size, cmp.Or(s, c.SyncStream)))
}

func (c *Copies) onCPU(s driver.Stream, fn func()) error {
	if s != driver.NoStream {
		return c.Queue.HostFunc(s, fn)
	}
	fn()
	return nil
}

// finish waits for blocking work. It does so again if that fails, since the caller is about to have its memory back.
func (c *Copies) finish(s driver.Stream, queueing error) error {
	if s != driver.NoStream || queueing != nil {
		return queueing
	}
	err := c.Queue.Synchronize(c.SyncStream)
	if err != nil {
		_ = c.Queue.Synchronize(c.SyncStream) // the first failure stands
	}
	return err
}

var batches = sync.Pool{New: func() any { return new(Batch) }}

// CopyBatch implements [driver.BatchCopier], with one batch for each run of pieces to the device or from it.
func (c *Copies) CopyBatch(pieces []driver.Piece, s driver.Stream) (err error) {
	b := batches.Get().(*Batch)
	defer batches.Put(b)
	for ; len(pieces) > 0 && err == nil; pieces = pieces[b.Count:] {
		first := pieces[0]
		b.Direction, b.Count = directionOf(first.Dst, first.Src), 0
		if b.Direction != ToDevice && b.Direction != FromDevice {
			b.Count, err = 1, c.Copy(first.Dst, first.Src, first.Size, s)
			continue
		}
		for i, p := range pieces[:min(len(pieces), len(b.Sizes))] {
			if directionOf(p.Dst, p.Src) != b.Direction {
				break
			}
			b.Dsts[i], b.Srcs[i], b.Sizes[i] = address(p.Dst), address(p.Src), uintptr(p.Size)
			b.Count++
		}
		err = c.queueBatch(b, s)
	}
	return err
}

// queueBatch may repeat some copies, which is harmless, since none uses what another writes.
func (c *Copies) queueBatch(b *Batch, s driver.Stream) error {
	if err := c.Queue.QueueBatch(b, s); !errors.Is(err, errs.ErrInvalidArgument) {
		return err
	}
	for i := range b.Count {
		if err := c.Queue.QueueCopy(b.Dsts[i], b.Srcs[i], int(b.Sizes[i]), b.Direction, s); err != nil {
			return err
		}
	}
	return nil
}

// CopyBatchNow implements [driver.BlockingBatchCopier].
func (c *Copies) CopyBatchNow(pieces []driver.Piece) error {
	err := cmp.Or(c.CopyBatch(pieces, c.SyncStream), c.finish(driver.NoStream, nil))
	runtime.KeepAlive(pieces)
	return err
}
