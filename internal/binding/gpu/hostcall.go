//go:build cgo

package gpu

// #include "calls.h"
import "C"

import (
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/wait"
)

// hostCall is a Go function that a driver knows by number. Each is reused until its
// device closes, so that queueing one allocates nothing.
type hostCall struct {
	id     uintptr
	device *device
	fn     func() // under the device's mu
}

var (
	hostCalls    sync.Map // by id
	lastHostCall atomic.Uintptr
)

func (d *device) HostFunc(s driver.Stream, fn func()) error {
	call := d.takeHostCall(fn)
	err := d.check("host_function", C.hy_host_function(d.caller, handle(s), trampoline(), C.uintptr_t(call.id)))
	if err != nil {
		call.finish()
	}
	return err
}

var trampoline = sync.OnceValue(func() C.uintptr_t { return C.hy_host_trampoline() })

func (d *device) takeHostCall(fn func()) (call *hostCall) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if last := len(d.hostCalls) - 1; last >= 0 {
		call, d.hostCalls = d.hostCalls[last], d.hostCalls[:last]
	} else {
		call = &hostCall{id: lastHostCall.Add(1), device: d}
		hostCalls.Store(call.id, call)
	}
	call.fn = fn
	return call
}

// finish puts the call on the free list, and returns its function.
func (c *hostCall) finish() (fn func()) {
	c.device.mu.Lock()
	defer c.device.mu.Unlock()
	fn, c.fn = c.fn, nil
	c.device.hostCalls = append(c.device.hostCalls, c)
	return fn
}

func runHostCall(id uintptr) {
	if call, open := hostCalls.Load(id); open {
		wait.Synchronize() // a stream's values order it with the host's work
		defer wait.Synchronize()
		call.(*hostCall).finish()()
	}
}

// forgetHostCalls also drops those that the driver skipped after an error.
func (d *device) forgetHostCalls() error {
	for id, call := range hostCalls.Range {
		if call.(*hostCall).device == d {
			hostCalls.Delete(id)
		}
	}
	return nil
}
