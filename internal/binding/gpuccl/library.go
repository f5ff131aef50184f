//go:build cgo

package gpuccl

// #include "calls.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"strings"
	"sync"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/binding/gpu"
)

// New returns the vendor's driver. Its library is loaded on first use.
func New(vendor Vendor) driver.Driver {
	return &binding{vendor: vendor, load: sync.OnceValues(func() (*library, error) { return load(vendor) })}
}

// VendorOf returns the table that [New] made the driver from.
func VendorOf(d driver.Driver) Vendor { return d.(*binding).vendor }

type binding struct {
	vendor Vendor
	load   func() (*library, error)
}

var _ driver.Limiter = (*binding)(nil)

func (b *binding) Name() string { return b.vendor.Name }

func (b *binding) Backend() string {
	if b.vendor.Devices == nil { // a mistake that Probe reports
		return ""
	}
	return b.vendor.Devices.Name()
}

func (b *binding) ABI() devicedriver.ABI { return b.vendor.ABI() }

func (b *binding) Probe() (driver.Library, error) {
	l, err := b.load()
	if err != nil {
		return driver.Library{}, err
	}
	return driver.Library{Path: l.path, Version: versionText(l.version), Capabilities: maps.Clone(l.support), SpansMachines: true}, nil
}

func (b *binding) Limits(dev *device.Device) (off map[device.Capability]string, err error) {
	if b.vendor.Mistake != nil {
		return nil, b.vendor.Mistake
	}
	off, err = gpu.Excluded(b.vendor.Devices, dev.Info().UUID, b.vendor.Exclusions)
	if graphs := dev.Supports(device.CapGraphs); err == nil && !graphs.Supported {
		off[driver.CapGraphs] = "the device has none: " + graphs.Reason
	}
	return off, err
}

func (b *binding) NewComm(ctx context.Context, config driver.Config) (driver.Comm, error) {
	l, err := b.load() // all ranks have probed it
	if err != nil {
		return nil, err
	}
	return newComm(ctx, l, config)
}

// library is a loaded library. Only lastErrors changes after loading.
type library struct {
	vendor     Vendor
	constants  Constants
	path       string
	version    int
	api        C.hy_ccl_api
	symbols    map[string]string // by slot, for errors
	support    map[Feature]device.Support
	serial     *serialBinding // nil for a library like NCCL
	lastErrors sync.Map       // the library's message for the latest failure in each slot
}

func load(vendor Vendor) (*library, error) {
	file, err := vendor.open()
	if err != nil {
		return nil, err
	}
	l := &library{vendor: vendor, constants: vendor.Constants(), path: file.Path, symbols: map[string]string{}, support: map[Feature]device.Support{}}
	missing := map[Feature]string{}
	for feature, requirement := range vendor.Requirements {
		symbols := requirement.symbolsIn(file)
		maps.Copy(l.symbols, symbols)
		missing[feature] = file.Load(&l.api, symbols)
	}
	if l.api.version == nil || l.api.error_string == nil {
		return nil, fmt.Errorf("%s is not %s: it has no %s", l.path, l.title(), missing[Required])
	}
	if err := l.readVersion(); err != nil {
		return nil, err
	}
	l.support[driver.CapInt16] = device.Support{Reason: l.title() + " has no 16-bit integers, so they are only moved"}
	l.support[driver.CapBitwise] = device.Support{Reason: l.title() + " has no bitwise operators"}
	for feature, reason := range l.constants.Off {
		l.support[feature] = device.Support{Reason: reason}
	}
	for feature, requirement := range vendor.Requirements {
		reason := cmp.Or(l.unmet(requirement, missing[feature]), l.constants.Off[feature])
		l.support[feature] = device.Support{Supported: reason == "", Reason: reason}
	}
	if required := l.support[Required]; !required.Supported {
		return nil, errs.New(errs.ErrNotSupported, "%s cannot be used: %s", l.path, required.Reason)
	}
	return l, nil
}

func (l *library) readVersion() error {
	cc := l.newCallContext()
	var version C.int
	err := cc.check(C.hy_ccl_version(cc.c, &version))
	l.version = int(version)
	return errors.Join(err, cc.life.Close())
}

// unmet says why the requirement is not met, or returns "".
func (l *library) unmet(requirement Requirement, missing string) string {
	switch {
	case l.version < requirement.Since:
		return fmt.Sprintf("needs %s %s or later, and %s is loaded", l.title(), versionText(requirement.Since), versionText(l.version))
	case missing != "":
		return fmt.Sprintf("this build of %s %s has no %s", l.title(), versionText(l.version), missing)
	default:
		return ""
	}
}

func (l *library) title() string { return strings.ToUpper(l.vendor.Name) }

// versionText knows both formulas. Up to 2.8 a major version counted 1000, so the
// codes still sort as the versions do.
func versionText(code int) string {
	major := 10000
	if code < major {
		major = 1000
	}
	return fmt.Sprintf("%d.%d.%d", code/major, code%major/100, code%100)
}
