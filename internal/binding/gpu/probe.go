//go:build cgo

package gpu

// #include "calls.h"
import "C"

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

// largestPage is that of some Arm hosts.
const largestPage = 64 << 10

// trials has every capability, each after those that it needs. A trial records on its handle what must be undone.
var trials = []struct {
	capability driver.Capability
	try        func(*device, *lifetime.Handle) error
}{
	{driver.CapHostRegister, func(d *device, undo *lifetime.Handle) error { _, err := d.registeredPage(undo); return err }},
	{driver.CapManagedMemory, func(d *device, undo *lifetime.Handle) error {
		_, err := d.scratch(undo, driver.ManagedMemory)
		return err
	}},
	{driver.CapStreamValues, (*device).tryStreamValues},
	{driver.CapRemoteWriteFlush, (*device).tryFlush},
	{driver.CapDMABuf, (*device).tryDMABuf},
	{driver.CapIPC, (*device).tryIPC},
	{driver.CapVMM, (*device).tryVMM},
	{driver.CapFabric, (*device).tryFabric},
	{driver.CapMulticast, (*device).tryMulticast},
	{driver.CapPeerAccess, nil},
	{driver.CapKernels, nil},
	{driver.CapBatchCopy, nil},
	{driver.CapGraphs, nil},
}

func (b *backend) Advertised(index int) (map[driver.Capability]driver.Support, error) {
	l, err := b.load()
	if err != nil {
		return nil, err
	}
	d := l.newDevice(index)
	d.caller = l.unbound
	for _, trial := range trials {
		reason := d.whyOff(trial.capability)
		d.support[trial.capability] = driver.Support{Supported: reason == "", Reason: reason}
	}
	return d.support, nil
}

// probe determines the capabilities. Drivers advertise things that they then refuse,
// so each is also tried once.
func (d *device) probe() error {
	d.pageSize = os.Getpagesize()
	d.rdma, d.pinnedDMABuf = d.has(d.RDMAAttribute), d.has(d.PinnedDMABufAttribute)
	d.usesHostPointers = d.has(d.HostPointerAttribute)
	for _, p := range trials {
		reason := d.whyOff(p.capability)
		if reason == "" && p.try != nil {
			var undo lifetime.Handle
			undo.Init("trial", 0)
			refusal := p.try(d, &undo)
			if err := undo.Close(); err != nil {
				d.life.Defer(undo.Close)
				return err
			}
			if errors.Is(refusal, errs.ErrDeviceLost) {
				return refusal
			}
			// A full device does not show that the capability is missing.
			if refusal != nil && !errors.Is(refusal, errs.ErrOutOfMemory) {
				reason = fmt.Sprintf("the driver refuses it: %v", refusal)
			}
		}
		d.support[p.capability] = driver.Support{Supported: reason == "", Reason: reason}
	}
	return nil
}

func (d *device) whyOff(c driver.Capability) string {
	if reason := d.Off[c]; reason != "" {
		return reason
	}
	for _, attribute := range d.Attributes[c] {
		if !d.has(attribute) {
			return fmt.Sprintf("the device or its driver does not offer it (attribute %d)", attribute)
		}
	}
	if excluded, err := d.excluded(d.number, d.vendor.Exclusions, c); err != nil {
		return err.Error()
	} else if excluded != "" {
		return excluded
	}
	switch {
	case (c == driver.CapMulticast || c == driver.CapFabric) && !d.support[driver.CapVMM].Supported:
		return "needs vmm: " + d.support[driver.CapVMM].Reason
	case c == driver.CapRemoteWriteFlush && !d.support[driver.CapStreamValues].Supported:
		return "needs stream_values: " + d.support[driver.CapStreamValues].Reason
	case c == driver.CapRemoteWriteFlush && !d.ordersRemoteWrites() && !d.has(d.FlushAttribute):
		return fmt.Sprintf("the device neither orders remote writes (attribute %d) nor can flush them (attribute %d)",
			d.OrderingAttribute, d.FlushAttribute)
	case c == driver.CapPeerAccess && len(d.devices) == 1:
		return "this process sees only one device"
	default:
		return ""
	}
}

// attribute is 0 for one that the vendor or an older driver does not know.
func (d *device) attribute(number int) int {
	var value C.int
	if number < 0 || C.hy_attribute(d.caller, &value, C.int(number), d.number) != 0 {
		return 0
	}
	return int(value)
}

func (d *device) has(attribute int) bool { return d.attribute(attribute) != 0 }

func (d *device) ordersRemoteWrites() bool {
	ordering := d.attribute(d.OrderingAttribute)
	return ordering != 0 && ordering >= d.OrderedWrites
}

// scratch has room for an aligned page of any size.
func (d *device) scratch(undo *lifetime.Handle, kind driver.MemoryKind) (driver.Pointer, error) {
	const size = 2 * largestPage
	p, err := d.Alloc(kind, size)
	if err == nil {
		undo.DeferFoundation(func() error { return d.Free(kind, p, size) })
	}
	return p, err
}

func (d *device) registeredPage(undo *lifetime.Handle) (none driver.Pointer, err error) {
	page, err := unix.Mmap(-1, 0, d.pageSize, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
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

// tryStreamValues covers host memory too, where gates and signals lie.
func (d *device) tryStreamValues(undo *lifetime.Handle) error {
	try := func(word driver.Pointer, err error) error {
		if err != nil {
			return err
		}
		undo.Defer(d.finish)
		if err := d.WriteValue(d.syncStream, word, 1); err != nil {
			return err
		}
		return d.WaitValue(d.syncStream, word, 1)
	}
	for _, kind := range []driver.MemoryKind{driver.DeviceMemory, driver.PinnedMemory} {
		if err := try(d.scratch(undo, kind)); err != nil {
			return fmt.Errorf("in %s memory, %w", kind, err)
		}
	}
	if !d.support[driver.CapHostRegister].Supported {
		return nil
	}
	if err := try(d.registeredPage(undo)); err != nil {
		return fmt.Errorf("in registered memory, %w", err)
	}
	return nil
}

// tryFlush makes every later wait flush, unless the device needs no flush or refuses it.
func (d *device) tryFlush(undo *lifetime.Handle) error {
	if d.ordersRemoteWrites() {
		return nil
	}
	d.flushFlag = d.FlushFlag
	err := d.tryStreamValues(undo)
	if err != nil && !errors.Is(err, errs.ErrOutOfMemory) {
		d.flushFlag = 0
	}
	return err
}

// tryDMABuf also finds the alignment that the driver wants, if it is above the host's page.
func (d *device) tryDMABuf(undo *lifetime.Handle) error {
	p, err := d.scratch(undo, driver.DeviceMemory)
	if err != nil {
		return err
	}
	for page := d.pageSize; ; page *= 2 {
		file, _, err := d.ExportRange(driver.Address(sys.RoundUp(int(p.Device), page)), page)
		if err == nil {
			d.pageSize = page
			sys.CloseFiles(file)
		}
		if !errors.Is(err, errs.ErrInvalidArgument) || page >= largestPage {
			return err
		}
	}
}

func (d *device) tryIPC(undo *lifetime.Handle) error {
	p, err := d.scratch(undo, driver.DeviceMemory)
	if err == nil {
		_, _, err = d.ExportIPC(p.Device)
	}
	return err
}

func (d *device) tryVMM(undo *lifetime.Handle) error {
	size, err := d.Granularity()
	if err != nil {
		return err
	}
	memory, err := d.CreatePhysical(size)
	if err != nil && d.rdma && !errors.Is(err, errs.ErrOutOfMemory) {
		d.rdma = false
		memory, err = d.CreatePhysical(size)
	}
	if err != nil {
		return err
	}
	undo.Defer(func() error { return d.ReleasePhysical(memory) })
	export, err := d.ExportPhysical(memory)
	if err != nil {
		return err
	}
	sys.CloseFiles(export.File)
	return d.tryMapping(undo, memory, size)
}

// tryMapping also finds the memory again by an address within it, as every export does.
func (d *device) tryMapping(undo *lifetime.Handle, memory driver.Physical, size int) error {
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

// tryMulticast cannot go as far as a bind, which needs the whole team. A refusal
// there is handled by each set-up's own fall-back.
func (d *device) tryMulticast(undo *lifetime.Handle) error {
	size, err := d.MulticastGranularity()
	if err != nil {
		return err
	}
	object, err := d.CreateMulticast(2, size)
	if err != nil {
		return fmt.Errorf("for a team of 2 devices, %w", err)
	}
	undo.Defer(func() error { return d.ReleasePhysical(object) })
	return d.AddToMulticast(object)
}
