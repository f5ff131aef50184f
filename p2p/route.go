package p2p

import (
	"cmp"
	"context"
	"fmt"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// Path is how bytes reach a peer's memory. On all but Rings, Sockets and Messages it is direct:
// the initiator copies, and the target does no work.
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
		return Route{l.transport, Sockets, l.reason}, nil
	}
	p.work.Retain() // so that its silence is noticed
	defer p.work.Release()
	found, err := l.borrow(remote.key.ID).route(ctx, local.span)
	if err == nil {
		found.Route, err = l.registered(found, local)
	}
	return found.Route, p.wrap("Route", err)
}

// route is a Route for all local memory of one sort.
type route struct {
	Route
	sort   localSort
	window transport.Window // nil unless the path is direct
}

type localSort struct {
	device *device.Device
	onCPU  bool
}

func sortOf(local device.Span) localSort { return localSort{local.Device(), transport.OnCPU(local)} }

// borrowed is a key of the peer's that we have asked to use directly.
type borrowed struct {
	link  *link
	key   uint64
	ready chan struct{}
	// Once it is ready, one of these three is set.
	lease  transport.Lease
	whyNot string
	err    error

	routes []route // under the link's borrowing
}

// knownRoute is the fast way to a route that has been found before.
func (l *link) knownRoute(key uint64, local device.Span) (*route, bool) {
	l.borrowing.RLock()
	defer l.borrowing.RUnlock()
	if b := l.borrowed[key]; b != nil {
		for i := range b.routes {
			if b.routes[i].sort == sortOf(local) {
				return &b.routes[i], true
			}
		}
	}
	return nil, false
}

// borrow asks for the key, unless that has been done.
func (l *link) borrow(key uint64) *borrowed {
	l.borrowing.Lock()
	b, asked := l.borrowed[key]
	if !asked {
		b = &borrowed{link: l, key: key, ready: make(chan struct{})}
		l.borrowed[key] = b
	}
	l.borrowing.Unlock()
	if !asked {
		l.request(wire.Frame{Kind: wire.Borrow, Word: key}, b)
	}
	return b
}

func (b *borrowed) takeOffer(note []byte) error {
	offer, err := wire.ParseJSON[wire.Offer](note)
	if err == nil && offer.Memory != nil {
		err = b.link.direct.TakeMemory(offer.Memory)
	}
	if b.whyNot = offer.WhyNot; err == nil && offer.Key != nil {
		b.lease, err = b.link.direct.TakeKey(offer.Key)
	}
	return err
}

// answered forgets a key that was not lent, since no recall will.
func (b *borrowed) answered(err error) {
	if b.err = err; b.lease == nil {
		b.link.forget(b.key)
	}
	close(b.ready)
}

func (l *link) forget(key uint64) (b *borrowed) {
	l.borrowing.Lock()
	defer l.borrowing.Unlock()
	b = l.borrowed[key]
	delete(l.borrowed, key)
	return b
}

func (b *borrowed) route(ctx context.Context, local device.Span) (route, error) {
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
	found := route{Route: Route{l.transport, l.framePath(), b.whyNot}, sort: sortOf(local)}
	if b.lease != nil {
		found.window, found.Path, found.Reason = b.lease.Open(local)
	}
	l.borrowing.Lock()
	defer l.borrowing.Unlock()
	b.routes = append(b.routes, found)
	return found, nil
}

// giveBack answers a Recall, once the key is out of use here.
func (l *link) giveBack(key uint64, reply *frame) {
	var lease transport.Lease
	if b := l.forget(key); b != nil {
		lease = b.lease
	}
	l.replyAfter(reply, func() error {
		if lease != nil {
			lease.Close()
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
