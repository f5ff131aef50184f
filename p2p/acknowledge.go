package p2p

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/internal/base/wait"
)

// maxAckWait bounds a receive's wait for a sender that takes no data.
const maxAckWait = time.Second

// acknowledgement is the frame that completes a message's send: the reply to an eager
// message, or the release of a rendezvous. A receiver that exited before it was written
// would fail a send whose message it had received.
type acknowledgement struct {
	lane      *lane // nil if there is none to wait for
	unwritten atomic.Bool
}

// follow is called before the frame is pushed, and before the receive can finish.
func (a *acknowledgement) follow(f *frame, on *lane) {
	a.lane, f.ack = on, a
	a.unwritten.Store(true)
}

// followReply is follow for an eager message, unless it has no reply or its sender lets that wait.
func (a *acknowledgement) followReply(reply *frame) {
	a.lane = nil
	if reply != nil && !reply.lazy {
		a.follow(reply, reply.lane)
	}
}

// leftQueue is called once the stream has taken the frame, or never will.
func (f *frame) leftQueue() {
	if f.ack != nil {
		f.ack.unwritten.Store(false)
	}
}

// await returns when the acknowledgement has left this process. Usually it has already,
// since a wait that takes in a frame also writes the reply.
func (a *acknowledgement) await(ctx context.Context) {
	if a == nil || a.lane == nil {
		return
	}
	l := a.lane
	written := func() bool { return !a.unwritten.Load() }
	if !written() && !l.awaitOutput(ctx, written) || l.buffered == nil {
		return
	}
	taken, _ := l.buffered.Progress()
	l.awaitOutput(ctx, func() bool {
		_, sent := l.buffered.Progress()
		return sent >= taken
	})
}

// awaitOutput reports whether done came to hold. A stalled peer delays only the first of
// many receives: after a timeout, nobody waits until the stream takes data again.
func (l *lane) awaitOutput(ctx context.Context, done func() bool) bool {
	over := func() bool { return done() || l.out.stalled.Load() || l.link.cause.Load() != nil }
	for s := l.link.engine.newSpin(); !over(); {
		if s.again() {
			continue
		}
		limited, cancel := context.WithTimeout(ctx, maxAckWait)
		if wait.For(limited, over) != nil && ctx.Err() == nil {
			l.out.stalled.Store(true)
		}
		cancel()
		break
	}
	return done()
}

// Wait returns the receive's error once it has finished. If ctx ends first, the receive
// goes on, and still uses its memory. After nil, the process may exit without failing
// the send, unless that was [Report.Lazy] or its sender takes no data for a second.
func (r *Receiving) Wait(ctx context.Context) error {
	if err := r.operation.Wait(ctx); err != nil {
		return err
	}
	r.ack.await(ctx)
	return nil
}
