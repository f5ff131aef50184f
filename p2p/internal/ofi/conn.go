//go:build cgo && ofi

package ofi

import (
	"io"
	"net"
	"sync"
	"time"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/p2p/internal/fifo"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

const (
	// peerWait bounds each wait, as a connection begins or ends, for a peer that may be suspended.
	peerWait = time.Second
	// deliveryTime is how long a message may take longer than the end of a socket.
	deliveryTime = 10 * time.Millisecond
	// deadPeerGrace is the time given to a dead peer's NIC to finish what was posted on it.
	deadPeerGrace = 500 * time.Millisecond
)

type conn struct {
	endpoint *endpoint
	socket   transport.Conn
	id       uint64
	lanes    [transport.Lanes]messageStream

	stopped chan struct{} // closed by Interrupt
	failed  chan struct{} // closed once err is set
	left    chan struct{}
	closing chan struct{}
	// markLeft is called once the peer can no longer reach our memory.
	markLeft func()
	leaving  sync.Once
	watcher  sync.WaitGroup
	shared   sync.Map // the regions exported to the peer, by id

	// The rest is under the endpoint's mu.
	peer                   *peer
	theirID                uint64
	longest                int
	err                    error
	greeted                bool // some message has arrived
	interrupted, detached  bool
	unsent                 fifo.Queue[message]
	batches                fifo.Queue[*transport.RMABatch] // until they are wholly posted
	blocked                bool                            // it is in the endpoint's queue
	posted                 int                             // sends and accesses
	accesses, accessesSize int
	moved                  bool // since the last tick
	stalled                time.Duration
}

// finalCounts is the last record on the socket. It says that its sender's RMA has ended.
type finalCounts struct {
	// Written lets the reader wait for the messages that the socket has overtaken.
	Written [transport.Lanes]uint64 `json:"written"`
}

func (e *endpoint) newConn(socket transport.Conn) (*conn, error) {
	c := &conn{
		endpoint: e, socket: socket, id: wire.Random(),
		stopped: make(chan struct{}), failed: make(chan struct{}), left: make(chan struct{}), closing: make(chan struct{}),
	}
	c.markLeft = sync.OnceFunc(func() { close(c.left) })
	for i := range c.lanes {
		c.lanes[i].start(c, i)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.stopped != nil {
		return nil, e.stopped
	}
	e.conns[c.id] = c
	return c, nil
}

func (c *conn) setPeer(at endpointInfo) (err error) {
	e := c.endpoint
	e.mu.Lock()
	defer e.mu.Unlock()
	if c.err != nil {
		return c.err
	}
	c.theirID, c.longest = at.Conn, min(at.Longest, e.nic.Longest)
	c.peer, err = e.usePeer(at.Name)
	return err
}

// greet has the provider connect now, and from the dialling end only. The tcp provider
// loses a socket if it is closed while it accepts one, so no context ends this wait.
func (c *conn) greet() {
	c.endpoint.mu.Lock()
	c.lanes[transport.Express].send(nil, 0, 0)
	c.endpoint.mu.Unlock()
	c.settle(func() bool { return c.lanes[transport.Express].sending == 0 })
}

func (c *conn) awaitGreeting() { c.settle(func() bool { return c.greeted }) }

// settle waits a while for done, which it calls under the endpoint's mu.
func (c *conn) settle(done func() bool) {
	wait.AtMost(peerWait, func() bool {
		c.endpoint.mu.Lock()
		defer c.endpoint.mu.Unlock()
		return c.err != nil || done()
	})
}

func (c *conn) Lane(index int) transport.Stream { return &c.lanes[index] }

func (c *conn) Direct() transport.Direct { return c }

func (c *conn) Process() int { return c.socket.Process() }

func (c *conn) ProcessEnded() { c.socket.ProcessEnded() }

func (c *conn) Left() <-chan struct{} { return c.left }

// fail ends the connection's work, except for what the provider has. The caller holds mu.
func (c *conn) fail(cause error) {
	if c.err != nil {
		return
	}
	c.err, c.stalled = cause, 0
	close(c.failed)
	for _, m := range c.unsent.Clear() {
		m.lane.sendEnded(m.buffer)
	}
	c.failQueued(cause)
	if c.endpoint.exclusive {
		c.endpoint.stop(cause)
	}
}

func (c *conn) abort(cause error) {
	c.endpoint.mu.Lock()
	defer c.endpoint.mu.Unlock()
	c.fail(cause)
}

// failure needs no lock.
func (c *conn) failure() error {
	if wait.IsClosed(c.failed) {
		return c.err
	}
	return nil
}

// Interrupt lets what has been written go on to the peer.
func (c *conn) Interrupt() {
	c.endpoint.mu.Lock()
	defer c.endpoint.mu.Unlock()
	if !c.interrupted {
		c.interrupted = true
		close(c.stopped)
		c.failQueued(net.ErrClosed)
	}
}

// watch waits for the peer's finalCounts, or for the end of its socket.
func (c *conn) watch() {
	last, err := netconn.ReadRecord[finalCounts](transport.Records(c.socket), wire.MaxRecord)
	if err == nil {
		c.markLeft()
		wait.AtMost(peerWait, func() bool { return wait.IsClosed(c.stopped) || wait.IsClosed(c.failed) || c.hasAll(last) })
		c.abort(io.EOF)
		return
	}
	c.awaitLastMessages()
	c.abort(err)
	if c.endpoint.exclusive {
		return // the endpoint's end is the proof
	}
	select {
	case <-time.After(deadPeerGrace):
		c.markLeft()
	case <-c.closing:
	}
}

// awaitLastMessages takes in what a peer sent just before it died, which the end of its
// socket may have overtaken.
func (c *conn) awaitLastMessages() {
	over := func() bool { return wait.IsClosed(c.stopped) || wait.IsClosed(c.failed) }
	wait.AtMost(deliveryTime, over)
	e := c.endpoint
	polls := e.emptyPolls.Load()
	wait.AtMost(peerWait, func() bool {
		e.mu.Lock()
		defer e.mu.Unlock()
		e.wake()
		return over() || e.emptyPolls.Load() > polls+1 // the first may have begun too early
	})
}

func (c *conn) hasAll(last finalCounts) bool {
	for i, written := range last.Written {
		if c.lanes[i].arrived.Load() < written {
			return false
		}
	}
	return true
}

// Leave implements transport.Direct. It stays for the peer's own finalCounts, because the
// provider may need this end to deliver the last messages.
func (c *conn) Leave() error {
	c.leaving.Do(func() {
		c.Interrupt()
		var last finalCounts
		for !wait.AtMost(peerWait, func() bool { return c.isQuiet(&last) }) {
			c.abort(net.ErrClosed)
		}
		if netconn.WriteRecord(transport.Records(c.socket), last) == nil {
			wait.AtMost(peerWait, func() bool { return wait.IsClosed(c.failed) })
		}
		c.abort(net.ErrClosed)
	})
	return nil
}

// isQuiet reports whether the NIC has none of our RMA, and fills in last.
func (c *conn) isQuiet(last *finalCounts) bool {
	c.endpoint.mu.Lock()
	defer c.endpoint.mu.Unlock()
	for i := range c.lanes {
		last.Written[i] = c.lanes[i].written
	}
	return c.accesses == 0
}

func (c *conn) Close() {
	_ = c.Leave() // never fails
	close(c.closing)
	c.socket.Interrupt()
	c.watcher.Wait()
	c.socket.Close()
	c.detach()
}

func (c *conn) detach() {
	e := c.endpoint
	e.mu.Lock()
	c.fail(net.ErrClosed)
	c.detached = true
	delete(e.conns, c.id)
	for i := range c.lanes {
		c.lanes[i].ring = nil // a lost peer may be kept for long
	}
	c.forgetIfDone()
	e.mu.Unlock()
	if e.exclusive {
		<-e.closed
	}
}

// forgetIfDone keeps the peer's address for as long as the provider has a send to it.
func (c *conn) forgetIfDone() {
	if c.detached && c.posted == 0 && c.peer != nil {
		c.endpoint.leavePeer(c.peer)
		c.peer = nil
	}
}
