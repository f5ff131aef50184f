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
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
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
	return m.slingshot || slices.ContainsFunc(m.topo.NICs, func(n topo.NIC) bool { return n.Active() && !emulated(n) })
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

// Preference is what the choice rests on.
type Preference struct {
	// Name, if set, is the one device or interface to take.
	Name string
	// Near is the accelerator that the NIC should be nearest to, if any.
	Near device.BusID
	// OnlyHardware refuses what is emulated.
	OnlyHardware bool
	// Local is the address on which TCP may listen.
	Local netip.Addr
}

// Choose returns the index of an offer: the nearest real NIC, or else an emulated one, or else TCP.
func (m Machine) Choose(offers []Offer, preference Preference) (int, error) {
	var hardware, software []topo.NIC
	var names []string
	first := map[string]int{}
	for _, i := range inOrder(offers, preference.Local) {
		o := offers[i]
		if _, seen := first[o.device()]; seen {
			continue
		}
		first[o.device()], names = i, append(names, o.String())
		switch n := m.describe(o); {
		case preference.Name != "" && preference.Name != o.Name && preference.Name != o.device():
		case o.Core() == TCP:
		case emulated(n):
			software = append(software, n)
		default:
			hardware = append(hardware, n)
		}
	}
	if name, found := m.nearest(hardware, preference.Near); found {
		return first[name], nil
	}
	if !preference.OnlyHardware {
		if name, found := m.nearest(software, preference.Near); found {
			return first[name], nil
		}
		for _, i := range inOrder(offers, preference.Local) {
			if o := offers[i]; o.Core() == TCP && (o.Name == preference.Name || preference.Name == "" && serves(o.IP, preference.Local)) {
				return i, nil
			}
		}
	}
	if preference.Name != "" {
		return 0, errs.New(errs.ErrNotSupported, "libfabric offers no working NIC %s (HALYARD_NIC); it offers %q", input.Quote(preference.Name), names)
	}
	return 0, errs.New(errs.ErrNotSupported, "libfabric offers no working NIC for this engine; it offers %q. "+
		"Check fi_info, FI_PROVIDER and access to /dev/infiniband, or name one in HALYARD_NIC", names)
}

func serves(ip, local netip.Addr) bool {
	return ip == local || ip.IsLoopback() && local.IsLoopback() && ip.Is4() == local.Is4()
}

// inOrder lists the usable offers, first those whose address a peer is likeliest to reach.
func inOrder(offers []Offer, local netip.Addr) (indices []int) {
	for i, o := range offers {
		if o.usable() {
			indices = append(indices, i)
		}
	}
	rank := func(o Offer) int {
		return slices.Index([]bool{o.Core() == TCP && serves(o.IP, local), o.IP.Is4(), o.IP.IsGlobalUnicast(), !o.IP.IsValid(), true}, true)
	}
	slices.SortStableFunc(indices, func(a, b int) int { return rank(offers[a]) - rank(offers[b]) })
	return indices
}

func (m Machine) nearest(among []topo.NIC, to device.BusID) (name string, found bool) {
	narrowed := *m.topo
	narrowed.NICs = slices.SortedFunc(slices.Values(among), func(a, b topo.NIC) int { return strings.Compare(a.BusID.String(), b.BusID.String()) })
	place, _ := m.topo.Locate(to)
	n, found := narrowed.NearestNIC(place)
	return n.Name, found
}
