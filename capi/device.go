package capi

// #include "entry.h"
import "C"

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/backends"
)

// openDevice is a device with a buffer over all its addresses, so that a foreign pointer needs no buffer of its own.
type openDevice struct {
	*device.Device
	ofJob
	addresses *device.Buffer // from firstAddress on
	users     atomic.Int64   // of addresses: the handle, streams and communicators
	release   func() error   // the handle's use
}

const firstAddress = 1

func (*openDevice) kind() string { return "device" }

func adoptDevice(d *device.Device, owner ofJob) (*openDevice, error) {
	addresses, err := d.WrapPointer(device.DeviceMemory, firstAddress, maxAddress)
	opened := &openDevice{Device: d, ofJob: owner, addresses: addresses}
	opened.release = opened.retain()
	return opened, err
}

// retain keeps the device's addresses usable until release, which may be called again if it fails.
func (d *openDevice) retain() (release func() error) {
	d.users.Add(1)
	wasLast := sync.OnceValue(func() bool { return d.users.Add(-1) == 0 })
	return func() error {
		if wasLast() {
			return d.addresses.Close()
		}
		return nil
	}
}

func (d *openDevice) close() error {
	if err := d.release(); err != nil {
		return err
	}
	return d.Close()
}

func selection(backend, which *C.char) backends.Selection {
	refreshEnvironment()
	return backends.Selection{Backend: goString(backend), Device: goString(which)}.WithDefaults()
}

//export goDeviceCount
func goDeviceCount(backend *C.char, count *C.uint32_t) C.halyard_status {
	return guard(func() error {
		wish := selection(backend, nil)
		wish.Device = ""
		_, infos, err := wish.List()
		if err := cmp.Or(required("the place for the count", count), err); err != nil {
			return err
		}
		*count = C.uint32_t(len(infos))
		return nil
	})
}

//export goDeviceOpen
func goDeviceOpen(backend, which *C.char, into *C.halyard_device) C.halyard_status {
	return guardNew(into, func() error {
		return storeObject(into, func() (object, error) {
			opened, err := selection(backend, which).Open(0)
			if err != nil {
				return nil, err
			}
			d, err := adoptDevice(opened, false)
			if err != nil {
				return nil, errors.Join(err, opened.Close())
			}
			return d, nil
		})
	})
}

//export goDeviceClose
func goDeviceClose(handle C.halyard_device) C.halyard_status {
	return guard(func() error { return closeOwn(uint64(handle), (*openDevice).close) })
}

//export goDeviceDescribe
func goDeviceDescribe(handle C.halyard_device, into *C.halyard_device_info) C.halyard_status {
	return guardInfo(handle, into, func(d *openDevice) {
		info, busID := d.Info(), ""
		if !info.BusID.IsZero() {
			busID = info.BusID.String()
		}
		into.memory, into.index = C.uint64_t(info.Memory), C.uint32_t(d.Index())
		into.host_accessible = boolean(info.HostAccessible)
		storeText(into.backend[:], d.Backend())
		storeText(into.name[:], info.Name)
		storeText(into.uuid[:], info.UUID)
		storeText(into.bus_id[:], busID)
	})
}

//export goDeviceFreeMemory
func goDeviceFreeMemory(handle C.halyard_device, into *C.uint64_t) C.halyard_status {
	return guardHandle(handle, func(d *openDevice) error {
		free, err := d.FreeMemory()
		if err := cmp.Or(required("the place for the bytes", into), err); err != nil {
			return err
		}
		*into = C.uint64_t(free)
		return nil
	})
}

//export goDeviceSupports
func goDeviceSupports(handle C.halyard_device, capability *C.char) C.halyard_status {
	return guardHandle(handle, func(d *openDevice) error { return supports(d.Supports, capability) })
}

func supports(ask func(device.Capability) device.Support, capability *C.char) error {
	if err := required("the capability", capability); err != nil {
		return err
	}
	if support := ask(device.Capability(goString(capability))); !support.Supported {
		return errs.New(errs.ErrNotSupported, "%s", support.Reason)
	}
	return nil
}
