package host

import (
	"context"
	"math/bits"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/simd"
	"github.com/halyard/halyard/internal/cluster/recorder"
)

// short is what an all-reduce of a few elements needs besides its slot.
type short struct {
	// input is a copy, since reading the slot back would fetch its line from the rank that took it.
	input   [maxBrief]byte
	sources [2][]unsafe.Pointer // in even and odd rounds
	call    driver.Call
}

func (c *comm) prepareShort() {
	for parity := range c.short.sources {
		sources := make([]unsafe.Pointer, c.ranks)
		for peer := range sources {
			sources[peer] = unsafe.Pointer(&c.area(peer).slots[parity].inline)
		}
		sources[c.rank] = unsafe.Pointer(&c.short.input)
		c.short.sources[parity] = sources
	}
}

// AllReduceShort needs no [driver.Call] from its caller.
func (c *comm) AllReduceShort(ctx context.Context, r *recorder.Recorder, send, recv unsafe.Pointer, size int, t driver.DataType, op driver.Op) (done bool, err error) {
	var number uint64
	if r != nil {
		number = r.Reserve()
	}
	// After a failure the others may still be reading this rank's slots.
	if c.area(c.rank).failed.Load() || !c.queue.TakeIfIdle() {
		if r != nil {
			r.Unreserve()
		}
		return false, nil
	}
	call, input := &c.short.call, unsafe.Slice((*byte)(send), size)
	call.Kind, call.Count = driver.AllReduce, size>>bits.TrailingZeros(uint(t.Size()))
	call.Type, call.Op = t, op
	c.recorder, c.brief = r, false
	if r != nil {
		c.unlogged = call
	}
	if size <= maxBrief && c.tree == nil {
		err = c.allReduceBrief(ctx, input, recv)
	} else {
		call.Send, call.Recv = device.SpanOf(input), device.SpanOf(unsafe.Slice((*byte)(recv), size))
		err = c.collective(ctx, call)
		call.Send, call.Recv = device.Span{}, device.Span{} // Go slices must not stay reachable from here
	}
	if r != nil && c.brief && err == nil {
		r.Brief()
	}
	c.queue.Finish()
	if r != nil {
		err = r.Finish(ctx, number, err)
	}
	return true, err
}

// allReduceBrief is the inline route with the least before the post and after the wait. Ranks need not agree on taking it.
func (c *comm) allReduceBrief(ctx context.Context, input []byte, recv unsafe.Pointer) error {
	call := &c.short.call
	mine := terms{signatureOf(call), noDirect | noAttach | c.contention()}
	c.step()
	copy(c.next().inline[:], input)
	c.post(mine)
	call.Send = device.SpanOf(c.short.input[:copy(c.short.input[:], input)])
	c.logCall()
	err := c.finishBrief(ctx, mine, recv)
	if err != nil {
		err = c.fail(ctx, err)
	}
	c.step()
	return err
}

func (c *comm) finishBrief(ctx context.Context, mine terms, recv unsafe.Pointer) error {
	all, err := c.collect(ctx, mine)
	if err != nil {
		return err
	}
	call := &c.short.call
	if all.flags&(differs|hasFactor) == 0 {
		c.contended, c.brief = all.flags&contended != 0, !c.yielded
		simd.Reduce([]unsafe.Pointer{recv}, c.short.sources[c.round&1], call.Count, simd.Type(call.Type), simd.Op(call.Op), 0)
		return nil
	}
	call.Recv = device.SpanOf(unsafe.Slice((*byte)(recv), call.Send.Len()))
	err = c.follow(ctx, call, all)
	call.Recv = device.Span{}
	return err
}
