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

// requester is told, once, how a request ended. Of the lane's locks, only turn may be held then.
type requester interface{ answered(err error) }

// frame is a request of ours, or our reply to one of the peer's.
type frame struct {
	wire.Frame
	encoded []byte
	// payload is the source of the frame's data or, for a write that we serve and a read
	// that we ask for, its destination.
	payload payload
	stage   *stage           // stands in for outgoing payload that is on a device
	place   fifo.Node[frame] // in a queue of the lane, under its lock
	// A request is finished with once it is both written and answered, in either order.
	users atomic.Int32
	frameUse
}

// frameUse is the part of a frame that is cleared when it is recycled.
type frameUse struct {
	effects effects          // of a write that we serve
	lazy    bool             // a reply that may be held back
	ack     *acknowledgement // that this frame is
	lane    *lane
	owner   requester
	err     error
	next    *frame
}

// payload is scattered memory, and the holds that must be taken to touch it.
type payload struct {
	spans  []device.Span
	holds  []*lifetime.Holds
	size   int
	device *device.Device // that of some span that the CPU cannot reach
}

func (p *payload) add(span device.Span) {
	if !transport.OnCPU(span) {
		p.device = span.Device()
	}
	if span.Len() > 0 {
		p.spans, p.size = append(p.spans, span), p.size+span.Len()
	}
}

func (p *payload) guard(h *lifetime.Holds) { p.holds = append(p.holds, h) }

// hold takes all the holds, or none.
func (p *payload) hold() error {
	for i, h := range p.holds {
		if err := h.Hold(); err != nil {
			releaseAll(p.holds[:i])
			return err
		}
	}
	return nil
}

func (p *payload) release() { releaseAll(p.holds) }

func releaseAll(holds []*lifetime.Holds) {
	for _, h := range holds {
		h.Release()
	}
}

// revoked returns why one of the holds is refused, or nil.
func (p *payload) revoked() error {
	for _, h := range p.holds {
		if err := h.Err(); err != nil {
			return err
		}
	}
	return nil
}

func (p *payload) appendTo(vector [][]byte) [][]byte {
	for _, span := range p.spans {
		vector = append(vector, transport.Bytes(span))
	}
	return vector
}

func (p *payload) reset() { *p = payload{spans: emptied(p.spans), holds: emptied(p.holds)} }

// emptied keeps a slice's room, and nothing that it pointed to.
func emptied[T any](items []T) []T { return slices.Delete(items, 0, len(items)) }

const (
	// maxSpareFrames is enough for the most unanswered requests each way on one lane.
	maxSpareFrames = 2 * wire.MaxRequests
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

func (f *frame) room() int { return cap(f.encoded) + 32*(cap(f.Ranges)+cap(f.payload.spans)) }

func (l *link) newFrame(header wire.Frame, owner requester) (f *frame) {
	pool := &l.frames
	pool.mu.Lock()
	if last := len(pool.spare) - 1; last >= 0 {
		f, pool.spare[last] = pool.spare[last], nil
		pool.spare = pool.spare[:last]
		pool.room -= f.room()
	}
	pool.mu.Unlock()
	if f == nil {
		f = new(frame)
	}
	header.Ranges = f.Ranges[:0]
	f.Frame, f.owner = header, owner
	f.users.Store(1)
	return f
}

// unref ends one use. The last one recycles the frame and tells its owner.
func (f *frame) unref() {
	if f.users.Add(-1) > 0 {
		return
	}
	lane, owner := f.lane, f.owner
	err := f.err
	if f.Kind == wire.Reply {
		lane.owed.Add(-1)
	}
	f.payload.reset()
	f.Note, f.frameUse = nil, frameUse{}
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
	f.leftQueue()
	f.unstage()
	f.err = err
	f.unref()
}

// refuse makes a reply carry err, if there is one, and no payload.
func (f *frame) refuse(err error) {
	if err != nil {
		f.unstage()
		f.payload.reset()
		f.Payload = 0
		f.SetFailure(err)
	}
}

func (f *frame) encode() { f.encoded = f.Append(f.encoded[:0]) }
