package host

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/recorder"
)

// envelope comes before each message in a ring. Every write is padded to its size,
// so it never wraps around the ring's end.
type envelope struct {
	count    int64
	dataType driver.DataType
}

const envelopeSize = int(unsafe.Sizeof(envelope{}))

func isMessage(call *driver.Call) bool { return call.Kind == driver.Send || call.Kind == driver.Recv }

// transfer is a Send or Recv under way.
type transfer struct {
	call   *driver.Call
	opened bool // the envelope has passed
	moved  int
}

func (t *transfer) left() int { return t.call.Count*t.call.Type.Size() - t.moved }

func (t *transfer) done() bool { return t.opened && t.left() == 0 }

// exchangeMessages drives all of a group's sends and receives side by side.
func (c *comm) exchangeMessages(ctx context.Context) (err error) {
	// advanced also holds after a failure, to end a sleep.
	advanced := func() (moved bool) {
		if err == nil {
			moved, err = c.advance()
		}
		return moved || err != nil
	}
	for spinner := c.policy.Spinner(); len(c.transfers) > 0 && err == nil; {
		switch {
		case advanced():
			spinner = c.policy.Spinner()
			if err == nil && len(c.transfers) > 0 {
				err = ctx.Err()
			}
		case spinner.Spin() || c.sleep(anyRank, &spinner, advanced):
		default:
			// A peer may have done its part just before it went, so look once more.
			if stuck := c.checkTransfers(ctx); stuck != nil && !advanced() {
				err = stuck
			}
		}
	}
	c.transfers = slices.Delete(c.transfers, 0, len(c.transfers))
	return err
}

// advance moves the oldest transfer to and from each peer as far as one step takes it.
func (c *comm) advance() (moved bool, err error) {
	clear(c.blocked)
	for i := range c.transfers {
		t := &c.transfers[i]
		blocked := &c.blocked[t.call.Peer][t.call.Kind-driver.Send]
		if *blocked {
			continue
		}
		var stepped bool
		if t.call.Kind == driver.Send {
			stepped, err = c.write(t)
		} else {
			stepped, err = c.read(t)
		}
		if err != nil {
			return false, err
		}
		if stepped {
			c.wake(t.call.Peer)
		}
		moved, *blocked = moved || stepped, !t.done()
	}
	c.transfers = slices.DeleteFunc(c.transfers, func(t transfer) bool { return t.done() })
	return moved, nil
}

// chunk returns where in the ring a cursor is, and how much of the transfer fits
// there. A part of the ring at a time keeps both ends busy.
func (c *comm) chunk(t *transfer, cursor, limit uint64) (offset, size int) {
	offset = int(cursor) & (c.ringSize - 1)
	return offset, min(t.left(), int(limit-cursor), c.ringSize-offset, c.ringSize/4)
}

func (c *comm) write(t *transfer) (bool, error) {
	r := c.ring(c.rank, t.call.Peer)
	cursor, limit := r.written.Load(), r.read.Load()+uint64(c.ringSize)
	if cursor == limit {
		return false, nil
	}
	if !t.opened {
		if err := c.gone(t.call.Peer); err != nil {
			return false, err // the ring would take the message, and nobody would read it
		}
		offset, _ := c.chunk(t, cursor, limit)
		*(*envelope)(r.bytes(offset)) = envelope{int64(t.call.Count), t.call.Asked().Type}
		t.opened, cursor = true, cursor+uint64(envelopeSize)
	}
	offset, size := c.chunk(t, cursor, limit)
	c.copyOut(r.bytes(offset), t.call.Send.UnsafePointer(), byteRange{t.moved, size})
	t.moved += size
	r.written.Store(cursor + uint64(sys.RoundUp(size, envelopeSize)))
	return true, nil
}

func (c *comm) read(t *transfer) (bool, error) {
	r := c.ring(t.call.Peer, c.rank)
	cursor, limit := r.read.Load(), r.written.Load()
	if cursor == limit {
		return false, nil
	}
	if !t.opened {
		offset, _ := c.chunk(t, cursor, limit)
		if e := (*envelope)(r.bytes(offset)); int(e.count) != t.call.Count || e.dataType != t.call.Asked().Type {
			return false, errs.New(errs.ErrInvalidArgument, "expects %d %s from rank %d, which sends %d %s", t.call.Count, t.call.Asked().Type, t.call.Peer, e.count, e.dataType)
		}
		t.opened, cursor = true, cursor+uint64(envelopeSize)
	}
	offset, size := c.chunk(t, cursor, limit)
	copyIn(t.call.Recv.UnsafePointer(), byteRange{t.moved, size}, r.bytes(offset), c.streams(t.call))
	t.moved += size
	r.read.Store(cursor + uint64(sys.RoundUp(size, envelopeSize)))
	return true, nil
}

// checkTransfers says why some transfer that is stuck will stay so, if one will.
func (c *comm) checkTransfers(ctx context.Context) error {
	for _, t := range c.transfers {
		peer := t.call.Peer
		if err := c.gone(peer); err != nil {
			return err
		}
		if peer == c.rank {
			return fmt.Errorf("%w: a %s with itself has no counterpart in its group", recorder.ErrDeadlock, t.call.Kind)
		}
		if c.area(peer).progress.Load() > c.progress {
			return fmt.Errorf("%w: it waits in %s for rank %d, which waits in a collective", recorder.ErrDeadlock, t.call.Kind, peer)
		}
	}
	return cmp.Or(ctx.Err(), c.Err())
}
