package p2p

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

const (
	// shareEvery is how often a spin lets other goroutines have its thread. Each time
	// wakes an idle one, which costs more than a whole round trip.
	shareEvery = 25 * time.Microsecond
	// messageYieldTime outlasts the copy of a message that is worth a spin. Were one end to sleep, its
	// slow wake-up would put the other to sleep, and so on.
	messageYieldTime = 2 * time.Millisecond
	// maxPolled is the most links that one wait polls.
	maxPolled = 4
)

// spin is the part of a wait that comes before sleeping.
type spin struct {
	spinner wait.Spinner
	shared  time.Duration
}

func (e *Engine) newSpin() spin { return spin{spinner: e.policy.Spinner()} }

// again lets a moment pass, or returns false if it is time to sleep.
func (s *spin) again() bool {
	if waited := s.spinner.Waited(); waited-s.shared > shareEvery {
		wait.ShareThread()
		s.shared = waited
	}
	return s.spinner.Spin()
}

// await is Notifier.Await after spinUntil.
func (e *Engine) await(ctx context.Context, n *wait.Notifier, peer *Peer, done func() bool) error {
	if e.spinUntil(&e.policy, peer, done) {
		return nil
	}
	return n.Await(ctx, e.ended, done)
}

// spinUntil waits briefly for done, and meanwhile takes in the small frames of the peer,
// or of any if it is nil. That saves the wake-ups of a reader and then of the caller.
func (e *Engine) spinUntil(policy *wait.Policy, peer *Peer, done func() bool) bool {
	if done() {
		return true
	}
	polled := make([]*lane, 0, maxPolled)
	for _, l := range e.listLinks() {
		if (peer == nil || peer == l.peer) && len(polled) < maxPolled && l.express().startPolling() {
			polled = append(polled, l.express())
		}
	}
	finished, worthwhile := false, true
	for s := (spin{spinner: policy.Spinner()}); !finished && worthwhile && s.again(); finished = done() {
		for _, l := range polled {
			worthwhile = l.poll() && worthwhile
		}
	}
	for _, l := range polled {
		l.stopPolling(finished)
	}
	return finished
}

func (l *lane) startPolling() bool {
	if l.pollable == nil || l.link.readers.Hold() != nil {
		return false
	}
	l.in.pollers.add(l.pollable, 1)
	return true
}

func (l *lane) stopPolling(succeeded bool) {
	l.in.pollers.change(l.pollable, -1, pollingAfter(succeeded))
	l.link.readers.Release()
}

func pollingAfter(succeeded bool) transport.Polling {
	if succeeded {
		return transport.Resting
	}
	return transport.Unpolled
}

// endRest is for a wait that sleeps without a spin.
func (e *Engine) endRest(peer *Peer) {
	for _, l := range e.listLinks() {
		if (peer == nil || peer == l.peer) && l.transport == TCP && l.express().pollable != nil {
			l.express().in.pollers.add(l.express().pollable, 0)
		}
	}
}

// manyPollers is taken off the count to outweigh all of them.
const manyPollers = 1 << 30

// pollers counts who is spinning on a stream, and tells it when there are any.
type pollers struct {
	mu    sync.Mutex
	count atomic.Int32
}

func (p *pollers) add(stream transport.Pollable, delta int32) {
	p.change(stream, delta, transport.Unpolled)
}

func (p *pollers) change(stream transport.Pollable, delta int32, ifNone transport.Polling) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch count := p.count.Add(delta); {
	case count <= 0:
		stream.SetPolling(ifNone)
	case count-delta <= 0:
		stream.SetPolling(transport.Polled)
	}
}

// poll takes in the frames that have arrived whole, and never waits for the stream. It
// returns false if what comes next needs the lane's goroutine.
func (l *lane) poll() bool {
	in := &l.in
	if !in.turn.TryLock() {
		return true
	}
	defer in.turn.Unlock()
	needed := wire.Needed(in.ahead)
	if in.err != nil || needed > len(in.room) {
		return false
	}
	if l.readAhead(needed) != nil {
		return false // the goroutine will find it too
	}
	l.takeWholeFrames()
	return true
}

// takeWholeFrames takes in the frames that have been read ahead, and answers them. The caller has the turn.
func (l *lane) takeWholeFrames() {
	for l.takeWholeFrame() {
		continue
	}
	l.flush()
}

func (l *lane) takeWholeFrame() (took bool) {
	in := &l.in
	if in.err != nil || wire.Needed(in.ahead) > len(in.ahead) {
		return false
	}
	in.err = l.takeFrame()
	if in.err != nil {
		l.link.abort(in.err)
	}
	return true
}

// isLongMessage reports whether a message with the peer, or with any if it is nil, is not worth a
// spin. One is that the thread which takes in its envelope copies straight from the sender's memory.
func (e *Engine) isLongMessage(peer *Peer, span device.Span) bool {
	if span.Len() <= smallFrame {
		return false
	}
	return span.Len() > inlineChunk.bytes || !transport.OnCPU(span) || slices.ContainsFunc(e.listLinks(), func(l *link) bool {
		return (peer == nil || peer == l.peer) && (l.direct == nil || l.poster != nil)
	})
}
