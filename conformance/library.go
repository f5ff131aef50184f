package conformance

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/halyard/halyard/ccl"
	ccldriver "github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

// CapCollectives stands in [Options.Require] for a collective library of the backend's own.
const CapCollectives device.Capability = "collectives"

var libraryCapabilities = []device.Capability{ccl.CapMemAlloc, ccl.CapRegister, ccl.CapWindowRegister, ccl.CapFP8, ccl.CapInt16, ccl.CapBitwise, ccl.CapPreMultiply, ccl.CapSafeAbort}

func isOfLibrary(c device.Capability) bool {
	return c == CapCollectives || slices.Contains(libraryCapabilities, c)
}

// With returns the backend for [Run] and [Serve], to be tested with this collective
// library in place of the one that is registered for it.
func With(backend driver.Driver, library ccldriver.Driver) driver.Driver {
	if backend == nil {
		return nil
	}
	return subject{subjectOf(backend).Driver, library}
}

// subject is what a run tests.
type subject struct {
	driver.Driver
	library ccldriver.Driver // nil if the bridge serves it
}

func subjectOf(backend driver.Driver) subject {
	if s, paired := backend.(subject); paired {
		return s
	}
	for _, library := range ccldriver.Registered() {
		if library.Backend() == backend.Name() {
			return subject{backend, library}
		}
	}
	return subject{Driver: backend}
}

func (s subject) libraryName() string {
	if s.library == nil {
		return ""
	}
	return s.library.Name()
}

// tested is the backend's library, or else the bridge, which package ccl then takes.
func (r *rank) tested() ccldriver.Driver {
	if r.library == nil {
		return ccldriver.Bridge()
	}
	return r.library
}

// probeLibrary skips where there is none to be had, and fails where it is broken.
func probeLibrary(r *rank) {
	library := r.tested()
	probed, err := library.Probe()
	if errors.Is(err, errs.ErrNotSupported) {
		skipf("%s cannot be used: %v", library.Name(), err)
	}
	check(err)
	expect(probed.Version != "", "the library has no version")
	for _, c := range slices.Sorted(maps.Keys(probed.Capabilities)) {
		expect(probed.Capabilities[c].Supported || probed.Capabilities[c].Reason != "", "%s is off without a reason", c)
	}
	found := &Library{Name: library.Name(), Path: probed.Path, Version: probed.Version, Capabilities: map[device.Capability]device.Support{}}
	comm := r.comm()
	for _, c := range append(slices.Clip(libraryCapabilities), ccl.CapGraphs) { // which a device has too
		found.Capabilities[c] = comm.Supports(c)
	}
	r.result.Machine.Library = found
}

// shareOneDevice finds out whether ranks may. GPU libraries refuse it.
func shareOneDevice(r *rank) {
	r.dev = r.open(0)
	comm, err := ccl.New(r.ctx, r.group, r.dev, ccl.Options{Driver: r.library})
	if errors.Is(err, errs.ErrInvalidArgument) || errors.Is(err, errs.ErrNotSupported) {
		r.notef("refused: %v", err)
		return
	}
	r.expectWorking(keep(r, must(comm, err)))
	r.result.Machine.RanksShare = true
}

// spy keeps the library's communicator, which package ccl hides.
type spy struct {
	ccldriver.Driver
	comm ccldriver.Comm
}

func (s *spy) NewComm(ctx context.Context, config ccldriver.Config) (comm ccldriver.Comm, err error) {
	s.comm, err = s.Driver.NewComm(ctx, config)
	return s.comm, err
}

// libraryClaimsAreTrue tells a missing part from a refusal, which has the same class.
func libraryClaimsAreTrue(r *rank) {
	if r.library == nil {
		skipf("the backend has no collective library of its own")
	}
	library := &spy{Driver: r.library}
	comm := r.commWith(ccl.Options{Driver: library})
	expectPart[ccldriver.Allocator](comm, library.comm, ccl.CapMemAlloc)
	expectPart[ccldriver.Registrar](comm, library.comm, ccl.CapRegister)
	expectPart[ccldriver.WindowRegistrar](comm, library.comm, ccl.CapWindowRegister)
}

func expectPart[Part any](comm *ccl.Comm, raw ccldriver.Comm, c device.Capability) {
	_, implemented := raw.(Part)
	expect(implemented || !comm.Supports(c).Supported, "the library claims %s, but does not implement it", c)
}
