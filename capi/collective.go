package capi

// #include "entry.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"math"
	"unsafe"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
)

// maxCalls keeps an uninitialized count from being walked.
const maxCalls = 1 << 20

// call is a halyard_call that has been read. The header numbers types and operators as package ccl does.
type call struct {
	kind                 C.uint32_t
	dataType             ccl.DataType
	op                   ccl.Op
	peer                 int
	send, recv           device.Span
	sendParts, recvParts []ccl.Part
	preMultiplied        bool
	factor               float64
}

func (c *comm) loadCall(into *call, from *C.halyard_call) (err error) {
	if err := checkSize("the call", from); err != nil {
		return err
	}
	into.kind, into.peer = from.kind, int(from.peer)
	into.preMultiplied, into.factor = from.op == C.HALYARD_PREMUL_SUM, float64(from.factor)
	switch {
	case from.kind < C.HALYARD_ALL_REDUCE || from.kind > C.HALYARD_RECV:
		return invalid("%d is not a kind of call", from.kind)
	case from._type > math.MaxUint8:
		return invalid("%d is not a data type", from._type)
	case from.op > math.MaxUint8 && !into.preMultiplied:
		return invalid("%d is not an operator", from.op)
	}
	into.dataType, into.op = ccl.DataType(from._type), ccl.Op(from.op%C.HALYARD_PREMUL_SUM)
	isRoot := into.peer == c.Rank()
	if from.kind != C.HALYARD_RECV && (isRoot || from.kind != C.HALYARD_BROADCAST && from.kind != C.HALYARD_SCATTER) {
		into.send = c.device.span(&from.send, reads)
	}
	switch {
	case from.kind == C.HALYARD_SEND || !isRoot && (from.kind == C.HALYARD_REDUCE || from.kind == C.HALYARD_GATHER):
	case from.kind == C.HALYARD_BROADCAST && isRoot && from.recv == from.send:
		into.recv = into.send // which may be read-only
	default:
		into.recv = c.device.span(&from.recv, writes)
	}
	if from.kind == C.HALYARD_ALL_TO_ALL_V || from.kind == C.HALYARD_REDUCE_SCATTER_V {
		into.sendParts, err = c.loadParts("the list of send parts", from.send_parts)
	}
	if err == nil && (from.kind == C.HALYARD_ALL_TO_ALL_V || from.kind == C.HALYARD_ALL_GATHER_V) {
		into.recvParts, err = c.loadParts("the list of recv parts", from.recv_parts)
	}
	return err
}

// loadParts copies nothing: the two types are laid out alike, and a number that is too large is negative, which is refused.
func (c *comm) loadParts(what string, first *C.halyard_part) ([]ccl.Part, error) {
	_, err := readable(what, unsafe.Pointer(first), C.uint64_t(c.Size()*C.sizeof_halyard_part), maxLength)
	if err != nil {
		return nil, err
	}
	return unsafe.Slice((*ccl.Part)(unsafe.Pointer(first)), c.Size()), nil
}

func (k *call) record(g *ccl.Group) {
	switch k.kind {
	case C.HALYARD_ALL_REDUCE:
		g.AllReduce(k.send, k.recv, k.dataType, k.op)
	case C.HALYARD_REDUCE:
		g.Reduce(k.send, k.recv, k.dataType, k.op, k.peer)
	case C.HALYARD_REDUCE_SCATTER:
		g.ReduceScatter(k.send, k.recv, k.dataType, k.op)
	case C.HALYARD_REDUCE_SCATTER_V:
		g.ReduceScatterV(k.send, k.sendParts, k.recv, k.dataType, k.op)
	case C.HALYARD_BROADCAST:
		g.Broadcast(k.send, k.recv, k.dataType, k.peer)
	case C.HALYARD_ALL_GATHER:
		g.AllGather(k.send, k.recv, k.dataType)
	case C.HALYARD_ALL_GATHER_V:
		g.AllGatherV(k.send, k.recv, k.recvParts, k.dataType)
	case C.HALYARD_GATHER:
		g.Gather(k.send, k.recv, k.dataType, k.peer)
	case C.HALYARD_SCATTER:
		g.Scatter(k.send, k.recv, k.dataType, k.peer)
	case C.HALYARD_ALL_TO_ALL:
		g.AllToAll(k.send, k.recv, k.dataType)
	case C.HALYARD_ALL_TO_ALL_V:
		g.AllToAllV(k.send, k.sendParts, k.recv, k.recvParts, k.dataType)
	case C.HALYARD_SEND:
		g.Send(k.send, k.dataType, k.peer)
	case C.HALYARD_RECV:
		g.Recv(k.recv, k.dataType, k.peer)
	}
	if k.preMultiplied {
		g.PreMultiply(k.factor)
	}
}

// issue aborts the communicator if memory faults within the call, which has then begun.
func (c *comm) issue(streamHandle C.halyard_stream, timeout C.int64_t, run func(context.Context, *device.Stream) error) error {
	stream, err := optionalStream(streamHandle)
	if err != nil {
		return err
	}
	if stream != nil {
		defer c.graphs.note(stream)
	}
	if c.blocks && C.hy_is_interruptible() != 0 {
		return beside(milliseconds(timeout), c.Abort, func(ctx context.Context) error { return run(ctx, stream) })
	}
	returned := false
	defer func() {
		if !returned {
			c.Abort(errors.New("passed memory that cannot be used"))
		}
	}()
	err = polling(milliseconds(timeout), c.Comm, func(ctx context.Context) error { return run(ctx, stream) })
	returned = true
	return err
}

//export goCommRun
func goCommRun(handle C.halyard_comm, first *C.halyard_call, count C.uint64_t, stream C.halyard_stream, timeout C.int64_t) C.halyard_status {
	return guardHandle(handle, func(c *comm) error {
		if count > maxCalls {
			return invalid("%d calls are over the limit of %d", count, maxCalls)
		}
		var one [1]call
		calls, from := one[:min(count, 1)], first
		if count > 1 {
			calls = make([]call, count)
		}
		for i := range calls {
			switch err := c.loadCall(&calls[i], from); {
			case err != nil && count > 1:
				return fmt.Errorf("call %d: %w", i+1, err)
			case err != nil:
				return err
			}
			from = (*C.halyard_call)(unsafe.Add(unsafe.Pointer(from), first.size))
		}
		return c.issue(stream, timeout, func(ctx context.Context, stream *device.Stream) error {
			return c.Group(ctx, stream, func(g *ccl.Group) {
				for i := range calls {
					calls[i].record(g)
				}
			})
		})
	})
}

//export goBarrier
func goBarrier(handle C.halyard_comm, stream C.halyard_stream, timeout C.int64_t) C.halyard_status {
	return guardHandle(handle, func(c *comm) error { return c.issue(stream, timeout, c.Barrier) })
}
