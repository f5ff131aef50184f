package p2p

import (
	"time"

	"github.com/halyard/halyard/p2p/internal/wire"
)

const (
	// maxDelay is how long the reply to a lazy request waits for another frame to travel with.
	maxDelay = time.Millisecond
	// maxWithheld keeps a burst of lazy requests from filling the window.
	maxWithheld = wire.Window / 8
)

// allowDelay marks the operation's one frame as lazy, if it was posted so.
func (o *operation) allowDelay(header *wire.Frame) {
	if o.report.Lazy {
		header.Flags |= wire.Lazy
		o.lazy.Store(true)
	}
}

// hurry sends a ping, whose reply takes the withheld ones along.
func (o *operation) hurry() {
	if o.lazy.Load() && o.lazy.Swap(false) {
		o.peer.link.Load().ping()
	}
}

// withheld is the queued replies that may wait. It is under the lane's lock.
type withheld struct {
	count int
	timer *time.Timer
	armed bool
}

func (w *withheld) add(reply *frame) {
	if reply.lazy {
		w.count++
	}
}

func (w *withheld) stop() {
	if w.armed {
		w.timer.Stop()
	}
}

// holdsBack reports whether all that is queued may wait, and then sees that it does not
// for long. The caller holds mu.
func (l *lane) holdsBack() bool {
	w := &l.withheld
	if w.count != l.replies.Len() || w.count > maxWithheld || l.requests.Len() > 0 {
		return false
	}
	switch {
	case w.timer == nil:
		w.timer = time.AfterFunc(maxDelay, l.stopHoldingBack)
	case !w.armed: // it is left to run out, since setting it costs as much as a frame
		w.timer.Reset(maxDelay)
	}
	w.armed = true
	return true
}

func (l *lane) stopHoldingBack() {
	l.mu.Lock()
	l.withheld.count, l.withheld.armed = 0, false
	l.mu.Unlock()
	l.flush()
}
