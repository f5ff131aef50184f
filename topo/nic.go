package topo

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/halyard/halyard/device"
)

// NIC is an RDMA device: InfiniBand, RoCE, iWARP or EFA.
type NIC struct {
	Name string `json:"name"` // such as "mlx5_0"
	// Interfaces are its network interfaces, such as "ib0".
	Interfaces []string `json:"interfaces,omitempty"`
	Ports      []Port   `json:"ports,omitempty"`
	Place
}

// Port is one port of a NIC.
type Port struct {
	Number int `json:"number"`
	// State is "active", "down", "init" or "armed", or "" if it is unknown.
	State     string  `json:"state"`
	LinkLayer string  `json:"link_layer"` // "InfiniBand" or "Ethernet"
	Rate      float64 `json:"rate_gbps"`
}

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

func (m *Machine) readNICs() {
	class := m.sysfs.in("class/infiniband")
	names, err := class.list()
	if err != nil && !errors.Is(err, fs.ErrNotExist) { // as it is until an RDMA driver is loaded
		m.Gaps = append(m.Gaps, fmt.Sprintf("the RDMA devices cannot be listed: %v", err))
	}
	for _, name := range names {
		m.NICs = append(m.NICs, m.readNIC(name, class.in(name)))
	}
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
	// The link may lead to a part of the PCI function, as a subfunction's does.
	for path := dir.in("device").path(); len(path) > 0; path = path[:len(path)-1] {
		if id, err := device.ParseBusID(path[len(path)-1]); err == nil {
			nic.Place = m.readPlace(id, dir.atPath(path))
			break
		}
	}
	for _, number := range dir.in("ports").numbered("") {
		port := dir.in("ports").at("", number)
		_, state, _ := strings.Cut(port.text("state"), ": ") // "4: ACTIVE"
		nic.Ports = append(nic.Ports, Port{number, strings.ToLower(state), port.text("link_layer"), port.quantity("rate")})
	}
	return nic
}

// NearestNIC returns the active NIC that is nearest to the place, and of those the
// fastest. Accelerators with the same choice take turns, so that they do not crowd one.
func (m *Machine) NearestNIC(p Place) (nic NIC, found bool) {
	best := m.bestNICs(p)
	if len(best) == 0 {
		return NIC{}, false
	}
	turn := 0
	for _, other := range m.Accelerators {
		if compareBusIDs(other.BusID, p.BusID) < 0 && slices.Equal(m.bestNICs(other.Place), best) {
			turn++
		}
	}
	return m.NICs[best[turn%len(best)]], true
}

func (m *Machine) bestNICs(p Place) (indices []int) {
	for i, nic := range m.NICs {
		if !nic.Active() {
			continue
		}
		order := -1
		if len(indices) > 0 {
			best := m.NICs[indices[0]]
			order = cmp.Or(cmp.Compare(Between(p, nic.Place), Between(p, best.Place)), cmp.Compare(best.Rate(), nic.Rate()))
		}
		if order < 0 {
			indices = []int{i}
		} else if order == 0 {
			indices = append(indices, i)
		}
	}
	return indices
}
