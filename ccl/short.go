package ccl

import (
	"context"

	"github.com/halyard/halyard/device"
)

// allReduceShort is a blocking all-reduce on the CPU, whose time, if it is short, is mostly that of the
// checks. It takes only what is plainly right, and leaves the rest, and all refusals, to [Comm.Group].
func (c *Comm) allReduceShort(ctx context.Context, send, recv *device.Span, t DataType, op Op) (done bool, err error) {
	from, to, size := send.UnsafePointer(), recv.UnsafePointer(), send.Len()
	if from == nil || to == nil || recv.Len() != size || t > BFloat16 || op > Avg {
		return false, nil
	}
	aligned := (uintptr(from)|uintptr(to)|uintptr(size))&uintptr(t.Size()-1) == 0
	apart := from == to || uintptr(from)-uintptr(to) >= uintptr(size) && uintptr(to)-uintptr(from) >= uintptr(size)
	if held := aligned && apart && ctx.Err() == nil && c.life.Hold() == nil; !held {
		return false, nil
	}
	if send.Hold() == nil {
		if recv.Hold() == nil {
			done, err = c.short.AllReduceShort(ctx, c.recorder, from, to, size, t, op)
			recv.Release()
		}
		send.Release()
	}
	c.life.Release()
	if err != nil {
		err = c.wrap("AllReduce", err)
	}
	return done, err
}
