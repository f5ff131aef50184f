//go:build cgo && gpu

package main

import (
	"bytes"
	"runtime"
	"time"
)

// patience is how long a call may take before it counts as waiting.
const patience = 500 * time.Millisecond

const (
	nonBlocking    = 1
	noTiming       = 2
	portableMapped = 3
	smallSize      = 4096
)

// card is the first device, with its context current on the probe's thread.
type card struct{ device, context, stream uintptr }

func openCard() *card {
	runtime.LockOSThread()
	must("cuInit", 0)
	c := &card{device: get("cuDeviceGet", 0)}
	c.context = get("cuDevicePrimaryCtxRetain", c.device)
	must("cuCtxSetCurrent", c.context)
	c.stream = newStream()
	return c
}

func newStream() uintptr { return get("cuStreamCreate", nonBlocking) }

func alloc(size uintptr) uintptr { return get("cuMemAlloc_v2", size) }

// pinnedWord returns the host's and the device's address of a word that is 0.
func pinnedWord() (host, device uintptr) {
	host = get("cuMemHostAlloc", 8, portableMapped)
	store(host, 0)
	return host, get("cuMemHostGetDevicePointer_v2", host, 0)
}

func (c *card) finish() { must("cuStreamSynchronize", c.stream) }

func (c *card) attribute(number uintptr) uintptr {
	return get("cuDeviceGetAttribute", number, c.device)
}

func (c *card) require(attribute uintptr, what string) {
	if c.attribute(attribute) == 0 {
		cannotAsk("the device has no %s", what)
	}
}

// hold has the stream wait for a value that only release writes.
func (c *card) hold() (release func()) {
	host, device := pinnedWord()
	must("cuStreamWaitValue64_v2", c.stream, device, 1, 0)
	return func() { store(host, 1) }
}

// count returns how many bytes of device memory have the value.
func (c *card) count(address, size uintptr, value byte) uintptr {
	host := pageable(size)
	must("cuMemcpyAsync", host, address, size, c.stream)
	c.finish()
	return uintptr(bytes.Count(bytesAt(host, size), []byte{value}))
}

func fill(host, size uintptr, value byte) {
	copy(bytesAt(host, size), bytes.Repeat([]byte{value}, int(size)))
}

// task is work on another thread. Its result may be read once done is closed.
type task struct {
	done   chan struct{}
	result result
}

// start returns when a new thread is about to do the work.
func (c *card) start(work func() result) *task {
	t, ready := &task{done: make(chan struct{})}, make(chan struct{})
	go func() {
		runtime.LockOSThread()
		close(ready) // first, since even the next call may be held up
		must("cuCtxSetCurrent", c.context)
		t.result = work()
		close(t.done)
	}()
	<-ready
	return t
}

func (t *task) endsWithin(limit time.Duration) bool {
	select {
	case <-t.done:
		return true
	case <-time.After(limit):
		return false
	}
}

func (t *task) wait() result {
	<-t.done
	return t.result
}

func isSetWithin(word uintptr, limit time.Duration) bool {
	for deadline := time.Now().Add(limit); load(word) == 0 && time.Now().Before(deadline); {
		time.Sleep(time.Millisecond)
	}
	return load(word) != 0
}
