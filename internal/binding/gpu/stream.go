//go:build cgo

package gpu

// #include "calls.h"
import "C"

import (
	"math"
	"time"

	"github.com/halyard/halyard/device/driver"
)

func handle(s driver.Stream) C.hy_handle {
	if s == driver.DefaultStream {
		return 0
	}
	return C.hy_handle(s)
}

func (d *device) NewStream() (driver.Stream, error) {
	var s C.hy_handle
	err := d.check("create_stream", C.hy_create_stream(d.caller, &s, C.uint(d.NonBlockingStream)))
	return driver.Stream(s), err
}

func (d *device) NewHighPriorityStream() (driver.Stream, error) {
	if d.api.priority_range == nil || d.api.create_priority_stream == nil {
		return d.NewStream()
	}
	var least, greatest C.int
	if err := d.check("priority_range", C.hy_priority_range(d.caller, &least, &greatest)); err != nil {
		return 0, err
	}
	var s C.hy_handle
	err := d.check("create_priority_stream", C.hy_create_priority_stream(d.caller, &s, C.uint(d.NonBlockingStream), greatest))
	return driver.Stream(s), err
}

func (d *device) DestroyStream(s driver.Stream) error {
	return d.check("destroy_stream", C.hy_destroy_stream(d.caller, handle(s)))
}

func (d *device) HostFunc(s driver.Stream, fn func()) error {
	return d.hostCalls.Queue(fn, func(function, argument uintptr) error {
		return d.check("host_function", C.hy_host_function(d.caller, handle(s), C.uintptr_t(function), C.uintptr_t(argument)))
	})
}

func (d *device) WriteValue(s driver.Stream, word driver.Pointer, value uint64) error {
	return d.check("write_value", C.hy_write_value(d.caller, handle(s), C.hy_address(word.Device), C.uint64_t(value), C.uint(d.WriteFlags)))
}

func (d *device) WaitValue(s driver.Stream, word driver.Pointer, value uint64) error {
	at, flags := C.hy_address(word.Device), C.uint(d.WaitFlags|d.flushFlag)
	if d.api.wait_value_masked != nil {
		return d.check("wait_value_masked", C.hy_wait_value_masked(d.caller, handle(s), at, C.uint64_t(value), flags, math.MaxUint64))
	}
	return d.check("wait_value", C.hy_wait_value(d.caller, handle(s), at, C.uint64_t(value), flags))
}

func (d *device) NewEvent(timing bool) (driver.Event, error) {
	var e C.hy_handle
	var err error
	switch {
	case !timing:
		err = d.check("create_event", C.hy_create_event(d.caller, &e, C.uint(d.UntimedEvent)))
	case d.api.create_timed_event != nil:
		err = d.check("create_timed_event", C.hy_create_timed_event(d.caller, &e))
	default:
		err = d.check("create_event", C.hy_create_event(d.caller, &e, C.uint(d.TimedEvent)))
	}
	return driver.Event(e), err
}

func (d *device) DestroyEvent(e driver.Event) error {
	return d.check("destroy_event", C.hy_destroy_event(d.caller, C.hy_handle(e)))
}

func (d *device) RecordEvent(e driver.Event, s driver.Stream) error {
	return d.check("record_event", C.hy_record_event(d.caller, C.hy_handle(e), handle(s)))
}

func (d *device) WaitEvent(s driver.Stream, e driver.Event) error {
	return d.check("wait_event", C.hy_wait_event(d.caller, handle(s), C.hy_handle(e), 0))
}

func (d *device) QueryEvent(e driver.Event) (bool, error) {
	code := C.hy_query_event(d.caller, C.hy_handle(e))
	if int(code) == d.NotReady {
		return false, nil
	}
	return code == 0, d.check("query_event", code)
}

func (d *device) Elapsed(start, end driver.Event) (time.Duration, error) {
	var milliseconds C.float
	err := d.check("elapsed", C.hy_elapsed(d.caller, &milliseconds, C.hy_handle(start), C.hy_handle(end)))
	return time.Duration(float64(milliseconds) * float64(time.Millisecond)), err
}
