//go:build cgo

package gpu

// #include "calls.h"
import "C"

import (
	"errors"

	"github.com/halyard/halyard/device/driver"
)

func (d *device) CaptureOf(s driver.Stream) (none driver.Capture, err error) {
	if d.api.capture_info == nil {
		return none, nil
	}
	switch capture := C.hy_capture_of(d.caller, handle(s)); {
	case int(capture.code) == d.CaptureImplicit || capture.code == 0 && int(capture.status) == d.CaptureInvalidated:
		return driver.Capture{State: driver.Unusable}, nil
	case capture.code == 0 && int(capture.status) == d.CaptureActive:
		return driver.Capture{State: driver.Captured, ID: uint64(capture.id), Graph: driver.Graph(capture.graph)}, nil
	default:
		return none, d.check("capture_info", capture.code)
	}
}

// RecordOutsideCapture looks twice, since another thread may begin a capture at any time.
// Only the query of a captured event would do harm.
func (d *device) RecordOutsideCapture(e driver.Event, s driver.Stream) (bool, error) {
	if capture, err := d.CaptureOf(s); err != nil || capture.State != driver.NotCaptured {
		return false, err
	}
	if err := d.RecordEvent(e, s); err != nil {
		return false, err
	}
	capture, err := d.CaptureOf(s)
	return err == nil && capture.State == driver.NotCaptured, err
}

func (d *device) OnRelease(g driver.Graph, fn func()) error {
	var object C.hy_handle
	err := d.hostCalls.Queue(fn, func(function, argument uintptr) error {
		return d.check("create_user_object", C.hy_create_user_object(d.caller, &object, C.uintptr_t(argument), C.uintptr_t(function), 1, C.uint(d.NoDestructorSync)))
	})
	if err != nil {
		return err
	}
	if err := d.check("retain_user_object", C.hy_retain_user_object(d.caller, C.hy_handle(g), object, 1, C.uint(d.MoveReferences))); err != nil {
		return errors.Join(err, d.check("release_user_object", C.hy_release_user_object(d.caller, object, 1)))
	}
	return nil
}

func (d *device) BeginCapture(s driver.Stream) error {
	return d.check("begin_capture", C.hy_begin_capture(d.caller, handle(s), C.int(d.RelaxedCapture)))
}

func (d *device) EndCapture(s driver.Stream) (driver.Graph, error) {
	var graph C.hy_handle
	err := d.check("end_capture", C.hy_end_capture(d.caller, handle(s), &graph))
	return driver.Graph(graph), err
}

func (d *device) DestroyGraph(g driver.Graph) error {
	return d.check("destroy_graph", C.hy_destroy_graph(d.caller, C.hy_handle(g)))
}

func (d *device) Instantiate(g driver.Graph) (driver.Executable, error) {
	var executable C.hy_handle
	err := d.check("instantiate", C.hy_instantiate(d.caller, &executable, C.hy_handle(g), 0))
	return driver.Executable(executable), err
}

func (d *device) DestroyExecutable(e driver.Executable) error {
	return d.check("destroy_executable", C.hy_destroy_executable(d.caller, C.hy_handle(e)))
}

func (d *device) Replay(e driver.Executable, s driver.Stream) error {
	return d.check("launch_graph", C.hy_launch_graph(d.caller, C.hy_handle(e), handle(s)))
}
