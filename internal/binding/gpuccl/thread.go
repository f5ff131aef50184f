//go:build cgo

package gpuccl

// #include "calls.h"
import "C"

import "runtime"

// thread makes a communicator's calls on one OS thread that serves nothing else, for a
// library without [AnyThread]. It takes one caller at a time. A nil one calls in place.
type thread struct {
	requests chan request
	codes    chan C.int
}

type request struct {
	cc       *C.hy_call_context
	crossing func(*C.hy_call_context) C.int
}

func startThread() *thread {
	t := &thread{requests: make(chan request, 1), codes: make(chan C.int, 1)}
	go func() {
		runtime.LockOSThread() // never unlocked, so that what a failed call left in the thread ends with it
		for r := range t.requests {
			t.codes <- r.crossing(r.cc)
		}
	}()
	return t
}

func (t *thread) do(cc *C.hy_call_context, crossing func(*C.hy_call_context) C.int) C.int {
	if t == nil {
		return crossing(cc)
	}
	t.requests <- request{cc, crossing}
	return <-t.codes
}

// doSetUpOrEnd is do for a call that may fail with a group left open in its thread, where later calls would
// succeed and launch nothing. That thread then ends; a communicator's own does so with the communicator.
func (t *thread) doSetUpOrEnd(cc *C.hy_call_context, crossing func(*C.hy_call_context) C.int) C.int {
	if t != nil {
		return t.do(cc, crossing)
	}
	result := make(chan C.int)
	go func() { result <- onSpareThread(cc, crossing) }()
	return <-result
}

// onSpareThread has the thread end with this goroutine if the call fails. Otherwise it stays, since
// its end would kill any child process that it has started with a parent-death signal.
func onSpareThread(cc *C.hy_call_context, crossing func(*C.hy_call_context) C.int) C.int {
	runtime.LockOSThread()
	code := crossing(cc)
	if code == 0 || code == C.HY_CCL_IN_PROGRESS {
		runtime.UnlockOSThread()
	}
	return code
}

func (t *thread) stop() error {
	close(t.requests)
	return nil
}
