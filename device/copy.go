package device

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
)

// Copy copies src to dst and returns when that is done. They must be equally long
// and not overlap; each may be host or device memory. It is not ordered with any stream.
func (d *Device) Copy(dst, src Span) error { return d.copy(&d.life, dst, src) }

func (d *Device) copy(owner *lifetime.Handle, dst, src Span) error {
	return d.wrap("Copy", d.now(owner, dst, src, func(to, from driver.Pointer) error {
		if err := checkCopy(&dst, &src); err != nil || dst.size == 0 {
			return err
		}
		return d.copyPiece(driver.Piece{Dst: to, Src: from, Size: dst.size}, driver.NoStream)
	}))
}

// Fill sets every byte of dst and returns when that is done. It refuses a multicast span.
func (d *Device) Fill(dst Span, value byte) error {
	if dst.isMulticast() {
		return d.wrap("Fill", errCopyOnly)
	}
	return d.wrap("Fill", d.now(&d.life, dst, Span{}, func(to, _ driver.Pointer) error {
		if dst.size == 0 {
			return nil
		}
		return d.drv.Fill(to, value, dst.size, driver.NoStream)
	}))
}

// now runs call while both spans are held, and the owner: the device or a workspace.
func (d *Device) now(owner *lifetime.Handle, dst, src Span, call func(to, from driver.Pointer) error) error {
	if err := owner.Hold(); err != nil {
		return err
	}
	defer owner.Release()
	spans := [...]Span{dst, src}
	if err := hold(spans[:]); err != nil {
		return err
	}
	defer release(spans[:])
	to, dstErr := dst.pointerFor(d)
	from, srcErr := src.pointerFor(d)
	if err := cmp.Or(d.Err(), dstErr, srcErr); err != nil {
		return err
	}
	return d.checked(call(to, from))
}

func checkCopy(dst, src *Span) error {
	if dst.size != src.size {
		return invalid("the destination has %d bytes and the source %d", dst.size, src.size)
	}
	if src.isMulticast() {
		return errWriteOnly
	}
	if dst.isDeviceOnly() && src.at.Host != nil || src.isDeviceOnly() && dst.at.Host != nil {
		return errs.New(errs.ErrNotSupported, "the device cannot copy between the host and another process's IPC memory; copy through device memory")
	}
	if dst.Overlaps(*src) {
		return invalid("the destination and the source overlap")
	}
	return nil
}

// Copy queues a copy; see [Device.Copy]. With host memory that is neither pinned nor
// registered, a GPU's driver may block until the stream has come that far.
func (s *Stream) Copy(dst, src Span) error {
	// Written out, without enqueue: this is the call that is made most.
	s.queue.Lock()
	work, err := s.begin()
	switch {
	case err != nil:
	case dst.size == src.size && dst.size > 0 && s.readmit(work, dst.owner) && s.readmit(work, src.owner) &&
		!overlap(uintptr(dst.at.Device), dst.size, uintptr(src.at.Device), src.size):
		err = s.device.checked(s.device.drv.Copy(dst.at, src.at, dst.size, s.handle))
	default:
		err = s.copyChecked(work, dst, src)
	}
	s.queue.Unlock()
	return s.device.wrap("Copy", err)
}

func (s *Stream) copyChecked(work uint64, dst, src Span) error {
	var piece driver.Piece
	if err := s.admitCopy(work, &dst, &src, &piece); err != nil || piece.Size == 0 {
		return err
	}
	return s.device.checked(s.device.copyPiece(piece, s.handle))
}

func (s *Stream) admitCopy(work uint64, dst, src *Span, piece *driver.Piece) (err error) {
	piece.Dst, err = s.admit(work, dst)
	if err != nil {
		return err
	}
	piece.Src, err = s.admit(work, src)
	if err != nil {
		return err
	}
	if s.capture != nil && piece.Dst.Host != nil && piece.Src.Host != nil {
		piece.Dst.Host, piece.Src.Host = nil, nil // the device copies, since the CPU would need a host function
	}
	piece.Size = dst.size
	return checkCopy(dst, src)
}

// Fill queues a fill; see [Device.Fill].
func (s *Stream) Fill(dst Span, value byte) error {
	if dst.isMulticast() {
		return s.device.wrap("Fill", errCopyOnly)
	}
	return s.device.wrap("Fill", s.enqueue(func(work uint64) error {
		to, err := s.admit(work, &dst)
		if err != nil || dst.size == 0 {
			return err
		}
		if s.capture != nil {
			to.Host = nil // as in a copy
		}
		return s.device.drv.Fill(to, value, dst.size, s.handle)
	}))
}

// Piece is one copy of a batch.
type Piece struct{ Dst, Src Span }

// CopyBatch queues many copies, with [CapBatchCopy] in one call of the driver. They
// may run in any order, so none may use what another writes. If a piece is refused,
// none is queued. The slice may be reused as soon as it returns.
func (s *Stream) CopyBatch(pieces []Piece) error {
	return s.device.wrap("CopyBatch", s.enqueue(func(work uint64) error {
		defer func() { s.pieces = slices.Delete(s.pieces, 0, len(s.pieces)) }()
		for i := range pieces {
			var piece driver.Piece
			if err := s.admitCopy(work, &pieces[i].Dst, &pieces[i].Src, &piece); err != nil {
				return fmt.Errorf("piece %d: %w", i, err)
			}
			s.pieces = s.device.appendPiece(s.pieces, piece)
		}
		if s.device.batcher != nil && len(s.pieces) > 0 && s.capture == nil { // CUDA captures no batch
			return s.device.batcher.CopyBatch(s.pieces, s.handle)
		}
		return s.device.copyEach(s.pieces, s.handle)
	}))
}

func (d *Device) copyEach(pieces []driver.Piece, on driver.Stream) error {
	for _, piece := range pieces {
		if err := d.drv.Copy(piece.Dst, piece.Src, piece.Size, on); err != nil {
			return err
		}
	}
	return nil
}
