//go:build cgo && ofi

package ofi

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/p2p/internal/fifo"
	"github.com/halyard/halyard/p2p/internal/ofi/libfabric"
	"github.com/halyard/halyard/p2p/internal/ofi/nic"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// endpoint is one of libfabric's, the connections over it, and the goroutine that drives it.
//
// Only closing an endpoint takes back what was posted on it. A NIC ends each operation
// by itself, whatever the peer's process does, so all connections share one endpoint.
// The TCP provider waits for that process, so there each connection has its own.
type endpoint struct {
	transport *provider
	nic       *libfabric.Endpoint
	exclusive bool
	registry  registry

	alarm          int // an eventfd
	nudged, asleep atomic.Bool
	closed         chan struct{}
	closeErr       error

	mu      sync.Mutex
	stopped error
	conns   map[uint64]*conn
	peers   map[string]*peer
	buffers bufferPool
	// operations is by number, receives first.
	operations []operation
	free       []int             // numbers for sends and RMA
	unposted   []int             // receives
	blocked    fifo.Queue[*conn] // each has work for which there was no room
	landed     []*transport.Flight
}

// operation is what to do at a completion. It has a buffer or a flight.
type operation struct {
	conn   *conn
	lane   *lane
	buffer buffer
	flight *transport.Flight
	size   int
}

// peer is an entry in the endpoint's table, which several connections may use.
type peer struct {
	name    string
	address libfabric.Peer
	users   int
}

func (t *provider) openEndpoint(index int) (_ *endpoint, err error) {
	e := &endpoint{transport: t, closed: make(chan struct{}), conns: map[uint64]*conn{}, peers: map[string]*peer{}}
	if e.alarm, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
		return nil, sys.Error("eventfd", err)
	}
	if e.nic, err = t.catalog.Open(index); err != nil {
		return nil, errors.Join(err, unix.Close(e.alarm))
	}
	e.exclusive = e.nic.Core() == nic.TCP
	e.registry.start(e.nic, t.config.Logger)
	e.buffers.nic, e.operations = e.nic, make([]operation, e.nic.Receives+e.nic.Transmits)
	for number := range e.operations {
		if number >= e.nic.Receives {
			e.free = append(e.free, number)
		} else if e.operations[number].buffer, err = e.buffers.get(); err != nil {
			return nil, errors.Join(err, e.release())
		} else {
			e.unposted = append(e.unposted, number)
		}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.endpoints[e] = struct{}{}
	t.config.Logger.Debug("opened a libfabric endpoint", "nic", e.nic.Offer)
	e.nudged.Store(true)
	go e.run()
	return e, nil
}

// release closes the library's objects. Memory that they may still use is kept.
func (e *endpoint) release() error {
	err := e.registry.closeWith(e.buffers.registrations())
	if err == nil {
		err = e.buffers.unmap()
	}
	return errors.Join(err, unix.Close(e.alarm))
}

// stop fails every connection, and has the goroutine close the endpoint. The caller holds mu.
func (e *endpoint) stop(cause error) {
	if e.stopped != nil {
		return
	}
	e.nudge()
	e.stopped = cause
	for _, c := range e.conns {
		c.fail(cause)
	}
}

func (e *endpoint) close() error {
	e.mu.Lock()
	e.stop(net.ErrClosed)
	e.mu.Unlock()
	<-e.closed
	return e.closeErr
}

// finish is the goroutine's last act: what the library has discarded has failed.
func (e *endpoint) finish() {
	defer close(e.closed)
	if e.closeErr = e.release(); e.closeErr != nil {
		e.transport.config.Logger.Error("cannot close a libfabric endpoint", "error", e.closeErr)
	} else {
		e.transport.forget(e)
	}
	e.mu.Lock()
	for number, o := range e.operations {
		if o.flight != nil {
			e.transmitted(number, e.stopped)
		}
	}
	for _, c := range e.conns {
		c.markLeft()
	}
	landed := e.landed
	e.operations, e.free, e.unposted = nil, nil, nil // its lost peers may be kept for long
	e.mu.Unlock()
	report(landed)
}

// usePeer counts one more user of the entry. The caller holds mu.
func (e *endpoint) usePeer(name []byte) (*peer, error) {
	p := e.peers[string(name)]
	if p == nil {
		address, err := e.nic.Insert(name)
		if err != nil {
			return nil, err
		}
		p = &peer{name: string(name), address: address}
		e.peers[p.name] = p
	}
	p.users++
	return p, nil
}

func (e *endpoint) leavePeer(p *peer) {
	if p.users--; p.users > 0 || e.stopped != nil {
		return
	}
	if err := e.nic.Remove(p.address); err != nil {
		e.transport.config.Logger.Warn("cannot drop a peer's address", "error", err)
		return
	}
	delete(e.peers, p.name)
}
