package p2p

import (
	"cmp"
	"context"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
)

const signalSize = 8

// Signal is an addition to a 64-bit counter at the peer. The counter is an aligned word
// of a writable region that the CPU can reach; if it is also pinned or registered, a
// stream can wait on it, unless the data before it lands in staged device memory (see
// docs/p2p.md, "Streams that wait"). Give each sender words of its own.
type Signal struct {
	Key    Key
	Offset int
	Add    uint64
}

// WaitValue waits until the peer has raised the counter at that offset of a local
// region to at least value. It also ends with ctx, and when the peer is lost or the
// region is closed. It spins briefly, and then sleeps until the signal wakes it.
func (p *Peer) WaitValue(ctx context.Context, in *Region, offset int, value uint64) error {
	err := p.engine.checkRegion(in)
	if err == nil {
		err = in.local.Hold()
	}
	if err != nil {
		return p.wrap("WaitValue", err)
	}
	word, err := transport.Word(in.span, offset)
	if err == nil && (p.signalsInFrames.Load() || !p.engine.policy.Watch(word, value)) {
		err = p.awaitSignal(ctx, in, word, value)
	}
	wait.Synchronize()
	in.local.Release()
	return p.wrap("WaitValue", err)
}

func (p *Peer) awaitSignal(ctx context.Context, in *Region, word *atomic.Uint64, value uint64) error {
	if p.link.Load() == nil {
		p.startDial() // or its death would go unseen
	}
	if p.engine.spinUntil(&p.engine.policy, p, func() bool { return wait.Reached(word.Load(), value) }) {
		return nil
	}
	p.work.Retain() // so that its silence is noticed
	defer p.work.Release()
	return wait.Until(ctx, func() (bool, error) {
		ended := cmp.Or(p.Err(), in.local.Err()) // first, since a peer may signal and then go
		if wait.Reached(word.Load(), value) {
			return true, nil
		}
		return false, ended
	}, func(timeout time.Duration) { wait.SleepOnSignal(word, value, timeout) })
}
