package shm

import (
	"net"
	"sync/atomic"
	"unsafe"

	"github.com/halyard/halyard/internal/base/simd/prefetch"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

const (
	stampSize  = 8
	lengthBits = 20
	// maxRecord lets both ends copy a long write at once.
	maxRecord = 64 << 10
	// reportEvery is how much a reader takes between two moves of its cursor.
	reportEvery = 16 << 10
)

// slotRing is the express lane between engines that both know it. Each write is a record of whole
// cache lines, which begins with a stamp: its place in the lane, and its length. The reader polls the
// stamp, so a short record reaches it in one transfer of one line.
//
// The writer's cursor is the end of the last record that was not quiet.
type slotRing struct {
	*byteRing
	limit uint64 // of writing, as of the last look at the reader's cursor
	// Before staleUntil, a line may still begin with data, which could pass for a stamp.
	staleUntil uint64
	consumed   int // of the record that is being read
}

var _ transport.Slotted = (*slotRing)(nil)

func (r *ring) offset(at uint64) int { return int(at) & (len(r.data) - 1) }

func (r *ring) stamp(at uint64) *atomic.Uint64 {
	return (*atomic.Uint64)(unsafe.Pointer(&r.data[r.offset(at)]))
}

func stampOf(at uint64, length int) uint64 { return (at/cacheLine+1)<<lengthBits | uint64(length) }

func endOf(at uint64, length int) uint64 {
	return at + uint64(sys.RoundUp(stampSize+length, cacheLine))
}

// free leaves out one line, whose stamp the writer may have to clear.
func (s *slotRing) free() uint64 {
	r := &s.out
	at := r.at.Load()
	if s.limit-at < maxRecord {
		s.limit = r.other.bytes.Load() + r.lead - cacheLine
	}
	return s.limit - at
}

func (s *slotRing) room() ([]byte, error) {
	r, free := &s.out, s.free()
	switch {
	case s.conn.interrupted.Load():
		return nil, net.ErrClosed
	case free > r.lead || free%cacheLine != 0:
		return nil, errDamaged
	case free == 0:
		return nil, nil
	default:
		rest := r.data[r.offset(r.at.Load()):]
		return rest[stampSize:min(len(rest), int(free), maxRecord)], nil
	}
}

func (s *slotRing) publish(length int) {
	r := &s.out
	at := r.at.Load()
	end := endOf(at, length)
	if end < s.staleUntil {
		wait.StoreRelease(r.stamp(end), 0)
	}
	if end-at > cacheLine {
		s.staleUntil = end + r.lead
	}
	wait.StoreRelease(&r.at, end)
	wait.Synchronize()
	r.stamp(at).Store(stampOf(at, length))
}

// WriteSome wakes the reader even if there is no room, since quiet writes may have taken it all.
func (s *slotRing) WriteSome(vector [][]byte) (int, error) {
	room, err := s.room()
	n := transport.Gather(room, vector)
	if n > 0 {
		s.publish(n)
	}
	s.out.own.bytes.Store(s.out.at.Load())
	s.conn.wakeOther(&s.out)
	return n, err
}

func (s *slotRing) Prefetch() {
	prefetch.ForWriting(unsafe.Pointer(s.out.stamp(s.out.at.Load())), stampSize)
}

func (s *slotRing) Reserve() []byte {
	room, _ := s.room() // a write will tell
	return room
}

func (s *slotRing) CommitQuietly(length int) {
	s.publish(length)
	if !s.out.own.muted.Load() {
		s.conn.wakeOther(&s.out)
	}
}

func (s *slotRing) AwaitRoom() error { return s.awaitRoom(func() bool { return s.free() > 0 }) }

func (s *slotRing) HasData() bool {
	at := s.in.at.Load()
	return (s.in.stamp(at).Load()^stampOf(at, 0))>>lengthBits == 0
}

func (s *slotRing) Awaited() (*atomic.Uint64, uint64) {
	at := s.in.at.Load()
	return s.in.stamp(at), stampOf(at, 0)
}

// unread returns the rest of the next record.
func (s *slotRing) unread() ([]byte, error) {
	r := &s.in
	at := r.at.Load()
	length, rest := r.stamp(at).Load()^stampOf(at, 0), r.data[r.offset(at)+stampSize:]
	switch {
	case length>>lengthBits != 0:
		return nil, nil
	case int(length) > len(rest) || int(length) <= s.consumed:
		return nil, errDamaged
	default:
		return rest[s.consumed:length], nil
	}
}

func (s *slotRing) Peek() []byte {
	unread, _ := s.unread() // a read will tell
	return unread
}

func (s *slotRing) Consume(n, of int) {
	s.consumed += n
	if n < of {
		return
	}
	r := &s.in
	at := r.at.Load()
	end := endOf(at, s.consumed)
	s.consumed = 0
	wait.StoreRelease(&r.at, end)
	if at/reportEvery != end/reportEvery {
		r.own.bytes.Store(end)
		s.conn.wakeOther(r)
	}
}

// ReadSome goes on to further records while the first piece has room, so that a burst is answered at once.
func (s *slotRing) ReadSome(vector [][]byte) (total int, err error) {
	if s.conn.interrupted.Load() {
		return 0, net.ErrClosed
	}
	var piece [1][]byte
	for rest := vector; ; piece[0], rest = vector[0][total:], piece[:] {
		unread, err := s.unread()
		n := transport.Scatter(rest, unread)
		if n == 0 {
			return total, err
		}
		s.Consume(n, len(unread))
		if total += n; total >= len(vector[0]) {
			return total, nil
		}
	}
}

func (s *slotRing) AwaitData() error { return s.conn.awaitRing(&s.in, s.HasData) }

func (s *slotRing) SetPolling(polling transport.Polling) {
	polled := polling == transport.Polled
	if s.in.own.setPolled(polled); !polled {
		s.wakeReader()
	}
}

func (s *slotRing) Mute(muted bool) {
	if s.in.other.muted.Store(muted); !muted {
		s.wakeReader()
	}
}

// wakeReader makes up for the wake-ups that the writer has left out.
func (s *slotRing) wakeReader() {
	r := &s.in
	if s.HasData() && (!r.other.muted.Load() || r.other.bytes.Load() > r.at.Load()) {
		wait.TrySend(r.woken, struct{}{})
	}
}

func (s *slotRing) Acknowledge() {
	count := &s.in.own.acknowledged
	wait.StoreRelease(count, count.Load()+1)
}

func (s *slotRing) Acknowledged() uint64 { return s.out.other.acknowledged.Load() }

var errDamaged = wire.Malformed("the peer has damaged a ring")
