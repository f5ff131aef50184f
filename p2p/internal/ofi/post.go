//go:build cgo && ofi

package ofi

import (
	"cmp"
	"errors"
	"net"

	"github.com/halyard/halyard/p2p/internal/ofi/libfabric"
	"github.com/halyard/halyard/p2p/internal/transport"
)

const (
	// One connection has at most this part of the endpoint's operations, so that a stalled
	// peer does not take the room of the others.
	fairShare = 8

	// These bound one connection's RMA, so that its messages do not wait long behind it.
	longestAccess   = 1 << 20
	maxAccesses     = 128
	maxAccessesSize = 4 << 20
)

// message is a buffer that is ready to be sent.
type message struct {
	lane   *lane
	buffer buffer
	size   int
}

// Longest implements transport.Poster.
func (c *conn) Longest() int { return min(c.longest, longestAccess) }

// Post implements transport.Poster.
func (c *conn) Post(flight *transport.Flight) error {
	c.endpoint.mu.Lock()
	defer c.endpoint.mu.Unlock()
	if c.err != nil || c.interrupted {
		return cmp.Or(c.err, net.ErrClosed)
	}
	flight.Progress = transport.Progress{}
	c.flights.Push(flight)
	c.pump()
	c.endpoint.nudge()
	return nil
}

// pump posts what the connection has queued, messages first. Like everything else from
// here on, it needs the endpoint's mu.
func (c *conn) pump() {
	for c.unsent.Len() > 0 {
		m := c.unsent.Items()[0]
		send := libfabric.Operation{Verb: libfabric.Send, Local: m.buffer.address(), Descriptor: m.buffer.descriptor, Len: m.size}
		if !c.post(&send, operation{lane: m.lane, buffer: m.buffer}) {
			return
		}
		c.unsent.Pop()
	}
	for c.flights.Len() > 0 && c.accesses < maxAccesses && c.accessesSize < maxAccessesSize {
		flight := c.flights.Items()[0]
		a := &flight.Accesses[flight.Posted]
		remote := a.Remote.(*lease)
		access := libfabric.Operation{
			Verb: libfabric.Read, Local: a.Local.Address + uintptr(a.LocalOffset), Descriptor: a.Local.Descriptor, Len: a.Len,
			Remote: remote.Address + uint64(a.RemoteOffset), Key: remote.Key,
		}
		if flight.Write {
			access.Verb = libfabric.Write
		}
		if !c.post(&access, operation{flight: flight, size: a.Len}) {
			return
		}
		c.accesses, c.accessesSize = c.accesses+1, c.accessesSize+a.Len
		if flight.Posted++; flight.Posted == len(flight.Accesses) {
			c.flights.Pop()
		}
	}
}

// post reports whether the provider took the operation.
func (c *conn) post(what *libfabric.Operation, then operation) bool {
	e, err := c.endpoint, libfabric.ErrTryAgain
	if c.posted >= max(e.nic.Transmits/fairShare, 1) {
		return false // until one of its own completes
	}
	last := len(e.free) - 1
	if what.Peer = c.peer.address; last >= 0 {
		err = e.nic.Post(e.free[last], what)
	}
	switch {
	case err == nil:
		then.conn = c
		e.operations[e.free[last]], e.free = then, e.free[:last]
		c.posted++
	case errors.Is(err, libfabric.ErrTryAgain):
		c.pumpLater()
	default:
		c.fail(err)
	}
	return err == nil
}

func (c *conn) pumpLater() {
	if !c.blocked {
		c.blocked = true
		c.endpoint.blocked.Push(c)
	}
}

// transmitted ends a send or an access.
func (e *endpoint) transmitted(number int, err error) {
	o := e.operations[number]
	c := o.conn
	if c == nil {
		return
	}
	e.operations[number], e.free = operation{}, append(e.free, number)
	if c.posted, c.moved = c.posted-1, true; err != nil {
		c.fail(err)
	}
	if flight := o.flight; flight != nil {
		c.accesses, c.accessesSize = c.accesses-1, c.accessesSize-o.size
		flight.Ended, flight.Err = flight.Ended+1, cmp.Or(flight.Err, err)
		e.landIfEnded(flight)
	} else {
		o.lane.sendEnded(o.buffer)
	}
	if c.flights.Len() > 0 || c.unsent.Len() > 0 {
		c.pumpLater()
	}
	c.forgetIfDone()
}

// landIfEnded needs a flight that has no error while it is queued.
func (e *endpoint) landIfEnded(flight *transport.Flight) {
	if flight.Ended == flight.Posted && (flight.Posted == len(flight.Accesses) || flight.Err != nil) {
		e.landed = append(e.landed, flight)
	}
}

// ground fails the flights that are not wholly posted.
func (c *conn) ground(cause error) {
	for _, flight := range c.flights.Clear() {
		flight.Err = cause
		c.endpoint.landIfEnded(flight)
	}
	c.endpoint.nudge()
}

// waitsForPeer reports whether something is held up until the peer or its NIC acts.
func (c *conn) waitsForPeer() bool {
	return c.posted > 0 || c.unsent.Len() > 0 || c.flights.Len() > 0 || c.lanes[transport.Express].credit() == 0 || c.lanes[transport.Bulk].credit() == 0
}
