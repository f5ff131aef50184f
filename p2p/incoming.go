package p2p

import (
	"io"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// usualAhead is how much is read at a time for headers and small frames, many to a call.
// Whatever is larger goes straight to its place.
const usualAhead = 8 << 10

// incoming is the state of a lane's reader.
type incoming struct {
	pollers   pollers
	bytesRead atomic.Uint64

	// turn is held by whoever takes in frames, and is free only between two.
	turn        sync.Mutex
	decoder     wire.Decoder
	room, ahead []byte    // ahead is the part of room that is unread
	one, spare  [1][]byte // the vectors of Read and readAhead
	vector      [][]byte
	cutShort    *frame // the one in which the stream broke
	err         error
	stager      stager

	mu      sync.Mutex
	filling *frame // whose cargo is held; nil once it is evicted
}

// dropBuffers follows the last read. An unread event or notification may keep a lost peer for long.
func (in *incoming) dropBuffers() {
	in.decoder, in.room, in.ahead, in.one, in.spare, in.vector = wire.Decoder{}, nil, nil, [1][]byte{}, [1][]byte{}, nil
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

// spinForFrames goes on for as long as frames keep coming, unless a wait looks after them.
// It stays out of the way of long operations: while every thread spins, Go wakes no bulk lane.
func (l *lane) spinForFrames() error {
	e := l.link.engine
	if l.pollable == nil || l.in.pollers.count.Load() > 0 || e.longWaits.Load() > 0 {
		return nil
	}
	l.in.pollers.add(l.pollable, 1)
	defer l.in.pollers.add(l.pollable, -1)
	for s := e.newSpin(); l.in.pollers.count.Load() == 1 && e.longWaits.Load() == 0 && s.again(); {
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

func (l *lane) takeFrame() error {
	in, err := l.in.decoder.Next(l)
	switch {
	case err != nil:
		return err
	case in.Kind == wire.Reply:
		return l.takeReply(in)
	case l.owed.Add(1) > 2*wire.Window: // a batch of replies may be written and not yet counted off
		return wire.Malformed("the peer has over %d requests unanswered", wire.Window)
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
	if f.err = in.Failure(); f.err == nil && f.Kind == wire.Read {
		due = f.cargo.size
	}
	switch {
	case in.Payload != due:
		err = wire.Malformed("a reply has %d bytes, not %d", in.Payload, due)
	case f.err == nil && f.Kind == wire.Borrow:
		// Here and not in answered, which may come after the recall that follows.
		err = f.owner.(*borrowed).takeOffer(in.Note)
	case f.Kind == wire.Credit:
		l.link.peer.theirMark.Store(in.Word)
	case due > 0:
		return l.receive(f, due)
	}
	return l.arrived(f, err)
}

// receive brings a payload into the frame's cargo, unless the frame has failed or does
// so meanwhile. It returns only an error of the stream.
func (l *lane) receive(f *frame, size int) (err error) {
	switch {
	case f.err != nil:
	case f.cargo.device != nil:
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
		l.in.cutShort = f // fails with the rest, once the peer is known to be lost
	case f.Kind == wire.Reply:
		l.finishWrite(f)
	default:
		f.settle()
	}
	return broken
}

// fill reads straight into the cargo, and returns how much of the payload is left.
func (l *lane) fill(f *frame, size int) (left int, err error) {
	in := &l.in
	in.mu.Lock()
	defer in.mu.Unlock()
	if f.err = f.cargo.hold(); f.err != nil {
		return size, nil
	}
	in.filling, in.vector = f, f.cargo.appendTo(in.vector)
	rest, s := in.vector, l.link.engine.newSpin()
	for left = size; left > 0 && err == nil && in.filling != nil; {
		var n int
		n, err = l.readSome(rest, left)
		if rest, left = transport.Advance(rest, n), left-n; left > 0 && err == nil {
			in.mu.Unlock()
			if l.flush(); n == 0 {
				err = l.awaitRest(&s)
			} else {
				s = l.link.engine.newSpin()
			}
			in.mu.Lock()
		}
	}
	if in.filling != nil {
		f.cargo.release()
	}
	in.filling, in.vector = nil, emptied(in.vector)
	return left, err
}

// evictIncoming fails the frame that is being filled if its memory is wanted back.
func (l *lane) evictIncoming() {
	l.in.mu.Lock()
	defer l.in.mu.Unlock()
	if f := l.in.filling; f != nil {
		if f.err = f.cargo.lapsed(); f.err != nil {
			f.cargo.release()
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
	} else if stream, ok := l.stream.(transport.Peekable); ok {
		// To wake this reader would cost the sender more than the rest takes to come.
		for l.link.engine.longWaits.Load() == 0 && s.again() {
			if stream.HasData() {
				return nil
			}
		}
	}
	return l.stream.AwaitData()
}
