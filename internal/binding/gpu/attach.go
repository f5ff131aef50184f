//go:build cgo

package gpu

// #include "calls.h"
import "C"

import (
	"slices"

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

// Attribute reads an attribute of the device that [Attach] would find, and needs no context.
func Attribute(d driver.Driver, uuid string, number int) (int, error) {
	l, index, err := find(d, uuid)
	if err != nil {
		return 0, err
	}
	var value C.int
	err = l.check("attribute", C.hy_attribute(l.unbound, &value, C.int(number), l.devices[index]))
	return int(value), err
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
