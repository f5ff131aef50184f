package conformance

import (
	"fmt"
	"time"

	"github.com/halyard/halyard/device"
)

// extents are the offsets and lengths of copies and fills within a block. The bytes
// around them must stay as they were.
var extents = []struct{ offset, length int }{{0, block}, {1, 1}, {3, 4099}, {4096, 8192}}

func copyBlocking(r *rank) { copyBetweenKinds(r, r.dev.Copy) }

func copyOnStream(r *rank) {
	stream := r.stream()
	copyBetweenKinds(r, func(dst, src device.Span) error {
		check(stream.Copy(dst, src))
		return stream.Wait(r.ctx)
	})
}

func copyBetweenKinds(r *rank, transfer func(dst, src device.Span) error) {
	kinds := append(r.kinds(), device.HostMemory)
	for _, to := range kinds {
		for _, from := range kinds {
			r.scoped(func() {
				data := pattern(int(from), block)
				src, dst := r.allocWith(from, data), r.alloc(to, block)
				for i, extent := range extents {
					offset, length := extent.offset, extent.length
					want := pattern(100+i, block)
					r.write(dst, want)
					check(transfer(dst.Slice(offset, length), src.Slice(block-length, length)))
					copy(want[offset:], data[block-length:])
					r.expectContent(dst, want, fmt.Sprintf("%d bytes from %s memory to offset %d of %s memory", length, from, offset, to))
				}
			})
		}
	}
	const large = 9<<20 + 5 // beyond the staging buffers of drivers
	data := pattern(1, large)
	first, second := r.alloc(device.DeviceMemory, large), r.alloc(device.DeviceMemory, large)
	check(transfer(first, device.SpanOf(data)))
	check(transfer(second, first))
	r.expectContent(second, data, "a large copy")
}

// copyReadsSliceInOrder has the stream itself write the source. A timer releases the
// stream, since such a copy may block its caller.
func copyReadsSliceInOrder(r *rank) {
	streams := []*device.Stream{r.stream()}
	if r.dev.Info().ForeignStreams {
		streams = append(streams, keep(r, must(r.dev.WrapStream(0))))
	}
	dst := r.alloc(device.DeviceMemory, block)
	for _, stream := range streams {
		for what, transfer := range map[string]func(dst, src device.Span) error{
			"a copy":  stream.Copy,
			"a batch": func(dst, src device.Span) error { return stream.CopyBatch([]device.Piece{{Dst: dst, Src: src}}) },
		} {
			r.write(dst, filled(1, block))
			src := r.alloc(device.HostMemory, block)
			time.AfterFunc(settleTime, stall(stream))
			check(stream.Fill(src, 2))
			check(transfer(dst, src))
			r.expectResult(stream, dst, filled(2, block), what+" from a Go slice that the stream has filled")
		}
	}
}

func fillEveryKind(r *rank) {
	stream := r.stream()
	for _, kind := range append(r.kinds(), device.HostMemory) {
		span := r.alloc(kind, block)
		for i, extent := range extents {
			offset, length := extent.offset, extent.length
			want := pattern(i, block)
			what := fmt.Sprintf("fill of %d bytes at offset %d of %s memory", length, offset, kind)
			r.write(span, want)
			check(r.dev.Fill(span.Slice(offset, length), 0xa5))
			copy(want[offset:], filled(0xa5, length))
			r.expectContent(span, want, "a blocking "+what)
			check(stream.Fill(span.Slice(offset, length), 0))
			clear(want[offset:][:length])
			r.expectResult(stream, span, want, "a queued "+what)
		}
	}
}

// scatter returns pieces of many sizes that take src's slots to dst's in reverse, and
// does the same to the slices.
func scatter(dst, src device.Span, want, data []byte) (pieces []device.Piece) {
	const slot = 211
	for i, slots := 0, block/slot; i < slots; i++ {
		to, from := (slots-1-i)*slot, i*slot
		size := i % slot
		pieces = append(pieces, device.Piece{Dst: dst.Slice(to, size), Src: src.Slice(from, size)})
		copy(want[to:], data[from:][:size])
	}
	return pieces
}

func copyBatches(r *rank) {
	stream, kinds := r.stream(), []device.MemoryKind{device.DeviceMemory, device.PinnedMemory, device.HostMemory}
	for _, to := range kinds {
		for _, from := range kinds {
			data, want := pattern(1, block), pattern(2, block)
			dst := r.allocWith(to, want)
			check(stream.CopyBatch(scatter(dst, r.allocWith(from, data), want, data)))
			r.expectResult(stream, dst, want, fmt.Sprintf("a batch from %s to %s memory", from, to))
		}
	}
}

func batchKeepsOrder(r *rank) {
	data, want := pattern(1, block), filled(3, block)
	input := r.allocWith(device.PinnedMemory, data)
	src, dst := r.allocWith(device.DeviceMemory, want), r.alloc(device.DeviceMemory, block)
	output, view := r.pinned(block)
	stream := r.stream()
	check(stream.Fill(dst, 0)) // a driver may load its code for these on first use, and then waits for the device
	check(stream.CopyBatch([]device.Piece{{Dst: dst, Src: src}}))
	release := stall(stream)
	check(stream.Copy(src, input))
	check(stream.Fill(dst, 3))
	check(stream.CopyBatch(scatter(dst, src, want, data)))
	check(stream.CopyBatch([]device.Piece{{Dst: output, Src: dst}})) // in the room of the last
	expectPending(stream, "a stalled stream")
	r.resume(release, stream)
	expectBytes(view, want, "a batch between other work")
}
