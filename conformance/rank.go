package conformance

import (
	"context"
	"fmt"
	"io"
	"slices"
	"syscall"

	ccldriver "github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/verify/faults"
	"github.com/halyard/halyard/job"
)

// rank is one participant in a case. A rank that fails cleans nothing up: its process ends.
type rank struct {
	ctx          context.Context // never ends; the parent kills what hangs
	request      caseRequest
	number, size int
	group        *job.Group // nil in a device case of one rank

	backend  driver.Driver    // the backend under test
	injector *faults.Driver   // the same, wrapped to count resources and inject faults
	dev      *device.Device   // opened through injector
	library  ccldriver.Driver // nil if the backend has none

	holding
	relay  device.Span // if it is set, copies with other ranks' memory go through it
	kept   []io.Closer
	result outcome
}

func runRank(c testCase, s subject, o caseRequest, number int) outcome {
	if c.besideCPUs && number > 0 {
		s, o.Team = subject{Driver: host.Driver()}, []int{0}
	}
	r := &rank{ctx: context.Background(), request: o, number: number, size: o.Size, backend: s.Driver, injector: faults.Wrap(s.Driver), library: s.library}
	r.result.Status = Pass
	r.expectHolding(c)
	run := func() {
		r.scoped(func() {
			if len(o.Team) > 0 {
				r.dev = r.open(o.Team[number%len(o.Team)])
			}
			c.run(r)
		})
		if !r.isHeld {
			check(r.injector.Check())
		}
	}
	if r.size == 1 && !c.isCollective() {
		run()
		return r.result
	}
	within(fmt.Sprint("rank ", number), func() {
		r.group = must(job.Join(r.ctx, job.Options{Rank: number, Size: r.size, Name: o.Job, Apart: o.Apart}))
		run()
		if !c.losesRank {
			r.barrier()
		}
		check(r.group.Close())
	})
	return r.result
}

// keep closes the object when the innermost scope ends.
func keep[T io.Closer](r *rank, object T) T {
	r.kept = append(r.kept, object)
	return object
}

// scoped closes what run keeps, last first.
func (r *rank) scoped(run func()) {
	outer := r.kept
	r.kept = nil
	run()
	for _, object := range slices.Backward(r.kept) {
		if !r.closeUnlessHeld(object) {
			break // the rest may be in use too
		}
	}
	r.kept = outer
}

// on returns a rank for another goroutine or device, with a scope of its own.
func (r *rank) on(dev *device.Device) *rank {
	return &rank{ctx: r.ctx, number: r.number, size: r.size, dev: dev}
}

func (r *rank) open(index int) *device.Device {
	return keep(r, must(device.OpenDriver(r.injector, index, device.Options{CloseTimeout: r.closeTimeout})))
}

func (r *rank) has(c device.Capability) bool { return r.dev.Supports(c).Supported }

func (r *rank) notef(format string, args ...any) {
	if r.result.Note != "" {
		r.result.Note += "; "
	}
	r.result.Note += fmt.Sprintf(format, args...)
}

func (r *rank) barrier() { check(r.group.Barrier(r.ctx)) }

// next and previous are this rank's neighbours in a ring.
func (r *rank) next() int { return (r.number + 1) % r.size }

func (r *rank) previous() int { return (r.number + r.size - 1) % r.size }

// exchange returns every rank's handle, by rank.
func (r *rank) exchange(kind device.HandleKind, mine device.Handle) []device.Handle {
	var handles []device.Handle
	for _, received := range must(r.group.Exchange(r.ctx, "handles", job.Parcel{Data: mine.Bytes, File: mine.File}, nil)) {
		if received.File != nil {
			keep(r, received.File)
		}
		handles = append(handles, device.Handle{Kind: kind, Bytes: received.Data, File: received.File})
	}
	return handles
}

// die ends the process as a crash would, with nothing closed.
func (r *rank) die() {
	r.result.Dying = true
	r.request.reply(r.result)
	check(syscall.Kill(syscall.Getpid(), syscall.SIGKILL))
	select {}
}
