//go:build cgo

package gpu

// #include "calls.h"
import "C"

import (
	"errors"
	"fmt"
	"os"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/binding/trial"
)

// trials has every capability, each after those that it needs. A trial records on its handle what must be undone.
var trials = []struct {
	capability driver.Capability
	try        func(*device, *lifetime.Handle) error
}{
	{driver.CapHostRegister, func(d *device, undo *lifetime.Handle) error {
		_, err := trial.RegisteredPage(d, undo)
		return err
	}},
	{driver.CapManagedMemory, func(d *device, undo *lifetime.Handle) error {
		_, err := trial.Scratch(d, undo, driver.ManagedMemory)
		return err
	}},
	{driver.CapStreamValues, (*device).tryStreamValues},
	{driver.CapRemoteWriteFlush, (*device).tryFlush},
	{driver.CapDMABuf, (*device).tryDMABuf},
	{driver.CapIPC, func(d *device, undo *lifetime.Handle) error { return trial.IPC(d, undo) }},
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
	for _, p := range trials {
		reason := d.whyOff(p.capability)
		d.support[p.capability] = driver.Support{Supported: reason == "", Reason: reason}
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
			support, err := trial.Verdict(refusal)
			if err != nil {
				return err
			}
			reason = support.Reason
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

func (d *device) tryStreamValues(undo *lifetime.Handle) error {
	return trial.Words(d, undo, func(word driver.Pointer) error {
		undo.Defer(d.finish)
		if err := d.WriteValue(d.syncStream, word, 1); err != nil {
			return err
		}
		return d.WaitValue(d.syncStream, word, 1)
	})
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
	p, err := trial.Scratch(d, undo, driver.DeviceMemory)
	if err != nil {
		return err
	}
	for page := d.pageSize; ; page *= 2 {
		file, _, err := d.ExportRange(driver.Address(sys.RoundUp(int(p.Device), page)), page)
		if err == nil {
			d.pageSize = page
			sys.CloseFiles(file)
		}
		if !errors.Is(err, errs.ErrInvalidArgument) || page >= trial.LargestPage {
			return err
		}
	}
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
	return trial.Sharing(d, undo, memory, size)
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
