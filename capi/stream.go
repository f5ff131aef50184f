package capi

// #include "entry.h"
import "C"

import (
	"context"

	"github.com/halyard/halyard/device"
)

type stream struct{ *device.Stream }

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

//export goStreamCreate
func goStreamCreate(handle C.halyard_device, flags C.uint32_t, into *C.halyard_stream) C.halyard_status {
	return guardMake(handle, into, func(d *openDevice) (object, error) {
		if flags&^C.HALYARD_STREAM_HIGH_PRIORITY != 0 {
			return nil, invalid("%#x are not flags of a stream", flags)
		}
		made, err := d.NewStreamWith(device.StreamOptions{HighPriority: flags != 0})
		return &stream{made}, err
	})
}

//export goStreamWrap
func goStreamWrap(handle C.halyard_device, native C.uint64_t, into *C.halyard_stream) C.halyard_status {
	return guardMake(handle, into, func(d *openDevice) (object, error) {
		wrapped, err := d.WrapStream(uintptr(native))
		return &stream{wrapped}, err
	})
}

//export goStreamNative
func goStreamNative(handle C.halyard_stream, native *C.uint64_t) C.halyard_status {
	return guardHandle(handle, func(s *stream) error {
		return store(native, func() (uint64, error) { return uint64(s.UnsafeHandle()), nil })
	})
}

//export goStreamWait
func goStreamWait(handle C.halyard_stream, timeout C.int64_t) C.halyard_status {
	return guardHandle(handle, func(s *stream) error {
		// A Wait that gives up would ask all ranks who is behind, and have a Close abort the work.
		err := awaitDone(timeout, s.Done)
		if err != nil {
			return err
		}
		return withTimeout(context.Background(), milliseconds(timeout), s.Wait) // for work that went to the vendor's handle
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

//export goStreamClose
func goStreamClose(handle C.halyard_stream) C.halyard_status {
	return guard(func() error { return closeHandle(uint64(handle), (*stream).Close) })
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
