package conformance

import (
	"fmt"

	"github.com/halyard/halyard/device"
)

// expectShared checks that each view is that rank's own memory, and no copy of it:
// owners write after the views were made, and then ranks write through them.
func (r *rank) expectShared(own device.Span, view func(rank int) device.Span) {
	size := own.Len()
	r.write(own, pattern(r.number, size))
	r.barrier()
	for other := range r.size {
		r.expectContent(view(other), pattern(other, size), fmt.Sprintf("what rank %d wrote to its memory", other))
	}
	r.barrier()
	r.write(view(r.next()), pattern(r.size+r.number, size))
	r.barrier()
	r.expectContent(own, pattern(r.size+r.previous(), size), fmt.Sprintf("what rank %d wrote here", r.previous()))
	r.barrier()
}

func shareByIPC(r *rank) {
	const offset = 4096 + 24
	r.alloc(device.DeviceMemory, 512) // a driver may carve the next out of the same pages
	own := r.alloc(device.DeviceMemory, offset+block).Slice(offset, block)
	r.withIPC(own, func(view func(int) device.Span) { r.expectShared(own, view) })
}

func (r *rank) withIPC(own device.Span, use func(view func(rank int) device.Span)) {
	export := keep(r, must(r.dev.ExportIPC(own)))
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
	flat := keep(r, must(r.dev.SymFlatMap(r.exchange(device.MemoryHandle, phys.Handle()))))
	r.expectShared(own, func(rank int) device.Span { return flat.Span().Slice(rank*flat.Stride(), block) })
	if r.number == 0 {
		const reach = 100
		boundary, data := flat.Span().Slice(flat.Stride()-reach, 2*reach), pattern(1, 2*reach)
		r.write(boundary, data)
		r.expectContent(boundary.Slice(reach, reach), data[reach:], "a copy across two ranks' memory")
	}
	r.barrier()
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
