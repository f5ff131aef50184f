//go:build cgo && (cuda || maca)

package gpuccl

// #include "calls.h"
import "C"

import "runtime"

// thread makes a communicator's calls on one OS thread that serves nothing else, for a
// library without [AnyThread]. It takes one caller at a time. A nil one calls in place.
type thread struct {
	errands chan errand
	codes   chan C.int
}

type errand struct {
	line     *C.hy_line
	crossing func(*C.hy_line) C.int
}

func startThread() *thread {
	t := &thread{errands: make(chan errand, 1), codes: make(chan C.int, 1)}
	go func() {
		runtime.LockOSThread() // for good, so that what a failed call left in the thread ends with it
		for e := range t.errands {
			t.codes <- e.crossing(e.line)
		}
	}()
	return t
}

func (t *thread) do(line *C.hy_line, crossing func(*C.hy_line) C.int) C.int {
	if t == nil {
		return crossing(line)
	}
	t.errands <- errand{line, crossing}
	return <-t.codes
}

func (t *thread) stop() error {
	close(t.errands)
	return nil
}
