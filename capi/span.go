package capi

// #include "entry.h"
import "C"

import (
	"sync/atomic"
	"unsafe"

	"github.com/halyard/halyard/device"
)

// maxAddress is beyond any device's or CPU's addresses.
const maxAddress = maxLength

// use says how a call treats the caller's memory.
type use bool

const (
	reads  use = false
	writes use = true
)

// probe uses every page, so that a bad one faults here, where that can be recovered from: not
// under a lock, on another thread or in a vendor's library. It costs about 15 ns a page.
func probe(data []byte, how use) {
	for at := 0; at < len(data); at += C.HY_PAGE {
		probeByte(&data[at], how)
	}
	if len(data) > 0 {
		probeByte(&data[len(data)-1], how)
	}
}

func probeByte(at *byte, how use) {
	if how == writes { // atomically, since earlier work may be writing there
		atomic.AddUint32((*uint32)(unsafe.Add(unsafe.Pointer(at), -(uintptr(unsafe.Pointer(at))&3))), 0)
	} else {
		touch(*at)
	}
}

//go:noinline
func touch(byte) {}

// loadSpan resolves a span of C's that no device serves. If that is bad, so is the result, which every call refuses with the cause.
func loadSpan(s *C.halyard_span, how use) device.Span {
	switch {
	case s.length == 0 && s.buffer <= C.HALYARD_UNCHECKED_HOST_ADDRESS: // as an empty tensor's, whose address may be anything
		return device.Span{}
	case s.length > maxLength || s.offset > maxAddress-s.length:
		return device.InvalidSpan(invalid("%d bytes at %#x are not within any memory", s.length, s.offset))
	case s.buffer > C.HALYARD_UNCHECKED_HOST_ADDRESS:
		b, err := find[*buffer](uint64(s.buffer))
		if err != nil {
			return device.InvalidSpan(err)
		}
		span := b.span.Slice(int(s.offset), int(s.length))
		if host := span.UnsafePointer(); b.foreign && how == writes && host != nil {
			probe(unsafe.Slice((*byte)(host), span.Len()), writes)
		}
		return span
	case s.offset < C.HY_PAGE:
		return device.InvalidSpan(invalid("the address of %d bytes is NULL, or %d past it", s.length, s.offset))
	case s.buffer == C.HALYARD_DEVICE_ADDRESS:
		return device.InvalidSpan(invalid("no device serves this call; make a buffer of the address with halyard_buffer_wrap"))
	}
	bytes := unsafe.Slice((*byte)(unsafe.Add(nil, uintptr(s.offset))), s.length)
	if s.buffer == C.HALYARD_HOST_ADDRESS {
		probe(bytes, how)
	}
	return device.SpanOf(bytes)
}

// span is loadSpan for a call that this device serves.
func (d *openDevice) span(s *C.halyard_span, how use) device.Span {
	switch {
	case s.buffer != C.HALYARD_DEVICE_ADDRESS:
		return loadSpan(s, how)
	case d.Info().HostAccessible || s.length == 0 || s.length > maxLength || s.offset > maxAddress-s.length || s.offset < C.HY_PAGE:
		return loadSpan(&C.halyard_span{offset: s.offset, length: s.length}, how)
	default:
		return d.addresses.Span().Slice(int(s.offset-firstAddress), int(s.length))
	}
}
