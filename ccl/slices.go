package ccl

import (
	"context"
	"reflect"
	"unsafe"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/simd/float16"
)

// AllReduce is [Comm.AllReduce] on Go slices. It returns when it is done.
func AllReduce[T Element | ~bool](ctx context.Context, c *Comm, send, recv []T, op Op) error {
	return c.AllReduce(ctx, spanOf(send), spanOf(recv), TypeOf[T](), op, nil)
}

// Reduce is [Comm.Reduce] on Go slices. It returns when it is done.
func Reduce[T Element | ~bool](ctx context.Context, c *Comm, send, recv []T, op Op, root int) error {
	return c.Reduce(ctx, spanOf(send), spanOf(recv), TypeOf[T](), op, root, nil)
}

// ReduceScatter is [Comm.ReduceScatter] on Go slices. It returns when it is done.
func ReduceScatter[T Element | ~bool](ctx context.Context, c *Comm, send, recv []T, op Op) error {
	return c.ReduceScatter(ctx, spanOf(send), spanOf(recv), TypeOf[T](), op, nil)
}

// ReduceScatterV is [Comm.ReduceScatterV] on Go slices. It returns when it is done.
func ReduceScatterV[T Element | ~bool](ctx context.Context, c *Comm, send []T, sendParts []Part, recv []T, op Op) error {
	return c.ReduceScatterV(ctx, spanOf(send), sendParts, spanOf(recv), TypeOf[T](), op, nil)
}

// Broadcast is [Comm.Broadcast] on Go slices. It returns when it is done.
func Broadcast[T Element | ~bool](ctx context.Context, c *Comm, send, recv []T, root int) error {
	return c.Broadcast(ctx, spanOf(send), spanOf(recv), TypeOf[T](), root, nil)
}

// AllGather is [Comm.AllGather] on Go slices. It returns when it is done.
func AllGather[T Element | ~bool](ctx context.Context, c *Comm, send, recv []T) error {
	return c.AllGather(ctx, spanOf(send), spanOf(recv), TypeOf[T](), nil)
}

// AllGatherV is [Comm.AllGatherV] on Go slices. It returns when it is done.
func AllGatherV[T Element | ~bool](ctx context.Context, c *Comm, send, recv []T, recvParts []Part) error {
	return c.AllGatherV(ctx, spanOf(send), spanOf(recv), recvParts, TypeOf[T](), nil)
}

// Gather is [Comm.Gather] on Go slices. It returns when it is done.
func Gather[T Element | ~bool](ctx context.Context, c *Comm, send, recv []T, root int) error {
	return c.Gather(ctx, spanOf(send), spanOf(recv), TypeOf[T](), root, nil)
}

// Scatter is [Comm.Scatter] on Go slices. It returns when it is done.
func Scatter[T Element | ~bool](ctx context.Context, c *Comm, send, recv []T, root int) error {
	return c.Scatter(ctx, spanOf(send), spanOf(recv), TypeOf[T](), root, nil)
}

// AllToAll is [Comm.AllToAll] on Go slices. It returns when it is done.
func AllToAll[T Element | ~bool](ctx context.Context, c *Comm, send, recv []T) error {
	return c.AllToAll(ctx, spanOf(send), spanOf(recv), TypeOf[T](), nil)
}

// AllToAllV is [Comm.AllToAllV] on Go slices. It returns when it is done.
func AllToAllV[T Element | ~bool](ctx context.Context, c *Comm, send []T, sendParts []Part, recv []T, recvParts []Part) error {
	return c.AllToAllV(ctx, spanOf(send), sendParts, spanOf(recv), recvParts, TypeOf[T](), nil)
}

// Send is [Comm.Send] on Go slices. It returns when it is done.
func Send[T Element | ~bool](ctx context.Context, c *Comm, send []T, peer int) error {
	return c.Send(ctx, spanOf(send), TypeOf[T](), peer, nil)
}

// Recv is [Comm.Recv] on Go slices. It returns when it is done.
func Recv[T Element | ~bool](ctx context.Context, c *Comm, recv []T, peer int) error {
	return c.Recv(ctx, spanOf(recv), TypeOf[T](), peer, nil)
}

// F16 is an IEEE 754 half-precision number, the element of [Float16].
type F16 uint16

// NewF16 rounds to the nearest F16, ties to even.
func NewF16(f float32) F16 { return F16(float16.FromFloat32(f)) }

// Float32 returns the exact value.
func (h F16) Float32() float32 { return float16.ToFloat32(uint16(h)) }

// BF16 is a bfloat16 number, the element of [BFloat16].
type BF16 uint16

// NewBF16 rounds to the nearest BF16, ties to even.
func NewBF16(f float32) BF16 { return BF16(float16.BrainFromFloat32(f)) }

// Float32 returns the exact value.
func (h BF16) Float32() float32 { return float16.BrainToFloat32(uint16(h)) }

// Element is a Go number type that has a [DataType]. The functions on slices take bool too.
type Element interface {
	~int8 | ~uint8 | ~int16 | ~int32 | ~uint32 | ~int64 | ~uint64 | ~int | ~uint | ~float32 | ~float64 | F16 | BF16
}

var typesByKind = [...]DataType{
	reflect.Int8: Int8, reflect.Uint8: Uint8, reflect.Int32: Int32, reflect.Uint32: Uint32,
	reflect.Int64: Int64, reflect.Uint64: Uint64, reflect.Int: Int64, reflect.Uint: Uint64,
	reflect.Uint16: Float16, reflect.Float32: Float32, reflect.Float64: Float64,
	reflect.Int16: Int16, reflect.Bool: Bool,
}

// TypeOf returns the data type of T.
func TypeOf[T Element | ~bool]() DataType {
	t := reflect.TypeFor[T]()
	if t == reflect.TypeFor[BF16]() {
		return BFloat16
	}
	return typesByKind[t.Kind()]
}

// spanOf is [device.SpanOf], which takes no bool.
func spanOf[T Element | ~bool](slice []T) device.Span {
	return device.SpanOf(unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(slice))), len(slice)*int(unsafe.Sizeof(slice[0]))))
}
