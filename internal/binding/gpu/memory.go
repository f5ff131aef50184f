//go:build cgo

package gpu

// #include "calls.h"
import "C"

import (
	"errors"
	"os"
	"syscall"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

func number(p unsafe.Pointer) C.uintptr_t { return C.uintptr_t(uintptr(p)) }

func (d *device) FreeMemory() (int, error) {
	var free, total C.size_t
	err := d.check("memory_info", C.hy_memory_info(d.caller, &free, &total))
	return int(free), err
}

func (d *device) Alloc(kind driver.MemoryKind, size int) (driver.Pointer, error) {
	var address C.hy_address
	switch kind {
	case driver.PinnedMemory:
		return d.allocPinned(size)
	case driver.ManagedMemory:
		err := d.check("alloc_managed", C.hy_alloc_managed(d.caller, &address, C.size_t(size), C.uint(d.ManagedFlags)))
		return driver.Pointer{Host: unsafe.Add(nil, address), Device: driver.Address(address)}, err
	default:
		err := d.check("alloc", C.hy_alloc(d.caller, &address, C.size_t(size)))
		return driver.Pointer{Device: driver.Address(address)}, err
	}
}

func (d *device) allocPinned(size int) (p driver.Pointer, err error) {
	var host C.uintptr_t
	if err := d.check("alloc_host", C.hy_alloc_host(d.caller, &host, C.size_t(size), C.uint(d.PinnedFlags))); err != nil {
		return p, err
	}
	p.Host = unsafe.Add(nil, host)
	p.Device, err = d.HostDevicePointer(p.Host)
	if err != nil {
		return p, errors.Join(err, d.Free(driver.PinnedMemory, p, size))
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.pinned[p.Device] = size
	return p, nil
}

func (d *device) Free(kind driver.MemoryKind, p driver.Pointer, _ int) error {
	if kind != driver.PinnedMemory {
		return d.check("free", C.hy_free(d.caller, C.hy_address(p.Device)))
	}
	// Remove the entry first: once it is free, another goroutine may be given the address.
	d.mu.Lock()
	delete(d.pinned, p.Device)
	d.mu.Unlock()
	return d.check("free_host", C.hy_free_host(d.caller, number(p.Host)))
}

func (d *device) RegisterHost(p unsafe.Pointer, size int) error {
	if d.quirks.RegistersTwice && (d.reaches(p) || d.reaches(unsafe.Add(p, size-1))) {
		return errs.New(errs.ErrBusy, "some of the %d bytes at %p are pinned or registered already, perhaps by another library", size, p)
	}
	return d.check("register_host", C.hy_register_host(d.caller, number(p), C.size_t(size), C.uint(d.RegisterFlags)))
}

func (d *device) reaches(host unsafe.Pointer) bool {
	_, err := d.HostDevicePointer(host)
	return err == nil
}

func (d *device) UnregisterHost(p unsafe.Pointer, _ int) error {
	return d.check("unregister_host", C.hy_unregister_host(d.caller, number(p)))
}

func (d *device) HostDevicePointer(p unsafe.Pointer) (driver.Address, error) {
	var address C.hy_address
	err := d.check("host_device_pointer", C.hy_host_device_pointer(d.caller, &address, number(p), 0))
	return driver.Address(address), err
}

func (d *device) PageSize() int { return d.pageSize }

func (d *device) ExportRange(address driver.Address, size int) (*os.File, int, error) {
	if !d.pinnedDMABuf && d.isPinned(address, size) {
		return nil, 0, errs.New(errs.ErrNotSupported, "this driver exports no pinned memory as a DMA-buf")
	}
	if d.quirks.LeaksExportedVMM && d.checkMapped(address) == nil {
		return nil, 0, errs.New(errs.ErrNotSupported, "version %s of the driver would never free shareable memory that was exported as a DMA-buf", d.versionText())
	}
	var offset C.uint64_t
	at, length, kind := C.hy_address(address), C.size_t(size), C.int(d.DMABufRange)
	file, err := receiveFile("dma-buf", func(fd *C.int) error {
		switch {
		case d.api.export_range != nil:
			return d.check("export_range", C.hy_export_range(d.caller, fd, at, length, kind, 0))
		case d.api.export_range_hsa != nil:
			return d.check("export_range_hsa", C.hy_export_range_hsa(d.caller, at, length, fd, &offset))
		}
		code := C.hy_export_range_offset(d.caller, fd, at, length, kind, 0, &offset)
		if int(code) == d.InvalidPointer { // how MACA may refuse valid shareable memory
			return d.classify(errs.ErrNotSupported, "this driver exports no memory of that kind as a DMA-buf", code)
		}
		return d.check("export_range_offset", code)
	})
	return file, int(offset), err
}

func (d *device) isPinned(address driver.Address, size int) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	for base, length := range d.pinned {
		if address < base+driver.Address(length) && base < address+driver.Address(size) {
			return true
		}
	}
	return false
}

// receiveFile takes a descriptor from the driver, which may not mark it
// close-on-exec. A child that inherited it would keep the memory alive.
func receiveFile(name string, export func(fd *C.int) error) (*os.File, error) {
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	fd := C.int(-1)
	if err := export(&fd); err != nil {
		return nil, err
	}
	syscall.CloseOnExec(int(fd))
	return os.NewFile(uintptr(fd), name), nil
}

// A handle always travels in the larger of the vendors' sizes, padded with zeros.
const ipcHandleSize = C.sizeof_hy_ipc_128

// ExportIPC keeps the offset itself: for an interior pointer, drivers give the base's handle.
func (d *device) ExportIPC(address driver.Address) ([]byte, int, error) {
	base, _, err := d.MappingAt(address)
	if err != nil {
		return nil, 0, err
	}
	handle := make([]byte, ipcHandleSize)
	err = d.check("export_ipc", C.hy_export_ipc(d.caller, unsafe.Pointer(&handle[0]), C.hy_address(base)))
	return handle, int(address - base), err
}

func (d *device) OpenIPC(handle []byte) (driver.Address, error) {
	if len(handle) != ipcHandleSize {
		return 0, errs.New(errs.ErrInvalidArgument, "an IPC handle has %d bytes, not %d", ipcHandleSize, len(handle))
	}
	var base C.hy_address
	var err error
	if bytes := unsafe.Pointer(&handle[0]); d.api.open_ipc_64 != nil {
		err = d.check("open_ipc_64", C.hy_open_ipc_64(d.caller, &base, *(*C.hy_ipc_64)(bytes), C.uint(d.IPCFlags)))
	} else {
		err = d.check("open_ipc_128", C.hy_open_ipc_128(d.caller, &base, *(*C.hy_ipc_128)(bytes), C.uint(d.IPCFlags)))
	}
	return driver.Address(base), err
}

func (d *device) CloseIPC(base driver.Address) error {
	return d.check("close_ipc", C.hy_close_ipc(d.caller, C.hy_address(base)))
}
