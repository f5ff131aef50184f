package sim

import (
	"errors"
	"fmt"
	"runtime"

	"github.com/halyard/halyard/device"
)

// CaptureMode says which threads a capture forbids unsafe calls.
type CaptureMode uintptr

// The modes. Threads start in the first, and PyTorch captures in it.
const (
	Global CaptureMode = iota
	ThreadLocal
	Relaxed
)

// The calls of halyard_sim_graph.
const (
	beginCapture = iota
	endCapture
	launchGraph
	destroyGraph
)

// Graph is one that an application has captured by its own calls of the driver.
type Graph struct {
	simulator  *Simulator
	device     int
	executable uintptr
}

// Capture runs record on one thread while the stream is being captured. If the capture is still
// valid afterwards, it returns the graph, along with record's error.
func (s *Simulator) Capture(stream *device.Stream, mode CaptureMode, record func() error) (*Graph, error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	g := &Graph{simulator: s, device: stream.Device().Index()}
	if _, err := g.call(beginCapture, stream.UnsafeHandle(), uintptr(mode)); err != nil {
		return nil, err
	}
	recordErr := record()
	var err error
	g.executable, err = g.call(endCapture, stream.UnsafeHandle(), 0)
	if err != nil {
		return nil, errors.Join(recordErr, err)
	}
	return g, recordErr
}

// ThreadMode returns the mode of the calling OS thread.
func (s *Simulator) ThreadMode() CaptureMode { return CaptureMode(s.number("capture_mode")) }

// Launch queues a replay, of which Halyard learns nothing.
func (g *Graph) Launch(stream *device.Stream) error {
	_, err := g.call(launchGraph, stream.UnsafeHandle(), g.executable)
	return err
}

// Close destroys the graph. What it holds is released a little later.
func (g *Graph) Close() error {
	_, err := g.call(destroyGraph, 0, g.executable)
	return err
}

func (g *Graph) call(call int, stream, argument uintptr) (uintptr, error) {
	result, code := g.simulator.library.graph(call, g.device, stream, argument)
	if code != 0 {
		return 0, fmt.Errorf("the application's own call gives error %d", code)
	}
	return result, nil
}
