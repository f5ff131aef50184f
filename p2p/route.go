package p2p

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// Path is how bytes reach a peer's memory. On all but Rings, Sockets and Messages it is direct
// (zero-copy): the initiator moves the bytes once, with no buffer between, and the target does no work.
type Path = transport.Path

// The paths.
const (
	// SameProcess copies with the memory of another engine in this process, where it lies.
	SameProcess = transport.SameProcess
	// Mapped copies with shareable host or device memory, mapped from descriptors.
	Mapped = transport.Mapped
	// IPC copies with plain device memory, mapped from the vendor's IPC handle.
	IPC = transport.IPC
	// Attached has the kernel copy with other host memory: cross-memory attach. A transfer
	// of over 64 pieces that average under 4 KiB takes Rings instead, which is faster.
	Attached = transport.Attached
	// RDMA has the NIC read or write memory that is registered at both ends.
	RDMA = transport.RDMA
	// Messages passes frames through libfabric.
	Messages = transport.Messages
	// Rings passes frames through shared memory.
	Rings = transport.Rings
	// Sockets passes frames through TCP.
	Sockets = transport.Sockets
)

var directPaths = []Path{SameProcess, Mapped, IPC, Attached, RDMA}

// Route says how transfers go between one region and one key, and why.
type Route struct {
	Transport Transport
	Path      Path
	Reason    string
}

func (r Route) String() string { return fmt.Sprintf("%s, %s: %s", r.Transport, r.Path, r.Reason) }

// Route connects, maps what can be mapped, and says which path pieces between local and
// remote take. A transfer goes directly only if all its pieces can.
func (p *Peer) Route(ctx context.Context, local *Region, remote Key) (Route, error) {
	if err := cmp.Or(p.engine.checkRegion(local), remote.check(p, false, 0, 0)); err != nil {
		return Route{}, p.wrap("Route", err)
	}
	l, err := p.connection(ctx)
	if err != nil {
		return Route{}, p.wrap("Route", err)
	}
	if l.direct == nil {
		return Route{l.transport, l.framePath(), l.reason}, nil
	}
	p.work.Retain() // so that its silence is noticed
	defer p.work.Release()
	found, err := l.importKey(remote.key.ID).route(ctx, local.span)
	if err == nil {
		found.Route, err = l.registered(found, local)
	}
	return found.Route, p.wrap("Route", err)
}

// route is a Route for all local memory of one kind.
type route struct {
	Route
	kind    localKind
	remote  transport.RemoteMemory // nil unless the path is direct
	scatter *wire.Scatter
}

type localKind struct {
	device *device.Device
	onCPU  bool
}

func kindOf(local device.Span) localKind { return localKind{local.Device(), transport.OnCPU(local)} }

// keyImport is a key of the peer's that we have asked to use directly.
type keyImport struct {
	link  *link
	key   uint64
	began time.Time
	ready chan struct{}
	// Once it is ready, one of these three is set.
	importedKey transport.ImportedKey
	whyNot      string
	err         error
	scatter     *wire.Scatter // of importedKey

	routes []route // under the link's importsMu
}

// knownRoute is the fast way to a route that has been found before.
func (l *link) knownRoute(key uint64, local device.Span) (*route, bool) {
	l.importsMu.RLock()
	defer l.importsMu.RUnlock()
	if b := l.imports[key]; b != nil {
		for i := range b.routes {
			if b.routes[i].kind == kindOf(local) {
				return &b.routes[i], true
			}
		}
	}
	return nil, false
}

func (l *link) newImport(key uint64) *keyImport {
	return &keyImport{link: l, key: key, began: time.Now(), ready: make(chan struct{})}
}

// importKey asks for the key, unless that has been done.
func (l *link) importKey(key uint64) *keyImport {
	l.importsMu.Lock()
	b, asked := l.imports[key]
	if !asked {
		b = l.newImport(key)
		l.imports[key] = b
	}
	l.importsMu.Unlock()
	if !asked {
		l.request(wire.Frame{Kind: wire.Borrow, Word: key}, b)
	}
	return b
}

func (b *keyImport) takeOffer(note []byte) error {
	offer, err := wire.ParseJSON[wire.Offer](note)
	if err == nil && offer.Memory != nil {
		err = b.link.direct.ImportMemory(offer.Memory)
	}
	b.whyNot = offer.WhyNot
	if err == nil && offer.Scattered != nil {
		offer.Key = offer.Scattered.Around
		b.scatter, err = wire.ParseScatter(offer.Scattered.Ranges)
	}
	if err == nil && offer.Key != nil {
		b.importedKey, err = b.link.direct.ImportKey(offer.Key)
	}
	return err
}

// answered forgets a key that was not exported, since no recall will.
func (b *keyImport) answered(err error) {
	b.err = err
	if b.importedKey == nil {
		b.link.forget(b.key)
	}
	close(b.ready)
}

func (l *link) forget(key uint64) (b *keyImport) {
	l.importsMu.Lock()
	defer l.importsMu.Unlock()
	b = l.imports[key]
	delete(l.imports, key)
	return b
}

func (b *keyImport) route(ctx context.Context, local device.Span) (route, error) {
	l := b.link
	if known, ok := l.knownRoute(b.key, local); ok {
		return *known, nil
	}
	select {
	case <-b.ready:
	case <-ctx.Done():
		return route{}, context.Cause(ctx)
	}
	if b.err != nil {
		return route{}, b.err
	}
	found := route{Route: Route{l.transport, l.framePath(), b.whyNot}, kind: kindOf(local), scatter: b.scatter}
	if b.importedKey != nil {
		if err := b.seekAdmission(ctx, local); err != nil {
			return route{}, err
		}
		found.remote, found.Path, found.Reason = b.importedKey.Open(local)
	}
	l.importsMu.Lock()
	defer l.importsMu.Unlock()
	b.routes = append(b.routes, found)
	return found, nil
}

// releaseImport answers a Recall, once the key is out of use here.
func (l *link) releaseImport(key uint64, reply *frame) {
	var imported transport.ImportedKey
	if b := l.forget(key); b != nil {
		imported = b.importedKey
	}
	l.replyAfter(reply, func() error {
		if imported != nil {
			imported.Close()
		}
		return nil
	})
}

// unmap answers an Unmap.
func (l *link) unmap(memory uint64, reply *frame) {
	l.replyAfter(reply, func() error {
		if l.direct == nil {
			return nil
		}
		return l.direct.Unmap(memory)
	})
}

// replyAfter keeps work that waits for a copy off the lane's reader.
func (l *link) replyAfter(reply *frame, work func() error) {
	l.engine.spawn(func() {
		reply.refuse(work())
		l.express().push(reply)
		l.express().flush()
	})
}
