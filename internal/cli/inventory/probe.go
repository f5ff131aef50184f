package inventory

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"

	ccldriver "github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/cli/nvml"
	"github.com/halyard/halyard/internal/verify/subprocess"
	"github.com/halyard/halyard/topo"
)

// probe asks each source in a process of its own, all at once.
func (m *Machine) probe(ctx context.Context) {
	o := m.options
	var all sync.WaitGroup
	names := slices.DeleteFunc(device.Backends(), func(name string) bool { return !o.covers(name) })
	m.Backends = make([]Backend, len(names))
	for i, name := range names {
		all.Go(func() { m.Backends[i] = o.askBackend(ctx, name) })
	}
	libraries := slices.DeleteFunc(ccldriver.Registered(), func(d ccldriver.Driver) bool { return o.Depth != Everything || !o.covers(d.Backend()) })
	m.Libraries = make([]Library, len(libraries))
	askLibraries := func(wanted func(ccldriver.Driver) bool) {
		for i, d := range libraries {
			if m.Libraries[i].Name == "" && wanted(d) {
				all.Go(func() { m.Libraries[i] = o.askLibrary(ctx, d) })
			}
		}
	}
	askLibraries(m.expects)
	if o.covers(nvmlBackend()) {
		all.Go(func() { m.NVML = o.askNVML(ctx) })
	}
	all.Wait()
	askLibraries(func(d ccldriver.Driver) bool { // sysfs may hide the cards
		b := m.backend(d.Backend())
		return b != nil && b.Available
	})
	all.Wait()
	m.Libraries = slices.DeleteFunc(m.Libraries, func(l Library) bool { return l.Name == "" })
}

// expects reports whether a library is wanted, whatever its backend answers.
func (m *Machine) expects(d ccldriver.Driver) bool {
	return !m.options.Brief || m.options.Backends != nil || d.Backend() == host.Name || os.Getenv(libraryVariable(d.Name())) != "" ||
		slices.ContainsFunc(m.Topology.Accelerators, func(a topo.Accelerator) bool { return backendFor(a.VendorID) == d.Backend() })
}

func (o Options) askBackend(ctx context.Context, name string) Backend {
	b, err := subprocess.Ask[Backend](ctx, backendQuestion(name, o.Depth), o.Timeout)
	if err == nil {
		return b
	}
	if len(b.Devices) == 0 {
		return Backend{Name: name, Reason: probeFailure(err), Broken: true, Devices: []Device{}, probeFailed: true}
	}
	for i, d := range b.Devices {
		if len(d.Capabilities) == 0 && d.Reason == "" {
			b.Devices[i].Reason = probeFailure(err)
		}
	}
	return b
}

func (o Options) askLibrary(ctx context.Context, d ccldriver.Driver) Library {
	l, err := subprocess.Ask[Library](ctx, libraryQuestion(d.Name()), o.Timeout)
	if err != nil {
		return Library{Name: d.Name(), Backend: d.Backend(), Reason: probeFailure(err), Broken: true, Capabilities: Capabilities{}}
	}
	return l
}

func (o Options) askNVML(ctx context.Context) *nvml.Report {
	report, err := subprocess.Ask[nvml.Report](ctx, NVMLQuestion, o.Timeout)
	if err != nil {
		report.Reason = probeFailure(err)
	}
	return &report
}

func probeFailure(err error) string {
	switch {
	case errors.Is(err, subprocess.ErrHung):
		return fmt.Sprintf("its probe %v; look for the driver's errors in dmesg, or allow more with --timeout", err)
	case errors.Is(err, subprocess.ErrCrashed):
		return fmt.Sprintf("its probe %v; install the library again, in the version of the kernel driver", err)
	default:
		return fmt.Sprintf("its probe %v; check the limits on processes and open files (ulimit -a)", err)
	}
}
