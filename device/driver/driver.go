// Package driver is the interface that a device backend implements. Programs use
// package device instead.
//
// A driver supplies primitives, each about one vendor call. Package device checks
// every argument first, composes the steps and undoes them, so a driver may assume
// that ranges are in bounds and aligned and that handles are live. In return:
//
//   - Any goroutine may call any method at any time; a driver binds its device itself.
//   - A method that fails has done nothing, so a failed release may be called again.
//   - After an error of class ErrDeviceLost, whatever is released counts as gone.
//   - Errors are [*errs.Error] values with a class and the vendor's code and name.
//
// [Device] is required. The other interfaces are optional, and each is used only
// if the device also claims its [Capability].
package driver

import (
	"time"
	"unsafe"

	"github.com/halyard/halyard/internal/base/registry"
)

// Driver is one backend.
type Driver interface {
	// Name is how users select the backend, such as "cuda".
	Name() string
	// Devices lists the devices without opening any. An error of class
	// ErrNotSupported means that this machine or build has none to offer, and says
	// why. Any other means that something is broken, and nothing falls back.
	Devices() ([]Info, error)
	// Open opens the device at that index of Devices. It may be open already.
	Open(index int) (Device, error)
}

// Advertiser is for a [Driver] that can tell what a device offers without opening it, as when it is busy.
type Advertiser interface {
	// Advertised is [Device.Supports] for every capability, but for what only a trial would show.
	Advertised(index int) (map[Capability]Support, error)
}

// Info describes a device.
type Info struct {
	Name   string
	UUID   string // names the device to other processes, where an index cannot
	BusID  BusID  // zero if it is not on a PCI bus
	Memory int    // bytes
	// DriverVersion is that of the vendor's library, if there is one.
	DriverVersion string
	// KernelFormat names the portable form of code that the device loads, such as "ptx".
	KernelFormat string
	// ForeignStreams says that the device takes streams that other libraries made.
	ForeignStreams bool
	// HostAccessible says that the CPU can use the device's addresses directly.
	HostAccessible bool
	// UnsignedWaits says that a stream's wait compares plainly, and not cyclically. Values from 2⁶³ are then refused.
	UnsignedWaits bool
	// UncapturedValues says that a graph cannot hold stream values. Their capture is then refused.
	UncapturedValues bool

	// RegisterAlignment, unless it is 0, is what the address of a registration must be a multiple of.
	RegisterAlignment int
	// PrivateHostMappings says that the device address of pinned or registered memory serves only
	// the kernels and stream values of the device that mapped it, and no copy.
	PrivateHostMappings bool
	// SeparateMappings says that one reserved range cannot hold the memory of several devices or
	// processes. There is then no flat map of several ranks.
	SeparateMappings bool
	// DeviceOnlyIPC says that another process's IPC memory cannot be copied to or from the host.
	DeviceOnlyIPC bool
	// PrivateEvents says that a stream cannot wait for an event of another device.
	PrivateEvents bool
}

// Address is an address as the device sees it.
type Address uintptr

// Pointer locates memory for the CPU, for the device, or for both. The side that
// cannot reach it is zero.
type Pointer struct {
	Host   unsafe.Pointer
	Device Address
}

// Add returns the pointer that many bytes further on.
func (p Pointer) Add(offset int) Pointer {
	if p.Host != nil {
		p.Host = unsafe.Add(p.Host, offset)
	}
	if p.Device != 0 {
		p.Device += Address(offset)
	}
	return p
}

// Stream is the vendor's handle of a queue of work. Work on one stream runs in order.
type Stream uintptr

// NoStream asks for the work to be finished before the call returns.
const NoStream Stream = 0

// DefaultStream stands for the vendor's stream 0, on a device with [Info.ForeignStreams].
const DefaultStream = ^Stream(0)

// Event is the vendor's handle of a point in a stream.
type Event uintptr

// Device is an open device.
type Device interface {
	// Supports says whether the device has the capability, or why not.
	Supports(c Capability) Support
	// FreeMemory returns the bytes that can still be allocated.
	FreeMemory() (int, error)

	// Alloc is never asked for ShareableMemory, which is made through VMM.
	Alloc(kind MemoryKind, size int) (Pointer, error)
	Free(kind MemoryKind, p Pointer, size int) error
	// Copy and Fill take host and device memory alike. On a stream they use it in the
	// stream's order, a Go slice too, for which they may block.
	Copy(dst, src Pointer, size int, s Stream) error
	Fill(dst Pointer, value byte, size int, s Stream) error

	NewStream() (Stream, error)
	// DestroyStream is called only on an idle stream.
	DestroyStream(s Stream) error
	// HostFunc runs fn in stream order; the stream waits until it returns.
	HostFunc(s Stream, fn func()) error

	NewEvent(timing bool) (Event, error)
	// DestroyEvent leaves the waits already queued on the event as they are.
	DestroyEvent(e Event) error
	RecordEvent(e Event, s Stream) error
	// WaitEvent blocks the stream until the event's latest record, as of this call.
	WaitEvent(s Stream, e Event) error
	// QueryEvent reports, without blocking, whether the latest record is reached.
	QueryEvent(e Event) (bool, error)
	Elapsed(start, end Event) (time.Duration, error)

	// Close is called after everything made on the device has been released.
	Close() error
}

var drivers registry.Registry[Driver]

// Register makes a backend known by its name. Call it from init. It panics if the
// name is taken.
func Register(d Driver) { drivers.Add(d) }

// Registered returns the registered backends in order of name.
func Registered() []Driver { return drivers.All() }
