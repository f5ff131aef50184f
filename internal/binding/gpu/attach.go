//go:build cgo

package gpu

// #include "calls.h"
import "C"

import (
	"slices"

	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

// Attachment is a hold on a GPU's context, for the binding of another library that
// has to be called with the device bound. It has streams and events, and no memory.
type Attachment struct{ *device }

// Attach finds the device of that UUID in a backend that [New] made.
func Attach(d driver.Driver, uuid string) (Attachment, error) {
	l, index, err := find(d, uuid)
	if err != nil {
		return Attachment{}, err
	}
	a := Attachment{l.newDevice(index)}
	if err := a.bind(); err != nil {
		return Attachment{}, a.life.Fail(err)
	}
	return a, nil
}

// Excluded gives the reason for each capability that the architecture of the device that [Attach] would find rules out.
// It needs no context.
func Excluded(d driver.Driver, uuid string, exclusions []Exclusion) (map[driver.Capability]string, error) {
	l, index, err := find(d, uuid)
	off := map[driver.Capability]string{}
	for _, e := range exclusions {
		var reason string
		if err == nil {
			reason, err = l.excluded(l.devices[index], exclusions, e.Capability)
		}
		if reason != "" {
			off[e.Capability] = reason
		}
	}
	return off, err
}

// Runtime opens the backend's library without starting it, for others that call into it.
// It also names the symbol that starts it.
func Runtime(d driver.Driver) (file *dl.Library, symbol string, err error) {
	vendor := VendorOf(d)
	file, err = vendor.open()
	if err != nil {
		return nil, "", err
	}
	start := slices.IndexFunc(vendor.Calls, func(c Call) bool { return c.Symbols[0].Slot == "init" })
	return file, vendor.Calls[start].Symbols[0].Name, nil
}

func find(d driver.Driver, uuid string) (*library, int, error) {
	l, err := d.(*backend).load()
	if err != nil {
		return nil, 0, err
	}
	index := slices.IndexFunc(l.infos, func(info driver.Info) bool { return info.UUID == uuid })
	if index < 0 {
		return nil, 0, errs.New(errs.ErrInvalidArgument, "backend %s has no device %s", l.vendor.Name, uuid)
	}
	return l, index, nil
}

// Handle returns the vendor's own number for a stream.
func Handle(s driver.Stream) uintptr { return uintptr(handle(s)) }

// Caller returns what HY_BOUND in calls.h takes.
func (a Attachment) Caller() uintptr { return uintptr(a.caller) }

// Failure is the error for a code that a slot of api.h returned.
func (a Attachment) Failure(slot string, code int) error { return a.failure(slot, C.int(code)) }
