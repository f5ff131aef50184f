//go:build cgo

package gpu

// #include "calls.h"
import "C"

import (
	"encoding/binary"
	"errors"
	"sync"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
)

func (d *device) location() C.hy_location {
	return C.hy_location{_type: C.int(d.DeviceLocation), id: d.number}
}

// allocation asks for every type of handle that works, since none can be added later.
func (d *device) allocation() *C.hy_allocation {
	kind := &C.hy_allocation{_type: C.int(d.PinnedAllocation), handle_types: C.int(d.DescriptorHandle), location: d.location()}
	if d.rdma {
		kind.rdma = 1
	}
	if d.support[driver.CapFabric].Supported {
		kind.handle_types |= C.int(d.FabricHandle)
	}
	return kind
}

func (d *device) Granularity() (int, error) { return d.granularityOf(d.allocation()) }

func (d *device) granularityOf(kind *C.hy_allocation) (int, error) {
	var size C.size_t
	err := d.check("granularity", C.hy_granularity(d.caller, &size, kind, C.int(d.MinimumGranularity)))
	return int(size), err
}

// CreatePhysical does without a fabric handle if the IMEX channel has gone since the device was opened.
func (d *device) CreatePhysical(size int) (driver.Physical, error) {
	kind := d.allocation()
	memory, err := d.create(kind, size)
	if kind.handle_types != C.int(d.DescriptorHandle) && errors.Is(err, errs.ErrNotSupported) {
		kind.handle_types = C.int(d.DescriptorHandle)
		return d.create(kind, size)
	}
	return memory, err
}

func (d *device) create(kind *C.hy_allocation, size int) (driver.Physical, error) {
	var memory C.hy_physical
	err := d.check("create_physical", C.hy_create_physical(d.caller, &memory, C.size_t(size), kind, 0))
	return driver.Physical(memory), err
}

// checkMapped fails for memory that is not shareable.
func (d *device) checkMapped(address driver.Address) error {
	var flags C.uint64_t
	location := d.location()
	return d.check("get_access", C.hy_get_access(d.caller, &flags, &location, C.hy_address(address)))
}

func (d *device) RetainPhysical(address driver.Address) (driver.Physical, error) {
	if d.api.get_access != nil { // HIP's retain crashes on other memory
		if err := d.checkMapped(address); err != nil {
			return 0, err
		}
	}
	var memory C.hy_physical
	err := d.check("retain_physical", C.hy_retain_physical(d.caller, &memory, C.hy_address(address)))
	if err == nil && d.quirks.RetainsNoReference {
		d.retained.add(driver.Physical(memory))
	}
	return driver.Physical(memory), err
}

// references counts those to physical memory that a driver has handed out without counting them.
// Its lock is taken under no other.
type references struct {
	mu     sync.Mutex
	counts map[driver.Physical]int
}

func (r *references) add(p driver.Physical) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.counts[p]++
}

// drop reports whether there was one.
func (r *references) drop(p driver.Physical) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	count := r.counts[p]
	if count > 1 {
		r.counts[p]--
	} else {
		delete(r.counts, p)
	}
	return count > 0
}

func (d *device) ReleasePhysical(p driver.Physical) error {
	if d.retained.drop(p) {
		return nil
	}
	return d.check("release_physical", C.hy_release_physical(d.caller, C.hy_physical(p)))
}

func (d *device) ExportPhysical(p driver.Physical) (driver.Export, error) {
	file, err := receiveFile("gpu memory", func(fd *C.int) error {
		return d.check("export_physical", C.hy_export_physical(d.caller, unsafe.Pointer(fd), C.hy_physical(p), C.int(d.DescriptorHandle), 0))
	})
	return driver.Export{File: file}, err
}

func (d *device) ImportPhysical(export driver.Export) (driver.Physical, error) {
	var memory C.hy_physical
	err := sys.WithFD(export.File, func(fd int) error {
		if d.quirks.ImportsByPointer {
			descriptor := C.int(fd)
			return d.check("import_by_pointer", C.hy_import_by_pointer(d.caller, &memory, unsafe.Pointer(&descriptor), C.int(d.DescriptorHandle)))
		}
		return d.check("import_physical", C.hy_import_physical(d.caller, &memory, C.uintptr_t(fd), C.int(d.DescriptorHandle)))
	})
	return driver.Physical(memory), err
}

func (d *device) Reserve(size, alignment int) (driver.Address, error) {
	var address C.hy_address
	err := d.check("reserve", C.hy_reserve(d.caller, &address, C.size_t(size), C.size_t(alignment), 0, 0))
	return driver.Address(address), err
}

func (d *device) Unreserve(address driver.Address, size int) error {
	return d.check("unreserve", C.hy_unreserve(d.caller, C.hy_address(address), C.size_t(size)))
}

func (d *device) Map(address driver.Address, size int, p driver.Physical) error {
	return d.check("map", C.hy_map(d.caller, C.hy_address(address), C.size_t(size), 0, C.hy_physical(p), 0))
}

func (d *device) Unmap(address driver.Address, size int) error {
	return d.check("unmap", C.hy_unmap(d.caller, C.hy_address(address), C.size_t(size)))
}

func (d *device) SetAccess(address driver.Address, size int) error {
	return d.grant(d.location(), address, size)
}

func (d *device) grant(to C.hy_location, address driver.Address, size int) error {
	access := C.hy_access{location: to, flags: C.int(d.ReadWriteAccess)}
	return d.check("set_access", C.hy_set_access(d.caller, C.hy_address(address), C.size_t(size), &access, 1))
}

func (d *device) MappingAt(address driver.Address) (driver.Address, int, error) {
	var base C.hy_address
	var size C.size_t
	err := d.check("address_range", C.hy_address_range(d.caller, &base, &size, C.hy_address(address)))
	return driver.Address(base), int(size), err
}

// team lays out the properties of a multicast object as the vendor does.
func (d *device) team(devices, size, handleType int) unsafe.Pointer {
	words := make([]uint64, d.TeamBytes/8+1)
	bytes := unsafe.Slice((*byte)(unsafe.Pointer(&words[0])), d.TeamBytes)
	binary.NativeEndian.PutUint32(bytes[d.TeamDevicesAt:], uint32(devices))
	binary.NativeEndian.PutUint64(bytes[d.TeamSizeAt:], uint64(size))
	bytes[d.TeamHandleTypesAt] = byte(handleType) // the low byte, whatever the field's width
	return unsafe.Pointer(&words[0])
}

func (d *device) MulticastGranularity() (int, error) {
	least, err := d.Granularity()
	if err != nil {
		return 0, err
	}
	var size C.size_t
	err = d.check("multicast_granularity", C.hy_multicast_granularity(d.caller, &size, d.team(2, least, d.DescriptorHandle), C.int(d.MulticastGranularityOption)))
	return int(size), err
}

func (d *device) CreateMulticast(devices, size int) (driver.Physical, error) {
	return d.createMulticast(d.team(devices, size, d.DescriptorHandle))
}

func (d *device) createMulticast(team unsafe.Pointer) (driver.Physical, error) {
	var object C.hy_physical
	err := d.check("create_multicast", C.hy_create_multicast(d.caller, &object, team))
	return driver.Physical(object), err
}

func (d *device) AddToMulticast(object driver.Physical) error {
	return d.check("add_to_multicast", C.hy_add_to_multicast(d.caller, C.hy_physical(object), d.number))
}

func (d *device) BindMulticast(object, memory driver.Physical, size int) error {
	return d.check("bind_multicast", C.hy_bind_multicast(d.caller, C.hy_physical(object), 0, C.hy_physical(memory), 0, C.size_t(size), 0))
}

func (d *device) UnbindMulticast(object driver.Physical, size int) error {
	return d.check("unbind_multicast", C.hy_unbind_multicast(d.caller, C.hy_physical(object), d.number, 0, C.size_t(size)))
}
