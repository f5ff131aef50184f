package capi

// #include "entry.h"
import "C"

import (
	"io"
	"slices"

	"github.com/halyard/halyard/device"
)

// buffer is memory with one owner to close: an allocation, a registration or a mapping.
type buffer struct {
	span      device.Span
	io.Closer      // nil if it belongs to symmetric memory
	foreign   bool // it is the caller's host memory, which may be read-only
}

func (*buffer) kind() string { return "buffer" }

func (b *buffer) close() error {
	if b.Closer == nil {
		return invalid("the buffer belongs to symmetric memory; close that")
	}
	return b.Close()
}

func adoptBuffer(b *device.Buffer, err error) (object, error) {
	if err != nil {
		return nil, err
	}
	return &buffer{span: b.Span(), Closer: b}, nil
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
		wrapped, err := d.WrapPointer(kind, uintptr(address), int(length))
		if err != nil {
			return nil, err
		}
		return &buffer{span: wrapped.Span(), Closer: wrapped, foreign: onHost}, nil
	})
}

//export goHostRegister
func goHostRegister(handle C.halyard_device, span C.halyard_span, into *C.halyard_buffer) C.halyard_status {
	return guardMake(handle, into, func(d *openDevice) (object, error) {
		registration, err := d.HostRegister(d.span(&span, writes))
		if err != nil {
			return nil, err
		}
		return &buffer{span: registration.Span(), Closer: registration}, nil
	})
}

//export goBufferClose
func goBufferClose(handle C.halyard_buffer) C.halyard_status {
	return guard(func() error { return closeHandle(uint64(handle), (*buffer).close) })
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
		return on.Copy(d.span(&to, writes), d.span(&from, reads))
	})
}

//export goFill
func goFill(handle C.halyard_device, to C.halyard_span, value C.uint8_t, stream C.halyard_stream) C.halyard_status {
	return guardHandle(handle, func(d *openDevice) error {
		on, err := d.copier(stream)
		if err != nil {
			return err
		}
		return on.Fill(d.span(&to, writes), byte(value))
	})
}
