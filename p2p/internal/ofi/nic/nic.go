// Package nic chooses among the ways that libfabric offers onto a network.
package nic

import (
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/topo"
)

// The providers that can be chosen.
const (
	Verbs = "verbs"
	EFA   = "efa"
	CXI   = "cxi"
	TCP   = "tcp"
)

// Offer is one provider on one device or interface.
type Offer struct {
	Provider string // such as "verbs;ofi_rxm"
	Name     string // libfabric's domain, such as "mlx5_0", "rdmap0s6-rdm" or "eth0"
	BusID    device.BusID
	IP       netip.Addr // zero unless the provider has such addresses
}

func (o Offer) String() string { return fmt.Sprintf("%s (%s)", o.Name, o.Provider) }

// Core returns the provider without the layers over it.
func (o Offer) Core() string {
	core, _, _ := strings.Cut(o.Provider, ";")
	return core
}

// device is the kernel's name for it.
func (o Offer) device() string { return strings.TrimSuffix(o.Name, "-rdm") }

// usable leaves out RMA that is emulated over datagrams.
func (o Offer) usable() bool {
	return slices.Contains([]string{Verbs, EFA, CXI, TCP}, o.Core()) && (o.Provider == o.Core() || o.Provider == o.Core()+";ofi_rxm")
}

// Machine is what sysfs says of the NICs.
type Machine struct {
	topo      *topo.Machine
	slingshot bool
}

// Survey reads the sysfs that is mounted there. Without a NIC it spares itself the PCI bus.
func Survey(sysfs string) Machine {
	has := func(class string) bool {
		devices, _ := os.ReadDir(filepath.Join(sysfs, "class", class)) // missing until its driver is loaded
		return len(devices) > 0
	}
	m := Machine{new(topo.Machine), has("cxi")}
	if m.slingshot || has("infiniband") {
		if found, err := topo.Discover(topo.Options{Sysfs: sysfs}); err == nil {
			m.topo = found
		}
	}
	return m
}

// HasHardware reports whether there is a real RDMA NIC that is up.
func (m Machine) HasHardware() bool {
	return m.slingshot || slices.ContainsFunc(m.topo.NICs, func(n topo.NIC) bool { return n.Active() && !n.Management && !emulated(n) })
}

// emulated is true of Soft-RoCE and Soft-iWARP, which some kernels show at their Ethernet card's place.
func emulated(n topo.NIC) bool {
	return n.BusID.IsZero() || strings.HasPrefix(n.Name, "rxe") || strings.HasPrefix(n.Name, "siw")
}

// describe takes a NIC that sysfs does not list, such as Slingshot's, to be up.
func (m Machine) describe(o Offer) topo.NIC {
	if i := slices.IndexFunc(m.topo.NICs, func(n topo.NIC) bool { return n.Name == o.device() }); i >= 0 {
		return m.topo.NICs[i]
	}
	place, _ := m.topo.Locate(o.BusID)
	return topo.NIC{Name: o.device(), Place: place, Ports: []topo.Port{{State: "active"}}}
}
