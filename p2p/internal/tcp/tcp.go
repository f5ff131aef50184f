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
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// Options are the transport's own; see those of package p2p.
type Options struct {
	Listen, Advertise string
	TLS               *tls.Config
	PeerTimeout       time.Duration
}

// Transport is a listener, and a way to dial others. mu guards awaiting, and no other lock is taken under it.
type Transport struct {
	config  transport.Config
	options Options
	server  *netconn.Server
	address string
	local   netip.Addr

	mu       sync.Mutex
	awaiting map[uint64]chan stream // connections that have only their first lane
}

// join follows the handshake on each socket, and names its connection and lane.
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
	t := &Transport{config: config, options: options, awaiting: map[uint64]chan stream{}}
	bound := listener.Addr().(*net.TCPAddr).AddrPort()
	t.local = outward(bound.Addr().Unmap())
	t.address, err = advertised(options.Advertise, bound)
	if err == nil && len(t.address) > wire.MaxText {
		err = errs.New(errs.ErrInvalidArgument, "it is longer than %d bytes", wire.MaxText)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the address to advertise (HALYARD_ADVERTISE): %w", err), listener.Close())
	}
	t.server = config.Serve(listener, t.admit)
	return t, nil
}

// Address implements transport.Transport.
func (t *Transport) Address() string { return t.address }

// Local returns an address of this machine on which the transport listens.
func (t *Transport) Local() netip.Addr { return t.local }

// AcceptErr implements transport.Transport.
func (t *Transport) AcceptErr() error { return t.server.Err() }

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
		c[index], err = t.dialStream(ctx, host, port, peer, join{name, index})
		if err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

func (t *Transport) dialStream(ctx context.Context, host, port string, peer wire.Identity, as join) (stream, error) {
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
	err = netconn.Within(ctx, netconn.Expire(raw), func() error {
		if err := peer.Prove(socket); err != nil {
			return err
		}
		if err := netconn.WriteRecord(socket, as); err != nil {
			return err
		}
		_, err := netconn.ReadRecord[join](socket, wire.MaxRecord)
		return err
	})
	var made stream
	if err == nil {
		made, err = t.newStream(raw, socket, as.Lane)
	}
	if err != nil {
		_ = raw.Close()
	}
	return made, err
}

// admit makes a stream of a socket. The first lane's goroutine waits for the second lane.
func (t *Transport) admit(ctx context.Context, raw net.Conn) error {
	socket := raw
	if t.options.TLS != nil {
		socket = tls.Server(raw, t.options.TLS)
	}
	var as join
	var handoff chan stream
	err := netconn.Within(ctx, netconn.Expire(raw), func() (err error) {
		if err := t.config.Identity.Challenge(socket, t.config.Aliases...); err != nil {
			return err
		}
		as, err = netconn.ReadRecord[join](socket, wire.MaxRecord)
		if err != nil {
			return err
		}
		handoff, err = t.handoffFor(as)
		if err != nil {
			return err
		}
		return netconn.WriteRecord(socket, as)
	})
	if handoff != nil && as.Lane == transport.Express {
		defer t.forget(as.Conn)
	}
	if err != nil {
		return err
	}
	own, err := t.newStream(raw, socket, as.Lane)
	if err != nil {
		return err
	}
	send, receive := handoff, handoff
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

// handoffFor returns the channel on which a connection's bulk stream is handed to its express stream.
func (t *Transport) handoffFor(as join) (chan stream, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch handoff := t.awaiting[as.Conn]; {
	case as.Lane == transport.Express && handoff == nil:
		t.awaiting[as.Conn] = make(chan stream)
	case as.Lane != transport.Bulk || handoff == nil:
		return nil, wire.Malformed("lane %d comes out of turn", as.Lane)
	}
	return t.awaiting[as.Conn], nil
}

func (t *Transport) forget(conn uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.awaiting, conn)
}

// newStream has the kernel give up on a machine that stays silent, whether or not we send.
func (t *Transport) newStream(raw, socket net.Conn, index int) (stream, error) {
	tcp := raw.(*net.TCPConn)
	probe := max(t.options.PeerTimeout/4, time.Second)
	control, err := tcp.SyscallConn()
	err = errors.Join(err,
		tcp.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: probe, Interval: probe}),
		sys.WithFD(tcp, func(fd int) error {
			netconn.StopPacing(fd)
			return unix.SetsockoptInt(fd, unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(t.options.PeerTimeout.Milliseconds()))
		}))
	switch {
	case err != nil:
		return nil, err
	case socket != raw:
		return newTLSStream(raw, socket), nil
	case index == transport.Express && canPoll():
		return &polledStream{plainStream: newPlainStream(raw, control)}, nil
	default:
		return newPlainStream(raw, control), nil
	}
}

type stream interface {
	transport.Stream
	closeRead()
	interrupt()
	close()
}

type conn [transport.Lanes]stream

func (c *conn) Lane(index int) transport.Stream { return c[index] }

func (*conn) Direct() transport.Direct { return nil }

func (*conn) Process() int { return 0 }

// deliveryTime is how long the kernel gets to deliver what a dead process had written.
const deliveryTime = 100 * time.Millisecond

func (c *conn) ProcessEnded() {
	for _, s := range c {
		time.AfterFunc(deliveryTime, s.closeRead)
	}
}

// closeRead gives readers EOF after what has arrived. It fails only if the socket has ended.
func closeRead(socket net.Conn) { _ = socket.(*net.TCPConn).CloseRead() }

func (c *conn) Interrupt() {
	for _, s := range c {
		s.interrupt()
	}
}

func (c *conn) Close() {
	for _, s := range c {
		if s != nil {
			s.close()
		}
	}
}
