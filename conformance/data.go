package conformance

import (
	"bytes"
	"context"
	"math/rand/v2"
	"time"

	"github.com/halyard/halyard/device"
)

const (
	// block is the usual amount of data: many pages, and a multiple of nothing.
	block = 64<<10 + 13
	// settleTime is how long a case waits to see that blocked work does not run. Too short
	// a time can hide a fault, but never fails a correct backend.
	settleTime = 30 * time.Millisecond
)

// pattern returns bytes that differ with the seed and do not repeat.
func pattern(seed, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(seed), byte(seed >> 8), byte(seed >> 16)}).Read(data) // it cannot fail
	return data
}

func filled(value byte, size int) []byte { return bytes.Repeat([]byte{value}, size) }

func expectBytes(got, want []byte, what string) {
	expect(len(got) == len(want), "%s: %d bytes, not %d", what, len(got), len(want))
	if bytes.Equal(got, want) {
		return
	}
	for i := range want {
		expect(got[i] == want[i], "%s: byte %d of %d is %#02x, not %#02x", what, i, len(want), got[i], want[i])
	}
}

// kinds returns the kinds of memory that the device can allocate.
func (r *rank) kinds() []device.MemoryKind {
	kinds := []device.MemoryKind{device.DeviceMemory, device.PinnedMemory}
	if r.has(device.CapManagedMemory) {
		kinds = append(kinds, device.ManagedMemory)
	}
	if r.has(device.CapVMM) {
		kinds = append(kinds, device.ShareableMemory)
	}
	return kinds
}

// alloc also takes HostMemory, for a Go slice.
func (r *rank) alloc(kind device.MemoryKind, size int) device.Span {
	if kind == device.HostMemory {
		return device.SpanOf(make([]byte, size))
	}
	return keep(r, must(r.dev.Alloc(kind, size))).Span()
}

// allocWith returns new memory with the data in it.
func (r *rank) allocWith(kind device.MemoryKind, data []byte) device.Span {
	span := r.alloc(kind, len(data))
	r.write(span, data)
	return span
}

// pinned returns zeroed memory and the CPU's view of it. Unlike a Go slice, it can be
// queued behind a stall, and read meanwhile, without blocking the caller.
func (r *rank) pinned(size int) (device.Span, []byte) {
	span := r.alloc(device.PinnedMemory, size)
	view := must(device.UnsafeSlice[byte](span))
	clear(view)
	return span, view
}

func (r *rank) write(span device.Span, data []byte) { check(r.dev.Copy(span, device.SpanOf(data))) }

func (r *rank) expectContent(span device.Span, want []byte, what string) {
	got := make([]byte, span.Len())
	check(r.dev.Copy(device.SpanOf(got), span))
	expectBytes(got, want, what)
}

// expectResult is expectContent once the stream is done.
func (r *rank) expectResult(stream *device.Stream, span device.Span, want []byte, what string) {
	check(stream.Wait(r.ctx))
	r.expectContent(span, want, what)
}

func (r *rank) stream() *device.Stream { return keep(r, must(r.dev.NewStream())) }

func (r *rank) event(options device.EventOptions) *device.Event {
	return keep(r, must(r.dev.NewEvent(options)))
}

// stall blocks the stream until release. Meanwhile a case may only queue and query:
// on a GPU, allocating, freeing and other streams' host functions may all wait for it.
func stall(s *device.Stream) (release func()) {
	released := make(chan struct{})
	check(s.HostFunc(func(context.Context) error { <-released; return nil }))
	return func() { close(released) }
}

func stallIf(wanted bool, s *device.Stream) (release func()) {
	if wanted {
		return stall(s)
	}
	return func() {}
}

// resume ends a stall, and waits for the stream or event that it blocked.
func (r *rank) resume(release func(), work interface{ Wait(context.Context) error }) {
	release()
	check(work.Wait(r.ctx))
}

// expectPending fails if the stream or event finishes although it should be blocked.
func expectPending(work interface{ Done() (bool, error) }, what string) {
	for range 2 { // the first query may be what sets the work going
		expect(!must(work.Done()), "%s is reported done", what)
		time.Sleep(settleTime / 2)
	}
	expect(!must(work.Done()), "%s is reported done", what)
}
