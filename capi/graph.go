package capi

// #include "entry.h"
import "C"

import (
	"context"

	"github.com/halyard/halyard/device"
)

type graph struct {
	*device.Graph
	release func() error // of the device, whose addresses it may hold
}

func (*graph) kind() string { return "graph" }

func (g *graph) close() error {
	if err := g.Close(); err != nil {
		return err
	}
	return g.release()
}

//export goStreamBeginCapture
func goStreamBeginCapture(handle C.halyard_stream) C.halyard_status {
	return guardHandle(handle, (*stream).BeginCapture)
}

//export goStreamEndCapture
func goStreamEndCapture(handle C.halyard_stream, into *C.halyard_graph) C.halyard_status {
	return guardMake(handle, into, func(s *stream) (object, error) {
		made, err := s.EndCapture()
		if err != nil {
			return nil, err
		}
		return &graph{made, s.device.retain()}, nil
	})
}

//export goStreamIsCaptured
func goStreamIsCaptured(handle C.halyard_stream, into *C.uint32_t) C.halyard_status {
	return guardHandle(handle, func(s *stream) error {
		if err := required("the place for the answer", into); err != nil {
			return err
		}
		capture, err := s.Capture()
		*into = boolean(capture != nil)
		return err
	})
}

//export goStreamReplay
func goStreamReplay(handle C.halyard_stream, graphHandle C.halyard_graph, timeout C.int64_t) C.halyard_status {
	return guardHandle(handle, func(s *stream) error {
		g, err := find[*graph](uint64(graphHandle))
		if err != nil {
			return err
		}
		return polling(milliseconds(timeout), s.Stream, func(ctx context.Context) error { return s.Replay(ctx, g.Graph) })
	})
}

//export goGraphClose
func goGraphClose(handle C.halyard_graph) C.halyard_status {
	return guard(func() error { return closeHandle(uint64(handle), (*graph).close) })
}
