package p2p

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/p2p/internal/fifo"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// requester hears, once, how a request ended. No lock of a lane is held then.
type requester interface{ answered(err error) }

// frame is a request of ours, or our reply to one of the peer's.
type frame struct {
	wire.Frame
	encoded []byte
	// cargo is where the payload comes from or, for a write that we serve and a read
	// that we ask for, where it goes.
	cargo   cargo
	stage   *stage  // stands in for outgoing cargo that is on a device
	effects effects // of a write that we serve
	lazy    bool    // a reply that may be held back

	lane  *lane
	place fifo.Node[frame] // in a queue of the lane, under its lock
	owner requester
	err   error
	// A request is finished with once it is both written and answered, in either order.
	users atomic.Int32
	next  *frame
}

// cargo is scattered memory, and the gates that must be entered to touch it.
type cargo struct {
	spans  []device.Span
	holds  []*lifetime.Holds
	size   int
	device *device.Device // that of some span that the CPU cannot reach
}

func (c *cargo) add(span device.Span) {
	if !transport.OnCPU(span) {
		c.device = span.Device()
	}
	if span.Len() > 0 {
		c.spans, c.size = append(c.spans, span), c.size+span.Len()
	}
}

func (c *cargo) guard(g *lifetime.Holds) { c.holds = append(c.holds, g) }

// hold enters all the gates, or none.
func (c *cargo) hold() error {
	for i, g := range c.holds {
		if err := g.Hold(); err != nil {
			leave(c.holds[:i])
			return err
		}
	}
	return nil
}

func (c *cargo) release() { leave(c.holds) }

func leave(holds []*lifetime.Holds) {
	for _, g := range holds {
		g.Release()
	}
}

// lapsed returns why one of the gates has been shut, or nil.
func (c *cargo) lapsed() error {
	for _, g := range c.holds {
		if err := g.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (c *cargo) appendTo(vector [][]byte) [][]byte {
	for _, span := range c.spans {
		vector = append(vector, transport.Bytes(span))
	}
	return vector
}

func (c *cargo) reset() { *c = cargo{spans: emptied(c.spans), holds: emptied(c.holds)} }

// emptied keeps a slice's room, and nothing that it pointed to.
func emptied[T any](items []T) []T { return slices.Delete(items, 0, len(items)) }

const (
	// maxSpareFrames is enough for a full window each way on one lane.
	maxSpareFrames = 2 * wire.Window
	// maxSpareRoom bounds the bytes that a link's spare frames keep.
	maxSpareRoom = 8 << 20
)

// framePool is not a sync.Pool, which would let a collection turn into allocations.
type framePool struct {
	mu    sync.Mutex
	spare []*frame
	room  int
}

func (p *framePool) drop() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.spare, p.room = nil, maxSpareRoom
}

func (f *frame) room() int { return cap(f.encoded) + 32*(cap(f.Ranges)+cap(f.cargo.spans)) }

func (l *link) newFrame(header wire.Frame, owner requester) (f *frame) {
	pool := &l.frames
	pool.mu.Lock()
	if last := len(pool.spare) - 1; last >= 0 {
		f, pool.spare[last], pool.spare = pool.spare[last], nil, pool.spare[:last]
		pool.room -= f.room()
	}
	pool.mu.Unlock()
	if f == nil {
		f = new(frame)
	}
	header.Ranges = f.Ranges[:0]
	f.Frame, f.owner, f.lazy = header, owner, false
	f.users.Store(1)
	return f
}

// settle ends one use. The last one recycles the frame and tells its owner.
func (f *frame) settle() {
	if f.users.Add(-1) > 0 {
		return
	}
	lane, owner, err := f.lane, f.owner, f.err
	if f.Kind == wire.Reply {
		lane.owed.Add(-1)
	}
	f.cargo.reset()
	f.Note, f.effects, f.lane, f.owner, f.err, f.next = nil, effects{}, nil, nil, nil, nil
	pool := &lane.link.frames
	pool.mu.Lock()
	if len(pool.spare) < maxSpareFrames && pool.room+f.room() <= maxSpareRoom {
		pool.spare, pool.room = append(pool.spare, f), pool.room+f.room()
	}
	pool.mu.Unlock()
	if owner != nil {
		owner.answered(err)
	}
}

// fail ends a frame that will not be written.
func (f *frame) fail(err error) {
	f.unstage()
	f.err = err
	f.settle()
}

// refuse makes a reply carry err, if there is one, and no payload.
func (f *frame) refuse(err error) {
	if err != nil {
		f.unstage()
		f.cargo.reset()
		f.Payload = 0
		f.SetFailure(err)
	}
}

func (f *frame) encode() { f.encoded = f.Append(f.encoded[:0]) }
