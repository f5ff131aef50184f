package capi

// #include "entry.h"
import "C"

import (
	"context"
	"sync"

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

// graphCount counts the live graphs in whose capture a communicator was called.
type graphCount struct{ captures sync.Map }

// note follows a call on the stream, so that the communicator's own part in a graph is released first.
func (g *graphCount) note(s *device.Stream) {
	capture, err := s.Capture()
	if err != nil || capture == nil {
		return
	}
	part := countedGraph{g, capture}
	if _, known := g.captures.LoadOrStore(capture, nil); !known && capture.Attach(part) != nil {
		part.Release()
	}
}

func (g *graphCount) count() (live uint64) {
	for range g.captures.Range {
		live++
	}
	return live
}

// countedGraph takes part in a graph only to learn of its end.
type countedGraph struct {
	owner   *graphCount
	capture *device.Capture
}

func (countedGraph) Err() error                 { return nil }
func (countedGraph) Admit(*device.Stream) error { return nil }
func (g countedGraph) Release()                 { g.owner.captures.Delete(g.capture) }

func (countedGraph) Replay(_ context.Context, _ *device.Stream, launch func() error) error {
	return launch()
}

//export goCommCountGraphs
func goCommCountGraphs(handle C.halyard_comm, into *C.uint64_t) C.halyard_status {
	return guardHandle(handle, func(c *comm) error {
		err := required("the place for the count", into)
		if err == nil {
			*into = C.uint64_t(c.graphs.count())
		}
		return err
	})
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
