//go:build cgo && ofi

package ofi

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
	"github.com/halyard/halyard/p2p/internal/ofi/libfabric"
	"github.com/halyard/halyard/p2p/internal/ofi/nic"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// provider is the transport. It opens no endpoint until a peer has proved the token.
type provider struct {
	config  transport.Config
	options Options
	catalog *libfabric.Catalog

	opening sync.Mutex
	shared  *endpoint
	warned  bool // of the choice of NIC

	mu         sync.Mutex
	preference nic.Preference
	endpoints  map[*endpoint]struct{} // until they are closed
}

// Open loads the library, and checks that it offers a NIC.
func Open(config transport.Config, options Options) (transport.Fabric, error) {
	library, err := libfabric.Load()
	if err != nil {
		return nil, err
	}
	t := &provider{
		config: config, options: options, endpoints: map[*endpoint]struct{}{},
		preference: nic.Preference{Names: options.NICs, Near: options.Near, OnlyHardware: options.OnlyHardware, Local: options.Local},
	}
	t.catalog, err = library.Catalog()
	if err != nil {
		return nil, err
	}
	if _, err := t.choose(); err != nil {
		t.catalog.Close()
		return nil, err
	}
	return t, nil
}

func (t *provider) choose() (nic.Choice, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.options.Machine.Choose(t.catalog.Offers, t.preference)
}

func (t *provider) Address() string { return t.options.Sockets.Address() }

func (t *provider) AcceptErr() error { return t.options.Sockets.AcceptErr() }

// Close has nothing to do: the listener is TCP's.
func (*provider) Close() error { return nil }

func (t *provider) Shutdown() error {
	err := lifetime.CloseEach(t.listEndpoints(), (*endpoint).close)
	if err == nil {
		t.catalog.Close()
	}
	return err
}

func (t *provider) listEndpoints() []*endpoint {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Collect(maps.Keys(t.endpoints))
}

func (t *provider) forget(e *endpoint) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.endpoints, e)
}

// newConn returns a connection that can receive, on the NIC's one endpoint if it has one.
func (t *provider) newConn(socket transport.Conn) (*conn, error) {
	t.opening.Lock()
	defer t.opening.Unlock()
	if t.shared != nil {
		if c, err := t.shared.newConn(socket); err == nil {
			return c, nil
		}
	}
	choice, err := t.choose()
	if err != nil {
		return nil, err
	}
	if choice.Warning != "" && !t.warned {
		t.warned = true
		t.options.Warner.Warn("halyard: RDMA may not be on the best NIC", "nic", t.catalog.Offers[choice.Index].Name, "reason", choice.Warning)
	}
	e, err := t.openEndpoint(choice)
	if err != nil {
		return nil, err
	}
	if !e.exclusive {
		t.shared = e
	}
	return e.newConn(socket)
}

// endpointInfo follows the hello on the socket, and is answered by another.
type endpointInfo struct {
	Refusal  *remoteerr.Error `json:"refusal,omitempty"` // as in a welcome, which an engine without the fabric sends
	Provider string           `json:"provider,omitempty"`
	Name     []byte           `json:"name,omitempty"`
	// LinkLayer is "" if it is unknown, and from an engine of the first release.
	LinkLayer string `json:"link_layer,omitempty"`
	// Conn marks the messages of this connection, and cannot be guessed.
	Conn    uint64 `json:"conn,omitempty"`
	Longest int    `json:"longest,omitempty"`
}

func (t *provider) Dial(ctx context.Context, address string, peer wire.Identity) (transport.Conn, error) {
	socket, err := t.options.Sockets.Dial(ctx, address, peer)
	if err != nil {
		return nil, err
	}
	var c *conn
	err = netconn.Within(ctx, socket.Interrupt, func() (err error) {
		if err := netconn.WriteRecord(transport.Records(socket), wire.Hello{Fabric: true}); err != nil {
			return err
		}
		c, err = t.newConn(socket)
		if err != nil {
			return err
		}
		if err := netconn.WriteRecord(transport.Records(socket), c.describe()); err != nil {
			return err
		}
		return c.readPeerInfo()
	})
	if err := open(c, socket, err); err != nil {
		return nil, err
	}
	c.greet()
	return c, nil
}

func (t *provider) Adopt(ctx context.Context, socket transport.Conn) {
	var c *conn
	var described bool
	err := netconn.Within(ctx, socket.Interrupt, func() (err error) {
		c, err = t.newConn(socket)
		if err == nil {
			err = c.readPeerInfo()
		} else {
			// The socket would be reset if it were closed unread, and the refusal lost.
			_, _ = netconn.ReadRecord[endpointInfo](transport.Records(socket), wire.MaxRecord)
		}
		if err != nil {
			return errors.Join(err, netconn.WriteRecord(transport.Records(socket), endpointInfo{Refusal: remoteerr.Pack(err)}))
		}
		err = netconn.WriteRecord(transport.Records(socket), c.describe())
		described = err == nil
		return err
	})
	if err != nil && described {
		c.awaitGreeting() // the peer does not know yet that we have given up
	}
	if err := open(c, socket, err); err != nil {
		t.config.Logger.Warn("cannot accept a connection on libfabric", "error", err)
		return
	}
	c.awaitGreeting()
	t.config.Accept(ctx, c)
}

// open ends a set-up with that outcome. The connection is nil if it was never made.
func open(c *conn, socket transport.Conn, err error) error {
	if err == nil {
		c.watcher.Go(c.watch)
		return nil
	}
	if c != nil {
		c.detach()
	}
	socket.Close()
	return err
}

func (c *conn) describe() endpointInfo {
	nic := c.endpoint.nic
	return endpointInfo{Provider: nic.Provider, Name: nic.Name, LinkLayer: c.endpoint.linkLayer, Conn: c.id, Longest: nic.Longest}
}

// readPeerInfo reads the peer's endpointInfo, after which the connection can send.
func (c *conn) readPeerInfo() error {
	theirs, err := netconn.ReadRecord[endpointInfo](transport.Records(c.socket), wire.MaxRecord)
	if err == nil {
		err = c.describe().check(theirs)
	}
	if err != nil {
		return err
	}
	return c.setPeer(theirs)
}

// check says why this end cannot talk to the other, or returns nil.
func (i endpointInfo) check(theirs endpointInfo) error {
	switch ours := i; {
	case theirs.Refusal != nil:
		return errs.New(errs.ErrPeerLost, "%w", theirs.Refusal.Unpack())
	case theirs.Provider != ours.Provider:
		return errs.New(errs.ErrNotSupported, "one end has libfabric's provider %q, and the other %q; give both the same kind of NIC and library", ours.Provider, theirs.Provider)
	case theirs.LinkLayer != ours.LinkLayer && theirs.LinkLayer != "" && ours.LinkLayer != "":
		return errs.New(errs.ErrNotSupported, "one end's NIC is on %q, and the other's on %q; name NICs of one link layer in HALYARD_NIC", ours.LinkLayer, theirs.LinkLayer)
	case theirs.Longest <= headerSize:
		return wire.Malformed("the peer takes messages of only %d bytes", theirs.Longest)
	default:
		return nil
	}
}
