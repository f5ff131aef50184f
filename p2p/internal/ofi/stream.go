//go:build cgo && ofi

package ofi

import (
	"encoding/binary"
	"net"
	"sync/atomic"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// A message is four little-endian words, and then bytes of a lane. The words are the
// connection, the lane, where in it the bytes belong, and how much its sender has read
// of the other direction.
const headerSize = 32

var le = binary.LittleEndian

// ringSizes is how far the writer of each lane may be ahead of its reader.
var ringSizes = [transport.Lanes]uint64{transport.Express: 256 << 10, transport.Bulk: 1 << 20}

// maxSending bounds one lane's messages that the provider has not finished with.
const maxSending = 32

// messageStream makes a stream of messages, in whatever order they complete. Each is copied to
// the ring as it arrives, so a lane that is not read holds up no other.
type messageStream struct {
	conn               *conn
	index              int
	ring               []byte
	arrived, read      atomic.Uint64
	queued, posted     atomic.Uint64 // our messages
	readable, writable chan struct{}

	// These are under the endpoint's mu, though the reader may look at told.
	early         map[uint64]int // lengths, by place, of what has come past a gap
	told          atomic.Uint64  // the last value of read that was sent
	written, seen uint64         // ours, and how much of it the peer has read
	sending       int
}

func (l *messageStream) start(c *conn, index int) {
	*l = messageStream{
		conn: c, index: index, ring: make([]byte, ringSizes[index]), early: map[uint64]int{},
		readable: make(chan struct{}, 1), writable: make(chan struct{}, 1),
	}
}

func (l *messageStream) size() uint64 { return uint64(len(l.ring)) }

func (l *messageStream) credit() int { return int(l.seen + l.size() - l.written) }

// segments returns length bytes of the ring from a place in the stream, in two parts.
func (l *messageStream) segments(from, length uint64) [2][]byte {
	at := from % l.size()
	end := min(at+length, l.size())
	return [2][]byte{l.ring[at:end], l.ring[:at+length-end]}
}

// arrive takes in a message. One for no connection is a closed one's, or from an unknown sender.
func (e *endpoint) arrive(message []byte) {
	if len(message) < headerSize {
		return
	}
	c := e.conns[le.Uint64(message)]
	if c == nil || c.err != nil {
		return
	}
	c.greeted = true
	if index := le.Uint64(message[8:]); index >= transport.Lanes {
		c.fail(wire.Malformed("a message is for lane %d", index))
	} else if err := c.lanes[index].arrive(le.Uint64(message[16:]), le.Uint64(message[24:]), message[headerSize:]); err != nil {
		c.fail(err)
	}
}

func (l *messageStream) arrive(place, seen uint64, data []byte) error {
	arrived, length := l.arrived.Load(), uint64(len(data))
	if seen > l.written || length > 0 && (place < arrived || place > l.read.Load()+l.size()-length) {
		return wire.Malformed("a message lies outside its lane's window")
	}
	if seen > l.seen {
		l.seen, l.conn.moved = seen, true
		wait.TrySend(l.writable, struct{}{})
	}
	if length == 0 {
		return nil
	}
	room := l.segments(place, length)
	transport.Scatter(room[:], data)
	if place > arrived {
		l.early[place] = len(data)
		return nil
	}
	for next := len(data); next > 0; delete(l.early, arrived) {
		arrived += uint64(next)
		next = l.early[arrived]
	}
	l.arrived.Store(arrived)
	wait.TrySend(l.readable, struct{}{})
	return nil
}

// ReadSome implements transport.Stream. What arrived before a failure can still be read.
func (l *messageStream) ReadSome(vector [][]byte) (n int, err error) {
	failure, read := l.conn.failure(), l.read.Load()
	unread := l.segments(read, l.arrived.Load()-read)
	if len(unread[0]) == 0 {
		return 0, failure
	}
	rest := unread[:]
	for i := 0; i < len(vector) && len(rest) > 0; i++ {
		moved := transport.Gather(vector[i], rest)
		rest, n = transport.Advance(rest, moved), n+moved
	}
	if l.read.Add(uint64(n))-l.told.Load() >= l.size()/4 {
		l.conn.endpoint.mu.Lock()
		defer l.conn.endpoint.mu.Unlock()
		l.send(nil, 0, 0)
	}
	return n, nil
}

// WriteSome implements transport.Stream.
func (l *messageStream) WriteSome(vector [][]byte) (n int, err error) {
	e := l.conn.endpoint
	for skip := 0; len(vector) > 0; {
		e.mu.Lock()
		moved := 0
		if l.credit() > 0 && l.sending < maxSending {
			moved = l.send(vector, skip, l.credit())
		}
		err = l.conn.err
		e.mu.Unlock()
		n += moved
		if moved == 0 {
			break
		}
		for skip += moved; len(vector) > 0 && skip >= len(vector[0]); vector = vector[1:] {
			skip -= len(vector[0])
		}
	}
	return n, err
}

// send makes one message of at most limit bytes of the vector, from skip on. The caller holds mu.
func (l *messageStream) send(vector [][]byte, skip, limit int) (n int) {
	c := l.conn
	if c.err != nil {
		return 0
	}
	b, err := c.endpoint.buffers.get()
	if err != nil {
		c.fail(err)
		return 0
	}
	if room := b.bytes[headerSize:min(len(b.bytes), c.longest, headerSize+limit)]; len(vector) > 0 {
		n = copy(room, vector[0][skip:])
		n += transport.Gather(room[n:], vector[1:])
	}
	l.told.Store(l.read.Load())
	for i, word := range [...]uint64{c.theirID, uint64(l.index), l.written, l.told.Load()} {
		le.PutUint64(b.bytes[8*i:], word)
	}
	l.written, l.sending = l.written+uint64(n), l.sending+1
	l.queued.Add(1)
	c.unsent.Push(message{l, b, headerSize + n})
	c.pump()
	c.endpoint.wake()
	return n
}

// Progress implements transport.Buffered.
func (l *messageStream) Progress() (taken, sent uint64) { return l.queued.Load(), l.posted.Load() }

func (l *messageStream) sendEnded(b buffer) {
	l.conn.endpoint.buffers.put(b)
	l.sending--
	wait.TrySend(l.writable, struct{}{})
}

// AwaitData implements transport.Stream.
func (l *messageStream) AwaitData() error { return l.await(l.readable) }

// AwaitRoom implements transport.Stream.
func (l *messageStream) AwaitRoom() error { return l.await(l.writable) }

// await leaves it to the next try to report a failure.
func (l *messageStream) await(woken chan struct{}) error {
	select {
	case <-woken:
	case <-l.conn.failed:
	case <-l.conn.stopped:
		return net.ErrClosed
	}
	return nil
}
