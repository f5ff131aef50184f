package capi

// #include "entry.h"
import "C"

import (
	"io"
	"slices"
	"sync/atomic"
	"unsafe"

	"github.com/halyard/halyard/device"
)

// maxAddress is beyond any device's or CPU's addresses.
const maxAddress = maxLength

// buffer is memory with one owner to close: an allocation, a registration or a mapping.
type buffer struct {
	span device.Span
	io.Closer
}

func (*buffer) kind() string { return "buffer" }

func adoptBuffer(b *device.Buffer, err error) (object, error) {
	if err != nil {
		return nil, err
	}
	return &buffer{b.Span(), b}, nil
}

var memoryKinds = []device.MemoryKind{
	C.HALYARD_HOST_MEMORY: device.HostMemory, C.HALYARD_DEVICE_MEMORY: device.DeviceMemory, C.HALYARD_PINNED_MEMORY: device.PinnedMemory,
	C.HALYARD_MANAGED_MEMORY: device.ManagedMemory, C.HALYARD_SHAREABLE_MEMORY: device.ShareableMemory,
}

func loadMemory(kind C.uint32_t, length C.uint64_t) (device.MemoryKind, error) {
	if int(kind) >= len(memoryKinds) {
		return 0, invalid("%d is not a kind of memory", kind)
	}
	return memoryKinds[kind], checkLength(length)
}

func checkLength(length C.uint64_t) error {
	if length > maxLength {
		return invalid("%d bytes are more than any memory", length)
	}
	return nil
}

// span resolves a span of C's. If that is bad, so is the result, which every call refuses with the cause.
func (d *openDevice) span(s *C.halyard_span) device.Span {
	switch {
	case s.length == 0 && s.buffer <= C.HALYARD_DEVICE_ADDRESS: // as an empty tensor's, whose address may be anything
		return device.Span{}
	case s.length > maxLength || s.offset > maxAddress-s.length:
		return device.InvalidSpan(invalid("%d bytes at %#x are not within any memory", s.length, s.offset))
	case s.buffer > C.HALYARD_DEVICE_ADDRESS:
		b, err := find[*buffer](uint64(s.buffer))
		if err != nil {
			return device.InvalidSpan(err)
		}
		return b.span.Slice(int(s.offset), int(s.length))
	case s.offset == 0:
		return device.InvalidSpan(invalid("the address of %d bytes is NULL", s.length))
	case s.buffer == C.HALYARD_DEVICE_ADDRESS && !d.Info().HostAccessible:
		return d.addresses.Span().Slice(int(s.offset-firstAddress), int(s.length))
	}
	bytes := unsafe.Slice((*byte)(unsafe.Add(nil, uintptr(s.offset))), s.length)
	touch(bytes[0], bytes[len(bytes)-1]) // a bad address faults here, where that can be recovered from
	return device.SpanOf(bytes)
}

// output is span for memory that the call writes.
func (d *openDevice) output(s *C.halyard_span) device.Span {
	span := d.span(s)
	if host := span.UnsafePointer(); host != nil && span.Len() > 0 && s.buffer <= C.HALYARD_DEVICE_ADDRESS {
		atomic.AddUint32((*uint32)(unsafe.Add(host, -(uintptr(host)&3))), 0) // read-only memory faults here too
	}
	return span
}

//export goBufferAlloc
func goBufferAlloc(handle C.halyard_device, memory C.uint32_t, length C.uint64_t, into *C.halyard_buffer) C.halyard_status {
	return guardMake(handle, into, func(d *openDevice) (object, error) {
		kind, err := loadMemory(memory, length)
		if err != nil {
			return nil, err
		}
		return adoptBuffer(d.Alloc(kind, int(length)))
	})
}

//export goBufferWrap
func goBufferWrap(handle C.halyard_device, kindNumber C.uint32_t, address, length C.uint64_t, into *C.halyard_buffer) C.halyard_status {
	return guardMake(handle, into, func(d *openDevice) (object, error) {
		kind, err := loadMemory(kindNumber, length)
		onHost := kind == device.HostMemory || kind == device.PinnedMemory || d.Info().HostAccessible
		if err == nil && onHost && length > 0 {
			err = checkHostMemory(memory{address: uintptr(address), length: int(length)})
		}
		if err != nil {
			return nil, err
		}
		return adoptBuffer(d.WrapPointer(kind, uintptr(address), int(length)))
	})
}

//export goBufferClose
func goBufferClose(handle C.halyard_buffer) C.halyard_status {
	return guard(func() error { return closeHandle(uint64(handle), (*buffer).Close) })
}

//export goBufferDescribe
func goBufferDescribe(handle C.halyard_buffer, into *C.halyard_buffer_info) C.halyard_status {
	return guardInfo(handle, into, func(b *buffer) {
		into.length, into.memory = C.uint64_t(b.span.Len()), C.uint32_t(slices.Index(memoryKinds, b.span.Kind()))
		into.host_address, into.device_address = C.uint64_t(uintptr(b.span.UnsafePointer())), C.uint64_t(b.span.UnsafeAddress())
	})
}

// copier is a device, or one of its streams.
type copier interface {
	Copy(dst, src device.Span) error
	Fill(dst device.Span, value byte) error
}

func (d *openDevice) copier(handle C.halyard_stream) (copier, error) {
	stream, err := optionalStream(handle)
	switch {
	case err != nil || stream == nil:
		return d.Device, err
	case stream.Device() != d.Device:
		return nil, invalid("the stream belongs to another open device")
	default:
		return stream, nil
	}
}

//export goCopy
func goCopy(handle C.halyard_device, to, from C.halyard_span, stream C.halyard_stream) C.halyard_status {
	return guardHandle(handle, func(d *openDevice) error {
		on, err := d.copier(stream)
		if err != nil {
			return err
		}
		return on.Copy(d.output(&to), d.span(&from))
	})
}

//export goFill
func goFill(handle C.halyard_device, to C.halyard_span, value C.uint8_t, stream C.halyard_stream) C.halyard_status {
	return guardHandle(handle, func(d *openDevice) error {
		on, err := d.copier(stream)
		if err != nil {
			return err
		}
		return on.Fill(d.output(&to), byte(value))
	})
}
