// Package topo finds the accelerators and RDMA NICs of a machine, and how near they
// are to each other. It reads only sysfs, so it also sees cards that have no driver.
//
//	machine, err := topo.Discover(topo.Options{})
//	place, _ := machine.Locate(dev.Info().BusID)
//	nic, found := machine.NearestNIC(place)
package topo

import (
	"cmp"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
)

// Options says where to look.
type Options struct {
	// Sysfs is where sysfs is mounted, or a saved copy of it (default /sys).
	Sysfs string
	// Health also reads the cards' error counts and the ports' addresses. That is slower,
	// and clears the xGMI error flag of AMD's cards.
	Health bool
}

// Machine is what sysfs showed.
type Machine struct {
	Nodes        []Node
	Accelerators []Accelerator // by bus id
	NICs         []NIC         // by bus id; those that are not on PCI come last
	// SeesPCI is false where the bus is hidden, as in some containers. An empty list of
	// accelerators then proves nothing.
	SeesPCI bool
	// Gaps describes what could not be read, and is therefore missing or unknown above.
	Gaps []string

	sysfs  folder
	health bool
}

// Node is a NUMA node that has CPUs.
type Node struct {
	ID   int    `json:"id"`
	CPUs string `json:"cpus"` // as in "0-55,112-167"
}

// Discover reads the machine. What is missing from sysfs is no error, but a folder
// named in the options that is no sysfs at all is one.
func Discover(options Options) (*Machine, error) {
	m := &Machine{sysfs: folder(cmp.Or(options.Sysfs, "/sys")), health: options.Health}
	if options.Sysfs != "" {
		if err := checkRoot(m.sysfs); err != nil {
			return nil, errs.Wrap("Discover", "", err)
		}
	}
	m.readNodes()
	m.readAccelerators()
	m.readXGMI()
	m.readNICs()
	return m, nil
}

// checkRoot accepts an empty folder, which is how a container hides sysfs.
func checkRoot(root folder) error {
	names, err := root.list()
	shown := input.Brief(string(root))
	if failure, ok := errors.AsType[*fs.PathError](err); ok {
		failure.Path = shown
	}
	switch {
	case err != nil:
		return errs.New(errs.ErrInvalidArgument, "cannot read the sysfs tree: %w", err)
	case len(names) == 0 || slices.ContainsFunc(names, func(name string) bool { return name == "bus" || name == "class" || name == "devices" }):
		return nil
	case slices.Contains(names, "sys"):
		return errs.New(errs.ErrInvalidArgument, "%s is not a sysfs tree; try %s", shown, input.Brief(string(root.in("sys"))))
	default:
		return errs.New(errs.ErrInvalidArgument, "%s is not a sysfs tree: it has no bus, class or devices", shown)
	}
}

func (m *Machine) readNodes() {
	nodes := m.sysfs.in("devices/system/node")
	for _, id := range nodes.numbered("node") {
		if cpus := nodes.at("node", id).text("cpulist"); cpus != "" {
			m.Nodes = append(m.Nodes, Node{id, cpus})
		}
	}
}

func (m *Machine) onBus(name string) folder {
	return m.sysfs.in(filepath.Join("bus/pci/devices", name))
}

// Locate finds any PCI device. If sysfs does not show it, the place holds only the bus id.
func (m *Machine) Locate(id device.BusID) (place Place, found bool) {
	dir := m.onBus(id.String())
	if _, err := os.Stat(string(dir)); err != nil || id.IsZero() {
		return Place{BusID: id, Node: UnknownNode}, false
	}
	return m.readPlace(id, dir), true
}
