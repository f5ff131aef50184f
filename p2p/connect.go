package p2p

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

var (
	errRestarted = errors.New("it has dropped this engine and restarted")
	errNoConnect = fmt.Errorf("no answer within the connect timeout: %w", context.DeadlineExceeded)
)

// Connect waits until the peer is connected. Other calls connect by themselves; this
// one only takes the delay, or the error, early.
func (p *Peer) Connect(ctx context.Context) error {
	_, err := p.connection(ctx)
	return p.wrap("Connect", err)
}

// Transport says what connects the peer, and why. It is "" until the peer has connected.
func (p *Peer) Transport() (transport Transport, reason string) {
	if l := p.link.Load(); l != nil {
		return l.transport, l.reason
	}
	return "", "the peer has not connected"
}

func (p *Peer) connection(ctx context.Context) (*link, error) {
	p.startDial()
	select {
	case <-p.connected:
	case <-p.Gone():
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
	return p.link.Load(), p.Err()
}

func (p *Peer) startDial() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.dialled || p.contact == nil || p.link.Load() != nil || p.engine.work.Hold() != nil {
		return
	}
	defer p.engine.work.Release()
	p.dialled = true
	p.work.Retain() // a hello that outlived a release would be taken for the next incarnation's
	p.engine.spawn(func() {
		defer p.work.Release()
		switch err := p.dial(p.contact); {
		case err == nil || p.link.Load() != nil:
		case isShortage(err):
			p.lose(errs.New(errs.ErrOutOfMemory, "this process lacks the resources to dial %v: %w", p, err))
		default:
			p.fail(err)
		}
	})
}

// dial tries each transport that both ends allow. Why one failed is why the next was chosen.
// If all fail and one did so for a shortage here, that alone is the error: the peer may be well.
func (p *Peer) dial(contact *wire.Metadata) error {
	e := p.engine
	hello := wire.Hello{Engine: e.identity.Engine, Name: e.options.Name, Epoch: p.epoch, Window: fullCredit, Offers: true, Quiet: true, Stripes: true}
	var failure, shortage error
	var skipped []string
	ctx, stop := p.dialContext()
	defer stop()
	for _, name := range preference {
		address := addressOn(contact, name)
		switch {
		case !e.options.allows(name):
			continue
		case !e.offers(name):
			skipped = append(skipped, e.whyNoFabric(address != "")...)
			continue
		case address == "":
			skipped = append(skipped, fmt.Sprintf("the peer does not offer %s", name))
			continue
		}
		conn, welcome, err := e.handshake(ctx, name, address, contact.Identity, hello)
		if err != nil && ctx.Err() != nil {
			return context.Cause(ctx)
		}
		if err != nil {
			err = fmt.Errorf("cannot connect on %s: %w", name, err)
			failure, skipped = errors.Join(failure, err), append(skipped, err.Error())
			if isShortage(err) {
				shortage = err
			}
			continue
		}
		if p.agree(welcome.Epoch) != welcome.Epoch {
			conn.Close()
			p.fail(errRestarted)
			return nil
		}
		p.agreeCredit(welcome.Window)
		p.takesOffers.Store(welcome.Offers)
		p.takesQuiet.Store(welcome.Quiet)
		p.stripes.known.Store(welcome.Stripes)
		p.attach(conn, name, e.reasonFor(skipped))
		return nil
	}
	return cmp.Or(shortage, failure)
}

func (e *Engine) reasonFor(skipped []string) string {
	switch {
	case e.options.Transport != Auto:
		return "this engine requires it"
	case len(skipped) == 0:
		return "the peer is on this machine"
	default:
		return strings.Join(skipped, "; ")
	}
}

// handshake is the dialler's part in opening a connection.
func (e *Engine) handshake(ctx context.Context, on Transport, address string, peer wire.Identity, hello wire.Hello) (transport.Conn, wire.Welcome, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, e.options.ConnectTimeout, errNoConnect)
	defer cancel()
	conn, err := e.transports[on].Dial(ctx, address, peer)
	if err != nil {
		return nil, wire.Welcome{}, err
	}
	welcome, err := greet(ctx, conn, hello)
	return conn, welcome, err
}

// greet closes the connection if it fails.
func greet(ctx context.Context, conn transport.Conn, hello wire.Hello) (welcome wire.Welcome, err error) {
	err = netconn.Within(ctx, conn.Interrupt, func() (err error) {
		if err := netconn.WriteRecord(transport.Records(conn), hello); err != nil {
			return err
		}
		welcome, err = netconn.ReadRecord[wire.Welcome](transport.Records(conn), 2*wire.MaxMetadata)
		if welcome.Refusal != nil {
			return errs.New(errs.ErrPeerLost, "%w", welcome.Refusal.Unpack())
		}
		return err
	})
	if err != nil {
		conn.Close()
	}
	return welcome, err
}

// accept is the listener's part.
func (e *Engine) accept(ctx context.Context, conn transport.Conn, on Transport) {
	select {
	case <-e.started:
	case <-ctx.Done():
		conn.Close()
		return
	}
	var p *Peer
	var hello wire.Hello
	var moves, adds bool // to the fabric; to a peer's links
	err := netconn.Within(ctx, conn.Interrupt, func() (err error) {
		hello, err = netconn.ReadRecord[wire.Hello](transport.Records(conn), wire.MaxRecord)
		moves, adds = hello.Fabric && on == TCP && e.fabric != nil, hello.Extra && on == TCP
		if err != nil || moves || adds {
			return err
		}
		var welcome wire.Welcome
		if hello.Describe {
			welcome.Metadata = e.Metadata()
		} else {
			p, err = e.admit(hello, on)
		}
		if p != nil {
			p.agreeCredit(hello.Window)
			p.takesOffers.Store(hello.Offers)
			p.takesQuiet.Store(hello.Quiet)
			p.stripes.known.Store(hello.Stripes)
			welcome = wire.Welcome{Epoch: p.epoch, Window: fullCredit, Offers: true, Quiet: true, Stripes: true}
		}
		welcome.Refusal = remoteerr.Pack(err)
		return netconn.WriteRecord(transport.Records(conn), welcome)
	})
	switch {
	case err == nil && moves:
		e.fabric.Adopt(ctx, conn)
	case err == nil && adds:
		e.acceptExtra(conn, hello)
	case err == nil && p != nil:
		p.attach(conn, on, "the peer dialled, and chose it")
	default:
		conn.Close()
		if p != nil && p.link.Load() == nil {
			p.fail(err)
		}
	}
}

// admit finds the record of a peer that has dialled. If the peer has restarted,
// the record is replaced, even before the old connection is seen to end.
func (e *Engine) admit(hello wire.Hello, on Transport) (*Peer, error) {
	if !e.options.allows(on) {
		return nil, errs.New(errs.ErrNotSupported, "the peer requires %s", e.options.Transport)
	}
	if hello.Engine == 0 || hello.Epoch == 0 || checkName(hello.Name) != nil {
		return nil, wire.Malformed("the hello is malformed")
	}
	for {
		p, err := e.findPeer(hello.Engine, hello.Name, func(p *Peer) { p.use.inbound = true })
		if err != nil {
			return nil, err
		}
		switch known := p.agree(hello.Epoch); {
		case known == hello.Epoch:
			return p, nil
		case known > hello.Epoch:
			return nil, errors.New("a later connection has replaced this one")
		}
		p.fail(errRestarted)
	}
}

// agree notes the peer's epoch if it is the first that we receive, and returns that first.
func (p *Peer) agree(epoch uint64) uint64 {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.theirEpoch == 0 {
		p.theirEpoch = epoch
	}
	return p.theirEpoch
}
