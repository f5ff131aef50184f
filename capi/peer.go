//go:build cgo

package capi

import (
	"context"
	"errors"
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p"
)

var errPeerRemoved = errs.New(errs.ErrClosed, "the peer has been removed")

// peer is another engine for as long as that can be reached. A p2p.Peer is lost with its
// first connection, but callers such as NIXL forget a lost peer for good.
type peer struct {
	engine   *engine
	metadata []byte // nil for a peer that was dialled or found, which has only one connection
	latest   atomic.Pointer[connection]
	removed  atomic.Bool
}

func (*peer) kind() string     { return "peer" }
func (p *peer) owner() *engine { return p.engine }

// connection is a p2p.Peer, shared by the handles of one engine.
type connection struct {
	*p2p.Peer
	handles int // under engine.connMu
	used    atomic.Bool
}

func (c *connection) established() bool {
	transport, _ := c.Transport()
	return transport != ""
}

// unreachable reports whether dialling has failed, for a reason that is not ours.
func (c *connection) unreachable() bool {
	return errors.Is(c.Err(), errs.ErrPeerLost) && c.used.Load() && !c.established() && !isShortage(c.Err())
}

// brokeUnder reports whether a wait has ended with a connection that had been made, so that another may be tried.
func (c *connection) brokeUnder(waitErr error) bool {
	return errors.Is(waitErr, errs.ErrPeerLost) && c.established() && c.Err() != nil
}

func isShortage(err error) bool {
	shortages := []error{errs.ErrOutOfMemory, unix.EMFILE, unix.ENFILE, unix.ENOMEM, unix.ENOBUFS}
	return slices.ContainsFunc(shortages, func(shortage error) bool { return errors.Is(err, shortage) })
}

func (e *engine) addPeer(metadata []byte) (uint64, error) {
	return e.create(func() (object, error) {
		e.connMu.Lock()
		defer e.connMu.Unlock()
		p := &peer{engine: e, metadata: metadata}
		return p, p.renew()
	})
}

// renew makes a new connection. The caller holds engine.connMu.
func (p *peer) renew() error {
	added, err := p.engine.p2p.AddPeer(p.metadata)
	if err == nil {
		p.attach(added)
	}
	return err
}

// attach counts the handle as one of the connection's. The caller holds engine.connMu.
func (p *peer) attach(added *p2p.Peer) {
	e := p.engine
	if e.connections[added] == nil {
		e.connections[added] = &connection{Peer: added}
	}
	e.connections[added].handles++
	p.latest.Store(e.connections[added])
}

// adopt makes a handle of a peer whose metadata is not known.
func (e *engine) adopt(known *p2p.Peer) (uint64, error) {
	return e.create(func() (object, error) {
		e.connMu.Lock()
		defer e.connMu.Unlock()
		p := &peer{engine: e}
		p.attach(known)
		return p, nil
	})
}

func (e *engine) dial(address, secret string, timeout time.Duration) (uint64, error) {
	e.countDials(1)
	defer e.countDials(-1)
	var dialled *p2p.Peer
	err := settingUp(timeout, func(ctx context.Context) (err error) {
		dialled, err = e.p2p.Dial(ctx, address, secret)
		return err
	})
	if err != nil {
		return 0, err
	}
	return e.adopt(dialled)
}

func (e *engine) countDials(change int) {
	e.connMu.Lock()
	defer e.connMu.Unlock()
	e.dials += change
	if e.dials == 0 {
		for p := range e.unreleased {
			e.releaseUnlessHeld(p)
		}
		clear(e.unreleased)
	}
}

// releaseUnlessHeld leaves it to the other engine to keep a connection that has no handle here. The caller holds connMu.
func (e *engine) releaseUnlessHeld(p *p2p.Peer) {
	switch {
	case e.connections[p] != nil:
	case e.dials > 0:
		e.unreleased[p] = struct{}{}
	default:
		p.Release()
	}
}

var idSeed = maphash.MakeSeed()

// idOf is the same for all connections with one engine, whose incarnation a peer's text names.
func idOf(p *p2p.Peer) uint64 { return maphash.String(idSeed, p.String()) }

func (e *engine) findPeer(id uint64) (uint64, error) {
	for _, p := range e.p2p.Peers() {
		if idOf(p) == id {
			return e.adopt(p)
		}
	}
	return 0, errs.New(errs.ErrPeerLost, "no peer with the id %#x is connected", id)
}

// watchPeers drains p2p's events until the engine is closed. Any reference to a lost peer
// keeps its buffers alive, an unread event included.
func (e *engine) watchPeers() {
	defer close(e.events.closed)
	for {
		event, err := e.p2p.Events().Wait(context.Background())
		if err != nil {
			return
		}
		e.connMu.Lock()
		if event.Err != nil {
			delete(e.connections, event.Peer)
			delete(e.unreleased, event.Peer)
		} else {
			e.releaseUnlessHeld(event.Peer)
		}
		e.connMu.Unlock()
		e.events.add(event.Peer, event.Err)
		if event.Err == nil {
			e.readers.Go(func() { e.events.awaitClose(event.Peer) })
		}
	}
}

// use returns the connection to work with, which is a new one if the last has broken.
func (p *peer) use() (*connection, error) {
	if c := p.latest.Load(); c.Err() == nil && c.used.Load() && !p.removed.Load() {
		return c, nil
	}
	p.engine.connMu.Lock()
	defer p.engine.connMu.Unlock()
	switch c := p.latest.Load(); {
	case p.removed.Load():
		return nil, errPeerRemoved
	case c.unreachable():
		return nil, c.Err()
	case c.Err() != nil && p.metadata == nil:
		return nil, errs.New(errs.ErrPeerLost, "the handle's connection has ended: %s", c.Err().Error())
	case c.Err() != nil:
		switch err := p.renew(); {
		case errors.Is(err, errs.ErrClosed):
			return nil, err
		case err != nil: // the metadata was valid before, so the peer's address has gone
			return nil, c.Err()
		}
	}
	c := p.latest.Load()
	c.used.Store(true)
	return c, nil
}

// whileConnected runs a wait, and again if the connection breaks under it.
func (p *peer) whileConnected(timeout time.Duration, wait func(context.Context, *connection) error) error {
	return withTimeout(context.Background(), timeout, func(ctx context.Context) error {
		for {
			c, err := p.use()
			if err != nil {
				return err
			}
			err = wait(ctx, c)
			if !c.brokeUnder(err) {
				return err
			}
			if ctx.Err() != nil {
				return ctx.Err()
			}
		}
	})
}

func (p *peer) connect(timeout time.Duration) error {
	return p.whileConnected(timeout, func(ctx context.Context, c *connection) error { return c.connect(ctx) })
}

// connect prefers the connection's state to ctx's error, so that a timeout of 0 polls.
func (c *connection) connect(ctx context.Context) error {
	err := c.Connect(ctx)
	if c.established() || c.Err() != nil {
		return c.Err()
	}
	return err
}

func (c *connection) awaitLoss(ctx context.Context) error {
	select {
	case <-c.Gone():
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (p *peer) route(local *region, remote p2p.Key, timeout time.Duration) (route p2p.Route, err error) {
	err = p.whileConnected(timeout, func(ctx context.Context, c *connection) (err error) {
		route, err = c.Route(ctx, local.Region, remote)
		return err
	})
	return route, err
}

func (p *peer) waitValue(in *region, offset int, value uint64, timeout time.Duration) error {
	await := func(ctx context.Context, c *connection) error { return c.WaitValue(ctx, in.Region, offset, value) }
	err := p.whileConnected(timeout, await)
	if errors.Is(err, errs.ErrPeerLost) && withTimeout(context.Background(), 0, func(ctx context.Context) error { return await(ctx, p.latest.Load()) }) == nil {
		return nil // it signalled before it went
	}
	return err
}

// remove only releases a connection, since it carries the other engine's requests too.
func (p *peer) remove() error {
	e := p.engine
	if p.removed.Swap(true) {
		return nil
	}
	for _, r := range owned[*request](e) {
		if r.peer == p {
			r.cancel()
		}
	}
	e.connMu.Lock()
	defer e.connMu.Unlock()
	c := p.latest.Load()
	c.handles--
	if c.handles == 0 {
		delete(e.connections, c.Peer)
		e.releaseUnlessHeld(c.Peer)
	}
	return nil
}
