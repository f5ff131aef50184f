package conformance

import (
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

// pinnedWord returns a word that both a stream and the CPU can use.
func (r *rank) pinnedWord() (device.Span, *atomic.Uint64) {
	span, _ := r.pinned(8)
	return span, (*atomic.Uint64)(span.UnsafePointer())
}

func writeValues(r *rank) {
	const value = 0x0123_4567_89ab_cdef
	stream := r.stream()
	for _, kind := range slices.DeleteFunc(r.kinds(), func(k device.MemoryKind) bool { return k == device.ManagedMemory }) {
		want := pattern(1, 24)
		span := r.allocWith(kind, want)
		check(stream.WriteValue(span.Slice(8, 8), value))
		binary.NativeEndian.PutUint64(want[8:], value)
		r.expectResult(stream, span, want, fmt.Sprintf("a value written to %s memory", kind))
	}
	span, word := r.pinnedWord()
	release := stall(stream)
	check(stream.WriteValue(span, value))
	expectPending(stream, "a stalled stream")
	expect(word.Load() == 0, "a value was written before the stream came to it")
	release()
}

func waitForValues(r *rank) {
	span, word := r.pinnedWord()
	stream := r.stream()
	for _, c := range []struct{ tooLittle, awaited, enough uint64 }{
		{4, 5, 5},
		{4, 5, 9},
		{7, 1<<32 + 1, 1<<32 + 1}, // all 64 bits count
		{math.MaxUint64, 2, 3},    // the comparison is cyclic
	} {
		if c.tooLittle > math.MaxInt64 && r.dev.Info().UnsignedWaits {
			expectClass(stream.WriteValue(span, c.tooLittle), errs.ErrNotSupported, "a value that the device's waits would misread")
			continue
		}
		word.Store(c.tooLittle)
		check(stream.WaitValue(span, c.awaited))
		expectPending(stream, fmt.Sprintf("a wait for %#x with the word at %#x", c.awaited, c.tooLittle))
		word.Store(c.enough)
		check(stream.Wait(r.ctx))
	}
}

// signalBetweenStreams also shows that a wait which flushes is served. No NIC writes here, so it cannot see the flush.
func signalBetweenStreams(r *rank) {
	word, shared := r.allocWith(device.DeviceMemory, filled(0, 8)), r.allocWith(device.DeviceMemory, filled(0, block))
	output, view := r.pinned(block)
	producer, consumer := r.stream(), r.stream()
	release := stall(producer)
	check(producer.Fill(shared, 1))
	check(producer.WriteValue(word, 1))
	check(consumer.WaitValue(word, 1))
	check(consumer.Copy(output, shared))
	expectPending(consumer, "a stream that waits for a value")
	r.resume(release, consumer)
	expectBytes(view, filled(1, block), "work before a value, as its waiter sees it")
}
