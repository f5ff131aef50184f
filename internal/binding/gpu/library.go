//go:build cgo

package gpu

// #include <stdlib.h>
// #include "calls.h"
import "C"

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
)

// library is a loaded driver. Only retained changes: a process sees the same devices for as long as it lives.
type library struct {
	vendor Vendor
	Constants
	api      C.hy_api
	symbols  map[string]string // by slot, for errors
	unbound  C.uintptr_t       // a caller for what needs no device
	path     string
	version  int
	quirks   Quirks
	infos    []driver.Info
	devices  []C.int
	retained references
}

func load(vendor Vendor) (*library, error) {
	file, err := vendor.open()
	if err != nil {
		return nil, err
	}
	l := &library{vendor: vendor, Constants: vendor.Constants(), path: file.Path, symbols: map[string]string{}}
	l.retained.counts = map[driver.Physical]int{}
	missing := l.resolve(file)
	l.unbound = l.newCaller(-1, 0)
	if err := l.start(missing[Required]); err != nil {
		return nil, err
	}
	l.quirks = vendor.QuirksOf(l.version)
	for capability, since := range vendor.Since {
		if l.version < since {
			l.Off[capability] = fmt.Sprintf("the driver is version %s; update it to %s or later", l.versionText(), vendor.Version.text(since))
		}
	}
	for capability, symbol := range missing {
		l.Off[capability] = cmp.Or(l.Off[capability], fmt.Sprintf("the driver has no %s; update it", symbol))
	}
	return l, l.enumerate()
}

// resolve fills the slots, and returns the first symbol that each capability lacks.
func (l *library) resolve(file *dl.Library) (missing map[driver.Capability]string) {
	missing = map[driver.Capability]string{}
	for _, call := range l.vendor.Calls {
		found := slices.IndexFunc(call.Symbols, func(s Symbol) bool { return file.Symbol(s.Name) != 0 })
		symbol := call.Symbols[max(found, 0)]
		if found < 0 {
			missing[call.Serves] = cmp.Or(missing[call.Serves], symbol.Name)
		}
		l.symbols[symbol.Slot] = symbol.Name
		dl.Store(&l.api, symbol.Slot, file.Symbol(symbol.Name))
	}
	for slot, function := range l.Overrides {
		dl.Store(&l.api, slot, function)
	}
	// One function imports every kind of handle.
	l.api.import_by_pointer, l.symbols["import_by_pointer"] = l.api.import_physical, l.symbols["import_physical"]
	return missing
}

func (l *library) newCaller(device C.int, context C.hy_handle) C.uintptr_t {
	caller := (*C.hy_caller)(C.malloc(C.sizeof_hy_caller))
	*caller = C.hy_caller{context: context, device: device, api: l.api, numbers: C.hy_numbers{
		not_supported: C.int(l.NotSupported), relaxed_capture: C.int(l.RelaxedCapture), source_in_stream_order: C.int(l.SourceInStreamOrder),
		host_to_device: C.int(l.HostToDevice), device_to_device: C.int(l.DeviceToDevice),
	}}
	return C.uintptr_t(uintptr(unsafe.Pointer(caller)))
}

// start initializes the driver. Only a machine with no usable GPU gets an error of
// class ErrNotSupported, on which callers may fall back to the CPU.
func (l *library) start(missing string) error {
	if l.api.init == nil {
		return fmt.Errorf("%s is not a %s driver: it has no %s; name the right library in %s", l.path, l.vendor.Name, l.symbols["init"], l.vendor.Library.Variable)
	}
	code := C.hy_init(l.unbound, 0)
	isEmpty := int(code) == l.NoDevice || int(code) == l.InvalidDevice
	switch {
	case int(code) == l.StubLibrary:
		return l.classify(errs.ErrNotSupported, l.path+" is the toolkit's stub, which is only for linking; take its folder off LD_LIBRARY_PATH, and install the driver", code)
	case code != 0 && !isEmpty:
		return l.broken(l.failure("init", code))
	}
	var version C.int
	err := l.check("driver_version", C.hy_driver_version(l.unbound, &version))
	l.version = int(version)
	tooOld := fmt.Sprintf("the driver in %s is version %s; update it to %s or later", l.path, l.versionText(), l.vendor.Version.text(l.vendor.Version.Oldest))
	switch isOld := err == nil && l.version < l.vendor.Version.Oldest; {
	case isEmpty && isOld: // it may not know the cards that are there
		return errs.New(errs.ErrNotSupported, "%s", tooOld)
	case isEmpty:
		return l.classify(errs.ErrNotSupported, l.noDevices(), code)
	case err != nil:
		return l.broken(err)
	case isOld:
		return cmp.Or(l.checkFirstCard(), errors.New(tooOld))
	case missing != "":
		return cmp.Or(l.checkFirstCard(), fmt.Errorf("the driver in %s, version %s, has no %s; update it", l.path, l.versionText(), missing))
	default:
		return l.checkFirstCard()
	}
}

func (v Version) text(code int) string {
	return fmt.Sprintf("%d.%d", code/v.Major, code%v.Major/v.Minor)
}

func (l *library) versionText() string { return l.vendor.Version.text(l.version) }

func (l *library) noDevices() string {
	const none = "the driver finds no device"
	system := l.vendor.System
	for _, variable := range system.Visible {
		if value, set := os.LookupEnv(variable); set {
			return fmt.Sprintf("%s with %s=%s; unset the variable, or list devices that exist", none, variable, input.Quote(value))
		}
	}
	if len(system.ControlNodes) == 0 {
		return none
	}
	switch node := filepath.Join("/dev", system.ControlNodes[0]); unix.Access(node, unix.R_OK|unix.W_OK) {
	case unix.ENOENT:
		return fmt.Sprintf("%s, and there is no %s; if this machine has a card, %s", none, node, cmp.Or(system.MakeNodes, "load its kernel driver"))
	case unix.EACCES, unix.EPERM:
		return fmt.Sprintf("%s, since this process may not open %s; join the file's group, or give it to the container", none, node)
	default:
		return none
	}
}

// broken strips the class ErrNotSupported from a driver's failure, so that no caller falls back to the CPU.
func (l *library) broken(err error) error {
	if cause, ok := errors.AsType[*errs.Error](err); ok && errors.Is(err, errs.ErrNotSupported) {
		return &errs.Error{Code: cause.Code, Name: cause.Name, Err: errors.New(err.Error())}
	}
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
