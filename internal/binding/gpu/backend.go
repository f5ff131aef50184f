//go:build cgo

package gpu

// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/binding/dl"
)

// New returns the vendor's backend. Its library is loaded on first use.
func New(vendor Vendor) driver.Driver {
	return &backend{vendor: vendor, load: sync.OnceValues(func() (*library, error) { return load(vendor) })}
}

type backend struct {
	vendor Vendor
	load   func() (*library, error)
}

func (b *backend) Name() string { return b.vendor.Name }

func (b *backend) System() driver.System { return b.vendor.System }

func (b *backend) Devices() ([]driver.Info, error) {
	l, err := b.load()
	if err != nil {
		return nil, err
	}
	return slices.Clone(l.infos), nil
}

func (b *backend) Open(index int) (driver.Device, error) {
	l, err := b.load()
	if err != nil {
		return nil, err
	}
	d := l.newDevice(index)
	if err := d.start(); err != nil {
		return nil, d.life.Fail(err)
	}
	return d, nil
}

// library is a loaded driver. It is immutable: a process sees the same devices for as long as it lives.
type library struct {
	vendor Vendor
	Constants
	api     C.hy_api
	symbols dl.Symbols  // by slot, for errors
	unbound C.uintptr_t // a caller for what needs no device
	version string
	infos   []driver.Info
	devices []C.int
}

func load(vendor Vendor) (*library, error) {
	file, err := vendor.Library().Open()
	if err != nil {
		return nil, err
	}
	l := &library{vendor: vendor, Constants: vendor.Constants(), symbols: dl.Symbols{}}
	l.Off = maps.Collect(maps.All(l.Off))
	var missingRequired string
	for capability, symbols := range vendor.Symbols {
		maps.Copy(l.symbols, symbols)
		missing := file.Load(&l.api, symbols)
		switch {
		case capability == Required:
			missingRequired = missing
		case capability != Optional && missing != "":
			l.Off[capability] = cmp.Or(l.Off[capability], fmt.Sprintf("the driver has no %s; update it", missing))
		}
	}
	for slot, function := range l.Overrides {
		if function != 0 {
			dl.SetSlot(&l.api, slot, function)
		}
	}
	l.unbound = l.newCaller(-1, 0)
	if err := l.start(file.Path, missingRequired); err != nil {
		return nil, err
	}
	return l, l.enumerate()
}

func (l *library) newCaller(device C.int, context C.hy_handle) C.uintptr_t {
	caller := (*C.hy_caller)(C.malloc(C.sizeof_hy_caller))
	*caller = C.hy_caller{context: context, device: device, api: l.api}
	return C.uintptr_t(uintptr(unsafe.Pointer(caller)))
}

// The codes, alike for both vendors, of a driver that has no usable GPU.
const (
	stubLibrary   = 34
	noDevice      = 100
	invalidDevice = 101
)

// start initializes the driver. Only a machine with no usable GPU gets an error of
// class ErrNotSupported, on which callers may fall back to the CPU.
func (l *library) start(path, missing string) error {
	if l.api.init == nil {
		return fmt.Errorf("%s is not a %s driver: it has no %s; name the right library in %s", path, l.vendor.Name, missing, l.vendor.Library().Variable)
	}
	switch code := C.hy_init(l.unbound, 0); code {
	case 0:
	case stubLibrary:
		return l.classify(errs.ErrNotSupported, path+" is the toolkit's stub, which is only for linking; take its folder off LD_LIBRARY_PATH, and install the driver", code)
	case noDevice, invalidDevice:
		return l.classify(errs.ErrNotSupported, l.noDevices(), code)
	default:
		return l.broken(l.check("init", code))
	}
	var version C.int
	if err := l.check("driver_version", C.hy_driver_version(l.unbound, &version)); err != nil {
		return l.broken(err)
	}
	l.version = versionText(int(version))
	if int(version) < l.vendor.MinVersion {
		return fmt.Errorf("the driver in %s is version %s; update it to %s or later", path, l.version, versionText(l.vendor.MinVersion))
	}
	if missing != "" {
		return fmt.Errorf("the driver in %s, version %s, has no %s; update it", path, l.version, missing)
	}
	return nil
}

func versionText(version int) string { return fmt.Sprintf("%d.%d", version/1000, version%1000/10) }

func (l *library) noDevices() string {
	if value, set := os.LookupEnv(l.vendor.VisibleDevices); set {
		return fmt.Sprintf("the driver finds no device with %s=%s; unset the variable, or list devices that exist", l.vendor.VisibleDevices, input.Quote(value))
	}
	return "the driver finds no device"
}

// broken strips the class ErrNotSupported from a driver's failure, so that no caller falls back to the CPU.
func (l *library) broken(err error) error {
	if cause, ok := errors.AsType[*errs.Error](err); ok && errors.Is(err, errs.ErrNotSupported) {
		return &errs.Error{Code: cause.Code, Name: cause.Name, Err: errors.New(err.Error())}
	}
	return err
}

func (l *library) enumerate() error {
	var count C.int
	code := C.hy_device_count(l.unbound, &count)
	if code == noDevice || code == 0 && count == 0 {
		return errs.New(errs.ErrNotSupported, "%s", l.noDevices())
	}
	if code != 0 {
		return l.broken(l.failure("device_count", code))
	}
	l.devices, l.infos = make([]C.int, count), make([]driver.Info, count)
	for index := range l.devices {
		if err := l.describe(index); err != nil {
			return l.broken(fmt.Errorf("device %d: %w", index, err))
		}
	}
	return nil
}

func (l *library) describe(index int) error {
	var device C.int
	if err := l.check("device_at", C.hy_device_at(l.unbound, &device, C.int(index))); err != nil {
		return err
	}
	var name, busID [256]C.char
	var uuid C.hy_uuid
	var memory C.size_t
	const limit = C.int(len(name) - 1) // so that they end in a zero whatever the driver does
	err := errors.Join(
		l.check("device_name", C.hy_device_name(l.unbound, &name[0], limit, device)),
		l.check("device_bus_id", C.hy_device_bus_id(l.unbound, &busID[0], limit, device)),
		l.check("device_uuid", C.hy_device_uuid(l.unbound, &uuid, device)),
		l.check("device_memory", C.hy_device_memory(l.unbound, &memory, device)))
	id := C.GoBytes(unsafe.Pointer(&uuid), C.sizeof_hy_uuid)
	kind := "GPU"
	if strings.Contains(C.GoString(&name[0]), " MIG ") { // the UUID is then the instance's own
		kind = "MIG"
	}
	info := driver.Info{
		Name: C.GoString(&name[0]), UUID: fmt.Sprintf("%s-%x-%x-%x-%x-%x", kind, id[:4], id[4:6], id[6:8], id[8:10], id[10:]),
		Memory: int(memory), DriverVersion: l.version, KernelFormat: l.vendor.KernelFormat, ForeignStreams: true,
	}
	info.BusID, _ = driver.ParseBusID(C.GoString(&busID[0])) // a device that is not on PCI has none
	l.devices[index], l.infos[index] = device, info
	return err
}

// check turns the code that a slot returned into an error that names the vendor's symbol.
func (l *library) check(slot string, code C.int) error {
	if code == 0 {
		return nil
	}
	return l.failure(slot, code)
}

func (l *library) failure(slot string, code C.int) error {
	known := l.vendor.Errors[int(code)]
	text := cmp.Or(l.symbols[slot], slot) + " failed"
	if known.Hint != "" {
		text += "; " + known.Hint
	}
	return l.classify(known.Class, text, code)
}

// classify takes names from our own table: a stub library gives none.
func (l *library) classify(class error, text string, code C.int) error {
	return &errs.Error{Class: class, Code: int(code), Name: cmp.Or(l.vendor.Errors[int(code)].Name, "unknown error"), Err: errors.New(text)}
}
