package ccl

import (
	"context"
	"fmt"
	"slices"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/cluster/recorder"
)

// Group records calls for [Comm.Group]. Each method but PreMultiply is the [Comm] method of its name.
type Group struct {
	calls    []driver.Call
	spans    []device.Span
	accesses []access // scratch for checkOverlap
	ticket   recorder.Ticket
	// expanded is what the library gets in place of calls, if hasUneven.
	expanded  []driver.Call
	hasUneven bool
	refusal   error // found while recording
}

// Group issues together the calls that record makes on g, which is valid only
// meanwhile. Sends and receives in a group make progress concurrently, so they may
// depend on each other, and a rank may send to itself. They may be completed before the
// group's collectives, so a peer must not need a collective to come first. Calls may read
// the same memory, but one that writes what another uses is refused. If one call is
// refused, none is issued.
func (c *Comm) Group(ctx context.Context, stream *device.Stream, record func(g *Group)) error {
	if c == nil {
		return invalid("the communicator is nil, as it is on a rank that Split left out")
	}
	if record == nil {
		return c.wrap("Group", invalid("the function is nil"))
	}
	g := c.spare.Swap(nil)
	if g == nil {
		g = new(Group)
	}
	record(g)
	err := c.life.Hold()
	if err == nil {
		err = c.issue(ctx, g, stream)
		g.release()
		c.life.Release()
	}
	if err != nil {
		err, g.refusal = c.wrap(g.name(), err), nil
	}
	clear(g.calls) // Go slices must not stay reachable from here
	clear(g.spans)
	g.calls, g.spans = g.calls[:0], g.spans[:0]
	if g.hasUneven {
		clear(g.expanded)
		g.expanded, g.hasUneven = g.expanded[:0], false
	}
	c.spare.Store(g)
	return err
}

func (g *Group) name() string {
	if len(g.calls) == 1 {
		return g.calls[0].Kind.String()
	}
	return "Group"
}

func (c *Comm) issue(ctx context.Context, g *Group, stream *device.Stream) error {
	if g.refusal != nil {
		return g.refusal
	}
	for i := range g.calls {
		if err := c.admit(g, &g.calls[i]); err != nil {
			if len(g.calls) > 1 {
				return fmt.Errorf("call %d (%s): %w", i+1, g.calls[i].Kind, err)
			}
			return err
		}
	}
	if err := g.checkOverlap(); err != nil {
		return err
	}
	calls := g.calls
	if g.hasUneven {
		calls = c.expand(g)
	}
	staged := !c.hostAccessible && slices.ContainsFunc(g.spans, c.needsStage)
	switch {
	case ctx.Err() != nil:
		return ctx.Err()
	case stream == nil && !staged && c.recorder != nil && c.recorder.IsDirect(calls):
		return c.recorder.RunDirect(ctx, calls)
	case stream == nil:
		return c.run(ctx, &g.ticket, calls, staged)
	case staged:
		return invalid("on a stream, host memory must be pinned or registered; pass a nil stream to have it copied")
	case stream.Device() != c.device:
		return invalid("the stream belongs to another open device")
	}
	if err := c.drv.Err(); err != nil {
		return err // without failing the stream
	}
	if capture, err := stream.Capture(); err != nil {
		return err
	} else if capture != nil {
		return c.capture(ctx, g, calls, stream, capture)
	}
	if err := stream.AwaitTrailing(ctx); err != nil {
		return err
	}
	if c.recorder == nil { // the bridge has tied the stream to itself, and counts ranks as its user does
		return stream.Submit(nil, g.spans, func() error { return c.drv.Run(ctx, calls, stream) })
	}
	return c.recorder.Queue(ctx, &g.ticket, calls, stream, g.spans)
}

// run returns when the calls are done.
func (c *Comm) run(ctx context.Context, ticket *recorder.Ticket, calls []driver.Call, staged bool) (err error) {
	r := c.recorder
	if r != nil {
		if err := r.Begin(ctx, ticket, calls); err != nil {
			return err
		}
	}
	if staged {
		err = c.runStaged(ctx, calls)
	} else {
		err = c.drv.Run(ctx, calls, nil)
	}
	if r != nil {
		err = r.End(ctx, ticket, err)
	}
	return err
}

// admit holds the spans that the call uses on this rank, and checks it.
func (c *Comm) admit(g *Group, call *driver.Call) error {
	c.dropUnused(call)
	if err := g.hold(&call.Send); err != nil {
		return fmt.Errorf("send: %w", err)
	}
	if err := g.hold(&call.Recv); err != nil {
		return fmt.Errorf("recv: %w", err)
	}
	return c.check(call)
}

func (g *Group) hold(span *device.Span) error {
	err := span.Hold()
	if err == nil {
		g.spans = append(g.spans, *span)
	}
	return err
}

func (g *Group) release() {
	for i := range g.spans {
		g.spans[i].Release()
	}
}

func (g *Group) add(kind driver.Kind, send, recv device.Span, t DataType, op Op, peer int) {
	// Filled in place: building a call and copying it shows in the latency of small ones.
	g.calls = slices.Grow(g.calls, 1)[:len(g.calls)+1]
	call := &g.calls[len(g.calls)-1]
	call.Kind, call.Peer = kind, peer
	call.Type, call.Op = t, op
	call.Send, call.Recv = send, recv
}

// AllReduce records [Comm.AllReduce].
func (g *Group) AllReduce(send, recv device.Span, t DataType, op Op) {
	g.add(driver.AllReduce, send, recv, t, op, 0)
}

// Reduce records [Comm.Reduce].
func (g *Group) Reduce(send, recv device.Span, t DataType, op Op, root int) {
	g.add(driver.Reduce, send, recv, t, op, root)
}

// ReduceScatter records [Comm.ReduceScatter].
func (g *Group) ReduceScatter(send, recv device.Span, t DataType, op Op) {
	g.add(driver.ReduceScatter, send, recv, t, op, 0)
}

// ReduceScatterV records [Comm.ReduceScatterV]. The parts must stay as they are until the group is issued.
func (g *Group) ReduceScatterV(send device.Span, sendParts []Part, recv device.Span, t DataType, op Op) {
	g.calls = append(g.calls, driver.Call{Kind: driver.ReduceScatterV, Type: t, Op: op, Send: send, Recv: recv, SendParts: sendParts})
	g.hasUneven = true
}

// PreMultiply has this rank's input to the reduction that was recorded last multiplied by the
// factor before it is summed. That must be a [Sum] of floats, and it needs [CapPreMultiply].
// The send buffer stays as it is, unless the call is in place.
//
// Each rank has its own factor. With the libraries host and hybrid a rank may also have none. With
// others that is a different call, so such a rank passes 1.
func (g *Group) PreMultiply(factor float64) {
	last := len(g.calls) - 1
	for last >= 0 && !g.calls[last].Kind.Reduces() {
		last--
	}
	switch {
	case last < 0:
		g.refusal = invalid("PreMultiply follows no reduction")
	case g.calls[last].PreMultiplies:
		g.refusal = invalid("PreMultiply is called twice for one reduction")
	default:
		g.calls[last].PreMultiplies, g.calls[last].Factor = true, factor
	}
}

// Broadcast records [Comm.Broadcast].
func (g *Group) Broadcast(send, recv device.Span, t DataType, root int) {
	g.add(driver.Broadcast, send, recv, t, 0, root)
}

// AllGather records [Comm.AllGather].
func (g *Group) AllGather(send, recv device.Span, t DataType) {
	g.add(driver.AllGather, send, recv, t, 0, 0)
}

// AllGatherV records [Comm.AllGatherV]. The parts must stay as they are until the group is issued.
func (g *Group) AllGatherV(send, recv device.Span, recvParts []Part, t DataType) {
	g.calls = append(g.calls, driver.Call{Kind: driver.AllGatherV, Type: t, Send: send, Recv: recv, RecvParts: recvParts})
	g.hasUneven = true
}

// Gather records [Comm.Gather].
func (g *Group) Gather(send, recv device.Span, t DataType, root int) {
	g.add(driver.Gather, send, recv, t, 0, root)
}

// Scatter records [Comm.Scatter].
func (g *Group) Scatter(send, recv device.Span, t DataType, root int) {
	g.add(driver.Scatter, send, recv, t, 0, root)
}

// AllToAll records [Comm.AllToAll].
func (g *Group) AllToAll(send, recv device.Span, t DataType) {
	g.add(driver.AllToAll, send, recv, t, 0, 0)
}

// AllToAllV records [Comm.AllToAllV]. The parts must stay as they are until the group is issued.
func (g *Group) AllToAllV(send device.Span, sendParts []Part, recv device.Span, recvParts []Part, t DataType) {
	g.calls = append(g.calls, driver.Call{Kind: driver.AllToAllV, Type: t, Send: send, Recv: recv, SendParts: sendParts, RecvParts: recvParts})
}

// Send records [Comm.Send].
func (g *Group) Send(send device.Span, t DataType, peer int) {
	g.add(driver.Send, send, device.Span{}, t, 0, peer)
}

// Recv records [Comm.Recv].
func (g *Group) Recv(recv device.Span, t DataType, peer int) {
	g.add(driver.Recv, device.Span{}, recv, t, 0, peer)
}

func (g *Group) barrier() { g.calls = append(g.calls, driver.Call{Kind: driver.Barrier}) }
