package device

import (
	"cmp"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/base/lifetime"
)

// Options tunes an open device.
type Options struct {
	// CloseTimeout is how long a Close of anything on the device waits for work in
	// flight before it returns [errs.ErrBusy] (default 5 seconds).
	CloseTimeout time.Duration
}

// Device is an open device. One device may be opened any number of times. Its description
// and capabilities are fixed at open, so any goroutine may use it.
type Device struct {
	life         lifetime.Handle
	backend      string
	index        int
	info         Info
	options      Options
	drv          driver.Device
	lost         atomic.Pointer[error]
	enabledPeers sync.Map // by index
	serving      atomic.Int32
	captures     captures
	features
}

// Serve says, until end is called, that other ranks' progress may need calls of this device's driver
// at any time. A stream that waits can hold those up, so libraries then wait on the host instead.
func (d *Device) Serve() (end func()) {
	d.serving.Add(1)
	return sync.OnceFunc(func() { d.serving.Add(-1) })
}

// IsServing reports whether a [Device.Serve] has not ended.
func (d *Device) IsServing() bool { return d.serving.Load() > 0 }

// openDevices keeps a device that was never closed, and the Go memory pinned for
// it, from being collected while the hardware may still write there.
var openDevices sync.Map

// Backends returns the names of the backends that this program imports.
func Backends() []string {
	var names []string
	for _, d := range driver.Registered() {
		names = append(names, d.Name())
	}
	return names
}

func lookup(backend string) (driver.Driver, error) {
	name, found := input.Find(Backends(), backend)
	for _, d := range driver.Registered() {
		if found && d.Name() == name {
			return d, nil
		}
	}
	return nil, invalid("there is no backend %s; this program has: %s", input.Quote(backend), strings.Join(Backends(), ", "))
}

// List returns a backend's devices, by index. The name may be in any case. An error of class
// [errs.ErrNotSupported] says why this machine or build has none.
func List(backend string) ([]Info, error) {
	d, err := lookup(backend)
	if err != nil {
		return nil, errs.Wrap("List", "", err)
	}
	infos, err := d.Devices()
	return infos, errs.Wrap("List", d.Name(), err)
}

// Open opens the device at that index of [List].
func Open(backend string, index int, options Options) (*Device, error) {
	d, err := lookup(backend)
	if err != nil {
		return nil, errs.Wrap("Open", "", err)
	}
	return OpenDriver(d, index, options)
}

// OpenDriver is Open for a driver that need not be registered, such as a wrapper
// around another.
func OpenDriver(from driver.Driver, index int, options Options) (*Device, error) {
	if from == nil {
		return nil, errs.Wrap("Open", "", invalid("the driver is nil"))
	}
	d := &Device{backend: from.Name(), index: index, options: options}
	infos, err := from.Devices()
	switch {
	case err != nil:
	case index < 0 || index >= len(infos):
		err = invalid("there is no device %d among %d", index, len(infos))
	case options.CloseTimeout < 0:
		err = invalid("the close timeout %v is negative", options.CloseTimeout)
	default:
		d.info = infos[index]
		d.drv, err = from.Open(index)
	}
	if err != nil {
		return nil, d.wrap("Open", err)
	}
	d.options.CloseTimeout = cmp.Or(options.CloseTimeout, lifetime.DefaultTimeout)
	d.life.Init("device", d.options.CloseTimeout)
	openDevices.Store(d, struct{}{})
	d.life.DeferFoundation(func() error { openDevices.Delete(d); return nil })
	d.life.Defer(d.drv.Close)
	d.features = probe(d.drv)
	return d, nil
}

// Backend returns the name of the device's backend.
func (d *Device) Backend() string { return d.backend }

// Index returns the device's place in [List]. It means nothing to another process.
func (d *Device) Index() int { return d.index }

// Info describes the device.
func (d *Device) Info() Info { return d.info }

// Options returns the options in force, with defaults filled in.
func (d *Device) Options() Options { return d.options }

// FreeMemory returns the bytes that can still be allocated.
func (d *Device) FreeMemory() (int, error) {
	if err := d.life.Hold(); err != nil {
		return 0, d.wrap("FreeMemory", err)
	}
	defer d.life.Release()
	free, err := d.drv.FreeMemory()
	return free, d.wrap("FreeMemory", d.checked(err))
}

// Close closes the device. It is released with the last thing made on it.
func (d *Device) Close() error { return d.wrap("Close", d.life.Close()) }

// Err returns nil, or the error of class [errs.ErrDeviceLost] after which the device
// takes no more work. Everything on it can still be closed.
func (d *Device) Err() error {
	if err := d.lost.Load(); err != nil {
		return *err
	}
	return nil
}

func (d *Device) wrap(op string, err error) error {
	if err == nil {
		return nil
	}
	return d.wrapFailure(op, err)
}

// wrapFailure keeps wrap small enough to inline.
//
//go:noinline
func (d *Device) wrapFailure(op string, err error) error { return errs.Wrap(op, d.backend, err) }

// checked returns an error of this device's own driver, and records it if the device is lost.
func (d *Device) checked(err error) error {
	if err != nil {
		d.recordLoss(err)
	}
	return err
}

// unlessLost is checked for a step of a Close, which a lost device does not hold up.
func (d *Device) unlessLost(err error) error {
	if lifetime.Undone(d.checked(err)) {
		return nil
	}
	return err
}

func (d *Device) recordLoss(err error) {
	if errors.Is(err, errs.ErrDeviceLost) {
		d.lost.CompareAndSwap(nil, &err)
	}
}

// build makes an object as a child of parent, all or nothing: steps records on the
// handle how to undo each thing it does, and if it fails they are undone.
func (d *Device) build(parent, child *lifetime.Handle, noun string, steps func() error) error {
	if err := d.Err(); err != nil {
		return err
	}
	if err := parent.Adopt(child, noun); err != nil {
		return err
	}
	if err := d.checked(steps()); err != nil {
		return child.Fail(err)
	}
	return nil
}

// made returns the object, or nil and the error with its context.
func made[T any](d *Device, op string, object *T, err error) (*T, error) {
	if err != nil {
		return nil, d.wrap(op, err)
	}
	return object, nil
}

func invalid(format string, args ...any) error {
	return errs.New(errs.ErrInvalidArgument, format, args...)
}
