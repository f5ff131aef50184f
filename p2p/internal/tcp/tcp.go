// Package tcp is the transport that reaches any peer: one socket for each lane, with or
// without TLS.
package tcp

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// Options are the transport's own; see those of package p2p.
type Options struct {
	Listen, Advertise string
	TLS               *tls.Config
	PeerTimeout       time.Duration
}

// Transport is a listener, and a way to dial others.
type Transport struct {
	config  transport.Config
	options Options
	server  *transport.Server
	address string
	local   netip.Addr

	mu       sync.Mutex
	awaiting map[uint64]chan lane // connections that have only their first lane
}

// join follows the handshake on each socket, and says which lane of what it is.
type join struct {
	Conn uint64 `json:"conn"`
	Lane int    `json:"lane"`
}

// Open binds the listener, and only then settles on the address to advertise.
func Open(config transport.Config, options Options) (*Transport, error) {
	listener, err := listen(options.Listen)
	if err != nil {
		return nil, fmt.Errorf("the address to listen on (HALYARD_LISTEN): %w", err)
	}
	t := &Transport{config: config, options: options, awaiting: map[uint64]chan lane{}}
	bound := listener.Addr().(*net.TCPAddr).AddrPort()
	t.local = outward(bound.Addr().Unmap())
	t.address, err = advertised(options.Advertise, bound)
	if err == nil && len(t.address) > wire.MaxText {
		err = errs.New(errs.ErrInvalidArgument, "it is longer than %d bytes", wire.MaxText)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the address to advertise (HALYARD_ADVERTISE): %w", err), listener.Close())
	}
	t.server = transport.NewServer(config)
	t.server.Serve(listener, t.admit)
	return t, nil
}

// Address implements transport.Transport.
func (t *Transport) Address() string { return t.address }

// Local returns an address of this machine on which the transport listens.
func (t *Transport) Local() netip.Addr { return t.local }

// Close implements transport.Transport.
func (t *Transport) Close() error {
	t.server.Close()
	return nil
}

// Dial implements transport.Transport.
func (t *Transport) Dial(ctx context.Context, address string, peer wire.Identity) (transport.Conn, error) {
	host, port, err := split(address)
	if err == nil && port == "" {
		err = errs.New(errs.ErrInvalidArgument, "the address %q has no port", address)
	}
	if err != nil {
		return nil, err
	}
	c, name := new(conn), wire.Random()
	for index := range c {
		if c[index], err = t.dialLane(ctx, host, port, peer, join{name, index}); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

func (t *Transport) dialLane(ctx context.Context, host, port string, peer wire.Identity, as join) (lane, error) {
	raw, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(host, port))
	if err != nil {
		return nil, err
	}
	socket := raw
	if config := t.options.TLS; config != nil {
		if config.ServerName == "" {
			config = config.Clone()
			config.ServerName = host
		}
		socket = tls.Client(raw, config)
	}
	err = transport.Within(ctx, transport.Expire(raw), func() error {
		if err := peer.Prove(socket); err != nil {
			return err
		}
		if err := wire.WriteRecord(socket, as); err != nil {
			return err
		}
		_, err := wire.ReadRecord[join](socket, wire.MaxRecord)
		return err
	})
	var made lane
	if err == nil {
		made, err = t.newLane(raw, socket, as.Lane)
	}
	if err != nil {
		_ = raw.Close()
	}
	return made, err
}

// admit makes a lane of a socket. The first lane's goroutine waits for the second lane.
func (t *Transport) admit(ctx context.Context, raw net.Conn) error {
	socket := raw
	if t.options.TLS != nil {
		socket = tls.Server(raw, t.options.TLS)
	}
	var as join
	var meeting chan lane
	err := transport.Within(ctx, transport.Expire(raw), func() (err error) {
		if err := t.config.Identity.Challenge(socket, t.config.Aliases...); err != nil {
			return err
		}
		if as, err = wire.ReadRecord[join](socket, wire.MaxRecord); err != nil {
			return err
		}
		if meeting, err = t.meet(as); err != nil {
			return err
		}
		return wire.WriteRecord(socket, as)
	})
	if meeting != nil && as.Lane == transport.Express {
		defer t.forget(as.Conn)
	}
	if err != nil {
		return err
	}
	own, err := t.newLane(raw, socket, as.Lane)
	if err != nil {
		return err
	}
	send, receive := meeting, meeting
	if as.Lane == transport.Express {
		send = nil
	} else {
		receive = nil
	}
	select {
	case send <- own:
	case bulk := <-receive:
		t.config.Accept(ctx, &conn{own, bulk})
	case <-ctx.Done():
		own.close()
	}
	return nil
}

// meet returns where the two lanes of a connection find each other.
func (t *Transport) meet(as join) (chan lane, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch meeting := t.awaiting[as.Conn]; {
	case as.Lane == transport.Express && meeting == nil:
		t.awaiting[as.Conn] = make(chan lane)
	case as.Lane != transport.Bulk || meeting == nil:
		return nil, wire.Malformed("lane %d comes out of turn", as.Lane)
	}
	return t.awaiting[as.Conn], nil
}

func (t *Transport) forget(conn uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.awaiting, conn)
}

// newLane has the kernel give up on a machine that stays silent, whether or not we send.
func (t *Transport) newLane(raw, socket net.Conn, index int) (lane, error) {
	tcp := raw.(*net.TCPConn)
	probe := max(t.options.PeerTimeout/4, time.Second)
	control, err := tcp.SyscallConn()
	if err != nil {
		return nil, err
	}
	var optionErr error
	err = errors.Join(
		tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: probe, Interval: probe}),
		control.Control(func(fd uintptr) {
			optionErr = unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(t.options.PeerTimeout.Milliseconds()))
		}))
	switch err = errors.Join(err, optionErr); {
	case err != nil:
		return nil, err
	case socket != raw:
		return newSealed(raw, socket), nil
	case index == transport.Express && canPoll():
		return polled{newPlain(raw, control)}, nil
	default:
		return newPlain(raw, control), nil
	}
}

type lane interface {
	transport.Stream
	interrupt()
	close()
}

type conn [transport.Lanes]lane

func (c *conn) Lane(index int) transport.Stream { return c[index] }

func (*conn) Direct() transport.Direct { return nil }

func (c *conn) Interrupt() {
	for _, l := range c {
		l.interrupt()
	}
}

func (c *conn) Close() {
	for _, l := range c {
		if l != nil {
			l.close()
		}
	}
}
