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
	lane   *messageStream
	buffer buffer
	size   int
}

// Longest implements transport.Poster.
func (c *conn) Longest() int { return min(c.longest, longestAccess) }

// Post implements transport.Poster.
func (c *conn) Post(rma *transport.RMABatch) error {
	c.endpoint.mu.Lock()
	defer c.endpoint.mu.Unlock()
	if c.err != nil || c.interrupted {
		return cmp.Or(c.err, net.ErrClosed)
	}
	rma.Progress = transport.Progress{}
	c.batches.Push(rma)
	c.pump()
	c.endpoint.wake()
	return nil
}

// pump posts what the connection has queued, messages first. Like everything else from
// here on, it needs the endpoint's mu.
func (c *conn) pump() {
	for c.unsent.Len() > 0 {
		m := c.unsent.Items()[0]
		send := libfabric.Operation{Verb: libfabric.Send, Local: m.buffer.address(), Descriptor: m.buffer.descriptor, Len: m.size, Peer: c.peer.address}
		if !c.post(&send, operation{lane: m.lane, buffer: m.buffer}) {
			return
		}
		c.unsent.Pop()
		m.lane.posted.Add(1)
	}
	for c.batches.Len() > 0 && c.accesses < maxAccesses && c.accessesSize < maxAccessesSize {
		rma := c.batches.Items()[0]
		access, err := c.nextAccess(rma)
		if err != nil {
			c.fail(err)
			return
		}
		if !c.post(&access, operation{rma: rma, size: access.Len}) {
			return
		}
		c.accesses, c.accessesSize = c.accesses+1, c.accessesSize+access.Len
		rma.Posted++
		if rma.Posted == len(rma.Accesses) {
			c.batches.Pop()
		}
	}
}

func (c *conn) nextAccess(rma *transport.RMABatch) (libfabric.Operation, error) {
	a := &rma.Accesses[rma.Posted]
	if rma.Flushing {
		return c.flushOf(rma.Write, a)
	}
	remote := a.Remote.(*importedKey)
	access := libfabric.Operation{
		Verb: libfabric.Read, Local: a.Local.Address + uintptr(a.LocalOffset), Descriptor: a.Local.Descriptor, Len: a.Len,
		Peer: c.peer.address, Remote: remote.Address + uint64(a.RemoteOffset), Key: remote.Key,
	}
	if rma.Write {
		access.Verb = libfabric.Write
	}
	return access, nil
}

// post reports whether the provider took the operation.
func (c *conn) post(what *libfabric.Operation, then operation) bool {
	e, err := c.endpoint, libfabric.ErrTryAgain
	if c.posted >= max(e.nic.Transmits/fairShare, 1) {
		return false // until one of its own completes
	}
	last := len(e.free) - 1
	if last >= 0 {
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
	c.posted--
	c.moved = true
	if err != nil {
		c.fail(err)
	}
	if rma := o.rma; rma != nil {
		c.accesses, c.accessesSize = c.accesses-1, c.accessesSize-o.size
		rma.Ended, rma.Err = rma.Ended+1, cmp.Or(rma.Err, err)
		c.completeIfEnded(rma)
	} else {
		o.lane.sendEnded(o.buffer)
	}
	if c.batches.Len() > 0 || c.unsent.Len() > 0 {
		c.pumpLater()
	}
	c.forgetIfDone()
}

// completeIfEnded needs a batch that has no error while it is queued.
func (c *conn) completeIfEnded(rma *transport.RMABatch) {
	if rma.Ended < rma.Posted || rma.Posted < len(rma.Accesses) && rma.Err == nil {
		return
	}
	if rma.Err != nil || rma.Flushing || !c.queueFlushes(rma) {
		c.endpoint.completed = append(c.endpoint.completed, rma)
	}
}

// failQueued fails the batches that are not wholly posted.
func (c *conn) failQueued(cause error) {
	for _, rma := range c.batches.Clear() {
		rma.Err = cause
		c.completeIfEnded(rma)
	}
	c.endpoint.wake()
}

// waitsForPeer reports whether something is held up until the peer or its NIC acts.
func (c *conn) waitsForPeer() bool {
	return c.posted > 0 || c.unsent.Len() > 0 || c.batches.Len() > 0 || c.lanes[transport.Express].credit() == 0 || c.lanes[transport.Bulk].credit() == 0
}
