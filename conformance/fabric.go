package conformance

import "github.com/halyard/halyard/device"

// mapByFabric shares device memory and then host memory, by bytes alone.
func mapByFabric(r *rank) {
	share := func(own device.Span, handle device.Handle) {
		expect(handle.File == nil, "a fabric handle has a descriptor")
		flat := keep(r, must(r.dev.SymFlatMap(r.exchange(device.MemoryHandle, handle))))
		r.expectShared(own, func(rank int) device.Span { return flat.Span().Slice(rank*flat.Stride(), block) })
	}
	own, _ := r.shareable(block) // which shows that it still has a descriptor
	share(own, keep(r, must(r.dev.SymPhysAllocFabric(own))).Handle())

	buffer, handle, err := r.dev.SymHostAllocFabric(block)
	share(keep(r, must(buffer, err)).Span(), handle)
	expectBytes(must(device.UnsafeSlice[byte](buffer.Span())), pattern(r.size+r.previous(), block), "what the CPU sees of a peer's write")
}
