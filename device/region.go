package device

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/lifetime"
)

// region is memory that spans can point into: a buffer, a registration or a mapping.
type region struct {
	life    lifetime.Handle
	invalid error // set only in the owner of an invalid span
	device  *Device
	kind    MemoryKind
	at      driver.Pointer
	size    int
	// registered marks pinned memory that the device did not allocate.
	registered bool
	// multicast marks addresses that can only be written to.
	multicast bool
	// deviceOnly marks memory that cannot be copied to or from the host.
	deviceOnly bool

	graphs    atomic.Int32 // that use it
	latestUse atomic.Pointer[use]
	usesMu    sync.Mutex
	uses      []*use
}

// use is the last work on one stream that touches a region.
type use struct {
	stream *Stream
	// plainTo is the stream too, if the region is ordinary memory of its device.
	plainTo *Stream
	work    uint64 // under the stream's queue
}

// build makes the region a child of parent; steps gives it its address and size.
func (r *region) build(d *Device, parent *lifetime.Handle, noun string, kind MemoryKind, steps func() error) error {
	r.device, r.kind = d, kind
	r.life.Settle = r.settle
	return d.build(parent, &r.life, noun, steps)
}

func (r *region) span() Span { return Span{owner: r, at: r.at, size: r.size} }

func (r *region) close() error { return r.device.wrap("Close", r.life.Close()) }

// useBy returns where the stream notes its work on the region. The caller holds the
// stream's queue. If it then finds the region open, a Close will see what it notes:
// so queueing needs no hold on the region.
func (r *region) useBy(s *Stream) *use {
	if u := r.latestUse.Load(); u != nil && u.stream == s {
		return u
	}
	return r.findUse(s)
}

func (r *region) findUse(s *Stream) *use {
	r.usesMu.Lock()
	defer r.usesMu.Unlock()
	i := slices.IndexFunc(r.uses, func(u *use) bool { return u.stream == s })
	if i < 0 {
		r.uses = slices.DeleteFunc(r.uses, func(u *use) bool { return u.stream.drained.Load() })
		r.uses, i = append(r.uses, &use{stream: s}), len(r.uses)
		if r.device == s.device && r.at.Device != 0 && !r.multicast && !r.registered && !r.deviceOnly {
			r.uses[i].plainTo = s
		}
	}
	r.latestUse.Store(r.uses[i])
	return r.uses[i]
}

func (r *region) settle(ctx context.Context) error {
	if err := r.device.AwaitGraphs(ctx, func() bool { return r.graphs.Load() == 0 }); err != nil {
		return err
	}
	r.usesMu.Lock()
	uses := slices.Clone(r.uses)
	r.usesMu.Unlock()
	for _, u := range uses {
		if err := u.stream.awaitFinished(ctx, func() uint64 { return u.work }); err != nil {
			return err
		}
	}
	return nil
}

// pointerAt says which sides can use an address in memory of that kind.
func (d *Device) pointerAt(address driver.Address, kind MemoryKind) (p driver.Pointer) {
	if kind != HostMemory {
		p.Device = address
	}
	if d.info.HostAccessible || kind != DeviceMemory && kind != ShareableMemory {
		p.Host = unsafe.Add(nil, address)
	}
	return p
}
