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
		ranges := make([]physicalRange, len(handles))
		for i, export := range exports {
			ranges[i], err = d.importRange(r, export, sizes[i])
			if err != nil {
				return fmt.Errorf("handle %d: %w", i, err)
			}
		}
		return d.mapContiguous(r, r.size, d.granularity, ranges...)
	})
	return made(d, "MapJoined", b, err)
}
