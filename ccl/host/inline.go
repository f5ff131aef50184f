package host

import (
	"context"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/internal/base/simd/prefetch"
)

// offerInline puts an input where the first round carries it, and returns the flag that says where.
func (c *comm) offerInline(input []byte) flags {
	if len(input) <= maxInSlot {
		copy(c.next().inline[:], input)
		return 0
	}
	c.claimSlot()
	copy(c.stage(c.rank, c.nextOrder())[:], input)
	return onStage
}

// inlineOf returns what a rank has offered. Inputs that are not empty have one length, so one flag speaks for all.
func (c *comm) inlineOf(rank int, where flags) unsafe.Pointer {
	if where&onStage != 0 {
		return c.staged(rank, 0)
	}
	return unsafe.Pointer(&c.posted(rank).inline)
}

// claimStage expects the next input to be as long as this one. Between two ranks it also fetches the peer's.
func (c *comm) claimStage(size int) {
	if size > maxInSlot {
		prefetch.ForWriting(c.toStage(0), size)
	}
}

func (c *comm) runInline(ctx context.Context, call *driver.Call, where flags) (err error) {
	c.claimStage(call.Send.Len())
	switch {
	case call.Recv.Len() == 0:
		return nil
	case c.tree != nil && call.Kind == driver.AllReduce:
		copyIn(call.Recv.UnsafePointer(), byteRange{size: call.Recv.Len()}, c.packedResult(), false)
		return nil
	case c.tree != nil && packs(call):
		c.locatePacked(call.Send.Len())
	default:
		for peer := range c.ranks {
			c.from[peer] = c.inlineOf(peer, where)
		}
	}
	c.from[c.rank] = call.Send.UnsafePointer()
	if call.Kind.Reduces() {
		c.reduceInline(call)
	} else {
		err = c.pull(ctx, call)
	}
	c.from[c.rank] = nil // it may point into a Go slice
	return err
}
