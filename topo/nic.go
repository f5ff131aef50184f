package topo

import (
	"errors"
	"fmt"
	"io/fs"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/device"
)

// NIC is an RDMA device: InfiniBand, RoCE, iWARP or EFA.
type NIC struct {
	Name string `json:"name"` // such as "mlx5_0"
	// Interfaces are its network interfaces, such as "ib0".
	Interfaces []string `json:"interfaces,omitempty"`
	// Masters are the bonds that those belong to.
	Masters []string `json:"masters,omitempty"`
	Ports   []Port   `json:"ports,omitempty"`
	// Management is true if it is on no network, and only manages the machine's NVSwitches.
	Management bool `json:"management,omitempty"`
	// PhysicalFunction is the NIC of which this is an SR-IOV virtual function, or zero.
	PhysicalFunction device.BusID `json:"physical_function,omitzero"`
	Place
}

// Port is one port of a NIC.
type Port struct {
	Number int `json:"number"`
	// State is "active", "down", "init" or "armed", or "" if it is unknown.
	State     string  `json:"state"`
	LinkLayer string  `json:"link_layer"` // "InfiniBand" or "Ethernet"
	Rate      float64 `json:"rate_gbps"`
	// Addressed says whether a RoCE port has an IP address. It is nil without [Options.Health],
	// and where sysfs does not tell, as for InfiniBand.
	Addressed *bool `json:"has_ip_address,omitempty"`
}

const infiniBand = "InfiniBand"

// Active reports whether the port can carry traffic.
func (p Port) Active() bool { return p.State == "active" }

// Active reports whether any port is.
func (n NIC) Active() bool { return slices.ContainsFunc(n.Ports, Port.Active) }

// Rate returns the gigabits a second of the active ports together.
func (n NIC) Rate() (rate float64) {
	for _, port := range n.Ports {
		if port.Active() {
			rate += port.Rate
		}
	}
	return rate
}

// RateOn is [NIC.Rate] for the ports of one link layer.
func (n NIC) RateOn(linkLayer string) float64 {
	return NIC{Ports: slices.DeleteFunc(slices.Clone(n.Ports), func(p Port) bool { return p.LinkLayer != linkLayer })}.Rate()
}

func (m *Machine) readNICs() {
	class := m.sysfs.in("class/infiniband")
	names, err := class.list()
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // as it is until an RDMA driver is loaded
		m.Gaps = append(m.Gaps, fmt.Sprintf("the RDMA devices cannot be listed: %v", err))
	}
	for _, name := range names {
		m.NICs = append(m.NICs, m.readNIC(name, class.in(name)))
	}
	m.shareMarks()
	slices.SortStableFunc(m.NICs, func(a, b NIC) int {
		if a.BusID.IsZero() || b.BusID.IsZero() {
			return compareBusIDs(b.BusID, a.BusID)
		}
		return compareBusIDs(a.BusID, b.BusID)
	})
}

func (m *Machine) readNIC(name string, dir folder) NIC {
	nic := NIC{Name: name, Place: Place{Node: UnknownNode}}
	nic.Interfaces, _ = dir.in("device/net").list()
	nic.Masters = readMasters(dir.in("device/net"), nic.Interfaces)
	for _, number := range dir.in("ports").numbered("") {
		nic.Ports = append(nic.Ports, m.readPort(number, dir.in("ports").at("", number)))
	}
	// The link may lead to a part of the PCI function, as a subfunction's does.
	for path := dir.in("device").path(); len(path) > 0; path = path[:len(path)-1] {
		if id, err := device.ParseBusID(path[len(path)-1]); err == nil {
			function := dir.atPath(path)
			nic.Place, nic.PhysicalFunction = m.readPlace(id, function), physicalFunction(function)
			nic.Management = nic.PhysicalFunction.IsZero() && managesSwitches(nic, function)
			break
		}
	}
	return nic
}

func (m *Machine) readPort(number int, dir folder) Port {
	_, state, _ := strings.Cut(dir.text("state"), ": ") // "4: ACTIVE"
	port := Port{Number: number, State: strings.ToLower(state), LinkLayer: dir.text("link_layer"), Rate: dir.quantity("rate")}
	if m.health && port.Active() && port.LinkLayer == "Ethernet" {
		port.Addressed = readAddressed(dir.in("gids"))
	}
	return port
}

// managesSwitches looks for the mark in the vital product data, which only root may read.
func managesSwitches(nic NIC, dir folder) bool {
	return slices.ContainsFunc(nic.Ports, func(p Port) bool { return p.LinkLayer == infiniBand }) && strings.Contains(dir.text("vpd"), "SMDL=SW_MNG")
}

// shareMarks is needed because not every function of a device carries the mark.
func (m *Machine) shareMarks() {
	for _, marked := range m.NICs {
		for i := 0; marked.Management && i < len(m.NICs); i++ {
			id := m.NICs[i].BusID
			id.Function = marked.BusID.Function
			m.NICs[i].Management = m.NICs[i].Management || id == marked.BusID
		}
	}
}

// readAddressed goes by the table of GIDs, which has each IP address of a RoCE port, those of
// its VLANs, bonds and containers included. Addresses that are only good on the link do not count.
func readAddressed(gids folder) *bool {
	indices := gids.numbered("")
	if indices == nil {
		return nil
	}
	found := slices.ContainsFunc(indices, func(index int) bool {
		address, err := netip.ParseAddr(gids.text(strconv.Itoa(index)))
		return err == nil && address.Unmap().IsGlobalUnicast()
	})
	return &found
}

// readMasters names the bonds and the like that the interfaces are part of.
func readMasters(dir folder, interfaces []string) (masters []string) {
	for _, name := range interfaces {
		path := dir.in(name).in("master").path()
		if master := path[len(path)-1]; master != "" {
			masters = append(masters, master)
		}
	}
	return masters
}
