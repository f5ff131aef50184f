package conformance

import (
	"context"
	"errors"
	"io"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

const (
	// directCount is enough elements that a library works on registered memory where it lies.
	directCount = 1<<15 + 3
	directRoom  = 2 << 20
)

// registration is a way to make memory known to the library.
type registration struct {
	noun       string
	capability device.Capability
	make       func(context.Context, *ccl.Comm, device.Span) (io.Closer, error)
}

var (
	buffers = registration{"registration", ccl.CapRegister, func(_ context.Context, comm *ccl.Comm, span device.Span) (io.Closer, error) {
		return comm.Register(span)
	}}
	windows           = windowsWith(ccl.WindowOptions{})
	asymmetricWindows = windowsWith(ccl.WindowOptions{Asymmetric: true})
)

func windowsWith(options ccl.WindowOptions) registration {
	return registration{"window", ccl.CapWindowRegister, func(ctx context.Context, comm *ccl.Comm, span device.Span) (io.Closer, error) {
		return comm.WindowRegister(ctx, span, options)
	}}
}

// libraryMemory is plain memory if the library has no allocator.
func (r *rank) libraryMemory(comm *ccl.Comm, size int) device.Span {
	if !comm.Supports(ccl.CapMemAlloc).Supported {
		return r.alloc(device.DeviceMemory, size)
	}
	span := keep(r, must(comm.MemAlloc(size))).Span()
	expect(span.Len() == size, "MemAlloc of %d bytes gave %d", size, span.Len())
	return span
}

// registerAs registers the span on all ranks. A library that has the call may still decline
// on this machine, and then the reason is returned.
func (r *rank) registerAs(comm *ccl.Comm, kind registration, span device.Span) (made io.Closer, declined error) {
	made, err := kind.make(r.ctx, comm, span)
	if !errors.Is(err, errs.ErrNotSupported) {
		keep(r, must(made, err))
	}
	return made, r.group.Vote(r.ctx, err)
}

func (r *rank) registerOrSkip(comm *ccl.Comm, kind registration, span device.Span) io.Closer {
	made, declined := r.registerAs(comm, kind, span)
	if declined != nil {
		within("after a "+kind.noun+" was declined", func() { r.expectWorking(comm) })
		r.barrier()
		skipf("the library declines a %s here: %v", kind.noun, declined)
	}
	return made
}

func useLibraryMemory(r *rank) {
	comm := r.comm()
	odd, data := r.libraryMemory(comm, block), pattern(1, block)
	r.write(odd, data)
	r.fixtureOn(comm, r.libraryMemory(comm, directRoom), r.libraryMemory(comm, directRoom)).tryEach(directCount)
	r.barrier()
	check(comm.Close())
	r.expectContent(odd, data, "the library's memory, after its communicator was closed")
}

func useRegistrations(r *rank) { r.useRegistered(buffers, buffers) }

func useWindows(r *rank) { r.useRegistered(windows, asymmetricWindows) }

// useRegistered registers the same memory in each way in turn, and uses it after each too.
func (r *rank) useRegistered(kinds ...registration) {
	comm := r.comm()
	g := r.fixtureOn(comm, r.libraryMemory(comm, directRoom), r.libraryMemory(comm, directRoom))
	for _, kind := range kinds {
		r.scoped(func() {
			r.registerOrSkip(comm, kind, g.input)
			within("with the input in a "+kind.noun, func() { g.try(smallSum()) })
			output := r.registerOrSkip(comm, kind, g.output)
			within("in a "+kind.noun, func() {
				g.tryEach(1)
				g.tryAverages(fewElements) // a library may have other kernels for them here
				g.on(r.stream()).tryEach(directCount)
			})
			if window, is := output.(*ccl.Window); is {
				g.expectDrained(window)
			}
			r.barrier()
		})
		within("after a "+kind.noun+" was closed", func() { g.try(smallSum()) })
	}
}

func (g fixture) expectDrained(window *ccl.Window) {
	g = g.on(g.stream())
	g.try(smallSum())
	call := g.load(smallSum())
	release := stall(g.queue)
	check(call.Issue(g.ctx))
	early, stop := context.WithTimeout(g.ctx, settleTime)
	defer stop()
	expect(window.Drain(early) != nil, "a window is drained while a call on it is queued")
	release()
	check(window.Drain(g.ctx))
	call.verify()
	check(g.queue.Wait(g.ctx))
}
