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
	call := &c.short
	call.Kind, call.Count = driver.AllReduce, size>>bits.TrailingZeros(uint(t.Size()))
	call.Type, call.Op = t, op
	c.recorder, c.brief = r, false
	if r != nil {
		c.unlogged = call
	}
	call.Send, call.Recv = device.SpanOf(bytesAt(send, size)), device.SpanOf(bytesAt(recv, size))
	if c.isSurelyInline(size) {
		err = c.allReduceInline(ctx, call)
	} else {
		err = c.collective(ctx, call)
	}
	call.Send, call.Recv = device.Span{}, device.Span{} // Go slices must not stay reachable from here
	if r != nil && c.brief && err == nil {
		r.Brief()
	}
	c.queue.Finish()
	if r != nil {
		err = r.Finish(ctx, number, err)
	}
	return true, err
}

// isSurelyInline reports whether an input of that size has no route to choose.
func (c *comm) isSurelyInline(size int) bool {
	return c.tree == nil && size <= c.inlineLimit && (size <= maxInlineInWindow || len(c.windows.Load().windows) == 0)
}

// allReduceInline is the inline route with the least before the post and after the wait. Ranks need not agree on taking it.
func (c *comm) allReduceInline(ctx context.Context, call *driver.Call) error {
	input := bytesAt(call.Send.UnsafePointer(), call.Send.Len())
	c.step()
	mine := terms{signatureOf(call), noDirect | noAttach | c.contention() | c.offerInline(input)}
	c.post(mine)
	all, err := c.collect(ctx, mine)
	switch {
	case err != nil:
	case all.flags&(differs|hasFactor|noInline) != 0:
		err = c.follow(ctx, call, all)
	default:
		c.contended, c.brief = all.flags&contended != 0, !c.yielded
		c.claimStage(len(input))
		for peer := range c.sources {
			c.sources[peer] = c.inlineOf(peer, all.flags)
		}
		c.sources[c.rank] = call.Send.UnsafePointer()
		simd.Reduce([]unsafe.Pointer{call.Recv.UnsafePointer()}, c.sources, call.Count, simd.Type(call.Type), simd.Op(call.Op), 0)
		c.sources[c.rank] = nil
	}
	return c.finish(ctx, err)
}
