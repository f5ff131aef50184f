//go:build cgo && gpu

package cann

// #include "calls.h"
import "C"

import (
	"encoding/binary"
	"errors"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

const (
	pageSize = 4096 // what ACL wants registered and exported memory aligned to
	keySize  = 65   // of an IPC handle, which is a key padded with zeros
)

func (d *device) FreeMemory() (int, error) {
	var free, total C.size_t
	err := check(C.aclrtGetMemInfo(d.context, C.HY_HBM_MEM, &free, &total))
	return int(free), err
}

// pinning lies just before pinned memory, which ACL aligns to 64 bytes only.
type pinning struct {
	base   C.hy_ref
	mapped bool
}

func pinningOf(p driver.Pointer) *pinning { return (*pinning)(unsafe.Add(p.Host, -64)) }

func (d *device) Alloc(kind driver.MemoryKind, size int) (p driver.Pointer, err error) {
	base, pages := C.hy_ref(0), C.size_t(size+pageSize-1)&^(pageSize-1)
	if kind == driver.DeviceMemory {
		err := check(C.aclrtMalloc(d.context, &base, pages, C.HY_MEM_MALLOC_HUGE_FIRST))
		return driver.Pointer{Device: driver.Address(base)}, err
	}
	if err := check(C.aclrtMallocHost(d.context, &base, pages+pageSize)); err != nil {
		return p, err
	}
	start := (base + pageSize) &^ (pageSize - 1)
	p = driver.Pointer{Host: unsafe.Add(nil, start), Device: driver.Address(start)}
	*pinningOf(p) = pinning{base: base}
	if !d.Supports(driver.CapStreamValues).Supported {
		return p, nil // nothing else needs its device address
	}
	err = check(C.aclrtHostRegisterV2(d.context, start, pages, C.HY_HOST_REG_MAPPED))
	if err == nil {
		pinningOf(p).mapped = true
		p.Device, err = d.HostDevicePointer(p.Host)
	}
	if err != nil {
		err = errors.Join(err, d.Free(kind, p, size))
	}
	return p, err
}

func (d *device) Free(kind driver.MemoryKind, p driver.Pointer, size int) error {
	if kind == driver.DeviceMemory {
		return check(C.aclrtFree(d.context, C.hy_ref(p.Device)))
	}
	if pinningOf(p).mapped {
		if err := d.UnregisterHost(p.Host, size); err != nil {
			return err
		}
		pinningOf(p).mapped = false
	}
	return check(C.aclrtFreeHost(d.context, pinningOf(p).base))
}

func (d *device) RegisterHost(p unsafe.Pointer, size int) error {
	return check(C.aclrtHostRegisterV2(d.context, C.hy_ref(uintptr(p)), C.uint64_t(size), C.HY_HOST_REG_MAPPED|C.HY_HOST_REG_PINNED))
}

func (d *device) UnregisterHost(p unsafe.Pointer, _ int) error {
	return check(C.aclrtHostUnregister(d.context, C.hy_ref(uintptr(p))))
}

func (d *device) HostDevicePointer(p unsafe.Pointer) (driver.Address, error) {
	var address C.hy_ref
	err := check(C.aclrtHostGetDevicePointer(d.context, C.hy_ref(uintptr(p)), &address, 0))
	return driver.Address(address), err
}

func (d *device) ProcessID() int { return int(d.process) }

func key(handle []byte) *C.char { return (*C.char)(unsafe.Pointer(&handle[0])) }

func (d *device) ExportIPC(address driver.Address) ([]byte, int, error) {
	handle := make([]byte, keySize)
	base, size, err := d.MappingAt(address)
	if err == nil {
		err = check(C.aclrtIpcMemGetExportKey(d.context, C.hy_ref(base), C.size_t(size), key(handle), keySize, C.HY_RT_IPC_MEM_EXPORT_FLAG_DEFAULT))
	}
	return handle, int(address - base), err
}

func (d *device) AdmitToIPC(handle []byte, processes []int32) error {
	return check(C.aclrtIpcMemSetImportPid(d.context, key(handle), (*C.int)(&processes[0]), C.size_t(len(processes))))
}

func (d *device) OpenIPC(handle []byte) (driver.Address, error) {
	if len(handle) != keySize || handle[keySize-1] != 0 {
		return 0, errs.New(errs.ErrInvalidArgument, "the handle holds no IPC key")
	}
	var base C.hy_ref
	err := check(C.aclrtIpcMemImportByKey(d.context, &base, key(handle), C.HY_RT_IPC_MEM_IMPORT_FLAG_ENABLE_PEER_ACCESS))
	return driver.Address(base), err
}

func (d *device) CloseIPCKey(handle []byte) error {
	return check(C.aclrtIpcMemClose(d.context, key(handle)))
}

// vmm is a device's virtual memory as ACL has it, with the limits that driverkit.Tokens lifts.
type vmm struct{ *device }

func (v vmm) Granularity() (int, error) {
	var size C.size_t
	err := check(C.aclrtMemGetAllocationGranularity(v.context, &v.properties, C.HY_RT_MEM_ALLOC_GRANULARITY_MINIMUM, &size))
	return int(size), err
}

func (v vmm) CreatePhysical(size int) (driver.Physical, error) {
	var p C.hy_ref
	err := check(C.aclrtMallocPhysical(v.context, &p, C.size_t(size), &v.properties, 0))
	return driver.Physical(p), err
}

func (v vmm) RetainPhysical(base driver.Address) (driver.Physical, error) {
	var p C.hy_ref
	err := check(C.aclrtMemRetainAllocationHandle(v.context, C.hy_ref(base), &p))
	return driver.Physical(p), err
}

func (v vmm) ReleasePhysical(p driver.Physical) error {
	return check(C.aclrtFreePhysical(v.context, C.hy_ref(p)))
}

func (v vmm) ExportPhysical(p driver.Physical) (driver.Export, error) {
	var token C.uint64_t
	err := check(C.aclrtMemExportToShareableHandle(v.context, C.hy_ref(p), C.HY_MEM_HANDLE_TYPE_NONE, C.HY_RT_VMM_EXPORT_FLAG_DEFAULT, &token))
	return driver.Export{Bytes: binary.LittleEndian.AppendUint64(nil, uint64(token))}, err
}

func (d *device) AdmitToPhysical(e driver.Export, processes []int32) error {
	return check(C.aclrtMemSetPidToShareableHandle(d.context, C.uint64_t(binary.LittleEndian.Uint64(e.Bytes)), (*C.int)(&processes[0]), C.size_t(len(processes))))
}

func (v vmm) ImportPhysical(e driver.Export) (driver.Physical, error) {
	if len(e.Bytes) != 8 {
		return 0, errs.New(errs.ErrInvalidArgument, "the handle holds no token")
	}
	var p C.hy_ref
	err := check(C.aclrtMemImportFromShareableHandle(v.context, C.uint64_t(binary.LittleEndian.Uint64(e.Bytes)), C.int(v.properties.location.id), &p))
	return driver.Physical(p), err
}

// Reserve passes no alignment, since ACL takes none and aligns to the granularity.
func (v vmm) Reserve(size, _ int) (driver.Address, error) {
	var base C.hy_ref
	err := check(C.aclrtReserveMemAddress(v.context, &base, C.size_t(size), 0, 0, 0))
	return driver.Address(base), err
}

func (v vmm) Unreserve(address driver.Address, _ int) error {
	return check(C.aclrtReleaseMemAddress(v.context, C.hy_ref(address)))
}

func (v vmm) Map(address driver.Address, size int, p driver.Physical) error {
	return check(C.aclrtMapMem(v.context, C.hy_ref(address), C.size_t(size), 0, C.hy_ref(p), 0))
}

func (v vmm) Unmap(address driver.Address, _ int) error {
	return check(C.aclrtUnmapMem(v.context, C.hy_ref(address)))
}

func (v vmm) SetAccess(address driver.Address, size int) error {
	access := C.hy_rtMemAccessDesc{flags: C.HY_RT_MEM_ACCESS_FLAGS_READWRITE, location: v.properties.location}
	if result := C.aclrtMemSetAccess(v.context, C.hy_ref(address), C.size_t(size), &access, 1); result.code != C.HY_ERROR_RT_FEATURE_NOT_SUPPORT {
		return check(result)
	}
	return nil // a mapping is open to its own device anyway
}

func (v vmm) MappingAt(address driver.Address) (driver.Address, int, error) {
	base, size := C.hy_ref(0), C.size_t(0)
	err := check(C.aclrtMemGetAddressRange(v.context, C.hy_ref(address), &base, &size))
	return driver.Address(base), int(size), err
}
