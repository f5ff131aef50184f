//go:build cgo

package dl

/*
#include <stdint.h>

extern void halyardRunHostCall(uintptr_t id);

static void run_host_call(void *id) { halyardRunHostCall((uintptr_t)id); }
static uintptr_t host_trampoline(void) { return (uintptr_t)run_host_call; }
*/
import "C"

import (
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/internal/base/wait"
)

// HostCalls lets a library call Go functions, each once, and allocates nothing for that in the
// long run. The zero value is ready. mu is a leaf lock.
type HostCalls struct {
	mu   sync.Mutex
	free []*hostCall
}

// hostCall is a Go function that a library knows by number.
type hostCall struct {
	id    uintptr
	owner *HostCalls
	fn    func() // under the owner's mu
}

var (
	hostCalls    sync.Map // by id
	lastHostCall atomic.Uintptr
	trampoline   = sync.OnceValue(func() uintptr { return uintptr(C.host_trampoline()) })
)

// Queue passes launch a C function of type void (*)(void *), and the argument with which that runs fn.
// If launch fails, the library must not call it.
func (h *HostCalls) Queue(fn func(), launch func(function, argument uintptr) error) error {
	call := h.take(fn)
	err := launch(trampoline(), call.id)
	if err != nil {
		call.finish()
	}
	return err
}

func (h *HostCalls) take(fn func()) (call *hostCall) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if last := len(h.free) - 1; last >= 0 {
		call, h.free = h.free[last], h.free[:last]
	} else {
		call = &hostCall{id: lastHostCall.Add(1), owner: h}
		hostCalls.Store(call.id, call)
	}
	call.fn = fn
	return call
}

// finish puts the call on the free list, and returns its function.
func (c *hostCall) finish() (fn func()) {
	c.owner.mu.Lock()
	defer c.owner.mu.Unlock()
	fn, c.fn = c.fn, nil
	c.owner.free = append(c.owner.free, c)
	return fn
}

func runHostCall(id uintptr) {
	if call, open := hostCalls.Load(id); open {
		wait.Synchronize() // a stream's values order it with the host's work
		defer wait.Synchronize()
		call.(*hostCall).finish()()
	}
}

// Forget follows the last Queue. It also drops the functions that the library skipped after an error.
func (h *HostCalls) Forget() {
	for id, call := range hostCalls.Range {
		if call.(*hostCall).owner == h {
			hostCalls.Delete(id)
		}
	}
}
