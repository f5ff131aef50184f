// Package inventory gathers what sysfs, the backends, the collective libraries and NVML
// know of a machine, joins it, and explains what is off. Its types are devinfo's JSON.
//
// To add a finding, write a check in a check_*.go file and call it from check, in finding.go.
// What a check needs from a driver is read in a child process, in serve.go.
package inventory

import (
	"context"
	"io/fs"
	"slices"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/cli/nvml"
	"github.com/halyard/halyard/topo"
)

// Depth is how much [Collect] asks the drivers.
type Depth int

// The depths.
const (
	// Everything opens each device and loads each collective library.
	Everything Depth = iota
	// ListsOnly asks the backends and NVML only for their lists, which creates no context on a GPU.
	ListsOnly
	// SysfsOnly asks no driver, and nothing about this process.
	SysfsOnly
)

// Options says what to inspect.
type Options struct {
	Sysfs    string
	FS       fs.FS // as in [topo.Options]
	Depth    Depth
	Backends []string      // nil for all
	Timeout  time.Duration // of each probe
	// Brief leaves out the collective libraries that have no device, and that nobody has named.
	Brief bool
	// Ignore has the kinds of problem, and the places, that are to count as none.
	Ignore  []string
	Version string // Halyard's
}

// Topology is how [Collect] reads sysfs, and so what a bundle captures.
func (o Options) Topology() topo.Options { return topo.Options{Sysfs: o.Sysfs, FS: o.FS, Health: true} }

func (o Options) covers(backend string) bool {
	return o.Backends == nil || slices.Contains(o.Backends, backend)
}

// Machine is the inventory of a machine.
type Machine struct {
	Schema int `json:"schema"`
	Stamp
	Backends  []Backend    `json:"backends"`
	Libraries []Library    `json:"collectives"`
	NVML      *nvml.Report `json:"nvml,omitempty"` // its GPUs have moved to the cards
	Cards     []*Card      `json:"cards"`
	NICs      []topo.NIC   `json:"nics"`
	Xids      []Xid        `json:"xids,omitempty"`
	Findings  []Finding    `json:"findings"`

	Topology *topo.Machine `json:"-"`
	options  Options
}

// Backend is a device backend.
type Backend struct {
	Name      string `json:"name"`
	Available bool   `json:"available"`
	Reason    string `json:"reason,omitempty"`
	// Broken is a failure on which halyard.Init would not fall back to another backend.
	Broken  bool     `json:"broken,omitempty"`
	Devices []Device `json:"devices"`

	probeFailed bool // it crashed or hung
	denied      bool // its device nodes are closed to this process
}

// Device is a device as its backend shows it to this process.
type Device struct {
	Label         string       `json:"label"` // such as "cuda:0"
	Index         int          `json:"index"`
	Name          string       `json:"name"`
	UUID          string       `json:"uuid"`
	BusID         device.BusID `json:"bus_id"`
	Memory        int          `json:"memory"`
	DriverVersion string       `json:"driver_version"`
	Reason        string       `json:"reason,omitempty"` // why it cannot be used
	// Busy says that the reason is other processes. Its capabilities are then those that it advertises, if any.
	Busy         bool         `json:"busy,omitempty"`
	Capabilities Capabilities `json:"capabilities"`
	// Limits gives the reason for each capability that it rules out in its collective library.
	Limits map[device.Capability]string `json:"collective_limits,omitempty"`
}

// Library is a collective library.
type Library struct {
	Name         string       `json:"name"`
	Backend      string       `json:"backend"`
	Available    bool         `json:"available"`
	Reason       string       `json:"reason,omitempty"`
	Broken       bool         `json:"broken,omitempty"`
	Path         string       `json:"path"`
	Version      string       `json:"version"`
	Capabilities Capabilities `json:"capabilities"`
}

// Capabilities is empty for what could not be opened.
type Capabilities map[device.Capability]device.Support

// Collect inspects the machine. The program must have called [Serve].
func Collect(ctx context.Context, options Options) (*Machine, error) {
	topology, err := topo.Discover(options.Topology())
	if err != nil {
		return nil, err
	}
	m := &Machine{
		Schema: 1, Stamp: newStamp(options.Version), Backends: []Backend{}, Libraries: []Library{}, Cards: []*Card{}, Findings: []Finding{},
		NICs: slices.DeleteFunc(append([]topo.NIC{}, topology.NICs...), topology.SetAside), Topology: topology, options: options,
	}
	if options.Depth != SysfsOnly {
		m.probe(ctx)
	}
	m.join()
	m.assignBlame()
	m.check()
	return m, nil
}

// Absent returns the backends that have no card here, and nothing else to report.
func (m *Machine) Absent() (names []string) {
	for _, b := range m.Backends {
		if !b.Available && !b.Broken && len(m.cardsOf(b.Name)) == 0 {
			names = append(names, b.Name)
		}
	}
	return names
}

// backend returns nil for one that was not asked.
func (m *Machine) backend(name string) *Backend {
	if i := slices.IndexFunc(m.Backends, func(b Backend) bool { return b.Name == name }); i >= 0 {
		return &m.Backends[i]
	}
	return nil
}
