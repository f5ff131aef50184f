// Package driver is the interface that a collective library implements. Programs
// use package ccl instead.
//
// Package ccl checks every argument, holds the spans, and has the ranks agree on
// capabilities before a driver is called. A driver sees only memory that its device
// can reach. [Comm] is required; the other interfaces are optional, and each is
// used only if the library claims its capability.
package driver

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/registry"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/job"
)

// Driver is one collective library.
type Driver interface {
	// Name is the library's name, such as "nccl".
	Name() string
	// Backend is the name of the device backend that it serves.
	Backend() string
	// Probe describes the library that is loaded, or says why there is none.
	Probe() (Library, error)
	// NewComm is collective, and must return on every rank if it fails on one.
	NewComm(ctx context.Context, config Config) (Comm, error)
}

// Limiter is for a [Driver] whose capabilities depend on the device too.
type Limiter interface {
	// Limits gives the reason for each capability that the device rules out. It is
	// local, and must work without the library.
	Limits(dev *device.Device) (map[device.Capability]string, error)
}

// The capabilities of a collective library.
const (
	CapMemAlloc       device.Capability = "mem_alloc"
	CapRegister       device.Capability = "register"
	CapWindowRegister device.Capability = "window_register"
	// CapFP8 is the reduction of 8-bit floats.
	CapFP8 device.Capability = "fp8"
	// CapInt16 is the reduction of [Int16].
	CapInt16 device.Capability = "int16"
	// CapBitwise is the reduction of integers by [BitAnd], [BitOr] and [BitXor].
	CapBitwise device.Capability = "bitwise"
	// CapPreMultiply is [Call.PreMultiplies].
	CapPreMultiply device.Capability = "pre_multiply"
	// CapGraphs is the capture of calls into a graph. It has the name of the device's capability, which it needs.
	CapGraphs = device.CapGraphs
	// CapSafeAbort says that no call blocks inside the library, so an abort never has
	// to free a communicator during one.
	CapSafeAbort device.Capability = "safe_abort"
)

// Library describes a loaded library.
type Library struct {
	Path    string // of the file that was loaded, if there is one
	Version string
	// Capabilities says whether the loaded version has each capability, or why not.
	Capabilities map[device.Capability]device.Support
	// SpansMachines says that one communicator can have ranks on several.
	SpansMachines bool
	// ChecksCalls says that the library itself refuses calls that differ between ranks, before
	// any has a wrong result. Otherwise package ccl compares them.
	ChecksCalls bool
	// HeldUntil is set by a library that cannot end its kernels. After a failure they keep their streams and
	// memory, and it says until when. Waits end all the same, and a Close meanwhile returns ErrBusy.
	HeldUntil string
	// Timeout, if set, is how long its kernels wait for other ranks before they give up, perhaps unnoticed.
	// Package ccl aborts a call before then.
	Timeout time.Duration
}

// Transport is the type of that name in package p2p.
type Transport = netconn.Transport

// Config is what a communicator is made from.
type Config struct {
	// Group is the communicator's own, and outlives it. A driver may make
	// collective calls on it within NewComm and WindowRegister.
	Group  *job.Group
	Device *device.Device
	Logger *slog.Logger // never nil
	// Blocking asks for the cheapest calls, at the price of [CapSafeAbort].
	Blocking bool

	// Explainer serves [Config.Explain].
	Explainer Explainer

	// These are for the bridge alone. Native is this rank's own library, if it has one,
	// and Transport is set if the user has named one.
	Native    Driver
	Transport Transport
}

// Explainer is the recorder of package ccl, which knows every rank's calls.
type Explainer interface {
	Explain(ctx context.Context, cause error) error
}

// Explain returns the cause to abort with, for a call that has failed with cause under ctx. If
// ctx has ended or the ranks' calls differ, that is an [*errs.RankError] which names the rank at
// fault, and which Abort should pass to all ranks with its classes. It may take two seconds.
func (c Config) Explain(ctx context.Context, cause error) error {
	if c.Explainer == nil {
		return cause
	}
	return c.Explainer.Explain(ctx, cause)
}

// Comm is one rank of a communicator.
type Comm interface {
	// Run carries out the calls as one group: its sends and receives make progress
	// together, and its collectives run in order. It must not keep the slice. With
	// a nil stream it returns when they are done; otherwise it queues them there.
	//
	// A call that fails or is cancelled after it began aborts the communicator.
	Run(ctx context.Context, calls []Call, stream *device.Stream) error

	// Dependency's Abort fails the communicator on all ranks and ends its waits,
	// and Err says why it has failed. Both may be called at any time, even after Close.
	device.Dependency

	// Finalize waits for queued calls, and lets the other ranks know that no more
	// will come. Windows and registrations may still be open.
	Finalize(ctx context.Context) error
	// Close is called after Finalize, and after those are closed. If it fails, it
	// may be called again.
	Close() error
}

// Allocator serves [CapMemAlloc].
type Allocator interface {
	// MemAlloc allocates memory that can be registered and made a window.
	MemAlloc(size int) (*device.Buffer, error)
}

// Registrar serves [CapRegister].
type Registrar interface {
	// Register is local. The span overlaps no other registration or window. If it fails,
	// it must hold the span for as long as the library may have it registered.
	Register(span device.Span) (io.Closer, error)
}

// WindowRegistrar serves [CapWindowRegister].
type WindowRegistrar interface {
	// WindowRegister is collective, and must return on every rank if it fails on one.
	// It must then hold the span as [Registrar.Register] does.
	WindowRegister(ctx context.Context, span device.Span, options WindowOptions) (Window, error)
}

// WindowOptions tunes a window.
type WindowOptions struct {
	// Asymmetric withdraws the promise that in each collective all ranks pass the
	// same offsets into the window. GPU libraries need it for their fastest kernels.
	Asymmetric bool
}

// Window is a collective registration.
type Window interface {
	// Drain returns nil only when no call made so far can still touch the memory,
	// from any rank.
	Drain(ctx context.Context) error
	// Close is local. If it fails, it may be called again.
	Close() error
}

// Capturer serves [CapGraphs]. Graphs are destroyed before the communicator is finalized.
type Capturer interface {
	// Capture is [Comm.Run] on a stream that is being captured. It refuses what it cannot capture
	// with ErrNotSupported, before it has recorded anything. It does not count for a [Tracker].
	Capture(ctx context.Context, calls []Call, stream *device.Stream) error
	// Replay is [Comm.Run] for a graph that holds such calls, which launch queues on the stream.
	Replay(ctx context.Context, stream *device.Stream, launch func() error) error
}

// Tracker is for a library that can tell how far its calls on streams have come. It needs no
// capability. Without it, a call counts as finished once it is queued, so nobody is named for its hang.
type Tracker interface {
	// Progress counts the successful calls of Run with a stream: those that their streams have
	// reached, and those that have finished without a failure. Any goroutine may call it.
	Progress() (begun, finished uint64)
}

// Announcer is for a library that detects ranks that make different calls. It needs
// no capability.
type Announcer interface {
	// Announce is a barrier that matches only the same announcement. It comes before
	// each collective set-up, with [Split] or [WindowRegister].
	Announce(ctx context.Context, kind Kind) error
}

// Transporter is for a communicator that moves data through package p2p.
type Transporter interface {
	// Transports names, in order, those that have carried any of this rank's data.
	Transports() []Transport
}

// Route says how a communicator's data reaches a rank, and why.
type Route struct {
	// Library is the one that carries it. The rest of the way is that library's own choice, unless Transport is set.
	Library   string
	Transport Transport
	// Path is one of package p2p's, such as "rdma" or "sockets".
	Path   string
	Reason string
}

func (r Route) String() string {
	if r.Transport == "" {
		return fmt.Sprintf("%s: %s", r.Library, r.Reason)
	}
	return fmt.Sprintf("%s, %s, %s: %s", r.Library, r.Transport, r.Path, r.Reason)
}

// Router is for a communicator that reaches its ranks in different ways.
type Router interface {
	// Route is local, and may connect. The rank exists.
	Route(ctx context.Context, rank int) (Route, error)
}

var drivers registry.Registry[Driver]

// Register makes a library known by its name. Call it from init. It panics if the
// name is taken.
func Register(d Driver) { drivers.Add(d) }

// Registered returns the registered libraries in order of name.
func Registered() []Driver { return drivers.All() }

var bridge atomic.Pointer[Driver]

// RegisterBridge sets the driver for ranks that no one library can join. Its Backend is ignored.
func RegisterBridge(d Driver) { bridge.Store(&d) }

// Bridge returns that driver, or nil.
func Bridge() Driver {
	if d := bridge.Load(); d != nil {
		return *d
	}
	return nil
}
