package device

import (
	"errors"
	"math"
	"runtime"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/sys"
)

// maxSize is beyond any address space, and keeps sums and roundings from overflowing.
const maxSize = 1 << 56

// Buffer owns a range of memory.
type Buffer struct{ region region }

// Span returns the whole buffer.
func (b *Buffer) Span() Span { return b.region.span() }

// OnRelease has the buffer call release when it is closed, idle and no longer
// borrowed, before its memory goes. If release fails, so does Close, which may be
// tried again. Call OnRelease before the buffer is shared with other goroutines.
func (b *Buffer) OnRelease(release func() error) {
	if release != nil {
		b.region.life.Defer(release)
	}
}

// Close frees the memory, once the work queued on it has finished.
func (b *Buffer) Close() error { return b.region.close() }

// newBuffer makes a buffer whose region steps gives its address and size.
func (d *Device) newBuffer(op string, kind MemoryKind, steps func(*region) error) (*Buffer, error) {
	b := &Buffer{}
	return made(d, op, b, b.region.build(d, &d.life, "buffer", kind, func() error { return steps(&b.region) }))
}

// Alloc allocates size bytes of that kind. Their content is undefined. A size of 0 gives a buffer with an empty span.
func (d *Device) Alloc(kind MemoryKind, size int) (*Buffer, error) {
	return d.alloc(&d.life, kind, size)
}

func (d *Device) alloc(parent *lifetime.Handle, kind MemoryKind, size int) (*Buffer, error) {
	b := &Buffer{}
	r := &b.region
	return made(d, "Alloc", b, r.build(d, parent, "buffer", kind, func() (err error) {
		if err := d.checkMemory(kind, size); err != nil {
			return err
		}
		if kind == HostMemory {
			return invalid("ordinary host memory is not allocated here; use a Go slice, or pinned memory")
		}
		if size == 0 {
			return nil
		}
		r.size = size
		if kind == ShareableMemory {
			return d.allocShareable(r)
		}
		r.at, err = d.drv.Alloc(kind, size)
		if err == nil {
			r.life.Defer(func() error { return d.drv.Free(kind, r.at, size) })
		}
		return err
	}))
}

func (d *Device) allocShareable(r *region) error {
	size := sys.RoundUp(r.size, d.Granularity())
	memory, err := d.vmm.CreatePhysical(size)
	if err != nil {
		return err
	}
	r.life.Defer(func() error { return d.vmm.ReleasePhysical(memory) })
	return d.mapContiguous(r, size, d.Granularity(), physicalRange{memory, size})
}

func (d *Device) checkMemory(kind MemoryKind, size int) error {
	switch {
	case size < 0:
		return invalid("the size %d is negative", size)
	case size > maxSize:
		return errs.New(errs.ErrOutOfMemory, "%d bytes are more than any address space", size)
	case kind == DeviceMemory || kind == PinnedMemory || kind == HostMemory:
		return nil
	case kind == ManagedMemory:
		return d.require(CapManagedMemory)
	case kind == ShareableMemory:
		return d.require(CapVMM)
	default:
		return invalid("%s is not a kind of memory", kind)
	}
}

// WrapPointer makes a buffer of memory that something else allocated: on this
// device, such as a PyTorch tensor, or as [HostMemory] outside the Go heap. The
// memory must outlive the buffer, whose Close waits for queued work and frees nothing;
// [Buffer.OnRelease] can. With a size of 0, the address is ignored.
func (d *Device) WrapPointer(kind MemoryKind, address uintptr, size int) (*Buffer, error) {
	return d.newBuffer("WrapPointer", kind, func(r *region) error {
		if err := d.checkMemory(kind, size); err != nil || size == 0 {
			return err
		}
		if address == 0 || address > math.MaxUint64-uintptr(size) {
			return invalid("%#x is not the address of %d bytes", address, size)
		}
		r.at, r.size = d.pointerAt(driver.Address(address), kind), size
		return nil
	})
}

// CheckPointer returns an error of class [errs.ErrInvalidArgument] if the backend's driver knows of no
// allocation at the address, as with another vendor's memory. It returns nil if the driver cannot tell.
func (d *Device) CheckPointer(address uintptr) error {
	if err := d.life.Hold(); err != nil {
		return d.wrap("CheckPointer", err)
	}
	defer d.life.Release()
	finder, canTell := d.drv.(driver.RangeFinder)
	if !canTell || d.info.HostAccessible {
		return nil
	}
	_, _, err := finder.MappingAt(driver.Address(address))
	switch {
	case err == nil || errors.Is(err, errs.ErrNotSupported):
		return nil
	case errors.Is(err, errs.ErrDeviceLost):
		return d.wrap("CheckPointer", d.checked(err))
	default: // vendors differ in the code for an unknown address
		return d.wrap("CheckPointer", invalid("the driver knows no memory at %#x: %w", address, err))
	}
}

// Borrow returns a buffer over the span that keeps its memory in place, even if
// the span's owner is closed first. It is for whatever registers memory for long.
func (d *Device) Borrow(span Span) (*Buffer, error) {
	b := &Buffer{}
	return made(d, "Borrow", b, d.borrow(&b.region, span, "buffer", func() error { return nil }))
}

// borrow builds r over the span and then runs further steps.
func (d *Device) borrow(r *region, span Span, noun string, steps func() error) error {
	if err := span.Hold(); err != nil {
		return err
	}
	defer span.Release()
	return r.build(d, &d.life, noun, span.Kind(), func() (err error) {
		r.at, err = span.pointerFor(d)
		if err != nil {
			return err
		}
		r.size = span.size
		if r.at.Device == 0 {
			r.kind = HostMemory
		}
		if span.owner == nil {
			pinner := new(runtime.Pinner)
			if span.size > 0 {
				pinner.Pin(span.at.Host)
			}
			r.life.DeferFoundation(func() error { pinner.Unpin(); return nil })
			return steps()
		}
		r.registered, r.multicast, r.deviceOnly = span.owner.registered, span.owner.multicast, span.owner.deviceOnly
		if err := r.life.Keep(&span.owner.life); err != nil {
			return err
		}
		return steps()
	})
}
