package p2p

import (
	"context"
	"errors"
	"runtime"
	"sync/atomic"

	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

const (
	// minStripe is the least that is worth a socket of its own.
	minStripe = 1 << 20
	// stripeLanes are the bulk lane, and both lanes of an extra link.
	stripeLanes = 1 + transport.Lanes
)

// stripes spreads long transfers on TCP over several sockets, since one keeps only one core
// busy at each end. The first such transfer dials the extra link.
type stripes struct {
	accepted atomic.Bool // the peer takes an extra link
	dialled  atomic.Bool
	extra    atomic.Pointer[link] // that this end has dialled
	inUse    atomic.Bool          // by either end
	turn     atomic.Uint32
}

// isStriped reports whether a transfer of that size takes all the lanes.
func (l *link) isStriped(size int) bool {
	s := &l.peer.stripes
	if size < minStripe || l.transport != TCP || !s.accepted.Load() {
		return false
	}
	if !s.dialled.Load() && runtime.GOMAXPROCS(0) > 1 && !s.dialled.Swap(true) {
		l.engine.spawn(l.peer.dialExtra)
	}
	return s.extra.Load() != nil
}

// nextStripe returns each of the lanes in turn.
func (l *link) nextStripe() *lane {
	s := &l.peer.stripes
	if turn := s.turn.Add(1) % stripeLanes; turn < transport.Lanes {
		return &s.extra.Load().lanes[turn]
	}
	return &l.lanes[transport.Bulk]
}

// stripeSize cuts a transfer into equal frames, as many for each lane unless it is short.
func stripeSize(size int) int {
	frames := min(sys.RoundUp(size, stripeLanes*wire.MaxPayload)/wire.MaxPayload, size/minStripe)
	return sys.RoundUp(size, frames) / frames
}

// dialExtra may fail, since the first link is enough.
func (p *Peer) dialExtra() {
	p.mu.Lock()
	contact := p.contact
	p.mu.Unlock()
	if contact == nil {
		return
	}
	e := p.engine
	dialling, cancel := context.WithTimeoutCause(p.alive, e.options.ConnectTimeout, errNoConnect)
	defer cancel()
	conn, err := e.transports[TCP].Dial(dialling, addressOn(contact, TCP), contact.Identity)
	if err == nil {
		// With no timeout: a peer that has said yes would take a hang-up for this engine's end.
		_, err = greet(p.alive, conn, wire.Hello{Engine: e.identity.Engine, Epoch: p.epoch, Extra: true})
	}
	if err == nil {
		p.stripes.extra.Store(p.attachExtra(conn))
	} else if p.Err() == nil {
		e.options.Logger.Info("long transfers stay on one socket", "peer", p, "reason", err)
	}
}

// admitExtra never makes a peer: the hello may have outlived the one that it is for.
func (e *Engine) admitExtra(hello wire.Hello, on Transport) (*Peer, error) {
	e.mu.Lock()
	p := e.peers[hello.Engine]
	e.mu.Unlock()
	if p == nil || on != TCP || hello.Epoch == 0 || p.agree(0) != hello.Epoch {
		return nil, errors.New("the connection that it would add to has ended")
	}
	return p, nil
}
