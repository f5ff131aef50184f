package ccl

import (
	"context"
	"slices"
	"sync"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
)

// optional returns the part of the driver that serves a capability, if all ranks have it.
func optional[Part any](c *Comm, capability device.Capability) (Part, error) {
	part, implemented := c.drv.(Part)
	err := c.require(capability)
	if err == nil && !implemented {
		err = errs.New(errs.ErrNotSupported, "%s is not supported: the library claims it but does not implement it", capability)
	}
	return part, err
}

// MemAlloc allocates device memory, of undefined content, that suits
// [Comm.Register] and [Comm.WindowRegister]. It is local.
func (c *Comm) MemAlloc(size int) (*device.Buffer, error) {
	buffer, err := c.memAlloc(size)
	return buffer, c.wrap("MemAlloc", err)
}

func (c *Comm) memAlloc(size int) (*device.Buffer, error) {
	if err := c.life.Hold(); err != nil {
		return nil, err
	}
	defer c.life.Release()
	allocator, err := optional[driver.Allocator](c, CapMemAlloc)
	if err != nil {
		return nil, err
	}
	if size <= 0 {
		return c.device.Alloc(device.DeviceMemory, size) // empty, or refused
	}
	return allocator.MemAlloc(size)
}

// Registration is memory that the library of this rank knows in advance.
type Registration struct {
	life lifetime.Handle
	comm *Comm
}

// Register tells this rank's library that collectives will use the span, which may
// avoid copies. It is local, but NCCL may hang in a call whose buffers are registered on some
// ranks and not on others. The span must overlap no registration or window of
// this communicator, and its memory stays in place until the registration is closed.
func (c *Comm) Register(span device.Span) (*Registration, error) {
	r := &Registration{comm: c}
	if err := c.life.Adopt(&r.life, "registration"); err != nil {
		return nil, c.wrap("Register", err)
	}
	if err := r.register(span); err != nil {
		return nil, c.wrap("Register", r.life.Fail(err))
	}
	return r, nil
}

func (r *Registration) register(span device.Span) error {
	registrar, err := optional[driver.Registrar](r.comm, CapRegister)
	if err != nil {
		return err
	}
	if err := r.comm.claim(&r.life, span); err != nil {
		return err
	}
	registration, err := registrar.Register(span)
	if err == nil {
		r.life.Defer(registration.Close)
	}
	return err
}

// Close ends the registration.
func (r *Registration) Close() error { return r.comm.closeChild(&r.life) }

// Window is memory that all ranks have registered together. Collectives on spans
// within it work on the memory in place.
type Window struct {
	life lifetime.Handle
	comm *Comm
	drv  driver.Window
}

// WindowRegister registers a span of memory from [Comm.MemAlloc] on every rank. It
// is collective, with the same result on all ranks; a refusal leaves the communicator usable.
// The spans must be equally long, at the same offset in equally large buffers, and
// overlap no registration or window. The memory stays in place until the window is closed.
func (c *Comm) WindowRegister(ctx context.Context, span device.Span, options WindowOptions) (*Window, error) {
	w := &Window{comm: c}
	err := c.setUp(ctx, driver.WindowRegister, func(ctx context.Context) error {
		if err := c.life.Adopt(&w.life, "window"); err != nil {
			return c.group.Vote(ctx, err)
		}
		if err := w.register(ctx, span, options); err != nil {
			return w.life.Fail(err)
		}
		return nil
	})
	if err != nil {
		return nil, c.wrap("WindowRegister", err)
	}
	return w, nil
}

func (w *Window) register(ctx context.Context, span device.Span, options WindowOptions) error {
	c := w.comm
	registrar, err := optional[driver.WindowRegistrar](c, CapWindowRegister)
	if err == nil {
		err = c.claim(&w.life, span)
	}
	if err := c.group.Vote(ctx, err); err != nil {
		return err
	}
	w.drv, err = registrar.WindowRegister(ctx, span, options)
	if err == nil {
		w.life.Defer(w.drv.Close)
	}
	return c.vote(ctx, c.group, err)
}

// Drain returns nil only when no call made so far can touch the window any more,
// from any rank. After a collective has failed, drain before reusing the memory.
func (w *Window) Drain(ctx context.Context) error {
	if err := w.life.Hold(); err != nil {
		return w.comm.wrap("Drain", err)
	}
	defer w.life.Release()
	return w.comm.wrap("Drain", w.drv.Drain(ctx))
}

// Close ends the window on this rank. It waits for no other rank.
func (w *Window) Close() error { return w.comm.closeChild(&w.life) }

// registered is the memory that a communicator's library has been told of.
type registered struct {
	mu      sync.Mutex
	buffers []*device.Buffer
}

// claim keeps the span in place, and from being registered again, until owner is released.
func (c *Comm) claim(owner *lifetime.Handle, span device.Span) error {
	buffer, err := c.device.Borrow(span)
	if err != nil {
		return err
	}
	owner.DeferFoundation(buffer.Close)
	if span.Len() == 0 {
		return invalid("the span is empty")
	}
	if err := c.device.Reaches(span); err != nil {
		return err
	}
	r := &c.registered
	r.mu.Lock()
	defer r.mu.Unlock()
	if slices.ContainsFunc(r.buffers, func(b *device.Buffer) bool { return b.Span().Overlaps(span) }) {
		return invalid("the span overlaps a registration or window of this communicator")
	}
	r.buffers = append(r.buffers, buffer)
	owner.Settle = func(ctx context.Context) error {
		return c.device.AwaitGraphs(ctx, func() bool { return !c.graphs.use(span) })
	}
	owner.DeferFoundation(func() error {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.buffers = slices.DeleteFunc(r.buffers, func(b *device.Buffer) bool { return b == buffer })
		return nil
	})
	return nil
}
