package ccl

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/cluster/recorder"
)

// graphs is the live graphs that hold a communicator's calls. mu guards their calls too, and is
// taken before a capture's lock.
type graphs struct {
	mu  sync.Mutex
	all map[*device.Capture]*graph
}

// graph is a communicator's part in one.
type graph struct {
	comm     *Comm
	capturer driver.Capturer
	capture  *device.Capture
	calls    []driver.Call
	ticket   recorder.Ticket
}

// capture has the library record the calls into the stream's graph.
func (c *Comm) capture(ctx context.Context, g *Group, calls []driver.Call, stream *device.Stream, capture *device.Capture) error {
	capturer, err := optional[driver.Capturer](c, CapGraphs)
	if err != nil {
		return err
	}
	part, err := c.graphs.partIn(&graph{comm: c, capturer: capturer, capture: capture})
	if err != nil {
		return err
	}
	if err := capture.Hold(g.spans...); err != nil {
		return err
	}
	if err := c.recorder.Capture(ctx, &g.ticket, calls, func() error { return capturer.Capture(ctx, calls, stream) }); err != nil {
		return err
	}
	part.add(calls)
	return nil
}

// partIn returns the one that its capture has already, or attaches this one.
func (gs *graphs) partIn(g *graph) (*graph, error) {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if known := gs.all[g.capture]; known != nil {
		return known, nil
	}
	if err := g.capture.Attach(g); err != nil {
		return nil, err
	}
	if gs.all == nil {
		gs.all = map[*device.Capture]*graph{}
	}
	gs.all[g.capture] = g
	return g, nil
}

func (gs *graphs) isEmpty() bool {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	return len(gs.all) == 0
}

// use reports whether any captured call touches the span.
func (gs *graphs) use(span device.Span) bool {
	gs.mu.Lock()
	defer gs.mu.Unlock()
	for _, g := range gs.all {
		if slices.ContainsFunc(g.calls, func(call driver.Call) bool { return call.Send.Overlaps(span) || call.Recv.Overlaps(span) }) {
			return true
		}
	}
	return false
}

func (g *graph) add(calls []driver.Call) {
	gs := &g.comm.graphs
	gs.mu.Lock()
	defer gs.mu.Unlock()
	if gs.all[g.capture] != g {
		return // another thread has ended the capture, and destroyed the graph
	}
	for _, call := range calls {
		call.SendParts, call.RecvParts = slices.Clone(call.SendParts), slices.Clone(call.RecvParts)
		g.calls = append(g.calls, call)
	}
	if g.capture.IsForeign() {
		g.comm.recorder.CountUnseen(calls, 1)
	}
}

func (g *graph) Release() {
	gs := &g.comm.graphs
	gs.mu.Lock()
	defer gs.mu.Unlock()
	delete(gs.all, g.capture)
	if g.capture.IsForeign() {
		g.comm.recorder.CountUnseen(g.calls, -1)
	}
}

func (g *graph) Err() error { return g.comm.Err() }

func (g *graph) Admit(*device.Stream) error { return cmp.Or(g.comm.life.Err(), g.Err()) }

// Replay logs the graph's calls as one group, so that a rank which is missing from it is found as in any other.
func (g *graph) Replay(ctx context.Context, stream *device.Stream, launch func() error) error {
	c := g.comm
	if len(g.calls) == 0 {
		return launch()
	}
	if err := c.life.Hold(); err != nil {
		return err
	}
	defer c.life.Release()
	return c.recorder.Replay(ctx, &g.ticket, g.calls, stream, func() error { return g.capturer.Replay(ctx, stream, launch) })
}
