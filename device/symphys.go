package device

import (
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/sys"
)

// SymPhys is a reference to the physical memory under a shareable buffer, exported
// for other ranks. It keeps that memory alive whatever becomes of the buffer.
type SymPhys struct {
	exported
	offset int
}

// exported is a reference to physical memory or a multicast object, and its handle.
type exported struct {
	life         lifetime.Handle
	device       *Device
	physical     driver.Physical
	size         int
	handle       Handle
	driverExport driver.Export // empty for a fabric handle
}

// own takes over one reference.
func (e *exported) own(physical driver.Physical, size int) {
	e.physical, e.size = physical, size
	e.life.DeferFoundation(func() error { return e.device.vmm.ReleasePhysical(physical) })
}

// export makes the handle: by [CapFabric], or else a descriptor.
func (e *exported) export(kind HandleKind, by Capability) (err error) {
	if by == CapFabric {
		e.handle, err = e.device.fabricHandle(kind, e.physical, e.size)
		return err
	}
	export, err := e.device.vmm.ExportPhysical(e.physical)
	if err == nil {
		e.handle, e.driverExport = e.device.newHandle(kind, e.size, export), export
		e.life.Defer(func() error { sys.CloseFiles(export.File); return nil })
	}
	return err
}

// SymPhysAlloc retains and exports the physical allocation that holds the span,
// which must be [ShareableMemory] and lie within one allocation. Peers that map it
// can reach all of that allocation.
func (d *Device) SymPhysAlloc(span Span) (*SymPhys, error) {
	return d.retainPhysical("SymPhysAlloc", span, CapVMM)
}

func (d *Device) retainPhysical(op string, span Span, by Capability) (*SymPhys, error) {
	p := &SymPhys{exported: exported{device: d}}
	err := d.build(&d.life, &p.life, "physical memory", func() error {
		if err := d.holdForExport(span, by); err != nil {
			return err
		}
		defer span.Release()
		if span.Kind() != ShareableMemory {
			return invalid("the span is %s memory; allocate it as shareable memory", span.Kind())
		}
		base, size, err := d.vmm.MappingAt(span.at.Device)
		if err != nil {
			return err
		}
		p.offset = int(span.at.Device - base)
		if p.offset+span.size > size {
			return invalid("%d bytes at offset %d reach past their physical allocation of %d", span.size, p.offset, size)
		}
		physical, err := d.vmm.RetainPhysical(span.at.Device)
		if err != nil {
			return err
		}
		p.own(physical, size)
		return p.export(MemoryHandle, by)
	})
	p.handle.local = p
	return made(d, op, p, err)
}

// Handle returns what peers pass to [Device.SymFlatMap], once they are admitted. Its File is valid until Close.
func (p *SymPhys) Handle() Handle { return p.handle }

// Len returns the size of the whole physical allocation.
func (p *SymPhys) Len() int { return p.size }

// Offset returns where in the allocation the exported span begins.
func (p *SymPhys) Offset() int { return p.offset }

// Close drops the reference. Mappings of the memory stay valid.
func (p *SymPhys) Close() error { return p.device.wrap("Close", p.life.Close()) }
