package device

import (
	"cmp"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/sys"
)

// SymPhysAllocFabric is [Device.SymPhysAlloc] with a handle that has no File, and is good on any
// machine of the device's fabric until Close. It needs [CapFabric]. Memory from another library
// must have been made for such handles.
func (d *Device) SymPhysAllocFabric(span Span) (*SymPhys, error) {
	return d.retainPhysical("SymPhysAllocFabric", span, CapFabric)
}

// SymMulticastCreateFabric is [Device.SymMulticastCreate] with such a handle.
func (d *Device) SymMulticastCreateFabric(devices, size int) (*Multicast, error) {
	return d.createMulticast("SymMulticastCreateFabric", devices, size, CapFabric)
}

// SymHostAllocFabric allocates pinned memory of undefined content. Until it is closed, any device
// of the fabric can map it by the handle, with [Device.SymFlatMap]. Other machines' CPUs cannot.
func (d *Device) SymHostAllocFabric(size int) (buffer *Buffer, handle Handle, err error) {
	buffer, err = d.newBuffer("SymHostAllocFabric", PinnedMemory, func(r *region) error {
		if err := cmp.Or(d.require(CapFabric), d.checkMemory(PinnedMemory, size)); err != nil {
			return err
		}
		if size == 0 {
			return invalid("the size is 0")
		}
		whole := sys.RoundUp(size, d.granularity)
		memory, err := d.fabric.CreateHostPhysical(whole)
		if err != nil {
			return err
		}
		r.life.Defer(func() error { return d.vmm.ReleasePhysical(memory) })
		if err := d.mapContiguous(r, whole, d.granularity, physicalRange{memory, whole}); err != nil {
			return err
		}
		if err := d.fabric.SetHostAccess(r.at.Device, whole); err != nil {
			return err
		}
		r.at, r.size = d.pointerAt(r.at.Device, PinnedMemory), size
		handle, err = d.fabricHandle(MemoryHandle, memory, whole)
		return err
	})
	return buffer, handle, err
}

func (d *Device) fabricHandle(kind HandleKind, physical driver.Physical, size int) (Handle, error) {
	bytes, err := d.fabric.ExportFabric(physical)
	if err != nil {
		return Handle{}, err
	}
	handle := d.newHandle(kind, size, driver.Export{Bytes: bytes})
	handle.Bytes[1] |= fabricBit
	return handle, nil
}

// importPhysical takes either sort of handle.
func (d *Device) importPhysical(h openedHandle) (driver.Physical, error) {
	if !h.isFabric {
		return d.vmm.ImportPhysical(h.Export)
	}
	if err := d.require(CapFabric); err != nil {
		return 0, err
	}
	return d.fabric.ImportFabric(h.Bytes)
}
