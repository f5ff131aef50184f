package p2p

import (
	"context"
	"time"

	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/p2p/internal/shm"
)

// A child that a peer has forked keeps its sockets open after its death. So the process of
// a peer on this machine is watched too.

// slowDial is when a dial is worth the descriptors that watching takes.
const slowDial = 100 * time.Millisecond

func (l *link) watchProcess() (stop func()) {
	if l.isExtra {
		return func() {} // the first link's watch serves it
	}
	pid := l.conn.Process()
	if l.transport != SHM {
		pid = shm.ProcessOf(l.peer.id)
	}
	return sys.WatchProcess(pid, func() {
		for _, other := range l.engine.listLinks() {
			if other == l || other.isExtra && other.peer == l.peer {
				other.conn.ProcessEnded()
			}
		}
	})
}

// dialContext ends when the peer is lost or its process has ended. The caller is counted as work.
func (p *Peer) dialContext() (ctx context.Context, stop func()) {
	ctx, cancel := context.WithCancelCause(p.alive)
	p.engine.spawn(func() {
		select {
		case <-ctx.Done():
		case <-time.After(slowDial):
			defer sys.WatchProcess(shm.ProcessOf(p.id), func() { cancel(errHungUp) })()
			<-ctx.Done()
		}
	})
	return ctx, func() { cancel(nil) }
}
