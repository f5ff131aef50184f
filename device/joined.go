package device

import (
	"fmt"

	"github.com/halyard/halyard/device/driver"
)

// MapJoined maps the memory of each handle right after that of the one before. Unlike
// [Device.SymFlatMap] it takes allocations of any sizes, and so rebuilds a range that
// lies over several of them in another process.
func (d *Device) MapJoined(handles []Handle) (*Buffer, error) {
	b := &Buffer{}
	r := &b.region
	err := r.build(d, &d.life, "buffer", ShareableMemory, func() (err error) {
		if err := d.require(CapVMM); err != nil {
			return err
		}
		if len(handles) == 0 {
			return invalid("there are no handles")
		}
		exports, sizes := make([]driver.Export, len(handles)), make([]int, len(handles))
		for i, h := range handles {
			exports[i], sizes[i], err = d.openHandle(h, MemoryHandle, d.granularity)
			if err != nil {
				return fmt.Errorf("handle %d: %w", i, err)
			}
			r.size += sizes[i]
			if r.size > maxSize {
				return invalid("the allocations are more than any address space")
			}
		}
		base, err := d.vmm.Reserve(r.size, d.granularity)
		if err != nil {
			return err
		}
		r.life.DeferFoundation(func() error { return d.vmm.Unreserve(base, r.size) })
		for i, at := 0, base; i < len(exports); i, at = i+1, at+driver.Address(sizes[i]) {
			if err := d.mapExport(r, at, sizes[i], exports[i]); err != nil {
				return fmt.Errorf("handle %d: %w", i, err)
			}
		}
		r.at = d.pointerAt(base, ShareableMemory)
		return d.vmm.SetAccess(base, r.size)
	})
	return made(d, "MapJoined", b, err)
}

func (d *Device) mapExport(r *region, at driver.Address, size int, export driver.Export) error {
	memory, err := d.vmm.ImportPhysical(export)
	if err != nil {
		return err
	}
	r.life.Defer(func() error { return d.vmm.ReleasePhysical(memory) })
	err = d.vmm.Map(at, size, memory)
	if err == nil {
		r.life.Defer(func() error { return d.vmm.Unmap(at, size) })
	}
	return err
}
