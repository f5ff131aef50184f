//go:build cgo && ofi

package ofi

import (
	"fmt"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/ofi/libfabric"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// keyOffer is what a peer's NIC needs to reach the memory behind a key, or why it cannot.
type keyOffer struct {
	Address  uint64 `json:"address,omitempty"`
	Key      uint64 `json:"key,omitempty"`
	Size     int    `json:"size,omitempty"`
	Writable bool   `json:"writable,omitempty"`
	// OnHost says that writes need no flush. An engine that does not say so may have device memory there.
	OnHost bool   `json:"on_host,omitempty"`
	WhyNot string `json:"why_not,omitempty"`
}

// exportedKey cannot be revoked by its owner alone: an access that the NIC refuses would break
// the connection. The holder checks its importedKey before it posts, and answers the recall
// once its accesses have completed.
type exportedKey struct {
	idle  bool
	close func()
}

func (exportedKey) Revoke() {}

func (l exportedKey) Idle() bool { return l.idle }

func (l exportedKey) Close() {
	if l.close != nil {
		l.close()
	}
}

// ExportMemory implements transport.Direct. It offers nothing: each key comes with its own address.
func (c *conn) ExportMemory(memory transport.Export) (transport.ExportedKey, []byte, error) {
	x := memory.(*export)
	c.shared.Store(x.id, x)
	return exportedKey{idle: true, close: func() { c.shared.Delete(x.id) }}, nil, nil
}

// ExportKey implements transport.Direct.
func (c *conn) ExportKey(terms transport.Terms) (transport.ExportedKey, []byte, error) {
	x, ok := c.shared.Load(terms.Memory)
	if !ok {
		return nil, nil, transport.ErrStale
	}
	return c.exportKey(x.(*export), terms)
}

// ExportTemporary implements transport.Direct.
func (c *conn) ExportTemporary(key uint64, memory transport.Export) (transport.ExportedKey, []byte, error) {
	x := memory.(*export)
	return c.exportKey(x, transport.Terms{Key: key, Size: x.span.Len()})
}

// exportKey makes an offer of a refusal too, so that the peer asks only once.
func (c *conn) exportKey(x *export, terms transport.Terms) (transport.ExportedKey, []byte, error) {
	use, found := libfabric.Readable, entry{whyNot: fmt.Errorf("its owner forbids the path %q", transport.RDMA)}
	if terms.Writable {
		use = libfabric.Writable
	}
	if !c.endpoint.transport.options.NoRemoteAccess {
		found = c.endpoint.registry.obtain(x, use)
	}
	return exportedKey{idle: found.Registration == nil}, wire.JSON(found.offer(terms)), nil
}

func (e entry) offer(terms transport.Terms) keyOffer {
	if e.Registration == nil {
		return keyOffer{WhyNot: e.whyNot.Error()}
	}
	return keyOffer{Address: e.Remote + uint64(terms.Offset), Key: e.Key, Size: terms.Size, Writable: terms.Writable, OnHost: e.dmabuf == nil}
}

// ImportMemory implements transport.Direct.
func (*conn) ImportMemory([]byte) error { return wire.Malformed("memory is offered without a key") }

// Unmap implements transport.Direct. Nothing was mapped.
func (*conn) Unmap(uint64) error { return nil }

// ImportKey implements transport.Direct.
func (c *conn) ImportKey(encoded []byte) (transport.ImportedKey, error) {
	offer, err := wire.ParseJSON[keyOffer](encoded)
	if err == nil && offer.Size < 0 {
		err = wire.Malformed("a key is offered for %d bytes", offer.Size)
	}
	if err != nil {
		return nil, err
	}
	return &importedKey{keyOffer: offer, nic: c.endpoint.nic}, nil
}

// importedKey is its own transport.RemoteMemory.
type importedKey struct {
	keyOffer
	nic   *libfabric.Endpoint
	holds lifetime.Holds
}

func (l *importedKey) Open(device.Span) (transport.RemoteMemory, transport.Path, string) {
	if l.WhyNot != "" {
		return nil, transport.Messages, "at the peer, " + l.WhyNot
	}
	return l, transport.RDMA, fmt.Sprintf("the memory is registered at both ends, here with %v", l.nic.Offer)
}

// Close needs no limit: accesses complete, or their endpoint is closed.
func (l *importedKey) Close() { l.holds.Drain(transport.ErrStale) }

func (l *importedKey) Enter(write bool, end int) error {
	if err := transport.Check(l.Size, l.Writable, write, 0, uint64(end)); err != nil {
		return err
	}
	return l.holds.Hold()
}

func (l *importedKey) Leave() {
	wait.Synchronize()
	l.holds.Release()
}

func (*importedKey) Span() device.Span { return device.Span{} }
