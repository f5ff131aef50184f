package capi

// #include "entry.h"
import "C"

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/device"
)

type stream struct {
	*device.Stream
	device  *openDevice
	release func() error // of the device
	shared  atomic.Bool  // the caller has the vendor's handle, and may queue work there
}

func (d *openDevice) adoptStream(s *device.Stream, err error) (*stream, error) {
	if err != nil {
		return nil, err
	}
	return &stream{Stream: s, device: d, release: d.retain()}, nil
}

func (s *stream) close() error {
	if err := s.Close(); err != nil {
		return err
	}
	return s.release()
}

func (*stream) kind() string { return "stream" }

type event struct{ *device.Event }

func (*event) kind() string { return "event" }

// optionalStream returns nil for handle 0.
func optionalStream(handle C.halyard_stream) (*device.Stream, error) {
	if handle == 0 {
		return nil, nil //nolint:nilnil // a nil stream is a blocking call
	}
	s, err := find[*stream](uint64(handle))
	if err != nil {
		return nil, err
	}
	return s.Stream, nil
}

// optionalEvent returns nil for handle 0.
func optionalEvent(handle C.halyard_event) (*device.Event, error) {
	if handle == 0 {
		return nil, nil //nolint:nilnil // there is nothing to wait for
	}
	e, err := find[*event](uint64(handle))
	if err != nil {
		return nil, err
	}
	return e.Event, nil
}

//export goStreamCreate
func goStreamCreate(handle C.halyard_device, flags C.uint32_t, into *C.halyard_stream) C.halyard_status {
	return guardMake(handle, into, func(d *openDevice) (object, error) {
		if flags&^C.HALYARD_STREAM_HIGH_PRIORITY != 0 {
			return nil, invalid("%#x are not flags of a stream", flags)
		}
		return d.adoptStream(d.NewStreamWith(device.StreamOptions{HighPriority: flags != 0}))
	})
}

//export goStreamWrap
func goStreamWrap(handle C.halyard_device, native C.uint64_t, into *C.halyard_stream) C.halyard_status {
	return guardMake(handle, into, func(d *openDevice) (object, error) {
		wrapped, err := d.adoptStream(d.WrapStream(uintptr(native)))
		if err == nil {
			wrapped.shared.Store(true)
		}
		return wrapped, err
	})
}

//export goStreamNative
func goStreamNative(handle C.halyard_stream, native *C.uint64_t) C.halyard_status {
	return guardHandle(handle, func(s *stream) error {
		s.shared.Store(true)
		return store(native, func() (uint64, error) { return uint64(s.UnsafeHandle()), nil })
	})
}

//export goStreamWait
func goStreamWait(handle C.halyard_stream, timeout C.int64_t) C.halyard_status {
	return guardHandle(handle, func(s *stream) error {
		// A Wait that gives up would ask all ranks who is behind, and have a Close abort the work.
		began, left := time.Now(), milliseconds(timeout)
		if err := awaitDone(timeout, s.Done); err != nil || timeout == 0 && !s.shared.Load() {
			return err
		}
		// Wait also covers work that went to the vendor's handle, by a marker that takes a moment on an idle stream too.
		if left >= 0 {
			left = max(left-time.Since(began), time.Millisecond)
		}
		return withTimeout(context.Background(), left, s.Wait)
	})
}

//export goStreamRecord
func goStreamRecord(handle C.halyard_stream, eventHandle C.halyard_event) C.halyard_status {
	return withEvent(handle, eventHandle, (*device.Stream).Record)
}

//export goStreamWaitEvent
func goStreamWaitEvent(handle C.halyard_stream, eventHandle C.halyard_event) C.halyard_status {
	return withEvent(handle, eventHandle, (*device.Stream).WaitEvent)
}

func withEvent(handle C.halyard_stream, eventHandle C.halyard_event, call func(*device.Stream, *device.Event) error) C.halyard_status {
	return guardHandle(handle, func(s *stream) error {
		e, err := find[*event](uint64(eventHandle))
		if err != nil {
			return err
		}
		return call(s.Stream, e.Event)
	})
}

//export goStreamWriteValue
func goStreamWriteValue(handle C.halyard_stream, word C.halyard_span, value C.uint64_t) C.halyard_status {
	return guardHandle(handle, func(s *stream) error { return s.WriteValue(s.device.span(&word, writes), uint64(value)) })
}

//export goStreamWaitValue
func goStreamWaitValue(handle C.halyard_stream, word C.halyard_span, value C.uint64_t) C.halyard_status {
	return guardHandle(handle, func(s *stream) error { return s.WaitValue(s.device.span(&word, reads), uint64(value)) })
}

//export goStreamClose
func goStreamClose(handle C.halyard_stream) C.halyard_status {
	return guard(func() error { return closeHandle(uint64(handle), (*stream).close) })
}

//export goEventCreate
func goEventCreate(handle C.halyard_device, into *C.halyard_event) C.halyard_status {
	return guardMake(handle, into, func(d *openDevice) (object, error) {
		made, err := d.NewEvent(device.EventOptions{})
		return &event{made}, err
	})
}

//export goEventWait
func goEventWait(handle C.halyard_event, timeout C.int64_t) C.halyard_status {
	return guardHandle(handle, func(e *event) error { return awaitDone(timeout, e.Done) })
}

//export goEventClose
func goEventClose(handle C.halyard_event) C.halyard_status {
	return guard(func() error { return closeHandle(uint64(handle), (*event).Close) })
}
