package ccl

import (
	"context"

	"github.com/halyard/halyard/device"
)

// AllReduce leaves in every rank's recv the reduction of all ranks' send. The spans
// are equally long, and the same span or apart.
func (c *Comm) AllReduce(ctx context.Context, send, recv device.Span, t DataType, op Op, stream *device.Stream) error {
	if stream == nil && c != nil && c.short != nil {
		if done, err := c.allReduceShort(ctx, &send, &recv, t, op); done {
			return err
		}
	}
	return c.Group(ctx, stream, func(g *Group) { g.AllReduce(send, recv, t, op) })
}

// Reduce is AllReduce with the result on the root alone. Other ranks' recv is ignored.
func (c *Comm) Reduce(ctx context.Context, send, recv device.Span, t DataType, op Op, root int, stream *device.Stream) error {
	return c.Group(ctx, stream, func(g *Group) { g.Reduce(send, recv, t, op, root) })
}

// ReduceScatter reduces send, which is one block for each rank, and leaves block i in
// rank i's recv. In place, recv is this rank's block of send.
func (c *Comm) ReduceScatter(ctx context.Context, send, recv device.Span, t DataType, op Op, stream *device.Stream) error {
	return c.Group(ctx, stream, func(g *Group) { g.ReduceScatter(send, recv, t, op) })
}

// ReduceScatterV reduces send, and leaves what lies at sendParts[i] in rank i's recv. The
// counts must be the same on all ranks, and the parts apart. In place, recv is this rank's part of
// send. The parts may be reused as soon as it returns.
func (c *Comm) ReduceScatterV(ctx context.Context, send device.Span, sendParts []Part, recv device.Span, t DataType, op Op, stream *device.Stream) error {
	return c.Group(ctx, stream, func(g *Group) { g.ReduceScatterV(send, sendParts, recv, t, op) })
}

// Broadcast copies the root's send to every rank's recv. Other ranks' send is ignored.
func (c *Comm) Broadcast(ctx context.Context, send, recv device.Span, t DataType, root int, stream *device.Stream) error {
	return c.Group(ctx, stream, func(g *Group) { g.Broadcast(send, recv, t, root) })
}

// AllGather copies rank i's send to block i of every rank's recv. In place, send is
// this rank's block of recv.
func (c *Comm) AllGather(ctx context.Context, send, recv device.Span, t DataType, stream *device.Stream) error {
	return c.Group(ctx, stream, func(g *Group) { g.AllGather(send, recv, t) })
}

// AllGatherV copies rank i's send to recvParts[i] of every rank's recv. The counts must be
// the same on all ranks, and the parts apart. In place, send is this rank's part of recv. The
// parts may be reused as soon as it returns.
func (c *Comm) AllGatherV(ctx context.Context, send, recv device.Span, recvParts []Part, t DataType, stream *device.Stream) error {
	return c.Group(ctx, stream, func(g *Group) { g.AllGatherV(send, recv, recvParts, t) })
}

// Gather is AllGather with the result on the root alone. Other ranks' recv is ignored.
func (c *Comm) Gather(ctx context.Context, send, recv device.Span, t DataType, root int, stream *device.Stream) error {
	return c.Group(ctx, stream, func(g *Group) { g.Gather(send, recv, t, root) })
}

// Scatter copies block i of the root's send to rank i's recv. Other ranks' send is
// ignored. In place, the root's recv is its block of send.
func (c *Comm) Scatter(ctx context.Context, send, recv device.Span, t DataType, root int, stream *device.Stream) error {
	return c.Group(ctx, stream, func(g *Group) { g.Scatter(send, recv, t, root) })
}

// AllToAll copies block j of rank i's send to block i of rank j's recv. The spans are
// equally long, and the same span or apart.
func (c *Comm) AllToAll(ctx context.Context, send, recv device.Span, t DataType, stream *device.Stream) error {
	return c.Group(ctx, stream, func(g *Group) { g.AllToAll(send, recv, t) })
}

// AllToAllV copies sendParts[j] of rank i's send to recvParts[i] of rank j's recv;
// their counts must agree. In place, both the spans and the parts are the same. The
// parts may be reused as soon as it returns.
func (c *Comm) AllToAllV(ctx context.Context, send device.Span, sendParts []Part, recv device.Span, recvParts []Part, t DataType, stream *device.Stream) error {
	return c.Group(ctx, stream, func(g *Group) { g.AllToAllV(send, sendParts, recv, recvParts, t) })
}

// Send sends to the peer's next Recv from this rank, which must have the same type
// and length. It may wait for that Recv, so sends and receives that depend on each
// other belong in one [Comm.Group].
func (c *Comm) Send(ctx context.Context, send device.Span, t DataType, peer int, stream *device.Stream) error {
	return c.Group(ctx, stream, func(g *Group) { g.Send(send, t, peer) })
}

// Recv receives the peer's next Send to this rank.
func (c *Comm) Recv(ctx context.Context, recv device.Span, t DataType, peer int, stream *device.Stream) error {
	return c.Group(ctx, stream, func(g *Group) { g.Recv(recv, t, peer) })
}

// Barrier completes when every rank has come to it.
func (c *Comm) Barrier(ctx context.Context, stream *device.Stream) error {
	return c.Group(ctx, stream, (*Group).barrier)
}
