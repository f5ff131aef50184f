// Package transport is what the engine asks of a way to move bytes.
//
// A transport makes authenticated connections of two ordered lanes, and may add
// [Direct] access to the peer's memory. It allocates no entries, holds no receives and
// never calls the engine once a connection is made: keys, frames, matching, completions
// and counters are the engine's.
package transport

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/internal/base/simd/prefetch"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// Config is what every transport is opened with.
type Config struct {
	Identity wire.Identity
	// Aliases are further tokens that admit a connection over TCP, where dials by secret come.
	Aliases []wire.Token
	// ConnectTimeout bounds a handshake.
	ConnectTimeout time.Duration
	Logger         *slog.Logger
	// Accept takes over each connection that has proved the token. It may block until
	// ctx ends, which it does at the timeout or when the transport closes.
	Accept func(ctx context.Context, conn Conn)
}

// Transport listens from the moment that it is opened.
type Transport interface {
	// Address is what peers pass to Dial.
	Address() string
	Dial(ctx context.Context, address string, peer wire.Identity) (Conn, error)
	// AcceptErr returns why a connection that is waiting cannot be accepted, or nil.
	AcceptErr() error
	// Close stops listening and waits for handshakes. Connections stay open.
	Close() error
}

// The lanes of a connection. Small frames have one to themselves, so that they never
// wait behind large ones.
const (
	Express = iota
	Bulk
	Lanes
)

// Conn is a connection to another engine.
type Conn interface {
	Lane(index int) Stream
	// Direct returns nil if all bytes must pass through the lanes.
	Direct() Direct
	// Process returns the id of the peer's process, or 0 if the connection does not tell.
	Process() int
	// ProcessEnded has the connection end as if the peer's sockets had closed, which a
	// forked child prevents. What the peer has written is still read.
	ProcessEnded()
	// Interrupt ends every wait on the lanes, now and later.
	Interrupt()
	// Close is called once, when no other call is running.
	Close()
}

// Stream is an ordered, reliable lane, for one reader and one writer at a time.
//
// The calls that touch memory never block, and those that block touch none. That is
// how the engine takes memory back from a frame whose peer has stalled.
type Stream interface {
	// ReadSome fills the start of the vector, and returns 0 if nothing has arrived.
	ReadSome(vector [][]byte) (int, error)
	// WriteSome takes the start of the vector, and returns 0 if there is no room.
	WriteSome(vector [][]byte) (int, error)
	// AwaitData and AwaitRoom follow a 0, and block until trying again is worthwhile.
	AwaitData() error
	AwaitRoom() error
}

// Peekable is a Stream whose reader can look for data without getting in its writer's way.
type Peekable interface {
	// HasData is also true if a read would fail.
	HasData() bool
}

// Buffered is a [Stream] that keeps what WriteSome has taken in this process for a while.
type Buffered interface {
	// Progress returns two running totals: what was taken, and what the kernel or NIC has of that.
	Progress() (taken, sent uint64)
}

// Pollable is a [Stream] that is worth spinning on. Its ReadSome may also be called, by
// one goroutine at a time, while another is in AwaitData.
type Pollable interface {
	Stream
	// SetPolling says whether someone keeps trying ReadSome, so that AwaitData need not end.
	// Once that stops, it ends for whatever is still unread.
	SetPolling(polling Polling)
}

// Polling is the state of those who spin on a stream.
type Polling uint8

// The states.
const (
	Unpolled Polling = iota
	Polled
	// Resting follows a wait that has succeeded, whose caller may soon be back. AwaitData may end a little late.
	Resting
)

// Slotted is a [Pollable] stream whose writes stay whole in shared memory, where both ends can use them in place.
type Slotted interface {
	Pollable
	Peekable
	// Prefetch asks for the first line of the next write. It needs no lock, and is safe after Close.
	Prefetch()
	// Reserve returns the room for the next write, which may be none.
	Reserve() []byte
	// CommitQuietly sends the start of that room. It does not wake a reader that is muted.
	CommitQuietly(length int)
	// Awaited returns a word that reaches the target when the next write has come.
	Awaited() (word *atomic.Uint64, target uint64)
	// Peek returns what is unread of the next write, and Consume takes n bytes of that many.
	Peek() []byte
	Consume(n, of int)
	// Mute says that quiet writes may stay unread. Once that stops, AwaitData ends for them.
	Mute(muted bool)
	// Acknowledge is for the reader. It adds one to what Acknowledged returns at the other end.
	Acknowledge()
	Acknowledged() uint64
}

// MaxVector is the most pieces that one system call takes.
const MaxVector = 1024

// Advance drops n bytes from the start of a vector, in place.
func Advance(vector [][]byte, n int) [][]byte {
	for len(vector) > 0 && n >= len(vector[0]) {
		n, vector = n-len(vector[0]), vector[1:]
	}
	if n > 0 {
		vector[0] = vector[0][n:]
	}
	return vector
}

// Scatter copies as much of data as fits into the vector.
func Scatter(vector [][]byte, data []byte) (n int) {
	for i := 0; i < len(vector) && n < len(data); i++ {
		if i+prefetch.Distance < len(vector) {
			prefetch.Bytes(vector[i+prefetch.Distance])
		}
		n += copy(vector[i], data[n:])
	}
	return n
}

// Gather copies as much of the vector as fits into room.
func Gather(room []byte, vector [][]byte) (n int) {
	for i := 0; i < len(vector) && n < len(room); i++ {
		if i+prefetch.Distance < len(vector) {
			prefetch.Bytes(vector[i+prefetch.Distance])
		}
		n += copy(room[n:], vector[i])
	}
	return n
}

// Blocking makes a Stream an [io.ReadWriter], for the records that open a link.
type Blocking struct{ Stream }

func (b Blocking) Read(p []byte) (int, error) {
	for {
		if n, err := b.ReadSome([][]byte{p}); n > 0 || err != nil || len(p) == 0 {
			return n, err
		}
		if err := b.AwaitData(); err != nil {
			return 0, err
		}
	}
}

func (b Blocking) Write(p []byte) (done int, err error) {
	for done < len(p) && err == nil {
		var n int
		n, err = b.WriteSome([][]byte{p[done:]})
		if n == 0 && err == nil {
			err = b.AwaitRoom()
		}
		done += n
	}
	return done, err
}

// Records returns the stream that carries a connection's records, before and after its frames.
func Records(conn Conn) Blocking { return Blocking{conn.Lane(Express)} }
