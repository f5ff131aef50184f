//go:build cgo && ofi

package ofi

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"sync"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/p2p/internal/ofi/libfabric"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// uses are the registrations that a region may have, each good for this end's own RMA.
// A key that is read-only never comes with one that is writable.
var uses = [...]libfabric.Use{libfabric.Writable, libfabric.Readable, libfabric.Local}

// export is a region. It is registered at its first use, since that pins its pages.
type export struct {
	transport *provider
	id        uint64
	span      device.Span
	temporary bool
}

// Export implements transport.Exporter. The first region on a GPU says which NIC is near.
func (t *provider) Export(id uint64, span device.Span) transport.Export {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.preference.Near.IsZero() {
		t.preference.Near = span.Device().Info().BusID
	}
	return &export{transport: t, id: id, span: span}
}

// Temporary implements transport.Direct.
func (c *conn) Temporary(span device.Span) transport.Export {
	return &export{transport: c.endpoint.transport, span: span, temporary: true}
}

// Close is called when no operation of either end uses the region.
func (x *export) Close() error {
	return lifetime.CloseEach(x.transport.listEndpoints(), func(e *endpoint) error { return e.registry.drop(x) })
}

// registry is an endpoint's registrations of regions.
type registry struct {
	nic    *libfabric.Endpoint
	logger *slog.Logger

	changing sync.Mutex // held over calls of the library, which may take seconds
	closed   bool

	mu      sync.RWMutex
	entries map[entryName]entry
}

type entryName struct {
	export *export
	use    libfabric.Use
}

// entry is a registration, or the refusal of one.
type entry struct {
	*libfabric.Registration
	dmabuf *device.DMABuf
	whyNot error
}

func (r *registry) find(x *export, use libfabric.Use) (found entry, ok bool) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	found, ok = r.entries[entryName{x, use}]
	return found, ok
}

// localUse is the least that this end's own RMA needs. A flush reads device memory as a peer
// would, under a key that no peer is told.
func (x *export) localUse() libfabric.Use {
	if transport.OnCPU(x.span) {
		return libfabric.Local
	}
	return libfabric.Readable
}

// findLocal returns any registration that is good for localUse, or else the refusal of that.
func (r *registry) findLocal(x *export) (found entry, ok bool) {
	for _, use := range uses {
		found, ok = r.find(x, use)
		if ok && found.whyNot == nil || use == x.localUse() {
			break
		}
	}
	return found, ok
}

// obtain registers the region, unless that has been tried.
func (r *registry) obtain(x *export, use libfabric.Use) entry {
	if found, ok := r.find(x, use); ok {
		return found
	}
	r.changing.Lock()
	defer r.changing.Unlock()
	if found, ok := r.find(x, use); ok {
		return found
	}
	if r.closed {
		return entry{whyNot: net.ErrClosed}
	}
	made := r.register(x.span, use)
	if made.whyNot != nil && !x.temporary {
		r.logger.Warn("a region goes through host memory, and not by RDMA", "bytes", x.span.Len(), "reason", made.whyNot)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.entries[entryName{x, use}] = made
	return made
}

func (r *registry) register(span device.Span, use libfabric.Use) (made entry) {
	switch {
	case span.Kind() == device.ManagedMemory:
		made.whyNot = errors.New("managed memory cannot be pinned for a NIC")
	case transport.OnCPU(span):
		made.Registration, made.whyNot = r.nic.Register(uintptr(span.UnsafePointer()), span.Len(), use)
	default:
		made.whyNot = r.nic.TakesDMABufs()
		if made.whyNot == nil {
			made.dmabuf, made.whyNot = span.Device().ExportDMABuf(span)
		}
		if made.whyNot != nil {
			break
		}
		made.Registration, made.whyNot = r.nic.RegisterDMABuf(span, made.dmabuf, use)
		if made.whyNot != nil {
			made = entry{whyNot: errors.Join(made.whyNot, made.dmabuf.Close())}
		}
	}
	return made
}

func (e entry) close() error {
	if e.Registration != nil {
		if err := e.Close(); err != nil {
			return err
		}
	}
	if e.dmabuf != nil {
		return e.dmabuf.Close()
	}
	return nil
}

func (r *registry) drop(x *export) error {
	r.changing.Lock()
	defer r.changing.Unlock()
	for _, use := range uses {
		found, _ := r.find(x, use)
		if err := found.close(); err != nil {
			return fmt.Errorf("cannot deregister the memory: %w", err)
		}
		r.mu.Lock()
		delete(r.entries, entryName{x, use})
		r.mu.Unlock()
	}
	return nil
}

// closeWith closes the endpoint, with these registrations and its own.
func (r *registry) closeWith(others []*libfabric.Registration) error {
	r.changing.Lock()
	defer r.changing.Unlock()
	r.closed = true
	open := slices.Clone(others)
	for _, found := range r.entries {
		if found.Registration != nil {
			open = append(open, found.Registration)
		}
	}
	failures := []error{r.nic.Close(open)}
	for _, found := range r.entries {
		failures = append(failures, found.close())
	}
	return errors.Join(failures...)
}

// Known implements transport.Poster.
func (c *conn) Known(memory transport.Export) (transport.Local, bool) {
	found, ok := c.endpoint.registry.findLocal(memory.(*export))
	return found.local(), ok
}

// Register implements transport.Poster.
func (c *conn) Register(memory transport.Export) transport.Local {
	if local, ok := c.Known(memory); ok {
		return local
	}
	x := memory.(*export)
	return c.endpoint.registry.obtain(x, x.localUse()).local()
}

func (e entry) local() transport.Local {
	if e.Registration == nil {
		return transport.Local{WhyNot: e.whyNot}
	}
	return transport.Local{Address: e.Address, Descriptor: e.Descriptor, Shortest: e.Shortest, OnDevice: e.dmabuf != nil, Remote: e.Remote, Key: e.Key}
}
