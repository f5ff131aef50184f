package device

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
)

// Registration is host memory that is pinned and mapped for a device.
type Registration struct{ region region }

// HostRegister pins host memory and maps it for the device. The span needs no
// alignment. The very same bytes may be registered again, on any device; a range
// that overlaps a registration in part is refused with [errs.ErrBusy]. A device
// with RegisterAlignment or PrivateHostMappings in its [Info] takes less.
func (d *Device) HostRegister(span Span) (*Registration, error) {
	registration := &Registration{}
	r := &registration.region
	err := d.borrow(r, span, "registration", func() (err error) {
		if err := d.require(CapHostRegister); err != nil {
			return err
		}
		if r.size == 0 {
			return invalid("the span is empty")
		}
		if r.at.Host == nil || r.kind != HostMemory && !r.registered {
			return invalid("the span is %s memory, which the device reaches already", r.kind)
		}
		if unit := d.info.RegisterAlignment; unit > 0 && uintptr(r.at.Host)%uintptr(unit) != 0 {
			return errs.New(errs.ErrNotSupported, "the device registers only memory that begins at a multiple of %d bytes, unlike %p; align it, or use pinned memory", unit, r.at.Host)
		}
		entry, err := hostRanges.acquire(d, r.at.Host, r.size)
		if err != nil {
			return err
		}
		last := false
		r.life.DeferFoundation(func() error {
			if last {
				return entry.creator.Close()
			}
			return nil
		})
		r.life.Defer(func() (err error) { last, err = hostRanges.release(d, entry); return err })
		r.kind, r.registered = PinnedMemory, true
		r.at.Device, err = d.registrar.HostDevicePointer(r.at.Host)
		return err
	})
	return made(d, "HostRegister", registration, err)
}

// Span returns the memory as the device sees it.
func (r *Registration) Span() Span { return r.region.span() }

// Close unregisters the memory, once the work queued on it has finished.
func (r *Registration) Close() error { return r.region.close() }

// hostRanges counts registrations, because vendors keep them per process and not per device.
var hostRanges rangeTable

type rangeTable struct {
	mu     sync.Mutex
	ranges []*hostRange
	// edges has each backend's in order, for copies: mu is held while the driver waits for the device.
	edges atomic.Pointer[map[string][]uintptr]
}

type hostRange struct {
	backend string
	index   int // of the device that made it
	start   unsafe.Pointer
	size    int
	users   int
	// creator keeps the device that made the registration, since that ends with its context.
	creator lifetime.Handle
}

func (t *rangeTable) acquire(d *Device, start unsafe.Pointer, size int) (*hostRange, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, other := range t.ranges {
		switch {
		case other.backend != d.backend || !overlap(uintptr(start), size, uintptr(other.start), other.size):
		case d.info.PrivateHostMappings && other.index != d.index:
			return nil, errs.New(errs.ErrNotSupported, "the memory is registered on device %d, and the driver maps it for one device only", other.index)
		case other.start == start && other.size == size:
			other.users++
			return other, nil
		default:
			return nil, errs.New(errs.ErrBusy, "%d bytes at %p overlap the %d registered at %p", size, start, other.size, other.start)
		}
	}
	entry := &hostRange{backend: d.backend, index: d.index, start: start, size: size, users: 1}
	if err := d.build(&d.life, &entry.creator, "registration", func() error { return d.registrar.RegisterHost(start, size) }); err != nil {
		return nil, err
	}
	t.ranges = append(t.ranges, entry)
	t.editEdges(entry, func(edges []uintptr, at int, edge uintptr) []uintptr { return slices.Insert(edges, at, edge) })
	return entry, nil
}

func (t *rangeTable) release(d *Device, entry *hostRange) (last bool, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if entry.users == 1 {
		if err := d.registrar.UnregisterHost(entry.start, entry.size); !lifetime.Undone(err) {
			return false, err
		}
		t.ranges = slices.DeleteFunc(t.ranges, func(r *hostRange) bool { return r == entry })
		t.editEdges(entry, func(edges []uintptr, at int, _ uintptr) []uintptr { return slices.Delete(edges, at, at+1) })
	}
	entry.users--
	return entry.users == 0, nil
}

// editEdges publishes a copy in which both of the range's edges are edited. The caller holds mu.
func (t *rangeTable) editEdges(r *hostRange, edit func(edges []uintptr, at int, edge uintptr) []uintptr) {
	all := map[string][]uintptr{}
	if published := t.edges.Load(); published != nil {
		maps.Copy(all, *published)
	}
	edges := slices.Clone(all[r.backend])
	for _, edge := range [...]uintptr{uintptr(r.start), uintptr(r.start) + uintptr(r.size)} {
		at, _ := slices.BinarySearch(edges, edge)
		edges = edit(edges, at, edge)
	}
	all[r.backend] = edges
	t.edges.Store(&all)
}

// sizeToEdge returns how many of the bytes come before a registration begins or ends.
func (t *rangeTable) sizeToEdge(backend string, start uintptr, size int) int {
	if all := t.edges.Load(); all != nil {
		edges := (*all)[backend]
		if next, _ := slices.BinarySearch(edges, start+1); next < len(edges) {
			return int(min(edges[next]-start, uintptr(size)))
		}
	}
	return size
}
