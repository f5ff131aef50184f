package p2p

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// Peer is one incarnation of another engine. It connects when it is first used, and
// stays connected. Once lost it stays lost: add its metadata again for a new Peer.
type Peer struct {
	engine *Engine
	id     uint64
	name   string
	label  string
	epoch  uint64

	// work counts operations and long waits, and refuses new ones once the peer is lost.
	work  lifetime.Holds
	links lifetime.Holds // counts those that still run their lanes
	alive context.Context
	kill  context.CancelCauseFunc

	// link carries all our requests, and so keeps messages in order. When both ends dial
	// at once there is a second, which carries the peer's.
	link       atomic.Pointer[link]
	connected  chan struct{}
	delivering sync.Once // the quiet messages, as the links close
	// inbound is the lane that the peer's messages come on, if one has and it is worth a spin.
	inbound atomic.Pointer[lane]

	transfers       operationPool[Transfer]
	inline          inlineWriter
	stripes         stripes
	outbox          outbox
	inbox           inbox
	creditLimit     atomic.Int64 // the credit for messages, each way
	takesOffers     atomic.Bool  // see [wire.Hello]
	takesQuiet      atomic.Bool
	signalsInFrames atomic.Bool // it has sent one so, which a wait must poll for
	peerCredit      peerCredit
	theirMark       atomic.Uint64 // its latest waitMark
	unread          atomic.Int64  // the cost of its notifications in the engine's queue
	counters        counters
	use             use
	names           names

	mu         sync.Mutex
	contact    *wire.Metadata // nil if it dialled us and was never added
	dialled    bool
	theirEpoch uint64
}

// findPeer returns the one record of that engine, and makes it if need be. It calls note
// under the engine's lock.
func (e *Engine) findPeer(id uint64, name string, note func(*Peer)) (*Peer, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.work.Err(); err != nil {
		return nil, err
	}
	p := e.peers[id]
	if p == nil {
		e.epoch++
		p = &Peer{engine: e, id: id, name: name, label: labelOf(id, name), epoch: e.epoch, connected: make(chan struct{})}
		p.alive, p.kill = context.WithCancelCause(context.Background())
		e.peers[id] = p
	}
	note(p)
	return p, nil
}

func (p *Peer) learn(m *wire.Metadata) {
	p.mu.Lock()
	if p.contact == nil {
		p.contact = &wire.Metadata{Identity: m.Identity, Endpoints: m.Endpoints}
	}
	p.mu.Unlock()
	p.learnNames(m)
}

// knownContact returns nil for a peer that cannot be dialled.
func (p *Peer) knownContact() *wire.Metadata {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.contact
}

// Name returns the peer's [Options.Name].
func (p *Peer) Name() string { return p.name }

// String names the peer and its incarnation.
func (p *Peer) String() string { return p.label }

func labelOf(id uint64, name string) string {
	if name == "" {
		return fmt.Sprintf("peer %016x", id)
	}
	return fmt.Sprintf("peer %q (%016x)", name, id)
}

// wrap says in which call err happened, and with which peer. A nil peer stands for any.
func (p *Peer) wrap(call string, err error) error {
	if err == nil {
		return nil
	}
	return p.describe(call, err)
}

func (p *Peer) describe(call string, err error) error {
	if p != nil && !strings.Contains(err.Error(), p.String()) {
		err = fmt.Errorf("%v: %w", p, err)
	}
	return wrap(call, err)
}

// Err returns nil, or why the peer can no longer be used: an error of class
// [errs.ErrPeerLost], [errs.ErrClosed] if it or the engine was closed here, or
// [errs.ErrOutOfMemory] if this process had no descriptor or memory to dial it.
func (p *Peer) Err() error { return p.work.Err() }

// Gone is closed once Err is not nil.
func (p *Peer) Gone() <-chan struct{} { return p.alive.Done() }

// Close disconnects, fails the work pending with the peer, and drops its unmatched
// messages. The other engine sees this one as lost, and may connect again.
func (p *Peer) Close() error {
	p.lose(p.errClosed())
	ctx, cancel := context.WithTimeout(context.Background(), p.engine.options.CloseTimeout)
	defer cancel()
	if p.work.Wait(ctx) != nil || p.links.Wait(ctx) != nil {
		return wrap("Close", errs.New(errs.ErrBusy, "work with %v is still in flight; Close may be tried again", p))
	}
	p.engine.matcher.dropAll(p, nil)
	return nil
}

func (p *Peer) errClosed() error { return errs.New(errs.ErrClosed, "%v is closed", p) }

// fail loses the peer for a reason that did not arise here.
func (p *Peer) fail(cause error) {
	p.lose(&errs.Error{Class: errs.ErrPeerLost, Err: fmt.Errorf("%v is lost: %w", p, cause)})
}

// lose fails whatever waits for the peer. Its links notice, and fail their own frames.
func (p *Peer) lose(cause error) { p.loseIf(cause, func() bool { return true }) }

// loseIf decides under the engine's lock, so that nobody finds the peer in between.
func (p *Peer) loseIf(cause error, due func() bool) bool {
	e := p.engine
	e.mu.Lock()
	lost := p.Err() == nil && due()
	if lost {
		delete(e.peers, p.id)
		p.work.Refuse(cause)
		p.kill(cause)
	}
	e.mu.Unlock()
	if lost {
		p.failWork(cause)
	}
	return lost
}

func (p *Peer) failWork(cause error) {
	e := p.engine
	e.matcher.dropRendezvous(p)
	e.matcher.failReceives(cause, func(r *Receiving) bool { return r.want.from == p })
	p.failSends(cause)
	if errors.Is(cause, errs.ErrPeerLost) || isShortage(cause) {
		e.options.Logger.Info("lost a peer", "error", cause)
		e.events.push(Event{p, cause})
	}
}

func (e *Engine) checkPeer(p *Peer) error {
	if p == nil || p.engine != e {
		return invalid("the peer is nil, or belongs to another engine")
	}
	return nil
}
