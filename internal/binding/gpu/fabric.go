//go:build cgo

package gpu

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
)

func (d *device) ExportFabric(p driver.Physical) ([]byte, error) {
	handle := make([]byte, C.sizeof_hy_fabric_handle)
	code := C.hy_export_physical(d.caller, unsafe.Pointer(&handle[0]), C.hy_physical(p), C.int(d.FabricHandle), 0)
	if int(code) == d.InvalidValue {
		return nil, fmt.Errorf("the memory was made without a fabric handle: %w", d.failure("export_physical", code))
	}
	return handle, d.check("export_physical", code)
}

func (d *device) ImportFabric(handle []byte) (driver.Physical, error) {
	if len(handle) != C.sizeof_hy_fabric_handle {
		return 0, errs.New(errs.ErrInvalidArgument, "a fabric handle has %d bytes, not %d", C.sizeof_hy_fabric_handle, len(handle))
	}
	var memory C.hy_physical
	err := d.check("import_by_pointer", C.hy_import_by_pointer(d.caller, &memory, unsafe.Pointer(&handle[0]), C.int(d.FabricHandle)))
	if err != nil && !errors.Is(err, errs.ErrOutOfMemory) && !errors.Is(err, errs.ErrDeviceLost) {
		err = fmt.Errorf("%w; both ends must be in one NVLink domain and have the same IMEX channel (see nvidia-imex-ctl -N)", err)
	}
	return driver.Physical(memory), err
}

func (d *device) CreateFabricMulticast(devices, size int) (driver.Physical, error) {
	return d.createMulticast(d.team(devices, size, d.FabricHandle))
}

// hostLocation is the NUMA node nearest to the device, or 0 on a machine without any.
func (d *device) hostLocation() C.hy_location {
	return C.hy_location{_type: C.int(d.HostLocation), id: C.int(d.hostNode)}
}

func (d *device) CreateHostPhysical(size int) (driver.Physical, error) {
	if !d.hostFabric {
		return 0, errs.New(errs.ErrNotSupported, "the device or its driver shares no host memory between machines (attribute %d)", d.HostFabricAttribute)
	}
	kind := &C.hy_allocation{_type: C.int(d.PinnedAllocation), handle_types: C.int(d.FabricHandle), location: d.hostLocation()}
	unit, err := d.granularityOf(kind)
	if err != nil {
		return 0, err
	}
	if unit <= 0 || size%unit != 0 {
		return 0, errs.New(errs.ErrNotSupported, "host memory comes in units of %d bytes, which %d is no multiple of", unit, size)
	}
	return d.create(kind, size)
}

func (d *device) SetHostAccess(address driver.Address, size int) error {
	return d.grant(d.hostLocation(), address, size)
}

// tryFabric goes as far as an import, which needs the IMEX daemon as well as a channel.
func (d *device) tryFabric(undo *lifetime.Handle) error {
	d.hostFabric, d.hostNode = d.has(d.HostFabricAttribute), max(d.attribute(d.HostNodeAttribute), 0)
	kind := d.allocation()
	kind.handle_types |= C.int(d.FabricHandle)
	size, err := d.granularityOf(kind)
	if err != nil {
		return err
	}
	memory, err := d.create(kind, size)
	if cause, ok := errors.AsType[*errs.Error](err); ok && cause.Code == d.NotPermitted {
		return fmt.Errorf("%w; this user has no IMEX channel in /dev/nvidia-caps-imex-channels", err)
	}
	if err != nil {
		return err
	}
	undo.Defer(func() error { return d.ReleasePhysical(memory) })
	handle, err := d.ExportFabric(memory)
	if err != nil {
		return err
	}
	imported, err := d.ImportFabric(handle)
	if err == nil {
		undo.Defer(func() error { return d.ReleasePhysical(imported) })
	}
	return err
}
