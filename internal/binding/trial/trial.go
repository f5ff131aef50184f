// Package trial tries a device's capabilities, since drivers advertise things that they then refuse.
// Each function records on undo what must be undone.
package trial

import (
	"errors"
	"fmt"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/sys"
)

// LargestPage is that of some Arm hosts.
const LargestPage = 64 << 10

// Verdict says what a trial's error shows. The error that it returns says that the device is lost.
func Verdict(refusal error) (driver.Support, error) {
	switch {
	case errors.Is(refusal, errs.ErrDeviceLost):
		return driver.Support{}, refusal
	case refusal == nil || errors.Is(refusal, errs.ErrOutOfMemory): // a full device does not show that the capability is missing
		return driver.Support{Supported: true}, nil
	default:
		return driver.Support{Reason: fmt.Sprintf("the driver refuses it: %v", refusal)}, nil
	}
}

// Scratch returns memory with room for an aligned page of any size.
func Scratch(d driver.Device, undo *lifetime.Handle, kind driver.MemoryKind) (driver.Pointer, error) {
	const size = 2 * LargestPage
	p, err := d.Alloc(kind, size)
	if err == nil {
		undo.DeferFoundation(func() error { return d.Free(kind, p, size) })
	}
	return p, err
}

// RegisteredPage returns a page of registered memory.
func RegisteredPage(d driver.HostRegistrar, undo *lifetime.Handle) (none driver.Pointer, err error) {
	page, err := unix.Mmap(-1, 0, os.Getpagesize(), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return none, sys.Error("mmap", err)
	}
	undo.DeferFoundation(func() error { return unix.Munmap(page) })
	p := unsafe.Pointer(&page[0])
	if err := d.RegisterHost(p, len(page)); err != nil {
		return none, err
	}
	undo.Defer(func() error { return d.UnregisterHost(p, len(page)) })
	address, err := d.HostDevicePointer(p)
	return driver.Pointer{Host: p, Device: address}, err
}

// Words tries a word in device memory, and in host memory, where gates and signals lie.
func Words(d driver.Device, undo *lifetime.Handle, try func(word driver.Pointer) error) error {
	in := func(word driver.Pointer, err error) error {
		if err != nil {
			return err
		}
		return try(word)
	}
	for _, kind := range []driver.MemoryKind{driver.DeviceMemory, driver.PinnedMemory} {
		if err := in(Scratch(d, undo, kind)); err != nil {
			return fmt.Errorf("in %s memory, %w", kind, err)
		}
	}
	registrar, registers := d.(driver.HostRegistrar)
	if !registers || !d.Supports(driver.CapHostRegister).Supported {
		return nil
	}
	if err := in(RegisteredPage(registrar, undo)); err != nil {
		return fmt.Errorf("in registered memory, %w", err)
	}
	return nil
}

// IPC exports memory of a device that is a [driver.IPC] or a [driver.KeyedIPC].
func IPC(d driver.Device, undo *lifetime.Handle) error {
	p, err := Scratch(d, undo, driver.DeviceMemory)
	if err != nil {
		return err
	}
	switch ipc := d.(type) {
	case driver.KeyedIPC:
		handle, _, err := ipc.ExportIPC(p.Device)
		if err == nil {
			undo.Defer(func() error { return ipc.CloseIPCKey(handle) })
		}
		return err
	case driver.IPC:
		_, _, err := ipc.ExportIPC(p.Device)
		return err
	default:
		return errs.ErrNotSupported
	}
}

// Sharing takes over the memory, exports it and maps it. It also finds the memory again by an
// address within it, as every export does.
func Sharing(d driver.VMM, undo *lifetime.Handle, memory driver.Physical, size int) error {
	undo.Defer(func() error { return d.ReleasePhysical(memory) })
	export, err := d.ExportPhysical(memory)
	if err != nil {
		return err
	}
	sys.CloseFiles(export.File)
	address, err := d.Reserve(size, size)
	if err != nil {
		return err
	}
	undo.DeferFoundation(func() error { return d.Unreserve(address, size) })
	if err := d.Map(address, size, memory); err != nil {
		return err
	}
	undo.Defer(func() error { return d.Unmap(address, size) })
	if err := d.SetAccess(address, size); err != nil {
		return err
	}
	within := address + driver.Address(size/2)
	base, length, err := d.MappingAt(within)
	if err != nil {
		return err
	}
	if base != address || length != size {
		return fmt.Errorf("a mapping of %d bytes at %#x is taken for %d at %#x", size, address, length, base)
	}
	retained, err := d.RetainPhysical(within)
	if err == nil {
		undo.Defer(func() error { return d.ReleasePhysical(retained) })
	}
	return err
}
