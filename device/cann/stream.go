//go:build cgo && gpu

package cann

// #cgo noescape aclrtQueryEventStatus
// #cgo noescape aclrtMemcpyBatchAsync
// #cgo nocallback aclrtQueryEventStatus
// #cgo nocallback aclrtMemcpyBatchAsync
// #include "calls.h"
import "C"

import (
	"errors"
	"time"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/driverkit"
)

func handle(s driver.Stream) C.hy_ref {
	if s == driver.DefaultStream {
		return 0
	}
	return C.hy_ref(s)
}

// NewStream has failures stop the context, as torch_npu does. Otherwise an event behind failed work reports success.
func (d *device) NewStream() (driver.Stream, error) {
	var s C.hy_ref
	if err := check(C.aclrtCreateStream(d.context, &s)); err != nil {
		return 0, err
	}
	if err := check(C.aclrtSetStreamFailureMode(d.context, s, C.HY_STOP_ON_FAILURE)); err != nil {
		return 0, errors.Join(err, d.DestroyStream(driver.Stream(s)))
	}
	return driver.Stream(s), nil
}

func (d *device) DestroyStream(s driver.Stream) error {
	return check(C.aclrtDestroyStream(d.context, handle(s)))
}

func (d *device) Synchronize(s driver.Stream) error {
	return check(C.aclrtSynchronizeStream(d.context, handle(s)))
}

func (d *device) QueueCopy(dst, src uintptr, size int, direction driverkit.Direction, s driver.Stream) error {
	kinds := [...]C.int{driverkit.ToDevice: C.HY_MEMCPY_HOST_TO_DEVICE, driverkit.FromDevice: C.HY_MEMCPY_DEVICE_TO_HOST, driverkit.WithinDevices: C.HY_MEMCPY_DEVICE_TO_DEVICE}
	return check(C.aclrtMemcpyAsync(d.context, C.hy_ref(dst), C.size_t(size), C.hy_ref(src), C.size_t(size), kinds[direction], handle(s)))
}

func (d *device) QueueBatch(b *driverkit.Batch, s driver.Stream) error {
	sides := C.hy_rtMemcpyBatchAttr{dstLoc: d.properties.location, srcLoc: C.hy_rtMemLocation{_type: C.HY_MEM_LOCATION_TYPE_HOST}}
	if b.Direction == driverkit.FromDevice {
		sides.dstLoc, sides.srcLoc = sides.srcLoc, sides.dstLoc
	}
	var start, failed C.size_t
	dsts, srcs, sizes := (*C.hy_ref)(unsafe.Pointer(&b.Dsts)), (*C.hy_ref)(unsafe.Pointer(&b.Srcs)), (*C.size_t)(unsafe.Pointer(&b.Sizes))
	return check(C.aclrtMemcpyBatchAsync(d.context, dsts, sizes, srcs, sizes, C.size_t(b.Count), &sides, &start, 1, &failed, handle(s)))
}

func (d *device) QueueFill(dst driver.Address, value byte, size int, s driver.Stream) error {
	return check(C.aclrtMemsetAsync(d.context, C.hy_ref(dst), C.size_t(size), C.int(value), C.size_t(size), handle(s)))
}

func (d *device) HostFunc(s driver.Stream, fn func()) error {
	return d.hostCalls.Queue(fn, func(function, argument uintptr) error {
		return check(C.aclrtLaunchHostFunc(d.context, handle(s), C.hy_ref(function), C.hy_ref(argument)))
	})
}

func (d *device) WriteValue(s driver.Stream, word driver.Pointer, value uint64) error {
	return check(C.aclrtValueWrite(d.context, C.hy_ref(word.Device), C.uint64_t(value), 0, handle(s)))
}

func (d *device) WaitValue(s driver.Stream, word driver.Pointer, value uint64) error {
	return check(C.aclrtValueWait(d.context, C.hy_ref(word.Device), C.uint64_t(value), C.HY_STREAM_WAIT_VALUE_GEQ, handle(s)))
}

// NewEvent makes the only kind of event that can be recorded again without a reset.
func (d *device) NewEvent(timing bool) (driver.Event, error) {
	e, flags := C.hy_ref(0), C.uint32_t(C.HY_EVENT_SYNC)
	if timing {
		flags |= C.HY_EVENT_TIME_LINE
	}
	err := check(C.aclrtCreateEventExWithFlag(d.context, &e, flags))
	return driver.Event(e), err
}

func (d *device) DestroyEvent(e driver.Event) error {
	return check(C.aclrtDestroyEvent(d.context, C.hy_ref(e)))
}

func (d *device) RecordEvent(e driver.Event, s driver.Stream) error {
	return check(C.aclrtRecordEvent(d.context, C.hy_ref(e), handle(s)))
}

func (d *device) WaitEvent(s driver.Stream, e driver.Event) error {
	return check(C.aclrtStreamWaitEvent(d.context, handle(s), C.hy_ref(e)))
}

func (d *device) QueryEvent(e driver.Event) (bool, error) {
	var status C.int
	err := check(C.aclrtQueryEventStatus(d.context, C.hy_ref(e), &status))
	return err == nil && status == C.HY_EVENT_RECORDED_STATUS_COMPLETE, err
}

func (d *device) Elapsed(start, end driver.Event) (time.Duration, error) {
	var milliseconds C.float
	err := check(C.aclrtEventElapsedTime(d.context, &milliseconds, C.hy_ref(start), C.hy_ref(end)))
	return time.Duration(float64(milliseconds) * float64(time.Millisecond)), err
}
