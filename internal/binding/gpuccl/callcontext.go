//go:build cgo

package gpuccl

// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"errors"
	"strings"
	"unsafe"

	"github.com/halyard/halyard/device"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/binding/gpu"
)

// callContext is the C state of calls into the library: the function table, the device to
// bind and the latest error. It serves one goroutine at a time.
type callContext struct {
	*library
	life lifetime.Handle
	gpu  deviceCalls
	c    *C.hy_call_context
}

// deviceCalls is what a communicator needs of its device's driver.
type deviceCalls interface {
	devicedriver.Device
	RecordOutsideCapture(e devicedriver.Event, s devicedriver.Stream) (bool, error)
}

// newCallContext returns a call context that binds no device.
func (l *library) newCallContext() *callContext {
	cc := &callContext{library: l, c: (*C.hy_call_context)(C.malloc(C.sizeof_hy_call_context))}
	*cc.c = C.hy_call_context{api: l.api}
	cc.life.Init("library handle", 0)
	cc.life.DeferFoundation(func() error { C.free(unsafe.Pointer(cc.c)); return nil })
	return cc
}

// callContextFor returns a call context that binds the device, and retains the GPU's context until it is closed.
func (l *library) callContextFor(dev *device.Device) (*callContext, error) {
	attachment, err := gpu.Attach(l.vendor.Devices, dev.Info().UUID)
	if err != nil {
		return nil, err
	}
	cc := l.newCallContext()
	cc.gpu, cc.c.caller = attachment, C.uintptr_t(attachment.Caller())
	cc.life.DeferFoundation(attachment.Close)
	return cc, nil
}

// errInProgress is returned by a library that continues the call on a thread of its own.
var errInProgress = errors.New("in progress")

// check turns the code of the latest crossing into an error.
func (cc *callContext) check(code C.int) error {
	switch {
	case code == 0:
		return nil
	case code == C.HY_CCL_IN_PROGRESS:
		return errInProgress
	case code < 0:
		return cc.gpu.(gpu.Attachment).Failure(C.GoString(cc.c.failed), int(-code))
	}
	text := cc.title() + " failed in the background"
	if symbol := cc.symbols[C.GoString(cc.c.failed)]; symbol != "" {
		text = symbol + " failed"
	}
	detail := cc.detail()
	err := &errs.Error{Class: classOf(code, detail), Code: int(code), Name: "unknown error", Err: errors.New(text + ": " + detail)}
	if int(code) < len(cc.vendor.Results) {
		err.Name = cc.vendor.Results[code]
	}
	return err
}

// detail returns the library's message for the latest failure. A message that was there before
// the call is stale, unless this same function has failed with it before.
func (cc *callContext) detail() string {
	slot, message := C.GoString(cc.c.failed), strings.TrimSpace(C.GoString(&cc.c.detail[0]))
	if cc.c.fallback_text == nil {
		cc.lastErrors.Store(slot, message)
	} else if own, _ := cc.lastErrors.Load(slot); own != message {
		return C.GoString(cc.c.fallback_text)
	}
	return message
}

func classOf(code C.int, detail string) error {
	switch {
	case code == C.HY_CCL_INVALID_ARGUMENT: // "invalid usage" is also returned for a machine's settings
		return errs.ErrInvalidArgument
	case code == C.HY_CCL_REMOTE_ERROR:
		return errs.ErrPeerLost
	case strings.Contains(detail, "out of memory"): // all the driver's errors share one code
		return errs.ErrOutOfMemory
	default:
		return nil
	}
}
