package capi

// #include "entry.h"
import "C"

import (
	"unsafe"

	"github.com/halyard/halyard/device"
)

// maxAddress is beyond any device's or CPU's addresses.
const maxAddress = maxLength

// use says how a call treats memory at a host address. That is probed first, so that a bad page
// faults where it can be recovered from, and not on another thread or in a vendor's library.
type use uint8

const (
	reads  use = 0
	writes use = 1
	// endsOnly saves the time of a full probe, for a call that recovers from a fault by itself.
	endsOnly use = 2
)

// loadSpan resolves a span of C's that no device serves. If that is bad, so is the result, which every call refuses with the cause.
func loadSpan(s *C.halyard_span, how use) device.Span {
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
	case s.offset < C.HY_PAGE:
		return device.InvalidSpan(invalid("the address of %d bytes is NULL, or %d past it", s.length, s.offset))
	case s.buffer == C.HALYARD_DEVICE_ADDRESS:
		return device.InvalidSpan(invalid("no device serves this call; make a buffer of the address with halyard_buffer_wrap"))
	}
	bytes, stride := unsafe.Slice((*byte)(unsafe.Add(nil, uintptr(s.offset))), s.length), C.HY_PAGE
	if how&endsOnly != 0 {
		stride = len(bytes)
	}
	probe(bytes, stride, how&writes != 0)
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
