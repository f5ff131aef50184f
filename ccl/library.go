package ccl

import (
	"cmp"
	"time"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

var capabilities = [...]device.Capability{CapMemAlloc, CapRegister, CapWindowRegister, CapFP8, CapInt16, CapBitwise, CapPreMultiply, CapGraphs, CapSafeAbort}

// Library describes a collective library that this program imports.
type Library struct {
	Name    string
	Backend string // the device backend that it serves
	// Err says why it cannot be used. The fields below are then unset.
	Err          error
	Path         string // of the file that was loaded; empty for a built-in library
	Version      string
	Capabilities map[device.Capability]device.Support
	// SpansMachines says that it needs no help from package hybrid between machines.
	SpansMachines bool

	// HeldUntil is set if it cannot end its kernels, and says until when they keep their streams and memory after a failure.
	HeldUntil string

	checksCalls bool
	timeout     time.Duration
}

// Libraries loads and describes every collective library that this program imports.
func Libraries() []Library {
	var libraries []Library
	for _, d := range driver.Registered() {
		libraries = append(libraries, describe(d))
	}
	return libraries
}

func describe(d driver.Driver) Library {
	library := Library{Name: d.Name(), Backend: d.Backend()}
	probed, err := d.Probe()
	if err != nil {
		library.Err = errs.Wrap("Probe", d.Name(), err)
		return library
	}
	library.Path, library.Version = probed.Path, probed.Version
	library.HeldUntil, library.timeout = probed.HeldUntil, probed.Timeout
	library.Capabilities = map[device.Capability]device.Support{}
	library.SpansMachines, library.checksCalls = probed.SpansMachines, probed.ChecksCalls
	for _, c := range capabilities {
		support := probed.Capabilities[c]
		if !support.Supported {
			support.Reason = cmp.Or(support.Reason, "the library does not offer it")
		}
		library.Capabilities[c] = support
	}
	return library
}

// limitTo turns off what the device rules out.
func (l Library) limitTo(d driver.Driver, dev *device.Device) error {
	limiter, limited := d.(driver.Limiter)
	if !limited {
		return nil
	}
	limits, err := limiter.Limits(dev)
	for c, reason := range limits {
		l.Capabilities[c] = device.Support{Reason: reason}
	}
	return err
}

// driverFor returns nil if this program imports no library for the backend.
func driverFor(backend string) driver.Driver {
	for _, d := range driver.Registered() {
		if d.Backend() == backend {
			return d
		}
	}
	return nil
}
