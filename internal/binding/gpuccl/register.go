//go:build cgo

package gpuccl

// #include "calls.h"
import "C"

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
)

// MemAlloc gives the buffer its own call context, since it may outlive the communicator.
func (c *comm) MemAlloc(size int) (*device.Buffer, error) {
	cc, err := c.library.callContextFor(c.config.Device)
	if err != nil {
		return nil, err
	}
	var address C.hy_address
	if err := cc.check(C.hy_ccl_mem_alloc(cc.c, &address, C.size_t(size))); err != nil {
		return nil, cc.life.Fail(c.classifyAllocError(err, size))
	}
	cc.life.Defer(func() error { return cc.check(C.hy_ccl_mem_free(cc.c, address)) })
	buffer, err := c.wrap(uintptr(address), size)
	if err != nil {
		return nil, cc.life.Fail(err)
	}
	buffer.OnRelease(cc.life.Close)
	return buffer, nil
}

// classifyAllocError detects a lack of memory that the library's message does not name.
func (c *comm) classifyAllocError(err error, size int) error {
	if free, unknown := c.config.Device.FreeMemory(); unknown == nil && size > free && !errors.Is(err, errs.ErrOutOfMemory) {
		return errs.New(errs.ErrOutOfMemory, "the device has %d bytes free, not %d: %w", free, size, err)
	}
	return err
}

// wrap finds out by trying whether the library fell back to plain memory, as it does silently.
func (c *comm) wrap(address uintptr, size int) (*device.Buffer, error) {
	dev := c.config.Device
	if dev.Supports(device.CapVMM).Supported {
		buffer, err := dev.WrapPointer(device.ShareableMemory, address, size)
		if err != nil {
			return nil, err
		}
		physical, err := dev.SymPhysAlloc(buffer.Span())
		if err == nil {
			if err := physical.Close(); err != nil {
				return nil, errors.Join(err, buffer.Close())
			}
			return buffer, nil
		}
		plain := errors.Is(err, errs.ErrInvalidArgument) || errors.Is(err, errs.ErrNotSupported)
		if closeErr := buffer.Close(); closeErr != nil || !plain {
			return nil, errors.Join(err, closeErr)
		}
		c.config.Logger.Info("the library's memory is not shareable, and cannot become a window", "reason", err)
	}
	return dev.WrapPointer(device.DeviceMemory, address, size)
}

// registration is a registered buffer or a window.
type registration struct {
	life lifetime.Handle
	comm *comm
}

// registrationKind names a registration in errors.
type registrationKind string

const (
	bufferKind registrationKind = "registration"
	windowKind registrationKind = "window"
)

// newRegistration calls register, which writes the handle to the call context, and deregister on Close.
// If the communicator fails meanwhile, the span stays held until the library's is gone.
func (c *comm) newRegistration(ctx context.Context, kind registrationKind, span device.Span, register func(*C.hy_call_context) C.int, deregister func(*C.hy_call_context, C.hy_handle) C.int) (*registration, error) {
	if err := c.takeTurn(ctx); err != nil {
		return nil, err
	}
	defer c.endTurn()
	if err := c.Err(); err != nil {
		return nil, err
	}
	if err := c.held.add(&span); err != nil {
		return nil, err
	}
	c.held.mayRun = true
	err := c.call(ctx, C.hy_queue{}, func(cc *C.hy_call_context) C.int { cc.registered = 0; return register(cc) })
	if err == nil && !c.blocking { // from 2.28, NCCL answers success for a window that is still in progress
		err = c.awaitLibrary(ctx, C.hy_queue{})
	}
	if kind == bufferKind && c.refusedMemory(err) {
		err = &declinedError{errs.New(errs.ErrNotSupported, "%s cannot register this memory, which may be from a stream-ordered pool: %w", c.library.title(), err)}
	}
	if err != nil && !refusedArgument(err) && !declined(err) {
		err = c.fail(ctx, err) // within the turn, or the next call would release the span
	}
	if c.Err() == nil {
		c.held.release()
	}
	if err != nil {
		return nil, err
	}
	c.windows.made()
	handle := c.cc.c.registered
	if handle == 0 {
		return nil, &declinedError{errs.New(errs.ErrNotSupported, "%s %s accepted the memory but made no %s, which it does where the machine or its settings rule that out; NCCL_DEBUG=INFO may say why",
			c.library.title(), versionText(c.library.version), kind)}
	}
	r := &registration{comm: c}
	r.life.Init(string(kind), c.config.Device.Options().CloseTimeout)
	c.planner.registered.Store(r, span)
	r.life.Defer(func() error { c.planner.registered.Delete(r); return nil })
	// The monitor frees all registrations after a failure.
	r.life.Settle = func(ctx context.Context) error {
		return c.whenIdle(ctx, func() error {
			return c.call(ctx, C.hy_queue{}, func(cc *C.hy_call_context) C.int { return deregister(cc, handle) })
		})
	}
	return r, nil
}

// declinedError is a registration that the library has not made, to no harm.
type declinedError struct{ error }

func (e *declinedError) Unwrap() error { return e.error }

func declined(err error) bool {
	_, is := errors.AsType[*declinedError](err)
	return is
}

// refusedArgument reports the one code that leaves a communicator usable after any call.
func refusedArgument(err error) bool { return hasCode(err, C.HY_CCL_INVALID_ARGUMENT) }

// refusedMemory reports a driver's error on a device that still works. From 2.30.3, NCCL asks the driver
// about a buffer before it changes anything, in ways that not all memory allows. The caller has the turn.
func (c *comm) refusedMemory(err error) bool {
	if !hasCode(err, C.HY_CCL_DRIVER_ERROR) || c.Err() != nil {
		return false
	}
	_, lost := c.cc.gpu.QueryEvent(c.event)
	return lost == nil
}

func hasCode(err error, code int) bool {
	cause, ok := errors.AsType[*errs.Error](err)
	return ok && cause.Code == code
}

func (r *registration) Close() error { return r.life.Close() }

// Drain has more to wait for only after a failure: the library's kernels end with a barrier.
func (r *registration) Drain(ctx context.Context) error {
	c := r.comm
	if err := c.whenIdle(ctx, func() error { return nil }); err != nil || c.Err() == nil {
		return err
	}
	return wait.For(ctx, c.board.AllQuiet)
}

func (c *comm) Register(span device.Span) (io.Closer, error) {
	if span.Kind() == device.ManagedMemory {
		return nil, errs.New(errs.ErrNotSupported, "%s cannot register managed memory, since no other process can map it", c.library.title())
	}
	if err := c.checkUnwindowed(span); err != nil {
		return nil, err
	}
	ctx := context.Background() // it waits for no other rank, and an abort ends it
	r, err := c.newRegistration(ctx, bufferKind, span,
		func(cc *C.hy_call_context) C.int {
			return C.hy_ccl_register_buffer(cc, cc.comm, C.hy_address(span.UnsafeAddress()), C.size_t(span.Len()), &cc.registered)
		},
		func(cc *C.hy_call_context, handle C.hy_handle) C.int {
			return C.hy_ccl_deregister_buffer(cc, cc.comm, handle)
		})
	if declined(err) || refusedArgument(err) || errors.Is(err, errs.ErrClosed) {
		return nil, err
	}
	if err != nil {
		return nil, c.fail(ctx, err)
	}
	return r, nil
}

func (c *comm) WindowRegister(ctx context.Context, span device.Span, options driver.WindowOptions) (driver.Window, error) {
	whole, err := c.agreeOnWindow(ctx, span, options)
	if err != nil {
		return nil, err
	}
	flags := C.int(c.library.constants.SymmetricWindow)
	if options.Asymmetric {
		flags = 0
	}
	r, err := c.newRegistration(ctx, windowKind, span,
		func(cc *C.hy_call_context) C.int {
			c.windows.expect(&cc.registered)
			return C.hy_ccl_register_window(cc, cc.comm, C.hy_address(span.UnsafeAddress()), C.size_t(span.Len()), &cc.registered, flags)
		},
		func(cc *C.hy_call_context, handle C.hy_handle) C.int {
			code := C.hy_ccl_deregister_window(cc, cc.comm, handle)
			if code == 0 || code == C.HY_CCL_IN_PROGRESS {
				c.windows.remove(handle)
			}
			return code
		})
	switch {
	case declined(err):
		return nil, err
	case err != nil:
		return nil, c.fail(ctx, err) // the others may be waiting for us in the library
	default:
		c.windowed.Store(r, whole)
		r.life.Defer(func() error { c.windowed.Delete(r); return nil })
		return r, nil
	}
}

// agreeOnWindow refuses, on all ranks, what the library would refuse on one.
func (c *comm) agreeOnWindow(ctx context.Context, span device.Span, options driver.WindowOptions) (allocation, error) {
	whole, err := c.allocationOf(span)
	shape := fmt.Sprintf("%d bytes at offset %d of %d", span.Len(), span.UnsafeAddress()-whole.base, whole.size)
	if options.Asymmetric {
		shape += ", asymmetric"
	}
	shapes, err := gather(ctx, c.config.Group, "ccl: window", shape, err)
	if differ := format.Disagreement(shapes); differ != "" {
		err = errs.New(errs.ErrInvalidArgument, "the ranks' windows differ: %s", differ)
	}
	return whole, err
}

const (
	windowAlignment = 4096
	largePage       = 2 << 20
)

// allocation is the physical memory in which a window lies.
type allocation struct{ base, size uintptr }

// allocationOf fails for a span that cannot become a window.
func (c *comm) allocationOf(span device.Span) (allocation, error) {
	physical, err := c.config.Device.SymPhysAlloc(span)
	if err != nil {
		return allocation{}, fmt.Errorf("a window needs shareable memory, as from MemAlloc: %w", err)
	}
	offset := physical.Offset()
	whole := allocation{span.UnsafeAddress() - uintptr(offset), uintptr(physical.Len())}
	switch parts := c.shared[PartWindows]; {
	case offset%windowAlignment != 0:
		err = errs.New(errs.ErrInvalidArgument, "a window must begin at a multiple of %d bytes in its allocation, not at %d", windowAlignment, offset)
	case (whole.base|whole.size)%largePage != 0 && !parts.Supported:
		err = errs.New(errs.ErrInvalidArgument, "a window in an allocation that is not whole pages of %s %s", format.Size(largePage), parts.Reason)
	default:
		err = errors.Join(c.checkUnwindowed(span), c.checkFabricHandle(span))
	}
	return whole, errors.Join(err, physical.Close())
}

// checkFabricHandle ignores the number of machines: once any communicator has spanned several, NCCL
// exports all of the process's windows by fabric handles.
func (c *comm) checkFabricHandle(span device.Span) error {
	if !c.config.Device.Supports(device.CapFabric).Supported {
		return nil
	}
	physical, err := c.config.Device.SymPhysAllocFabric(span)
	if err != nil {
		return fmt.Errorf("a window here needs memory with a fabric handle, as from MemAlloc: %w", err)
	}
	return physical.Close()
}

func (c *comm) checkUnwindowed(span device.Span) error {
	parts := c.shared[PartWindows]
	if parts.Supported {
		return nil
	}
	for _, value := range c.windowed.Range {
		if whole := value.(allocation); span.UnsafeAddress()-whole.base < whole.size {
			return errs.New(errs.ErrNotSupported, "registering more of an allocation that has a window %s", parts.Reason)
		}
	}
	return nil
}
