//go:build cgo

package capi

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/backends"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/p2p"
)

// region is a registration of memory that the caller allocated.
type region struct {
	*p2p.Region
	engine *engine
	buffer *device.Buffer // nil for host memory
}

func (*region) kind() string     { return "region" }
func (r *region) owner() *engine { return r.engine }

// memory is where a region lies.
type memory struct {
	address uintptr
	length  int
	gpu     *deviceName // nil for the host
	within  *buffer     // if set, the address is an offset into it
}

type deviceName struct {
	backend string
	index   int
}

func (e *engine) register(m memory, options p2p.RegionOptions) (uint64, error) {
	return e.create(func() (object, error) {
		r := &region{engine: e}
		span, err := r.wrap(m)
		if err == nil {
			r.Region, err = e.p2p.Register(span, options)
		}
		if err != nil && r.buffer != nil {
			err = errors.Join(err, r.buffer.Close())
		}
		return r, err
	})
}

func (r *region) wrap(m memory) (device.Span, error) {
	if m.within != nil {
		return m.within.span.Slice(int(m.address), m.length), nil
	}
	if m.length == 0 { // as an empty tensor's, whose address may be anything
		return device.Span{}, nil
	}
	if m.address == 0 || m.address > math.MaxUint64-uintptr(m.length) {
		return device.Span{}, invalid("%d bytes at %#x are not a range of memory", m.length, m.address)
	}
	if m.gpu == nil {
		if err := checkHostMemory(m); err != nil {
			return device.Span{}, err
		}
		return device.SpanOf(unsafe.Slice((*byte)(unsafe.Add(nil, m.address)), m.length)), nil
	}
	gpu, err := r.engine.deviceOf(m)
	if err == nil {
		r.buffer, err = gpu.WrapPointer(device.DeviceMemory, m.address, m.length)
	}
	if err != nil {
		return device.Span{}, err
	}
	return r.buffer.Span(), nil
}

// checkHostMemory refuses what would crash the first transfer: a range with a hole, or
// one whose ends the CPU cannot read, as with a GPU's pointer.
func checkHostMemory(m memory) error {
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		return sys.Error("pipe", err)
	}
	defer unix.Close(pipe[0]) //nolint:errcheck // nothing is read from it
	defer unix.Close(pipe[1]) //nolint:errcheck // likewise
	last, page := m.address+uintptr(m.length)-1, m.address&^uintptr(os.Getpagesize()-1)
	_, _, hole := unix.Syscall(unix.SYS_MSYNC, page, last-page+1, unix.MS_ASYNC)
	_, _, atFirst := unix.Syscall(unix.SYS_WRITE, uintptr(pipe[1]), m.address, 1)
	_, _, atLast := unix.Syscall(unix.SYS_WRITE, uintptr(pipe[1]), last, 1)
	if hole == unix.ENOMEM || atFirst == unix.EFAULT || atLast == unix.EFAULT {
		return invalid("the CPU cannot read all %d bytes at %#x; if they are on a GPU, register them as device memory", m.length, m.address)
	}
	return nil
}

// deviceOf loads a vendor's library only when its memory is registered.
func (e *engine) deviceOf(m memory) (*device.Device, error) {
	name := *m.gpu
	name.backend = backends.Selection{Backend: name.backend}.WithDefaults().Backend
	if name.backend == host.Name {
		return nil, invalid("the backend (%s) is %s, which has no device memory", backends.BackendVariable, host.Name)
	}
	if name.backend != "" {
		return e.open(name)
	}
	var reasons []string
	name.backend = backends.Backend(func(backend string, why error) { reasons = append(reasons, fmt.Sprint(backend, ": ", why)) }).Name()
	if name.backend == host.Name {
		return nil, errs.New(errs.ErrNotSupported, "there is no GPU for device memory (%s)", strings.Join(reasons, "; "))
	}
	gpu, err := e.open(name)
	if err != nil {
		return nil, cmp.Or(otherVendors(name.backend, err), err)
	}
	return gpu, otherVendors(name.backend, gpu.CheckPointer(m.address))
}

// otherVendors refuses memory that the default backend has disowned, if it may be another's.
func otherVendors(backend string, doubt error) error {
	if !errors.Is(doubt, errs.ErrInvalidArgument) {
		return nil
	}
	others := slices.DeleteFunc(device.Backends(), func(other string) bool {
		if other == backend || other == host.Name {
			return true
		}
		infos, err := device.List(other)
		return err != nil || len(infos) == 0
	})
	if len(others) == 0 {
		return nil
	}
	return invalid("the memory is not on the default backend %s, and this machine also has devices of %s; name the backend, in the options or in %s: %w",
		backend, strings.Join(others, ", "), backends.BackendVariable, doubt)
}

func (e *engine) open(name deviceName) (*device.Device, error) {
	e.deviceMu.Lock()
	defer e.deviceMu.Unlock()
	if e.devices[name] == nil {
		opened, err := device.Open(name.backend, name.index, device.Options{CloseTimeout: e.closeTimeout})
		if err != nil {
			return nil, err
		}
		e.devices[name] = opened
	}
	return e.devices[name], nil
}

// deregister cancels what a stalled peer would keep in flight for ever.
func (r *region) deregister() error {
	if withTimeout(context.Background(), r.engine.closeTimeout, r.Drain) != nil {
		for _, request := range owned[*request](r.engine) {
			if slices.ContainsFunc(request.pieces, func(p p2p.Piece) bool { return p.Local == r.Region }) {
				request.cancel()
			}
		}
	}
	return r.close()
}

func (r *region) close() error {
	if err := r.Close(); err != nil || r.buffer == nil {
		return err
	}
	return r.buffer.Close()
}
