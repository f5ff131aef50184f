package p2p

import (
	"io"
	"net"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// usualAhead is how much is read at a time for headers and small frames, many to a call.
// Whatever is larger goes straight to its place.
const usualAhead = 8 << 10

// maxOwed allows for a batch of replies that is written and not yet counted off.
const maxOwed = 2 * wire.MaxRequests

// incoming is the state of a lane's reader. turn comes before mu, which is dropped while the stream blocks.
type incoming struct {
	pollers   pollers
	muted     atomic.Bool // changes under the pollers' lock
	bytesRead atomic.Uint64

	// turn is held by whoever takes in frames, and is free only between two.
	turn sync.Mutex
	readBuffers
	truncated *frame // the one in which the stream broke
	err       error
	stager    stager

	mu      sync.Mutex
	filling *frame // whose payload is held; nil once it is evicted
	landed  uint64 // inline writes
}

// readBuffers is dropped after the last read, since an unread event or notification may keep a lost peer for long.
type readBuffers struct {
	decoder     wire.Decoder
	room, ahead []byte    // ahead is the part of room that is unread
	one, spare  [1][]byte // the vectors of Read and readAhead
	vector      [][]byte
}

// read is the goroutine that takes in frames.
func (l *lane) read() error {
	for {
		took, err := l.takeFrames()
		if took && err == nil {
			err = l.spinForFrames()
		} else if err == nil {
			err = l.stream.AwaitData()
		}
		if err != nil {
			return err
		}
	}
}

// spinForFrames goes on for as long as frames keep coming, unless a wait polls for them.
// It stops during long operations: while every thread spins, Go wakes no bulk lane.
func (l *lane) spinForFrames() error {
	e := l.link.engine
	if l.pollable == nil || l.in.pollers.count.Load() > 0 || l.in.muted.Load() || e.longWaits.Load() > 0 {
		return nil
	}
	l.in.pollers.add(l.pollable, 1)
	defer l.in.pollers.add(l.pollable, -1)
	for s := e.newSpin(); l.in.pollers.count.Load() == 1 && !l.in.muted.Load() && e.longWaits.Load() == 0 && s.again(); {
		if took, err := l.takeFrames(); err != nil {
			return err
		} else if took {
			s = e.newSpin()
		}
	}
	return nil
}

// takeFrames finishes every frame that has begun to arrive. Replies are flushed only
// then, so that a burst of requests is answered in one call.
func (l *lane) takeFrames() (took bool, err error) {
	in := &l.in
	in.turn.Lock()
	defer in.turn.Unlock()
	if in.err == nil && len(in.ahead) == 0 {
		in.err = l.readAhead(0)
	}
	for ; in.err == nil && len(in.ahead) > 0; took = true {
		in.err = l.takeFrame()
	}
	if took {
		l.flush()
	}
	return took, in.err
}

// stopReading waits for a fetch, which no hold counts.
func (l *lane) stopReading() {
	l.in.turn.Lock()
	defer l.in.turn.Unlock()
	l.in.err, l.in.readBuffers = net.ErrClosed, readBuffers{}
}

func (l *lane) takeFrame() error {
	in, err := l.in.decoder.Next(l)
	switch {
	case err != nil:
		return err
	case in.Kind == wire.Reply:
		return l.takeReply(in)
	case in.Kind == wire.Inline && l == l.link.express():
		return l.landInline(in)
	case in.Flags&wire.Quiet != 0 && l == l.link.express():
		return l.link.engine.matcher.arrive(l, in, nil)
	case l.owed.Add(1) > maxOwed:
		return wire.Malformed("the peer has over %d requests unanswered", wire.MaxRequests)
	default:
		return l.serve(in)
	}
}

func (l *lane) takeReply(in *wire.Frame) (err error) {
	f := l.claim(in.ID)
	if f == nil {
		return wire.Malformed("a reply answers no request")
	}
	due := 0
	f.err = in.Failure()
	if f.err == nil && f.Kind == wire.Read {
		due = f.payload.size
	}
	switch {
	case in.Payload != due:
		err = wire.Malformed("a reply has %d bytes, not %d", in.Payload, due)
	case f.err == nil && f.Kind == wire.Borrow:
		// Here and not in answered, which may come after the recall that follows.
		err = f.owner.(*keyImport).takeOffer(in.Note)
	case f.Kind == wire.Credit:
		l.link.peer.theirMark.Store(in.Word)
	case due > 0:
		return l.receive(f, due)
	}
	return l.arrived(f, err)
}

// receive reads size bytes into the frame's payload, unless the frame has failed or does
// so meanwhile. It returns only an error of the stream.
func (l *lane) receive(f *frame, size int) (err error) {
	switch {
	case f.err != nil:
	case f.payload.device != nil:
		return l.receiveStaged(f, size)
	default:
		size, err = l.fill(f, size)
	}
	if err == nil && size > 0 {
		_, err = io.CopyN(io.Discard, l, int64(size))
	}
	return l.arrived(f, err)
}

// arrived finishes a frame whose payload is in place, or never will be.
func (l *lane) arrived(f *frame, broken error) error {
	switch {
	case broken != nil:
		l.in.truncated = f // fails with the rest, once the peer is known to be lost
	case f.Kind == wire.Reply:
		l.finishWrite(f)
	default:
		f.unref()
	}
	return broken
}

// fill reads straight into the payload's memory (zero-copy), and returns how many bytes are left.
func (l *lane) fill(f *frame, size int) (left int, err error) {
	in := &l.in
	in.mu.Lock()
	defer in.mu.Unlock()
	f.err = f.payload.hold()
	if f.err != nil {
		return size, nil
	}
	in.filling, in.vector = f, f.payload.appendTo(in.vector)
	rest, s := in.vector, l.link.engine.newSpin()
	for left = size; left > 0 && err == nil && in.filling != nil; {
		var n int
		n, err = l.readSome(rest, left)
		rest, left = transport.Advance(rest, n), left-n
		if left > 0 && err == nil {
			in.mu.Unlock()
			l.flush()
			if n == 0 {
				err = l.awaitRest(&s)
			} else {
				s = l.link.engine.newSpin()
			}
			in.mu.Lock()
		}
	}
	if in.filling != nil {
		f.payload.release()
	}
	in.filling, in.vector = nil, emptied(in.vector)
	return left, err
}

// evictIncoming fails the frame that is being filled if its memory is revoked.
func (l *lane) evictIncoming() {
	l.in.mu.Lock()
	defer l.in.mu.Unlock()
	if f := l.in.filling; f != nil {
		f.err = f.payload.revoked()
		if f.err != nil {
			f.payload.release()
			l.in.filling = nil
		}
	}
}

// Read implements io.Reader, within a frame.
func (l *lane) Read(p []byte) (int, error) {
	for s := l.link.engine.newSpin(); ; {
		if len(l.in.ahead) == 0 {
			l.flush()
		}
		l.in.one[0] = p
		n, err := l.readSome(l.in.one[:], len(p))
		if n == 0 && err == nil {
			err = l.awaitRest(&s)
		}
		if n > 0 || err != nil {
			return n, err
		}
	}
}

// readSome does not block. The vector has size bytes in all.
func (l *lane) readSome(vector [][]byte, size int) (n int, err error) {
	in := &l.in
	if len(in.ahead) == 0 && size >= usualAhead {
		return l.readStream(vector)
	}
	if len(in.ahead) == 0 {
		err = l.readAhead(0)
	}
	n = transport.Scatter(vector, in.ahead)
	in.ahead = in.ahead[n:]
	return n, err
}

// readAhead adds to what is ahead, up to the usual amount or to size. It does not block.
func (l *lane) readAhead(size int) error {
	in := &l.in
	kept := copy(in.room, in.ahead)
	in.spare[0] = in.room[kept:max(size, usualAhead)]
	n, err := l.readStream(in.spare[:])
	in.ahead = in.room[:kept+n]
	return err
}

func (l *lane) readStream(vector [][]byte) (int, error) {
	n, err := l.stream.ReadSome(vector)
	if n > 0 {
		l.in.bytesRead.Add(uint64(n))
	}
	wait.Synchronize()
	return n, err
}

// awaitRest is called each time that a frame gets no further. The caller has the turn, so
// whoever polls can take in nothing for it.
func (l *lane) awaitRest(s *spin) error {
	if l.pollable != nil {
		if s.again() {
			return nil
		}
		l.in.pollers.add(l.pollable, -manyPollers)
		defer l.in.pollers.add(l.pollable, manyPollers)
	} else if stream, ok := l.stream.(transport.Peekable); ok && l.link.peer.stripes.extra.Load() == nil {
		// To wake a lone reader would cost the sender more than the rest takes to come.
		for l.link.engine.longWaits.Load() == 0 && s.again() {
			if stream.HasData() {
				return nil
			}
		}
	}
	return l.stream.AwaitData()
}
