package host

import (
	"context"
	"math/rand/v2"
	"slices"
	"unsafe"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/symmem"
)

type window struct {
	life lifetime.Handle
	comm *comm
	// id is the same on all ranks, and looks random.
	id    uint64
	start uintptr
	size  int
	peers []unsafe.Pointer
}

// windowSet is the windows that are open here, oldest first. It is replaced, never
// changed. Ranks close windows when they like, so the direct route is taken only if
// all fingerprints agree; then an index means the same to all.
type windowSet struct {
	windows     []*window
	fingerprint uint64
}

// place is 1 + a window's index above an offset into it, or 0 for a buffer that is not used.
type place uint64

const offsetBits = 44

func (c *comm) WindowRegister(ctx context.Context, span device.Span, _ driver.WindowOptions) (driver.Window, error) {
	memory, err := symmem.Register(ctx, c.config.Group, c.config.Device, span, c.memoryOptions())
	if err != nil {
		return nil, err
	}
	w := &window{comm: c, start: uintptr(span.UnsafePointer()), size: span.Len(), peers: bases(memory)}
	w.peers[c.rank] = span.UnsafePointer() // one mapping less to fill the TLB with
	w.life.Init("window", c.config.Device.Options().CloseTimeout)
	w.life.Settle = w.withdraw
	w.life.Defer(memory.Close)
	c.changeWindows(func(windows []*window) []*window {
		c.windowIDs++
		w.id = rand.NewPCG(c.windowIDs, 0).Uint64()
		return append(windows, w)
	})
	return w, nil
}

func (c *comm) changeWindows(change func([]*window) []*window) {
	c.windowsMu.Lock()
	defer c.windowsMu.Unlock()
	set := &windowSet{windows: change(slices.Clone(c.windows.Load().windows))}
	for _, w := range set.windows {
		set.fingerprint += w.id
	}
	c.windows.Store(set)
}

// withdraw hides the window from calls to come, and waits for one that has seen it.
func (w *window) withdraw(ctx context.Context) error {
	w.comm.changeWindows(func(windows []*window) []*window {
		return slices.DeleteFunc(windows, func(other *window) bool { return other == w })
	})
	return wait.Poll(ctx, func() (bool, error) {
		set := w.comm.inUse.Load()
		return set == nil || !slices.Contains(set.windows, w), nil
	})
}

// Drain has more to wait for only after a failure: a call that ends well ends with
// a round in which every rank has said that it is done.
func (w *window) Drain(ctx context.Context) error {
	c := w.comm
	if err := c.queue.Turns.AwaitIdle(ctx); err != nil || c.Err() == nil {
		return err
	}
	c.wakeAll() // a rank that enters a call from now on sees the failure before it writes
	return wait.Poll(ctx, func() (bool, error) {
		for peer := range c.ranks {
			if inCall := c.area(peer).progress.Load()%2 == 1; inCall && c.control.MayWrite(peer) {
				return false, nil
			}
		}
		return true, nil
	})
}

func (w *window) Close() error { return w.life.Close() }

// placesOf says where the buffers that other ranks would touch lie, if all are in
// windows. Those windows then stay mapped until the call ends.
func (c *comm) placesOf(call *driver.Call) (where places, ok bool) {
	set := c.windows.Load()
	if len(set.windows) == 0 || exchangesInPlace(call) {
		return where, false
	}
	where.windows = set.fingerprint
	where.send, ok = set.find(call.Send)
	if ok && (call.Kind == driver.AllReduce || call.Kind == driver.Reduce) {
		where.recv, ok = set.find(call.Recv)
	}
	if !ok {
		return where, false
	}
	c.inUse.Store(set)
	return where, c.windows.Load() == set // else a Close may have missed that
}

func (s *windowSet) find(span device.Span) (place, bool) {
	if span.Len() == 0 {
		return 0, true
	}
	for i, w := range s.windows {
		if offset := uintptr(span.UnsafePointer()) - w.start; offset < uintptr(w.size) && span.Len() <= w.size-int(offset) {
			return place(i+1)<<offsetBits | place(offset), true
		}
	}
	return 0, false
}

// locate fills c.from and c.to, if all ranks have the same windows open.
func (c *comm) locate() bool {
	set := c.inUse.Load()
	for peer := range c.ranks {
		where := &c.offered
		if peer != c.rank {
			where = c.posted(peer).places()
		}
		if where.windows != set.fingerprint {
			return false
		}
		c.from[peer], c.to[peer] = set.pointer(peer, where.send), set.pointer(peer, where.recv)
	}
	return true
}

func (s *windowSet) pointer(rank int, p place) unsafe.Pointer {
	if p == 0 {
		return nil
	}
	return unsafe.Add(s.windows[p>>offsetBits-1].peers[rank], p&(1<<offsetBits-1))
}
