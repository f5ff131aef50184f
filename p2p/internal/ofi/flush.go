//go:build cgo && ofi

package ofi

import (
	"cmp"
	"net"
	"slices"

	"github.com/halyard/halyard/p2p/internal/ofi/libfabric"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// A completion does not order a NIC's writes to a GPU with what that GPU does next; see
// fi_cq(3) on memory domains. A read by the same NIC does, since on PCIe it cannot pass them.
// So a batch ends with a flush: a read of one byte of each device memory that it has written.
// That calls no GPU driver, which might wait for a stream that waits for this batch.

// openFlushTarget registers the byte of host memory that all flushes are read into.
func (e *endpoint) openFlushTarget() error {
	b, err := e.buffers.get()
	if err == nil {
		e.flushTarget, err = e.nic.Register(b.address(), 1, libfabric.Local)
	}
	return err
}

// queueFlushes follows the completion of a batch's data, and reports whether the batch goes on.
func (c *conn) queueFlushes(rma *transport.RMABatch) bool {
	rma.Flushing = true
	for _, a := range slices.Backward(rma.Accesses) {
		sameMemory := func(b transport.Access) bool {
			return rma.Write && a.Remote == b.Remote || !rma.Write && a.Local.Key == b.Local.Key
		}
		if writesDevice(rma.Write, a) && !slices.ContainsFunc(rma.Accesses[rma.Posted:], sameMemory) {
			rma.Accesses = append(rma.Accesses, a)
		}
	}
	switch {
	case rma.Posted == len(rma.Accesses):
		return false
	case c.err != nil || c.interrupted:
		rma.Err = cmp.Or(c.err, net.ErrClosed)
		return false
	default:
		c.batches.Push(rma)
		return true
	}
}

func writesDevice(write bool, a transport.Access) bool {
	if write {
		return !a.Remote.(*importedKey).OnHost
	}
	return a.Local.OnDevice
}

// flushOf returns the read of the last byte that the access has written. After a read that
// byte is ours, so the endpoint reads from itself.
func (c *conn) flushOf(write bool, a *transport.Access) (read libfabric.Operation, err error) {
	e := c.endpoint
	read = libfabric.Operation{Verb: libfabric.Read, Local: e.flushTarget.Address, Descriptor: e.flushTarget.Descriptor, Len: 1}
	if write {
		remote := a.Remote.(*importedKey)
		read.Peer = c.peer.address
		read.Remote, read.Key = remote.Address+uint64(a.RemoteOffset+a.Len-1), remote.Key
		return read, nil
	}
	if e.self == nil {
		e.self, err = e.usePeer(e.nic.Name)
		if err != nil {
			return read, err
		}
	}
	read.Peer = e.self.address
	read.Remote, read.Key = a.Local.Remote+uint64(a.LocalOffset+a.Len-1), a.Local.Key
	return read, nil
}
