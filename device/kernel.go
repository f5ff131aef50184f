package device

import (
	"fmt"
	"math"
	"strings"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/input"
)

// Module is compiled code that is loaded on a device.
type Module struct {
	region region // of no bytes; it tracks the launches in flight
	handle driver.Module
}

// LoadModule loads code in a form that the backend takes: for CUDA, PTX text or a cubin.
func (d *Device) LoadModule(image []byte) (*Module, error) {
	m := &Module{}
	err := m.region.build(d, &d.life, "module", DeviceMemory, func() (err error) {
		if err := d.require(CapKernels); err != nil {
			return err
		}
		if len(image) == 0 {
			return invalid("the image is empty")
		}
		m.handle, err = d.launcher.LoadModule(image)
		if err == nil {
			m.region.life.Defer(func() error { return d.launcher.UnloadModule(m.handle) })
		}
		return err
	})
	return made(d, "LoadModule", m, err)
}

// Close unloads the module, once its launches have finished.
func (m *Module) Close() error { return m.region.close() }

// Kernel is a function of a module. It is valid until that is closed.
type Kernel struct {
	module     *Module
	name       string
	handle     driver.Kernel
	paramSizes []int
}

// Kernel finds a function by its name in the compiled code.
func (m *Module) Kernel(name string) (*Kernel, error) {
	d, k := m.region.device, &Kernel{module: m, name: name}
	if name == "" || strings.ContainsRune(name, 0) {
		return made(d, "Kernel", k, invalid("%s is not the name of a kernel", input.Quote(name)))
	}
	err := m.region.life.Hold()
	if err == nil {
		defer m.region.life.Release()
		k.handle, k.paramSizes, err = d.launcher.FindKernel(m.handle, name)
		if err != nil {
			err = fmt.Errorf("finding %s: %w", input.Quote(name), d.checked(err))
		}
	}
	return made(d, "Kernel", k, err)
}

// Arg is an argument of a kernel.
type Arg struct {
	span   Span
	isSpan bool
	bits   uint64
	size   int
}

// SpanArg passes the device's address of the span, whose memory stays in place until
// the kernel has finished. Nothing keeps the kernel within the span.
func SpanArg(span Span) Arg { return Arg{span: span, isSpan: true, size: 8} }

// Scalar is a number that a kernel can take by value.
type Scalar interface {
	~int8 | ~int16 | ~int32 | ~int64 | ~uint8 | ~uint16 | ~uint32 | ~uint64 | ~float32 | ~float64
}

// ScalarArg passes a number, whose type must have the size of the parameter.
func ScalarArg[T Scalar](value T) Arg {
	arg := Arg{size: int(unsafe.Sizeof(value))}
	*(*T)(unsafe.Pointer(&arg.bits)) = value
	return arg
}

// Launch queues a run of the kernel. Where the driver can tell, the number and the
// sizes of the arguments are checked against the kernel's parameters.
func (s *Stream) Launch(kernel *Kernel, grid Grid, args ...Arg) error {
	return s.device.wrap("Launch", s.enqueue(func(work uint64) error {
		if err := kernel.check(s.device, &grid, args); err != nil {
			return err
		}
		if _, err := s.admit(work, &Span{owner: &kernel.module.region}); err != nil {
			return err
		}
		s.args = s.args[:0]
		for i := range args {
			value := args[i].bits
			if args[i].isSpan {
				p, err := s.admit(work, &args[i].span)
				if err == nil && p.Device == 0 && args[i].span.size > 0 {
					err = invalid("the device cannot reach the span; register its memory first")
				}
				if err != nil {
					return fmt.Errorf("argument %d: %w", i, err)
				}
				value = uint64(p.Device)
			}
			s.args = append(s.args, value)
		}
		return s.device.launcher.Launch(kernel.handle, grid, s.args, s.handle)
	}))
}

// check also fills in the grid's unset dimensions.
func (k *Kernel) check(on *Device, grid *Grid, args []Arg) error {
	switch {
	case k == nil || k.module == nil:
		return invalid("the kernel is nil, or was not found in a module")
	case k.module.region.device != on:
		return invalid("the kernel belongs to another open device")
	case len(args) > driver.MaxKernelArgs:
		return invalid("a launch takes at most %d arguments, not %d", driver.MaxKernelArgs, len(args))
	case k.paramSizes != nil && len(args) != len(k.paramSizes):
		return invalid("%s takes %d arguments, not %d", k.name, len(k.paramSizes), len(args))
	case grid.SharedBytes < 0 || grid.SharedBytes > math.MaxInt32:
		return invalid("%d is not a size of shared memory", grid.SharedBytes)
	}
	for i, size := range k.paramSizes {
		if args[i].size != size {
			return invalid("argument %d of %s has %d bytes, not %d", i, k.name, size, args[i].size)
		}
	}
	for _, extents := range [...]*[3]int{&grid.Blocks, &grid.Threads} {
		for axis, extent := range extents {
			if extent < 0 || extent > math.MaxInt32 || extent == 0 && axis == 0 {
				return invalid("%v blocks of %v threads are not a grid", grid.Blocks, grid.Threads)
			}
			extents[axis] = max(extent, 1)
		}
	}
	return nil
}
