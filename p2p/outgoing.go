package p2p

import (
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

const (
	// smallFrame is the most that goes on the express lane, and that a caller writes by itself.
	smallFrame = 64 << 10
	// batchBytes is where the writer stops adding frames to one call of the stream.
	batchBytes = 256 << 10
)

// outgoing is the frames that a lane is writing.
type outgoing struct {
	turn    chan struct{} // passes the turn to the lane's goroutine
	stager  stager
	stalled atomic.Bool // a wait for an acknowledgement has timed out, and nothing was written since

	mu       sync.Mutex
	batch    *frame // a list
	held     bool   // the batch's payloads are held
	vector   [][]byte
	rest     [][]byte // what is unwritten of vector
	unqueued []byte   // the frame that has gone past the queues
	stopped  bool
}

// flush sees that queued frames get written, and never waits for the stream. It writes
// small ones itself, which saves waking a goroutine.
func (l *lane) flush() {
	l.mu.Lock()
	queue := l.nextQueue()
	if l.writing || queue == nil || l.delaysReplies() {
		l.mu.Unlock()
		return
	}
	l.writing = true
	small := queue.First().Payload <= smallFrame
	l.mu.Unlock()
	more, err := true, error(nil)
	if small {
		more, _, err = l.writeSome()
	}
	l.handOver(more, err)
}

// handOver leaves to the lane's goroutine what a caller has not written.
func (l *lane) handOver(more bool, err error) {
	if err != nil {
		l.link.abort(err)
	} else if more {
		l.out.turn <- struct{}{}
	}
}

// takeTurnIfClear must be followed by writeUnqueued, if it succeeds.
func (l *lane) takeTurnIfClear() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	isClear := l.isClear()
	l.writing = l.writing || isClear
	return isClear
}

// writeUnqueued writes a quiet frame with no payload, and reports whether the stream has taken all of it.
func (l *lane) writeUnqueued(header wire.Frame, ranges []wire.Range) (whole bool) {
	out := &l.out
	err := net.ErrClosed
	out.mu.Lock()
	if !out.stopped {
		header.Ranges = ranges
		out.unqueued = header.Append(out.unqueued[:0])
		out.vector = append(out.vector, out.unqueued)
		out.rest = out.vector
		_, err = l.writeRest()
	}
	whole = err == nil && len(out.rest) == 0
	if whole {
		out.unload()
	}
	out.mu.Unlock()
	l.handOver(!whole || l.keepsTurn(), err)
	return whole
}

// write is the goroutine that writes whatever a flush leaves.
func (l *lane) write() error {
	for {
		select {
		case <-l.out.turn:
		case <-l.link.down:
			return net.ErrClosed
		}
		for more := true; more; {
			var stuck bool
			var err error
			more, stuck, err = l.writeSome()
			if stuck && err == nil {
				err = l.stream.AwaitRoom()
			}
			if err != nil {
				return err
			}
		}
	}
}

// writeSome makes one call of the stream. The caller has the turn, and keeps it if there is more.
func (l *lane) writeSome() (more, stuck bool, err error) {
	out := &l.out
	var finished *frame
	out.mu.Lock()
	if out.stopped {
		out.mu.Unlock()
		return false, false, net.ErrClosed
	}
	if len(out.rest) == 0 {
		finished = l.loadBatch()
	}
	if len(out.rest) > 0 {
		stuck, err = l.writeRest()
	}
	var written *frame
	more = len(out.rest) > 0
	if !more {
		written = out.unload()
	}
	out.mu.Unlock()
	unrefAll(finished)
	unrefAll(written)
	return more || l.keepsTurn(), stuck, err
}

// writeRest is the call of the stream. The caller holds out.mu.
func (l *lane) writeRest() (stuck bool, err error) {
	out := &l.out
	wait.Synchronize()
	n, err := l.stream.WriteSome(out.rest)
	wait.Synchronize()
	out.rest = transport.Advance(out.rest, n)
	if n > 0 && out.stalled.Load() {
		out.stalled.Store(false)
	}
	return n == 0, err
}

// keepsTurn gives up the turn unless a frame is queued.
func (l *lane) keepsTurn() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.writing = l.nextQueue() != nil
	return l.writing
}

// loadBatch gathers queued frames into one vector. It returns the requests that have lost their memory
// meanwhile; a reply that has, says so instead.
func (l *lane) loadBatch() (dropped *frame) {
	out := &l.out
	for size := 0; size < batchBytes; {
		f, err := l.take()
		if f == nil {
			break
		}
		if err != nil && f.Kind != wire.Reply {
			f.err = err
			f.next, dropped = dropped, f
			continue
		}
		if err != nil {
			f.refuse(err)
			f.encode()
		}
		out.vector = append(out.vector, f.encoded)
		if f.stage != nil {
			out.vector = append(out.vector, f.stage.bytes(f.Payload))
		} else if f.Payload > 0 {
			out.vector = f.payload.appendTo(out.vector)
		}
		f.next, out.batch = out.batch, f
		size += len(f.encoded) + f.Payload
	}
	out.rest, out.held = out.vector, true
	return dropped
}

func (out *outgoing) release() {
	for f := out.batch; f != nil && out.held; f = f.next {
		f.payload.release()
	}
	out.held = false
}

func (out *outgoing) unload() *frame {
	out.release()
	batch := out.batch
	out.batch, out.rest = nil, nil
	out.vector = emptied(out.vector)
	return batch
}

func unrefAll(list *frame) {
	for list != nil {
		f := list
		list = f.next
		f.leftQueue()
		f.unstage()
		f.unref()
	}
}

// evictOutgoing releases the batch's memory if some of it is revoked. A frame that
// has begun must be finished, so the rest is written from a copy.
func (l *lane) evictOutgoing() {
	out := &l.out
	out.mu.Lock()
	defer out.mu.Unlock()
	for f := out.batch; f != nil && out.held; f = f.next {
		if f.payload.revoked() != nil {
			out.rest = [][]byte{slices.Concat(out.rest...)}
			out.release()
		}
	}
}

func (l *lane) stopWriting(cause error) {
	l.out.mu.Lock()
	l.out.stopped, l.out.unqueued = true, nil
	batch := l.out.unload()
	l.out.mu.Unlock()
	for f := batch; f != nil; f = f.next {
		if f.Flags&wire.Quiet != 0 { // any other fails for want of its reply
			f.err = cause
		}
	}
	unrefAll(batch)
}
