//go:build cgo

package gpuccl

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

// SerialVendor describes a library that is not shaped like NCCL: it takes one call at a time on each device, reaches
// only device memory, may block in any call, and cannot end its kernels. Its backend may be of any kind.
type SerialVendor struct {
	Name    string
	Devices devicedriver.Driver
	Load    func() (Serial, error)
	ABI     func() devicedriver.ABI
	// Serves says why the library does not work on devices of that name, or returns nil.
	Serves func(model string) error
	// Reduces reports whether the library's own reduction is exact there. The CPU makes the others.
	Reduces func(model string, t driver.DataType, op driver.Op) bool
	// HeldUntil and Timeout are those of [driver.Library].
	HeldUntil string
	Timeout   func() time.Duration
}

// Serial is such a library, loaded. Its calls and its communicators' are made on a bound thread.
type Serial interface {
	Describe() (path, version string)
	// Bind gives the calling thread, which serves nothing else, the device of that index.
	Bind(index int) error
	NewID() ([]byte, error)
	Join(id []byte, ranks, rank int) (SerialComm, error)
}

// SerialComm is the library's communicator.
type SerialComm interface {
	// Collective queues a reduction, an AllGather, an AllToAll that is not in place, or a Broadcast of Recv.
	Collective(step Step, stream devicedriver.Stream) error
	// Exchange queues sends and receives that progress together: at most one of each for each other rank.
	Exchange(messages []Step, stream devicedriver.Stream) error
	// Err is the failure that the library has found in the background.
	Err() error
	// Destroy also ends a call that waits for other ranks on another thread. It returns ErrBusy if that one is at work.
	Destroy() error
}

// Step is a call of a [SerialComm]. Its count is not 0.
type Step struct {
	driver.Operation
	Peer, Count int
	Send, Recv  devicedriver.Address
}

// NewSerial returns the vendor's driver. Its library is loaded on first use.
func NewSerial(vendor SerialVendor) driver.Driver {
	b := &serialBinding{vendor: vendor, load: sync.OnceValues(vendor.Load)}
	l := &library{vendor: Vendor{Name: vendor.Name, Devices: vendor.Devices}, serial: b}
	l.support = map[Feature]device.Support{
		driver.CapInt16: {Supported: true}, driver.CapBitwise: {Supported: true},
		driver.CapSafeAbort: {Reason: l.title() + " has no abort, and its calls may block"},
		driver.CapFP8:       {Reason: l.title() + " moves 8-bit floats, but does not reduce them"},
	}
	for _, c := range []Feature{driver.CapMemAlloc, driver.CapRegister, driver.CapWindowRegister, driver.CapPreMultiply, driver.CapGraphs} {
		l.support[c] = device.Support{Reason: "Halyard does not offer it on " + l.title()}
	}
	b.library = l
	return b
}

type serialBinding struct {
	vendor  SerialVendor
	library *library
	load    func() (Serial, error)
	turns   sync.Map // a channel for each device, by UUID, which is held during a call
}

func (b *serialBinding) Name() string { return b.vendor.Name }

func (b *serialBinding) Backend() string { return b.vendor.Devices.Name() }

func (b *serialBinding) ABI() devicedriver.ABI { return b.vendor.ABI() }

func (b *serialBinding) Probe() (driver.Library, error) {
	loaded, err := b.load()
	if err != nil {
		return driver.Library{}, err
	}
	path, version := loaded.Describe()
	return driver.Library{
		Path: path, Version: version, Capabilities: maps.Clone(b.library.support), SpansMachines: true,
		HeldUntil: b.vendor.HeldUntil, Timeout: b.vendor.Timeout(),
	}, nil
}

func (b *serialBinding) NewComm(ctx context.Context, config driver.Config) (driver.Comm, error) {
	return newComm(ctx, b.library, config)
}

// open gives c a call context that crosses nothing, and a thread for the library.
func (b *serialBinding) open(c *comm) error {
	info := c.config.Device.Info()
	if err := b.vendor.Serves(info.Name); err != nil {
		return err
	}
	loaded, err := b.load()
	if err != nil {
		return err
	}
	infos, err := b.vendor.Devices.Devices()
	if err != nil {
		return err
	}
	index := slices.IndexFunc(infos, func(other devicedriver.Info) bool { return other.UUID == info.UUID })
	if index < 0 {
		return errs.New(errs.ErrInvalidArgument, "backend %s has no device %s", b.Backend(), info.UUID)
	}
	opened, err := b.vendor.Devices.Open(index)
	if err != nil {
		return err
	}
	cc := b.library.newCallContext()
	cc.gpu = plainRuntime{opened}
	cc.life.DeferFoundation(opened.Close)
	turn, _ := b.turns.LoadOrStore(info.UUID, make(chan struct{}, 1))
	s := &serialComm{comm: c, vendor: &b.vendor, loaded: loaded, index: index, model: info.Name, deviceTurn: turn.(chan struct{})}
	s.issueNext, s.readErr = s.issueOnThread, func() error { return s.handle.Err() }
	s.worker, err = startWorker(loaded, index)
	if err != nil {
		return cc.life.Fail(err)
	}
	cc.life.DeferFoundation(s.worker.stop)
	c.cc, c.serial = cc, s
	return nil
}

// plainRuntime is a device whose streams are never captured.
type plainRuntime struct{ devicedriver.Device }

func (r plainRuntime) RecordOutsideCapture(e devicedriver.Event, s devicedriver.Stream) (bool, error) {
	err := r.RecordEvent(e, s)
	return err == nil, err
}
