package p2p

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p/internal/gate"
	"github.com/halyard/halyard/p2p/internal/wire"
)

var errPeerClosed = errs.New(errs.ErrClosed, "the peer is closed")

// Peer is one incarnation of another engine. It connects when it is first used, and
// stays connected. Once lost it stays lost: add its metadata again for a new Peer.
type Peer struct {
	engine *Engine
	id     uint64
	name   string
	epoch  uint64

	// work counts operations and running links, and is shut when the peer is lost.
	work   gate.Gate
	alive  context.Context
	kill   context.CancelCauseFunc
	losing sync.Once

	// link carries all our requests, and so keeps messages in order. When both ends dial
	// at once there is a second, which carries the peer's.
	link      atomic.Pointer[link]
	connected chan struct{}

	transfers spares[Transfer]
	outbox    outbox
	debt      debt
	unread    atomic.Int64 // the cost of its notifications in the engine's queue
	tally     tally

	mu         sync.Mutex
	contact    *wire.Metadata // nil if it came by itself
	keys       map[string]Key
	dialled    bool
	theirEpoch uint64
}

// findPeer returns the one record of that engine, and makes it if need be.
func (e *Engine) findPeer(id uint64, name string) (*Peer, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.work.Err(); err != nil {
		return nil, err
	}
	if e.peers[id] == nil {
		e.epoch++
		p := &Peer{engine: e, id: id, name: name, epoch: e.epoch, connected: make(chan struct{}), keys: map[string]Key{}}
		p.alive, p.kill = context.WithCancelCause(context.Background())
		p.outbox.credit = creditWindow
		e.peers[id] = p
	}
	return e.peers[id], nil
}

func (p *Peer) learn(m *wire.Metadata) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, r := range m.Regions {
		p.keys[r.Name] = Key{r.Key}
	}
	if p.contact == nil {
		p.contact = &wire.Metadata{Identity: m.Identity, Endpoints: m.Endpoints}
	}
}

// Name returns the peer's [Options.Name].
func (p *Peer) Name() string { return p.name }

// String names the peer and its incarnation.
func (p *Peer) String() string {
	if p.name == "" {
		return fmt.Sprintf("peer %016x", p.id)
	}
	return fmt.Sprintf("peer %q (%016x)", p.name, p.id)
}

// Key returns the key of a named region, from the latest metadata that listed it.
func (p *Peer) Key(region string) (Key, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	key, ok := p.keys[region]
	if !ok {
		return key, wrap("Key", invalid("the metadata of %v lists no region %q", p, region))
	}
	return key, nil
}

// Keys returns every key that [Peer.Key] knows, by name.
func (p *Peer) Keys() map[string]Key {
	p.mu.Lock()
	defer p.mu.Unlock()
	return maps.Clone(p.keys)
}

// Err returns nil, or why the peer can no longer be used: an error of class
// [errs.ErrPeerLost], or [errs.ErrClosed] if it or the engine was closed here.
func (p *Peer) Err() error { return p.work.Err() }

// Gone is closed once Err is not nil.
func (p *Peer) Gone() <-chan struct{} { return p.alive.Done() }

// Close disconnects, fails the work pending with the peer, and drops its unmatched
// messages. The other engine sees this one as lost, and may connect again.
func (p *Peer) Close() error {
	p.lose(errPeerClosed)
	ctx, cancel := context.WithTimeout(context.Background(), p.engine.options.CloseTimeout)
	defer cancel()
	if p.work.Wait(ctx) != nil {
		return wrap("Close", errs.New(errs.ErrBusy, "work with %v is still in flight; Close may be tried again", p))
	}
	p.engine.matcher.dropMessages(func(m *Message) bool { return m.From == p })
	return nil
}

// fail loses the peer for a reason that did not arise here.
func (p *Peer) fail(cause error) {
	p.lose(&errs.Error{Class: errs.ErrPeerLost, Err: fmt.Errorf("%v is lost: %w", p, cause)})
}

// lose fails whatever waits for the peer. Its links notice, and fail their own frames.
func (p *Peer) lose(cause error) {
	e, first := p.engine, false
	p.losing.Do(func() {
		first = true
		e.mu.Lock()
		defer e.mu.Unlock()
		delete(e.peers, p.id)
		p.work.Shut(cause)
		p.kill(cause)
	})
	if !first {
		return
	}
	e.matcher.dropMessages(func(m *Message) bool { return m.From == p && m.key != 0 })
	e.matcher.failReceives(cause, func(r *Receiving) bool { return r.want.from == p })
	p.failSends(cause)
	if errors.Is(cause, errs.ErrPeerLost) {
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
