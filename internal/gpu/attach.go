//go:build cgo && (cuda || maca)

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
	l, err := d.(*backend).load()
	if err != nil {
		return Attachment{}, err
	}
	index := slices.IndexFunc(l.infos, func(info driver.Info) bool { return info.UUID == uuid })
	if index < 0 {
		return Attachment{}, errs.New(errs.ErrInvalidArgument, "backend %s has no device %s", l.vendor.Name, uuid)
	}
	a := Attachment{l.newDevice(index)}
	if err := a.bind(); err != nil {
		return Attachment{}, a.life.Fail(err)
	}
	return a, nil
}

// Caller returns what HY_BOUND in calls.h takes.
func (a Attachment) Caller() uintptr { return uintptr(a.caller) }

// Failure is the error for a code that a slot of api.h returned.
func (a Attachment) Failure(slot string, code int) error { return a.failure(slot, C.int(code)) }
