package shm

import (
	"io"
	"net"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
)

const (
	cacheLine = 64
	// ringStep is the most that one end copies before it tells the other, so that both copy at once.
	ringStep = 128 << 10
)

// ringControl is the shared state of a ring.
type ringControl struct{ writer, reader cursor }

// cursor is what one end of a ring shows the other. Only its end writes bytes. A sleeper sets asleep
// and is woken through the socket, not by a futex, so that it also sees the peer die.
type cursor struct {
	bytes atomic.Uint64 // so far
	// acknowledged counts the quiet messages that the reader of a slot ring has.
	acknowledged atomic.Uint64
	_            [cacheLine - 16]byte
	asleep       atomic.Bool
	polling      atomic.Uint32 // by other goroutines than the one that is asleep
	// signals is used only in the cursor that awakeFlag names. An engine that keeps no count of
	// sleepers leaves it zero, as padding, and so is always woken.
	signals wait.AwakeFlag
	// muted is the reader's, but lies in the writer's cursor, whose line hardly changes.
	muted atomic.Bool
	_     [cacheLine - 16]byte
}

const (
	notPolled = iota
	polledNow
	polledLately
)

// pollGap is how long a reader may take between two waits and still be spared a wake-up, which costs
// several times as much. The peer of a C library is taken for one too, perhaps under an interpreter.
func pollGap() time.Duration {
	if wait.HasForeignCallers() {
		return 20 * time.Microsecond
	}
	return 3 * time.Microsecond
}

func (c *cursor) setPolled(polled bool) {
	if polled {
		wait.StoreRelease32(&c.polling, polledNow)
	} else {
		c.polling.Store(polledLately)
	}
}

func (c *cursor) isPolled() bool {
	if c.polling.Load() == polledNow {
		return true
	}
	for start := time.Now(); c.polling.Load() == polledLately; {
		if time.Since(start) > pollGap() {
			c.polling.CompareAndSwap(polledLately, notPolled)
			return false
		}
	}
	return c.polling.Load() == polledNow
}

// ring is one end's view of a ring. It trusts nothing in the shared memory to be in range.
type ring struct {
	data       []byte
	own, other *cursor
	// lead is how far this end may run ahead of the other: the whole ring for the writer.
	lead  uint64
	at    atomic.Uint64
	woken chan struct{}
}

// byteRing is one lane of a connection: a ring each way.
type byteRing struct {
	conn    *conn
	in, out ring
	policy  wait.Policy
}

// awakeFlag returns the flag of the end that sends from s, on a cache line that short transfers do not write.
func (s *side) awakeFlag() *wait.AwakeFlag { return &s.rings[transport.Bulk].writer.signals }

// Wake implements transport.Copier.
func (c *conn) Wake(signal *atomic.Uint64) { c.theirs.awakeFlag().Wake(signal) }

func (c *conn) startLanes() {
	c.ours.awakeFlag().Publish()
	for i := range c.lanes {
		in, out := c.theirs.express[:], c.ours.express[:]
		if i == transport.Bulk {
			in, out = c.theirs.bulk[:], c.ours.bulk[:]
		}
		c.lanes[i] = byteRing{
			conn: c, policy: wait.Policy{Goroutines: c.sameProcess, Processes: !c.sameProcess},
			in:  ring{data: in, own: &c.theirs.rings[i].reader, other: &c.theirs.rings[i].writer, woken: make(chan struct{}, 1)},
			out: ring{data: out, own: &c.ours.rings[i].writer, other: &c.ours.rings[i].reader, woken: make(chan struct{}, 1), lead: uint64(len(out))},
		}
	}
}

func (r *ring) available() uint64 { return r.other.bytes.Load() + r.lead - r.at.Load() }

// next returns the bytes that this end may use now, up to the edge of the ring.
func (c *conn) next(r *ring) ([]byte, error) {
	available, size := r.available(), uint64(len(r.data))
	switch {
	case c.interrupted.Load():
		return nil, net.ErrClosed
	case available > size:
		return nil, errDamaged
	default:
		rest := r.data[r.at.Load()&(size-1):]
		return rest[:min(uint64(len(rest)), available, ringStep)], nil
	}
}

func (c *conn) advance(r *ring, n int) int {
	if n > 0 {
		wait.Synchronize()
		r.own.bytes.Store(r.at.Add(uint64(n)))
		c.wakeOther(r)
	}
	return n
}

func (c *conn) wakeOther(r *ring) {
	if r.other.asleep.Load() && !r.other.isPolled() && r.other.asleep.Swap(false) {
		c.wakePeer()
	}
}

func (l *byteRing) ReadSome(vector [][]byte) (int, error) {
	data, err := l.conn.next(&l.in)
	return l.conn.advance(&l.in, transport.Scatter(vector, data)), err
}

func (l *byteRing) WriteSome(vector [][]byte) (int, error) {
	room, err := l.conn.next(&l.out)
	return l.conn.advance(&l.out, transport.Gather(room, vector)), err
}

func (r *ring) isAvailable() bool { return r.available() > 0 }

func (l *byteRing) AwaitData() error { return l.conn.awaitRing(&l.in, l.in.isAvailable) }

func (l *byteRing) SetPolling(polling transport.Polling) {
	polled := polling == transport.Polled
	if l.in.own.setPolled(polled); !polled && l.in.isAvailable() {
		wait.TrySend(l.in.woken, struct{}{})
	}
}

func (l *byteRing) AwaitRoom() error { return l.awaitRoom(l.out.isAvailable) }

func (l *byteRing) awaitRoom(ready func() bool) error {
	for spinner := l.policy.Spinner(); spinner.Spin(); {
		if ready() {
			return nil
		}
	}
	return l.conn.awaitRing(&l.out, ready)
}

func (c *conn) awaitRing(r *ring, ready func() bool) error {
	defer r.own.asleep.Store(false)
	for {
		r.own.asleep.Store(true)
		if ready() {
			return nil
		}
		// What a peer wrote before it left is still to be read.
		if err := c.await(r.woken); err != nil && !ready() {
			return err
		}
	}
}

func (c *conn) await(woken chan struct{}) error {
	select {
	case <-woken:
		return nil
	case <-c.left:
		return io.EOF
	case <-c.stopped:
		return net.ErrClosed
	}
}
