// Package topo finds the accelerators and RDMA NICs of a machine, and how near they
// are to each other. It reads only sysfs, so it also sees cards that have no driver.
//
//	machine, err := topo.Discover(topo.Options{})
//	place, _ := machine.Locate(dev.Info().BusID)
//	nic, found := machine.NearestNIC(place)
package topo

import (
	"io/fs"
	"path/filepath"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

// Options says where to look.
type Options struct {
	// Sysfs is where sysfs is mounted, or a saved copy of it (default /sys).
	Sysfs string
	// FS, if set, is read in place of that folder, and Sysfs only names it in messages.
	// It needs the methods of [fs.ReadLinkFS] to show how devices are wired.
	FS fs.FS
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

// Discover reads the machine. What is missing from sysfs is no error. A tree named in the options
// is one if it is no sysfs at all, is too large, or has links that loop or lead out of it.
func Discover(options Options) (*Machine, error) {
	root, err := openRoot(options)
	if err != nil {
		return nil, errs.Wrap("Discover", "", err)
	}
	m := &Machine{sysfs: root, health: options.Health}
	m.readNodes()
	m.readAccelerators()
	m.readXGMI()
	m.readNICs()
	if err := m.endScan(options); err != nil {
		return nil, errs.Wrap("Discover", "", err)
	}
	return m, nil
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
	if !dir.exists() || id.IsZero() {
		return Place{BusID: id, Node: UnknownNode}, false
	}
	return m.readPlace(id, dir), true
}
