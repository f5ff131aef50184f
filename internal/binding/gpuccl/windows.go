//go:build cgo

package gpuccl

// #include "calls.h"
import "C"

import (
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/halyard/halyard/internal/base/wait"
)

// windows is those that the library has, for an abort that would leak them. mu is a leaf lock.
type windows struct {
	mu      sync.Mutex
	open    map[C.hy_handle]struct{}
	awaited *C.hy_handle // where the library writes the one that is being made
}

func (w *windows) expect(handle *C.hy_handle) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.awaited = handle
}

// made adds the one that was expected, if any. The library must not be in progress.
func (w *windows) made() {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.awaited != nil && *w.awaited != 0 {
		w.open[*w.awaited] = struct{}{}
	}
	w.awaited = nil
}

func (w *windows) list() []C.hy_handle {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.open))
}

func (w *windows) remove(handle C.hy_handle) {
	w.mu.Lock()
	defer w.mu.Unlock()
	delete(w.open, handle)
}

func (w *windows) mayExist() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.open) > 0 || w.awaited != nil
}

// freeWindows precedes an abort that would not free them. It spares a communicator that has been captured:
// stopping the kernels clears the abort flag again, so a replay could hang, and after a
// revoke the abort no longer waits for the graphs.
func (c *comm) freeWindows() (err error) {
	if c.library.support[AbortFreesWindows].Supported || !c.windows.mayExist() || c.hasCaptured.Load() || !c.stopKernels() {
		return nil
	}
	c.windows.made()
	for _, window := range c.windows.list() {
		err = errors.Join(err, c.end(func(cc *C.hy_call_context) C.int { return C.hy_ccl_deregister_window(cc, cc.comm, window) }))
	}
	return err
}

// stopKernels ends the library's work and keeps its communicator. It reports whether it could.
func (c *comm) stopKernels() bool {
	if c.library.support[Revoke].Supported {
		if c.end(func(cc *C.hy_call_context) C.int { return C.hy_ccl_revoke(cc, cc.comm, C.HY_CCL_REVOKE_DEFAULT) }) != nil {
			return false
		}
		wait.Forever(c.isSettled) // an error by then is the failure that led here
		return true
	}
	if !c.library.support[Shrink].Supported || !wait.AtMost(settleTimeout, c.isSettled) {
		return false
	}
	// Every release without revoke ends the kernels first, and then refuses to make a communicator from no arguments.
	return refusedArgument(c.end(func(cc *C.hy_call_context) C.int {
		return C.hy_ccl_shrink(cc, cc.comm, nil, 0, nil, nil, C.HY_CCL_SHRINK_ABORT)
	}))
}
