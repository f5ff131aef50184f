package ccl

import (
	"context"

	"github.com/halyard/halyard/device"
)

// AllReduce is [Comm.AllReduce] on Go slices. It returns when it is done.
func AllReduce[T Element](ctx context.Context, c *Comm, send, recv []T, op Op) error {
	return c.AllReduce(ctx, device.SpanOf(send), device.SpanOf(recv), TypeOf[T](), op, nil)
}

// Reduce is [Comm.Reduce] on Go slices. It returns when it is done.
func Reduce[T Element](ctx context.Context, c *Comm, send, recv []T, op Op, root int) error {
	return c.Reduce(ctx, device.SpanOf(send), device.SpanOf(recv), TypeOf[T](), op, root, nil)
}

// ReduceScatter is [Comm.ReduceScatter] on Go slices. It returns when it is done.
func ReduceScatter[T Element](ctx context.Context, c *Comm, send, recv []T, op Op) error {
	return c.ReduceScatter(ctx, device.SpanOf(send), device.SpanOf(recv), TypeOf[T](), op, nil)
}

// Broadcast is [Comm.Broadcast] on Go slices. It returns when it is done.
func Broadcast[T Element](ctx context.Context, c *Comm, send, recv []T, root int) error {
	return c.Broadcast(ctx, device.SpanOf(send), device.SpanOf(recv), TypeOf[T](), root, nil)
}

// AllGather is [Comm.AllGather] on Go slices. It returns when it is done.
func AllGather[T Element](ctx context.Context, c *Comm, send, recv []T) error {
	return c.AllGather(ctx, device.SpanOf(send), device.SpanOf(recv), TypeOf[T](), nil)
}

// Gather is [Comm.Gather] on Go slices. It returns when it is done.
func Gather[T Element](ctx context.Context, c *Comm, send, recv []T, root int) error {
	return c.Gather(ctx, device.SpanOf(send), device.SpanOf(recv), TypeOf[T](), root, nil)
}

// Scatter is [Comm.Scatter] on Go slices. It returns when it is done.
func Scatter[T Element](ctx context.Context, c *Comm, send, recv []T, root int) error {
	return c.Scatter(ctx, device.SpanOf(send), device.SpanOf(recv), TypeOf[T](), root, nil)
}

// AllToAll is [Comm.AllToAll] on Go slices. It returns when it is done.
func AllToAll[T Element](ctx context.Context, c *Comm, send, recv []T) error {
	return c.AllToAll(ctx, device.SpanOf(send), device.SpanOf(recv), TypeOf[T](), nil)
}

// AllToAllV is [Comm.AllToAllV] on Go slices. It returns when it is done.
func AllToAllV[T Element](ctx context.Context, c *Comm, send []T, sendParts []Part, recv []T, recvParts []Part) error {
	return c.AllToAllV(ctx, device.SpanOf(send), sendParts, device.SpanOf(recv), recvParts, TypeOf[T](), nil)
}

// Send is [Comm.Send] on Go slices. It returns when it is done.
func Send[T Element](ctx context.Context, c *Comm, send []T, peer int) error {
	return c.Send(ctx, device.SpanOf(send), TypeOf[T](), peer, nil)
}

// Recv is [Comm.Recv] on Go slices. It returns when it is done.
func Recv[T Element](ctx context.Context, c *Comm, recv []T, peer int) error {
	return c.Recv(ctx, device.SpanOf(recv), TypeOf[T](), peer, nil)
}
