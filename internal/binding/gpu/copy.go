//go:build cgo

package gpu

// #include "calls.h"
import "C"

import (
	"cmp"
	"runtime"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/simd"
)

// address prefers the host's address, which is the same for every device.
func address(p driver.Pointer) C.hy_address {
	if p.Host != nil {
		return C.hy_address(uintptr(p.Host))
	}
	return C.hy_address(p.Device)
}

// direction is for a copy of which one end at most is on the host.
func (d *device) direction(dst, src driver.Pointer) C.int {
	switch {
	case src.Host != nil:
		return C.int(d.HostToDevice)
	case dst.Host != nil:
		return C.int(d.DeviceToHost)
	default:
		return C.int(d.DeviceToDevice)
	}
}

// onCPU reports whether the CPU makes the copy. A driver may block the caller for one between host addresses.
func onCPU(dst, src driver.Pointer) bool { return dst.Host != nil && src.Host != nil }

// mayReadEarly reports whether a plain copy might miss what earlier work writes to its
// source, which it may take at once if that is pageable. Copies on syncStream are not ordered.
func (d *device) mayReadEarly(src driver.Pointer, s driver.Stream) bool {
	return src.Device == 0 && s != d.syncStream
}

// mayNeedTranslation reports whether the memory may be registered, with a host address that the device cannot use.
func (d *device) mayNeedTranslation(p driver.Pointer) bool {
	return !d.usesHostPointers && address(p) != C.hy_address(p.Device)
}

func (d *device) Copy(dst, src driver.Pointer, size int, s driver.Stream) error {
	switch {
	case onCPU(dst, src):
		return d.copyOnCPU(dst.Host, src.Host, size, s)
	case s == driver.NoStream:
		err := d.finishAfter(d.Copy(dst, src, size, d.syncStream))
		runtime.KeepAlive(dst.Host)
		runtime.KeepAlive(src.Host)
		return err
	case d.mayReadEarly(src, s):
		return d.CopyBatch([]driver.Piece{{Dst: dst, Src: src, Size: size}}, s)
	case d.api.copy != nil:
		return d.check("copy", C.hy_copy(d.caller, address(dst), address(src), C.size_t(size), handle(s)))
	default:
		return d.check("copy_by_kind", C.hy_copy_by_kind(d.caller, address(dst), address(src), C.size_t(size), d.direction(dst, src), handle(s)))
	}
}

func (d *device) copyOnCPU(dst, src unsafe.Pointer, size int, s driver.Stream) error {
	return d.runOnCPU(s, func() { simd.Copy(dst, src, size, false) })
}

func (d *device) runOnCPU(s driver.Stream, fn func()) error {
	if s != driver.NoStream {
		return d.HostFunc(s, fn)
	}
	fn()
	return nil
}

func (d *device) Fill(dst driver.Pointer, value byte, size int, s driver.Stream) error {
	switch {
	case dst.Host != nil:
		return d.runOnCPU(s, func() { simd.Fill(dst.Host, value, size) })
	case s == driver.NoStream:
		return cmp.Or(d.Fill(dst, value, size, d.syncStream), d.finish()) // a part may be queued after a failure too
	case d.api.fill != nil:
		return d.check("fill", C.hy_fill(d.caller, address(dst), C.uchar(value), C.size_t(size), handle(s)))
	default:
		return d.fillByInt(dst.Device, value, size, s)
	}
}

// fillByInt goes one mapping at a time if the driver refuses a fill over several, as HIP 6.2 does.
func (d *device) fillByInt(at driver.Address, value byte, size int, s driver.Stream) error {
	code := C.hy_fill_int(d.caller, C.hy_address(at), C.int(value), C.size_t(size), handle(s))
	if int(code) == d.InvalidValue {
		base, length, err := d.MappingAt(at)
		if head := length - int(at-base); err == nil && 0 < head && head < size {
			if err := d.fillByInt(at, value, head, s); err != nil {
				return err
			}
			return d.fillByInt(at+driver.Address(head), value, size-head, s)
		}
	}
	return d.check("fill_int", code)
}

func (d *device) finishAfter(queueing error) error {
	if queueing != nil {
		return queueing
	}
	return d.finish()
}

// finish waits a second time if the first fails. Unless the device is lost, the work may
// still be running then, on memory that the caller is about to have back.
func (d *device) finish() error {
	err := d.check("synchronize_stream", C.hy_synchronize_stream(d.caller, handle(d.syncStream)))
	if err != nil {
		C.hy_synchronize_stream(d.caller, handle(d.syncStream))
	}
	return err
}

// batch is pieces in the parallel arrays that the driver takes.
type batch struct {
	dsts, srcs []C.hy_address
	sizes      []C.size_t
	directions []C.int
}

func (d *device) CopyBatch(pieces []driver.Piece, s driver.Stream) error {
	b, reused := d.batches.Get().(*batch)
	if !reused {
		b = new(batch)
	}
	defer d.batches.Put(b)
	*b = batch{b.dsts[:0], b.srcs[:0], b.sizes[:0], b.directions[:0]}
	var byCPU []driver.Piece
	var hazards C.int
	for _, p := range pieces {
		if onCPU(p.Dst, p.Src) {
			byCPU = append(byCPU, p)
			continue
		}
		if d.mayReadEarly(p.Src, s) {
			hazards |= C.HY_FROM_SLICES
		}
		if d.mayNeedTranslation(p.Dst) || d.mayNeedTranslation(p.Src) {
			hazards |= C.HY_UNTRANSLATED
		}
		b.dsts, b.srcs = append(b.dsts, address(p.Dst)), append(b.srcs, address(p.Src))
		b.sizes, b.directions = append(b.sizes, C.size_t(p.Size)), append(b.directions, d.direction(p.Dst, p.Src))
	}
	if byCPU != nil {
		if err := d.HostFunc(s, copyAll(byCPU)); err != nil || len(b.sizes) == 0 {
			return err
		}
	}
	return d.check("a batch of copies", C.hy_copy_batch(d.caller, &b.dsts[0], &b.srcs[0], &b.sizes[0], &b.directions[0], C.size_t(len(b.sizes)), hazards, handle(s)))
}

// CopyBatchNow waits after a failure too, since some of the pieces may have been queued.
func (d *device) CopyBatchNow(pieces []driver.Piece) error {
	return cmp.Or(d.CopyBatch(pieces, d.syncStream), d.finish())
}

func copyAll(pieces []driver.Piece) func() {
	return func() {
		for _, p := range pieces {
			simd.Copy(p.Dst.Host, p.Src.Host, p.Size, false)
		}
	}
}
