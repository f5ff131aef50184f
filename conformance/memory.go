package conformance

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

func allocEveryKind(r *rank) {
	sizes := []int{1, 4096, block, 3<<20 + 1}
	for _, kind := range r.kinds() {
		r.scoped(func() {
			var spans []device.Span
			for i, size := range sizes {
				spans = append(spans, r.allocWith(kind, pattern(i, size)))
			}
			for i, span := range spans {
				what, want := fmt.Sprintf("%d bytes of %s memory", sizes[i], kind), pattern(i, sizes[i])
				expect(span.UnsafeAddress() != 0 && span.UnsafeAddress()%8 == 0, "%s lie at %#x", what, span.UnsafeAddress())
				r.expectContent(span, want, what)
				if kind == device.PinnedMemory || r.dev.Info().HostAccessible {
					expectBytes(must(device.UnsafeSlice[byte](span)), want, what+" as the CPU sees them")
				}
			}
		})
	}
}

func useEmptyBuffers(r *rank) {
	stream := r.stream()
	for _, kind := range r.kinds() {
		allocated, wrapped := keep(r, must(r.dev.Alloc(kind, 0))).Span(), keep(r, must(r.dev.WrapPointer(kind, 0, 0))).Span()
		expect(allocated.Len() == 0 && wrapped.Len() == 0, "empty %s memory has %d and %d bytes", kind, allocated.Len(), wrapped.Len())
		check(errors.Join(r.dev.Copy(allocated, wrapped), r.dev.Fill(allocated, 1), stream.Copy(wrapped, allocated), stream.Fill(wrapped, 1)))
	}
	check(stream.Wait(r.ctx))
}

func allocTooMuch(r *rank) {
	const beyondAnyDevice = 1 << 46
	_, err := r.dev.Alloc(device.DeviceMemory, beyondAnyDevice)
	expectClass(err, errs.ErrOutOfMemory, "allocating 64 TiB")
	check(r.dev.Err())
	data := pattern(1, block)
	r.expectContent(r.allocWith(device.DeviceMemory, data), data, "memory allocated after a refusal")
}

func shareManagedMemory(r *rank) {
	managed, plain := r.alloc(device.ManagedMemory, block), r.allocWith(device.DeviceMemory, filled(0, block))
	view, data := must(device.UnsafeSlice[byte](managed)), pattern(1, block)
	copy(view, data)
	check(r.dev.Copy(plain, managed))
	r.expectContent(plain, data, "what the CPU wrote to managed memory")
	check(r.dev.Fill(managed, 9))
	expectBytes(view, filled(9, block), "what the device wrote to managed memory")
}

func wrapForeignMemory(r *rank) {
	const offset = 256
	whole := r.allocWith(device.DeviceMemory, filled(0, offset+block))
	address := whole.UnsafeAddress() + offset
	data := pattern(1, block)
	released := 0
	r.scoped(func() {
		wrapped := keep(r, must(r.dev.WrapPointer(device.DeviceMemory, address, block)))
		wrapped.OnRelease(func() error { released++; return nil })
		r.write(keep(r, must(r.dev.Borrow(wrapped.Span()))).Span(), data)
	})
	expect(released == 1, "a wrapped pointer was released %d times", released)
	r.expectContent(whole.Slice(offset, block), data, "memory written through a wrapped pointer")
}

func registerHostMemory(r *rank) {
	skew, info := 3, r.dev.Info() // most devices need no alignment
	mapped := must(unix.Mmap(-1, 0, skew+block, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS))
	if info.RegisterAlignment > 0 {
		_, err := r.dev.HostRegister(device.SpanOf(mapped[skew:]))
		expectClass(err, errs.ErrNotSupported, "a registration that is not aligned")
		skew = 0
	}
	r.scoped(func() { r.register(r.registrable(skew + block)[skew:], 1) })
	for round := range 2 { // the second finds a range that was never unregistered
		r.scoped(func() {
			address := r.register(mapped[skew:][:block], 2+round).UnsafeAddress()
			if info.PrivateHostMappings {
				return
			}
			byAddress := keep(r, must(r.dev.WrapPointer(device.DeviceMemory, address, block)))
			copy(mapped[skew:], pattern(round, block))
			r.expectContent(byAddress.Span(), mapped[skew:], "registered memory at its device address")
		})
	}
	check(unix.Munmap(mapped))
}

// registrable returns Go memory that is aligned as the device wants it.
func (r *rank) registrable(size int) []byte {
	unit := max(r.dev.Info().RegisterAlignment, 1)
	memory := make([]byte, size+unit)
	return memory[unit-int(uintptr(device.SpanOf(memory).UnsafePointer())%uintptr(unit)):][:size]
}

// register registers a block of memory, and has a stream read and write it.
func (r *rank) register(memory []byte, seed int) device.Span {
	plain := r.alloc(device.DeviceMemory, block)
	stream := r.stream()
	data := pattern(seed, block)
	registered := keep(r, must(r.dev.HostRegister(device.SpanOf(memory)))).Span()
	copy(memory, data)
	check(stream.Copy(plain, registered))
	check(stream.Fill(registered, 5))
	r.expectResult(stream, plain, data, "a copy from registered memory")
	expectBytes(memory, filled(5, block), "a fill of registered memory")
	return registered
}

func exportDMABufs(r *rank) {
	const page = 64 << 10 // a multiple of every host's
	for _, kind := range r.kinds() {
		if kind == device.ManagedMemory {
			continue
		}
		within(kind.String()+" memory", func() {
			data := pattern(int(kind), 8*page)
			span := r.allocWith(kind, data)
			start := page + int(-span.UnsafeAddress()%page)
			exact, err := r.dev.HandleForAddressRange(span.Slice(start, 2*page))
			if kind != device.DeviceMemory && errors.Is(err, errs.ErrNotSupported) {
				r.notef("%s memory is refused: %v", kind, err)
				return
			}
			mapped := expectDMABuf(keep(r, must(exact, err)), data[start:][:2*page])
			start += page + 100
			expectDMABuf(keep(r, must(r.dev.ExportDMABuf(span.Slice(start, page)))), data[start:][:page])
			if !mapped {
				r.notef("the bytes of %s memory are unchecked, as its DMA-buf cannot be mapped", kind)
			}
		})
	}
}

// expectDMABuf reports whether it could also check the bytes.
func expectDMABuf(buf *device.DMABuf, want []byte) (mapped bool) {
	expect(buf.File() != nil, "the DMA-buf has no descriptor")
	flags := must(unix.FcntlInt(buf.File().Fd(), unix.F_GETFD, 0))
	expect(flags&unix.FD_CLOEXEC != 0, "the DMA-buf's descriptor is not closed on exec")
	size := int(must(buf.File().Seek(0, io.SeekEnd)))
	expect(buf.Len() == len(want) && buf.Offset() >= 0 && buf.Offset()+buf.Len() <= size,
		"%d bytes were exported as %d at offset %d of a DMA-buf of %d", len(want), buf.Len(), buf.Offset(), size)
	lead := buf.Offset() % os.Getpagesize()
	view, err := unix.Mmap(int(buf.File().Fd()), int64(buf.Offset()-lead), lead+buf.Len(), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return false
	}
	expectBytes(view[lead:], want, fmt.Sprint("the DMA-buf from offset ", buf.Offset()))
	check(unix.Munmap(view))
	return true
}
