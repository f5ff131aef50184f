package p2p

import (
	"time"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// proposalWait bounds how long AddPeer waits to learn whether a released peer has disconnected.
const proposalWait = time.Second

var errAgreed = errs.New(errs.ErrClosed, "both ends have released the connection")

// use says who wants a peer. It is under the engine's lock.
type use struct {
	claims   int  // calls of AddPeer and Dial that have found it, less the dials that failed
	inbound  bool // it has dialled this engine
	released bool
	// proposal is closed once the peer has answered our proposal to disconnect.
	proposal chan struct{}
}

func (p *Peer) claim() {
	p.use.claims++
	p.use.released = false
}

// unclaim follows a Dial whose wait has failed. It reports whether the peer has connected
// after all, and otherwise closes it unless someone else wants it.
func (p *Peer) unclaim() (connected bool) {
	p.loseIf(p.errClosed(), func() bool {
		connected = p.link.Load() != nil
		if !connected {
			p.use.claims--
		}
		return p.use.claims == 0 && !p.use.inbound
	})
	return connected
}

// Release says that this engine has no more use for the peer, and returns at once. Unlike
// [Peer.Close] it disturbs nothing: pending work finishes, and the peer's own requests are
// served. The peer is closed at both ends once both have released it. Adding it again
// takes the release back.
func (p *Peer) Release() {
	e := p.engine
	e.mu.Lock()
	p.use.released = true
	e.mu.Unlock()
	if p.closeUnconnected() || e.work.Hold() != nil {
		return
	}
	defer e.work.Release()
	e.spawn(func() {
		_ = wait.For(p.alive, func() bool { return !p.awaited() }) // a lost peer needs no proposal
		if !p.closeUnconnected() {
			p.proposeDisconnect()
		}
	})
}

func (p *Peer) closeUnconnected() bool {
	return p.loseIf(p.errClosed(), func() bool { return p.unwanted() && p.link.Load() == nil && !p.use.inbound })
}

// unwanted is called under the engine's lock.
func (p *Peer) unwanted() bool { return p.use.released && !p.awaited() }

// isProposing is called under the engine's lock.
func (p *Peer) isProposing() bool { return p.use.proposal != nil && !wait.IsClosed(p.use.proposal) }

func (p *Peer) proposeDisconnect() {
	e, l := p.engine, p.link.Load()
	asked := &proposal{p, make(chan struct{})}
	e.mu.Lock()
	due := l != nil && p.use.released
	if due {
		p.use.proposal = asked.done
	}
	e.mu.Unlock()
	if due {
		l.request(wire.Frame{Kind: wire.Withdraw, Word: wire.NoKey}, asked)
	}
}

type proposal struct {
	peer *Peer
	done chan struct{}
}

// answered takes any failure for a yes, since otherwise the connection has ended anyway.
func (a *proposal) answered(err error) {
	if err != nil {
		a.peer.lose(a.peer.errClosed())
	}
	close(a.done)
}

// answerDisconnect agrees to the peer's proposal if this end has released it too. If this
// end only has work left, it makes a proposal of its own afterwards.
func (l *link) answerDisconnect(reply *frame) {
	if l.peer.loseIf(l.peer.errClosed(), l.peer.unwanted) {
		reply.refuse(errAgreed)
	}
	l.express().push(reply)
}

// awaitProposal takes back the release of that engine's peer, and keeps new work off a
// connection that is about to end.
func (e *Engine) awaitProposal(id uint64) {
	var answered chan struct{}
	e.mu.Lock()
	if p := e.peers[id]; p != nil {
		p.use.released = false
		answered, p.use.proposal = p.use.proposal, nil
	}
	e.mu.Unlock()
	if answered == nil {
		return
	}
	select {
	case <-answered:
	case <-e.ended.Done():
	case <-time.After(proposalWait):
	}
}
