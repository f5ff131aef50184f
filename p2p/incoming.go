package p2p

import (
	"io"
	"sync"

	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// readAhead is the room through which headers and small frames arrive, many to a call.
// Whatever is larger goes straight to its place.
const readAhead = 8 << 10

// incoming is the state of a lane's reader.
type incoming struct {
	room     [1][]byte // as a vector
	ahead    []byte    // the part of room that is unread
	one      [1][]byte // the vector of a Read
	cutShort *frame    // the one in which the stream broke
	vector   [][]byte
	stager   stager

	mu      sync.Mutex
	filling *frame // whose cargo is held; nil once it is evicted
}

// read is the goroutine that takes in frames.
func (l *lane) read() error {
	var decoder wire.Decoder
	for {
		in, err := decoder.Next(l)
		switch {
		case err != nil:
		case in.Kind == wire.Reply:
			err = l.takeReply(in)
		case l.owed.Add(1) > 2*wire.Window: // a batch of replies may be written and not yet counted off
			err = wire.Malformed("the peer has over %d requests unanswered", wire.Window)
		default:
			err = l.serve(in)
		}
		if err != nil {
			return err
		}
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
	rest := in.vector
	for left = size; left > 0 && err == nil && in.filling != nil; {
		var n int
		n, err = l.readSome(rest, left)
		if rest, left = transport.Advance(rest, n), left-n; left > 0 && err == nil {
			in.mu.Unlock()
			if l.flush(); n == 0 {
				err = l.stream.AwaitData()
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

// Read implements io.Reader. Replies are flushed only when input runs out, so that a
// burst of requests is answered in one call.
func (l *lane) Read(p []byte) (int, error) {
	for {
		if len(l.in.ahead) == 0 {
			l.flush()
		}
		l.in.one[0] = p
		n, err := l.readSome(l.in.one[:], len(p))
		if n == 0 && err == nil {
			err = l.stream.AwaitData()
		}
		if n > 0 || err != nil {
			return n, err
		}
	}
}

// readSome does not block. The vector has size bytes in all.
func (l *lane) readSome(vector [][]byte, size int) (n int, err error) {
	in := &l.in
	defer transport.Synchronize()
	if len(in.ahead) == 0 && size >= readAhead {
		return l.stream.ReadSome(vector)
	}
	if len(in.ahead) == 0 {
		n, err = l.stream.ReadSome(in.room[:])
		in.ahead = in.room[0][:n]
	}
	n = transport.Scatter(vector, in.ahead)
	in.ahead = in.ahead[n:]
	return n, err
}
