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
//
// Lock order: the provider's opening, then its mu or this mu; apart from those, the registry's
// changing, then its mu. Completed batches are reported with no lock held.
type endpoint struct {
	transport *provider
	nic       *libfabric.Endpoint
	linkLayer string
	exclusive bool
	registry  registry
	// flushTarget is in one of the buffers.
	flushTarget *libfabric.Registration

	wakeFD        int // an eventfd
	woken, asleep atomic.Bool
	emptyPolls    atomic.Uint64
	closed        chan struct{}
	closeErr      error

	mu      sync.Mutex
	stopped error
	conns   map[uint64]*conn
	peers   map[string]*peer
	self    *peer // from the first flush of our own memory on
	buffers bufferPool
	// operations is by number, receives first.
	operations []operation
	free       []int             // numbers for sends and RMA
	unposted   []int             // receives
	blocked    fifo.Queue[*conn] // each has work for which there was no room
	completed  []*transport.RMABatch
}

// operation is what to do at a completion. It has a buffer or an RMA batch.
type operation struct {
	conn   *conn
	lane   *messageStream
	buffer buffer
	rma    *transport.RMABatch
	size   int
}

// peer is an entry in the endpoint's table, which several connections may use.
type peer struct {
	name    string
	address libfabric.Peer
	users   int
}

func (t *provider) openEndpoint(choice nic.Choice) (_ *endpoint, err error) {
	e := &endpoint{transport: t, linkLayer: choice.LinkLayer, closed: make(chan struct{}), conns: map[uint64]*conn{}, peers: map[string]*peer{}}
	e.wakeFD, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, sys.Error("eventfd", err)
	}
	e.nic, err = t.catalog.Open(choice.Index)
	if err != nil {
		return nil, errors.Join(err, unix.Close(e.wakeFD))
	}
	e.exclusive = e.nic.Core() == nic.TCP
	e.registry = registry{nic: e.nic, logger: t.config.Logger, entries: map[entryName]entry{}}
	e.buffers.nic, e.operations = e.nic, make([]operation, e.nic.Receives+e.nic.Transmits)
	for number := range e.operations {
		if number >= e.nic.Receives {
			e.free = append(e.free, number)
			continue
		}
		e.operations[number].buffer, err = e.buffers.get()
		if err != nil {
			return nil, errors.Join(err, e.release())
		}
		e.unposted = append(e.unposted, number)
	}
	if err := e.openFlushTarget(); err != nil {
		return nil, errors.Join(err, e.release())
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.endpoints[e] = struct{}{}
	t.config.Logger.Debug("opened a libfabric endpoint", "nic", e.nic.Offer)
	e.woken.Store(true)
	go e.run()
	return e, nil
}

// release closes the library's objects. Memory that they may still use is kept.
func (e *endpoint) release() error {
	open := e.buffers.registrations()
	if e.flushTarget != nil {
		open = append(open, e.flushTarget)
	}
	err := e.registry.closeWith(open)
	if err == nil {
		err = e.buffers.unmap()
	}
	return errors.Join(err, unix.Close(e.wakeFD))
}

// stop fails every connection, and has the goroutine close the endpoint. The caller holds mu.
func (e *endpoint) stop(cause error) {
	if e.stopped != nil {
		return
	}
	e.wake()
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

// finish ends the goroutine, and fails the operations that the library has discarded.
func (e *endpoint) finish() {
	defer close(e.closed)
	e.closeErr = e.release()
	if e.closeErr != nil {
		e.transport.config.Logger.Error("cannot close a libfabric endpoint", "error", e.closeErr)
	} else {
		e.transport.forget(e)
	}
	e.mu.Lock()
	for number, o := range e.operations {
		if o.rma != nil {
			e.transmitted(number, e.stopped)
		}
	}
	for _, c := range e.conns {
		c.markLeft()
	}
	completed := e.completed
	e.operations, e.free = nil, nil
	e.unposted = nil // its lost peers may be kept for long
	e.mu.Unlock()
	report(completed)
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
	p.users--
	if p.users > 0 || e.stopped != nil {
		return
	}
	if err := e.nic.Remove(p.address); err != nil {
		e.transport.config.Logger.Warn("cannot drop a peer's address", "error", err)
		return
	}
	delete(e.peers, p.name)
}
