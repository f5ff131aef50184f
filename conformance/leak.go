package conformance

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"runtime/debug"
	"time"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

// A leak shows in nearly every round. A driver's caches grow in a few, and other
// programs move the free memory now and then, but hardly in every attempt.
const (
	leakRounds   = 6
	leakAttempts = 3
	leakBytes    = 16 << 20
)

// resources counts the resources of this process that a driver could leak.
type resources struct{ descriptors, sharedMappings int }

var sharedMapping = regexp.MustCompile(`(?m)^\S+ ...s `)

// countResources also stops the garbage collector, which would close a leaked os.File and hide it.
func countResources() resources {
	debug.SetGCPercent(-1)
	return resources{len(must(os.ReadDir("/proc/self/fd"))), len(sharedMapping.FindAllIndex(must(os.ReadFile("/proc/self/maps")), -1))}
}

// expectResources allows a while for what other goroutines close.
func expectResources(before resources) {
	now := countResources()
	for deadline := time.Now().Add(2 * time.Second); now.exceeds(before) && time.Now().Before(deadline); now = countResources() {
		time.Sleep(10 * time.Millisecond)
	}
	expect(!now.exceeds(before), "leaked: the process held %+v, and now holds %+v", before, now)
}

func (h resources) exceeds(other resources) bool {
	return h.descriptors > other.descriptors || h.sharedMappings > other.sharedMappings
}

// expectNoLeak repeats a cycle that closes all that it makes. With several ranks it is collective.
func (r *rank) expectNoLeak(what string, cycle func()) {
	var leak error
	for range leakAttempts {
		leak = r.findLeak(cycle)
		if r.group != nil {
			leak = r.group.Vote(r.ctx, leak)
		}
		if leak == nil {
			return
		}
	}
	failf("%s leaks: %v", what, leak)
}

func (r *rank) findLeak(cycle func()) error {
	gauges := []struct {
		name        string
		step, risen int
	}{{name: "descriptors", step: 1}, {name: "shared mappings", step: 1}, {name: "used memory", step: leakBytes / 2}}
	read := func() []int {
		if r.group != nil {
			r.barrier()
			defer r.barrier()
		}
		h := countResources()
		return []int{h.descriptors, h.sharedMappings, -must(r.dev.FreeMemory())}
	}
	last := read()
	for range leakRounds {
		r.scoped(cycle)
		now := read()
		for i := range gauges {
			if now[i]-last[i] >= gauges[i].step {
				gauges[i].risen++
			}
		}
		last = now
	}
	for _, g := range gauges {
		if g.risen >= leakRounds-1 {
			return fmt.Errorf("the count of %s rose in %d of %d rounds", g.name, g.risen, leakRounds)
		}
	}
	return nil
}

// touched fills the span, since memory may count as used only then.
func (r *rank) touched(span device.Span) device.Span {
	check(r.dev.Fill(span, 1))
	return span
}

func leakMemory(r *rank) {
	for _, kind := range r.kinds() {
		r.expectNoLeak(kind.String()+" memory", func() {
			span := r.touched(r.alloc(kind, leakBytes))
			if r.has(device.CapDMABuf) && kind != device.ManagedMemory {
				if buf, err := r.dev.ExportDMABuf(span); !errors.Is(err, errs.ErrNotSupported) {
					keep(r, must(buf, err))
				}
			}
		})
	}
}

func leakObjects(r *rank) {
	r.expectNoLeak("a device", func() { r.open(0) })
	r.expectNoLeak("a stream with an event", func() {
		stream, event := r.stream(), r.event(device.EventOptions{Timing: true})
		check(stream.HostFunc(func(context.Context) error { return nil }))
		check(stream.Record(event))
		check(event.Wait(r.ctx))
	})
	if r.has(device.CapHostRegister) {
		memory := device.SpanOf(r.registrable(block))
		r.expectNoLeak("a registration", func() { keep(r, must(r.dev.HostRegister(memory))) })
	}
	if r.has(device.CapKernels) && r.dev.Info().KernelFormat == "ptx" {
		r.expectNoLeak("a module", func() { keep(r, must(r.dev.LoadModule(sumCode))) })
	}
}

func leakSharing(r *rank) {
	r.expectNoLeak("symmetric memory", func() { r.touched(r.symmetric(leakBytes).Local()) })
}

func leakIPC(r *rank) {
	r.expectNoLeak("memory shared by IPC", func() {
		r.withIPC(r.alloc(device.DeviceMemory, leakBytes), func(view func(int) device.Span) { r.touched(view(r.next())) })
	})
}

func leakCommunicators(r *rank) {
	r.expectNoLeak("a communicator", func() {
		r.expectWorking(r.comm())
		r.barrier()
	})
	r.expectNoLeak("an aborted communicator", func() {
		comm := r.comm()
		r.expectWorking(comm)
		r.barrier()
		comm.Abort(errAbortCause)
	})
	comm := r.comm()
	if comm.Supports(ccl.CapMemAlloc).Supported {
		r.expectNoLeak("the library's memory", func() { r.touched(r.libraryMemory(comm, leakBytes)) })
	}
	for _, kind := range []registration{buffers, windows} {
		if comm.Supports(kind.capability).Supported {
			var declined error
			r.expectNoLeak("a "+kind.noun, func() { _, declined = r.registerAs(comm, kind, r.touched(r.libraryMemory(comm, leakBytes))) })
			if declined != nil {
				r.notef("every %s was declined", kind.noun)
			}
		}
	}
}
