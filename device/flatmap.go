package device

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
)

// FlatMap is one address range with rank i's memory at i times the stride.
type FlatMap struct {
	region region
	stride int
}

// SymFlatMap maps the memory of each handle, in order, into one address range. The
// allocations must be equally large. With SeparateMappings in its [Info], the device takes
// several handles only if they are its own.
func (d *Device) SymFlatMap(handles []Handle) (*FlatMap, error) {
	m := &FlatMap{}
	r := &m.region
	err := r.build(d, &d.life, "flat map", ShareableMemory, func() error {
		if err := d.require(CapVMM); err != nil {
			return err
		}
		exports, err := m.measure(handles)
		if err != nil {
			return err
		}
		isForeign := func(h Handle) bool { return h.local == nil || h.local.device != d }
		if d.info.SeparateMappings && len(handles) > 1 && slices.ContainsFunc(handles, isForeign) {
			return errs.New(errs.ErrNotSupported, "the driver cannot map several ranks' memory into one range; map each handle by itself")
		}
		ranges := make([]physicalRange, len(handles))
		for rank, h := range handles {
			if own := h.local; !isForeign(h) {
				if err := own.life.Hold(); err != nil {
					return err
				}
				defer own.life.Release()
				ranges[rank] = physicalRange{own.physical, m.stride}
				continue
			}
			ranges[rank], err = d.importRange(r, exports[rank], m.stride)
			if err != nil {
				return fmt.Errorf("importing the memory of rank %d: %w", rank, err)
			}
		}
		return d.mapContiguous(r, r.size, d.granularity, ranges...)
	})
	return made(d, "SymFlatMap", m, err)
}

// measure checks the handles and sets the stride and the size.
func (m *FlatMap) measure(handles []Handle) (exports []openedHandle, err error) {
	if len(handles) == 0 {
		return nil, invalid("there are no handles")
	}
	d := m.region.device
	exports = make([]openedHandle, len(handles))
	sizes := make([]string, len(handles))
	for rank, h := range handles {
		exports[rank], m.stride, err = d.openHandle(h, MemoryHandle, d.granularity)
		if err != nil {
			return nil, fmt.Errorf("the handle of rank %d: %w", rank, err)
		}
		sizes[rank] = strconv.Itoa(m.stride) + " bytes"
	}
	if differ := format.Disagreement(sizes); differ != "" {
		return nil, invalid("the allocations differ in size: %s", differ)
	}
	if m.stride > maxSize/len(handles) {
		return nil, invalid("%d allocations of %d bytes are more than any address space", len(handles), m.stride)
	}
	m.region.size = m.stride * len(handles)
	return exports, nil
}

// physicalRange is physical memory, and how much of it to map.
type physicalRange struct {
	memory driver.Physical
	size   int
}

// mapContiguous reserves a range for the region, maps the physical ranges into it in order and
// grants the device access. HIP needs access granted to all at once, and each mapping undone by itself.
func (d *Device) mapContiguous(r *region, total, alignment int, ranges ...physicalRange) error {
	base, err := d.vmm.Reserve(total, alignment)
	if err != nil {
		return err
	}
	r.life.DeferFoundation(func() error { return d.vmm.Unreserve(base, total) })
	next := base
	for _, p := range ranges {
		address := next
		if err := d.vmm.Map(address, p.size, p.memory); err != nil {
			return err
		}
		r.life.Defer(func() error { return d.vmm.Unmap(address, p.size) })
		next += driver.Address(p.size)
	}
	r.at = d.pointerAt(base, ShareableMemory)
	return d.vmm.SetAccess(base, total)
}

// importRange imports memory that is released with the region.
func (d *Device) importRange(r *region, export openedHandle, size int) (physicalRange, error) {
	memory, err := d.importPhysical(export)
	if err == nil {
		r.life.Defer(func() error { return d.vmm.ReleasePhysical(memory) })
	}
	return physicalRange{memory, size}, err
}

// Span returns the whole range.
func (m *FlatMap) Span() Span { return m.region.span() }

// Stride returns the distance from one rank's memory to the next's.
func (m *FlatMap) Stride() int { return m.stride }

// Close unmaps the range, once the work queued on it has finished.
func (m *FlatMap) Close() error { return m.region.close() }

// MapJoined maps the memory of each handle right after that of the one before. Unlike
// [Device.SymFlatMap] it takes allocations of any sizes, and so rebuilds a range that
// lies over several of them in another process.
func (d *Device) MapJoined(handles []Handle) (*Buffer, error) {
	return d.newBuffer("MapJoined", ShareableMemory, func(r *region) (err error) {
		if err := d.require(CapVMM); err != nil {
			return err
		}
		if len(handles) == 0 {
			return invalid("there are no handles")
		}
		exports, sizes := make([]openedHandle, len(handles)), make([]int, len(handles))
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
		ranges := make([]physicalRange, len(handles))
		for i, export := range exports {
			ranges[i], err = d.importRange(r, export, sizes[i])
			if err != nil {
				return fmt.Errorf("handle %d: %w", i, err)
			}
		}
		return d.mapContiguous(r, r.size, d.granularity, ranges...)
	})
}
