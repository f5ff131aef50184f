package capi

// #include "entry.h"
import "C"

import (
	"errors"
	"fmt"
	"runtime/debug"
	"unsafe"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p"
)

// statuses are in order of precedence, since an error may be of several classes.
var statuses = []struct {
	class  error
	status C.halyard_status
}{
	{errStaleHandle, C.HALYARD_ERROR_STALE_HANDLE},
	{errTooSmall, C.HALYARD_ERROR_TOO_SMALL},
	{errInterrupted, C.HALYARD_ERROR_INTERRUPTED},
	{errThreadInterrupted, C.HALYARD_ERROR_CANCELLED},
	{errTimedOut, C.HALYARD_ERROR_TIMEOUT},
	{errs.ErrPeerLost, C.HALYARD_ERROR_PEER_LOST},
	{errs.ErrDeviceLost, C.HALYARD_ERROR_DEVICE_LOST},
	{errs.ErrStaleKey, C.HALYARD_ERROR_STALE_KEY},
	{errs.ErrBusy, C.HALYARD_ERROR_BUSY},
	{p2p.ErrCancelled, C.HALYARD_ERROR_CANCELLED},
	{errs.ErrAborted, C.HALYARD_ERROR_ABORTED},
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
	text, rank := err.Error(), -1
	if blame, ok := errors.AsType[*errs.RankError](err); ok {
		rank = blame.Rank
	}
	C.hy_set_error((*C.char)(unsafe.Pointer(unsafe.StringData(text))), C.uint64_t(len(text)), C.int32_t(rank))
	return statusOf(err)
}

func statusOf(err error) C.halyard_status {
	if err == nil {
		return C.HALYARD_OK
	}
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

// guardNew is guard for a call that stores a new handle, or else zero. A bad place for it faults before anything is made.
func guardNew(into *C.uint64_t, call func() error) C.halyard_status {
	return guard(func() error {
		if into != nil {
			*into = 0
		}
		return call()
	})
}

// guardChild is guardNew for a call on a handle.
func guardChild[T object](handle C.uint64_t, into *C.uint64_t, call func(T) error) C.halyard_status {
	return guardNew(into, func() error {
		parent, err := find[T](uint64(handle))
		if err != nil {
			return err
		}
		return call(parent)
	})
}

// guardMake is guardChild for a call that makes an object.
func guardMake[T object](handle C.uint64_t, into *C.uint64_t, create func(T) (object, error)) C.halyard_status {
	return guardChild(handle, into, func(parent T) error {
		return storeObject(into, func() (object, error) { return create(parent) })
	})
}

// guardFill is guardHandle for a call that fills in a struct which begins with its size. A read-only one faults before anything is taken.
func guardFill[T object, Info any](handle C.uint64_t, info *Info, fill func(T) error) C.halyard_status {
	return guardHandle(handle, func(o T) error {
		if err := checkResult(info); err != nil {
			return err
		}
		return fill(o)
	})
}

func checkResult[Info any](info *Info) error {
	if err := checkSize("the result", info); err != nil {
		return err
	}
	probe(unsafe.Slice((*byte)(unsafe.Pointer(info)), unsafe.Sizeof(*info)), writes)
	return nil
}

// guardInfo is guardFill for a call that cannot fail.
func guardInfo[T object, Info any](handle C.uint64_t, info *Info, fill func(T)) C.halyard_status {
	return guardFill(handle, info, func(o T) error { fill(o); return nil })
}
