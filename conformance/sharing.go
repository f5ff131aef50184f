package conformance

import (
	"fmt"
	"io"
	"strconv"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/job"
)

// expectShared checks that each view is that rank's own memory, and no copy of it:
// owners write after the views were made, and then ranks write through them.
func (r *rank) expectShared(own device.Span, view func(rank int) device.Span) {
	size := own.Len()
	r.write(own, pattern(r.number, size))
	r.barrier()
	for other := range r.size {
		r.expectContent(r.fetch(view(other)), pattern(other, size), fmt.Sprintf("what rank %d wrote to its memory", other))
	}
	r.barrier()
	r.store(view(r.next()), pattern(r.size+r.number, size))
	r.barrier()
	r.expectContent(own, pattern(r.size+r.previous(), size), fmt.Sprintf("what rank %d wrote here", r.previous()))
	r.barrier()
}

// fetch returns a span with the view's content, that can be copied to the host.
func (r *rank) fetch(view device.Span) device.Span {
	if r.relay.Len() == 0 {
		return view
	}
	check(r.dev.Copy(r.relay, view))
	return r.relay
}

func (r *rank) store(view device.Span, data []byte) {
	if r.relay.Len() == 0 {
		r.write(view, data)
		return
	}
	r.write(r.relay, data)
	check(r.dev.Copy(view, r.relay))
}

func shareByIPC(r *rank) {
	const offset = 4096 + 24
	r.alloc(device.DeviceMemory, 512) // a driver may carve the next out of the same pages
	own := r.alloc(device.DeviceMemory, offset+block).Slice(offset, block)
	r.withIPC(own, func(view func(int) device.Span) {
		if r.dev.Info().DeviceOnlyIPC {
			expectClass(r.dev.Copy(view(r.next()), device.SpanOf(pattern(0, block))), errs.ErrNotSupported, "a copy from the host to IPC memory")
			r.relay = r.alloc(device.DeviceMemory, block)
		}
		r.expectShared(own, view)
	})
}

// admitAll has every rank admit every other, as some backends need.
func (r *rank) admitAll(admit func(processes ...int) error) {
	var processes []int
	for _, received := range must(r.group.Exchange(r.ctx, "processes", job.Parcel{Data: fmt.Append(nil, r.dev.ProcessID())}, nil)) {
		processes = append(processes, must(strconv.Atoi(string(received.Data))))
	}
	check(admit(processes...))
}

// refuseStrangers has rank 0 admit rank 1 alone. A backend that needs no admission takes rank 2 as well.
func refuseStrangers(r *rank) {
	needsNone := r.dev.ProcessID() == 0
	try := func(kind device.HandleKind, mine device.Handle, admit func(...int) error, open func(device.Handle) (io.Closer, error)) {
		r.admitAll(func(processes ...int) error { return admit(processes[1]) })
		if owners := r.exchange(kind, mine); r.number == 1 || r.number == 2 && needsNone {
			check(must(open(owners[0])).Close())
		} else if r.number == 2 {
			_, err := open(owners[0])
			expect(err != nil, "a process that was not admitted has imported memory")
		}
		r.barrier()
	}
	_, phys := r.shareable(block)
	try(device.MemoryHandle, phys.Handle(), phys.Admit, func(h device.Handle) (io.Closer, error) { return r.dev.SymFlatMap([]device.Handle{h}) })
	export := keep(r, must(r.dev.ExportIPC(r.alloc(device.DeviceMemory, block))))
	try(device.IPCHandle, export.Handle(), export.Admit, func(h device.Handle) (io.Closer, error) { return r.dev.ImportIPC(h) })
}

func (r *rank) withIPC(own device.Span, use func(view func(rank int) device.Span)) {
	export := keep(r, must(r.dev.ExportIPC(own)))
	r.admitAll(export.Admit)
	r.scoped(func() {
		var views []device.Span
		for _, handle := range r.exchange(device.IPCHandle, export.Handle()) {
			first := must(r.dev.ImportIPC(handle))
			views = append(views, keep(r, must(r.dev.ImportIPC(handle))).Span())
			check(first.Close())
		}
		use(func(rank int) device.Span { return views[rank] })
	})
	r.barrier() // importers close first
}

func mapOwnMemoryTwice(r *rank) {
	const offset = 4096
	granule, data := r.dev.Granularity(), pattern(1, 1024)
	size := max(2*granule, 2*offset)
	buffer := must(r.dev.Alloc(device.ShareableMemory, size))
	phys := must(r.dev.SymPhysAlloc(buffer.Span().Slice(size-offset, offset)))
	expect(phys.Len() == size && phys.Offset() == size-offset,
		"offset %d of an allocation of %d is taken for %d of %d", size-offset, size, phys.Offset(), phys.Len())
	flat := keep(r, must(r.dev.SymFlatMap([]device.Handle{phys.Handle(), phys.Handle()})))
	r.write(buffer.Span().Slice(phys.Offset(), len(data)), data)
	check(buffer.Close())
	check(phys.Close())
	for slot := range 2 {
		r.expectContent(flat.Span().Slice(slot*flat.Stride()+phys.Offset(), len(data)), data, "a mapping that outlives its buffer")
	}
}

// shareable returns this rank's memory, and a reference that others can map or bind.
func (r *rank) shareable(size int) (device.Span, *device.SymPhys) {
	own := r.alloc(device.ShareableMemory, size)
	return own, keep(r, must(r.dev.SymPhysAlloc(own)))
}

func mapAllRanks(r *rank) {
	own, phys := r.shareable(block)
	r.admitAll(phys.Admit)
	handles := r.exchange(device.MemoryHandle, phys.Handle())
	if r.dev.Info().SeparateMappings {
		r.mapApart(own, handles)
		return
	}
	flat := keep(r, must(r.dev.SymFlatMap(handles)))
	r.expectShared(own, func(rank int) device.Span { return flat.Span().Slice(rank*flat.Stride(), block) })
	if r.number == 0 {
		const reach = 100
		boundary, data := flat.Span().Slice(flat.Stride()-reach, 2*reach), pattern(1, 2*reach)
		r.write(boundary, data)
		r.expectContent(boundary.Slice(reach, reach), data[reach:], "a copy across two ranks' memory")
	}
	r.barrier()
}

func (r *rank) mapApart(own device.Span, handles []device.Handle) {
	_, err := r.dev.SymFlatMap(handles)
	expectClass(err, errs.ErrNotSupported, "a flat map on a device that maps ranks apart")
	var views []device.Span
	for rank := range handles {
		views = append(views, keep(r, must(r.dev.SymFlatMap(handles[rank:rank+1]))).Span().Slice(0, block))
	}
	r.expectShared(own, func(rank int) device.Span { return views[rank] })
	r.notef("each rank is mapped apart")
}

// joinTeam returns this rank's membership in a multicast object of all ranks.
func (r *rank) joinTeam(size int) (object *device.Multicast) {
	var mine device.Handle
	if r.number == 0 {
		object = must(r.dev.SymMulticastCreate(r.size, size))
		mine = object.Handle()
	}
	if handles := r.exchange(device.MulticastHandle, mine); r.number != 0 {
		object = must(r.dev.SymMulticastImport(handles[0]))
	}
	r.barrier()
	return keep(r, object)
}

// bindTeam returns a block of this rank's memory, and the span that writes to all ranks'.
func (r *rank) bindTeam() (own, all device.Span) {
	own, phys := r.shareable(block)
	mapping := keep(r, must(r.dev.SymMulticastBind(r.ctx, r.joinTeam(phys.Len()), phys)))
	r.barrier()
	return own, mapping.Span().Slice(0, block)
}

func writeToTeam(r *rank) {
	own, all := r.bindTeam()
	r.expectFanOut(own, func(data []byte) { r.write(all.Slice(0, len(data)), data) })
}

// expectFanOut has each rank in turn send data that must land at the start of every rank's memory.
func (r *rank) expectFanOut(own device.Span, send func(data []byte)) {
	for sender := range r.size {
		data := pattern(200+sender, slotBytes)
		if r.number == sender {
			send(data)
		}
		r.barrier()
		r.expectContent(own.Slice(0, slotBytes), data, fmt.Sprintf("what rank %d wrote to the multicast address", sender))
		r.barrier()
	}
}
