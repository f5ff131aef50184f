package p2p

import (
	"time"

	"github.com/halyard/halyard/p2p/internal/wire"
)

const (
	// maxDelay is how long the reply to a lazy request waits for another frame to travel with.
	maxDelay = time.Millisecond
	// maxDelayed keeps a burst of lazy requests from using up the request IDs.
	maxDelayed = wire.MaxRequests / 8
)

// allowDelay marks the operation's one frame as lazy, if it was posted so.
func (o *operation) allowDelay(header *wire.Frame) {
	if o.report.Lazy {
		header.Flags |= wire.Lazy
		o.lazy.Store(true)
	}
}

// requestReply sends a ping, whose reply flushes the delayed ones.
func (o *operation) requestReply() {
	if o.lazy.Load() && o.lazy.Swap(false) {
		o.peer.link.Load().ping()
	}
}

// delayedReplies is the queued replies that may wait. It is under the lane's lock.
type delayedReplies struct {
	count int
	timer *time.Timer
	armed bool
}

func (w *delayedReplies) add(reply *frame) {
	if reply.lazy {
		w.count++
	}
}

func (w *delayedReplies) stop() {
	if w.armed {
		w.timer.Stop()
	}
}

// delaysReplies reports whether all that is queued may wait, and then sees that it does not
// for long. The caller holds mu.
func (l *lane) delaysReplies() bool {
	w := &l.delayedReplies
	if w.count != l.replies.Len() || w.count > maxDelayed || l.requests.Len() > 0 {
		return false
	}
	switch {
	case w.timer == nil:
		w.timer = time.AfterFunc(maxDelay, l.flushDelayed)
	case !w.armed: // it is left to run out, since setting it costs as much as a frame
		w.timer.Reset(maxDelay)
	}
	w.armed = true
	return true
}

func (l *lane) flushDelayed() {
	l.mu.Lock()
	l.delayedReplies.count, l.delayedReplies.armed = 0, false
	l.mu.Unlock()
	l.flush()
}
