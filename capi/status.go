package capi

// #include "entry.h"
import "C"

import (
	"errors"
	"fmt"
	"runtime/debug"
	"unsafe"

	"github.com/halyard/halyard/errs"
)

// statuses are in order of precedence, since an error may be of several classes.
var statuses = []struct {
	class  error
	status C.halyard_status
}{
	{errStaleHandle, C.HALYARD_ERROR_STALE_HANDLE},
	{errTooSmall, C.HALYARD_ERROR_TOO_SMALL},
	{errInterrupted, C.HALYARD_ERROR_INTERRUPTED},
	{errs.ErrPeerLost, C.HALYARD_ERROR_PEER_LOST},
	{errs.ErrDeviceLost, C.HALYARD_ERROR_DEVICE_LOST},
	{errs.ErrStaleKey, C.HALYARD_ERROR_STALE_KEY},
	{errs.ErrBusy, C.HALYARD_ERROR_BUSY},
	{errs.ErrAborted, C.HALYARD_ERROR_CANCELLED},
	{errs.ErrClosed, C.HALYARD_ERROR_CLOSED},
	{errs.ErrInvalidArgument, C.HALYARD_ERROR_INVALID_ARGUMENT},
	{errs.ErrNotSupported, C.HALYARD_ERROR_NOT_SUPPORTED},
}

// guard runs a call for C. A panic, or a fault on a bad pointer, becomes an error like any other.
func guard(call func() error) (status C.halyard_status) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case interface{ Addr() uintptr }:
			status = report(invalid("an argument leads to the address %#x, which cannot be used", cause.Addr()))
		default:
			status = report(fmt.Errorf("internal error: %v\n%s", cause, debug.Stack()))
		}
	}()
	return report(call())
}

// guardHandle is guard for a call on a handle.
func guardHandle[T object](handle C.uint64_t, call func(T) error) C.halyard_status {
	return guard(func() error {
		o, err := find[T](uint64(handle))
		if err != nil {
			return err
		}
		return call(o)
	})
}

// report runs on the caller's thread, whose error text it sets.
func report(err error) C.halyard_status {
	if err == nil {
		return C.HALYARD_OK
	}
	if errors.Is(err, errPending) {
		return C.HALYARD_PENDING
	}
	text := err.Error()
	C.hy_set_error((*C.char)(unsafe.Pointer(unsafe.StringData(text))), C.uint64_t(len(text)))
	if isShortage(err) {
		return C.HALYARD_ERROR_OUT_OF_MEMORY
	}
	for _, known := range statuses {
		if errors.Is(err, known.class) {
			return known.status
		}
	}
	return C.HALYARD_ERROR_FAILED
}
