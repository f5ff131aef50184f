package topo

import (
	"cmp"
	"maps"
	"slices"
)

// Fabric returns the link layer on which the machine's active NICs have the most bandwidth.
// InfiniBand wins a tie, since Ethernet beside it is usually the front-end network.
func (m *Machine) Fabric() string {
	rates := map[string]float64{}
	nics := m.networkNICs()
	onPCI := slices.ContainsFunc(nics, func(n NIC) bool { return !n.BusID.IsZero() })
	for _, nic := range nics {
		for _, port := range nic.Ports {
			if port.Active() && (!onPCI || !nic.BusID.IsZero()) {
				rates[port.LinkLayer] += port.Rate
			}
		}
	}
	best := ""
	for i, layer := range slices.Sorted(maps.Keys(rates)) {
		if i == 0 || rates[layer] > rates[best] || rates[layer] == rates[best] && layer == infiniBand {
			best = layer
		}
	}
	return best
}

// SetAside reports whether a NIC adds nothing to the machine's network: it manages switches,
// or is a virtual function of a NIC that is listed too.
func (m *Machine) SetAside(nic NIC) bool {
	return nic.Management || !nic.PhysicalFunction.IsZero() && slices.ContainsFunc(m.NICs, func(n NIC) bool { return n.BusID == nic.PhysicalFunction })
}

func (m *Machine) networkNICs() []NIC {
	return slices.DeleteFunc(slices.Clone(m.NICs), func(n NIC) bool { return !n.Active() || m.SetAside(n) })
}

// NearestNIC returns the active NIC on the machine's [Machine.Fabric] that is nearest to the place,
// and of those the fastest. Accelerators with the same choice take turns, so that they do not crowd one.
func (m *Machine) NearestNIC(p Place) (nic NIC, found bool) {
	fabric := m.Fabric()
	nics := slices.DeleteFunc(m.networkNICs(), func(n NIC) bool {
		return !slices.ContainsFunc(n.Ports, func(p Port) bool { return p.Active() && p.LinkLayer == fabric })
	})
	best := bestNICs(nics, fabric, p)
	if len(best) == 0 {
		return NIC{}, false
	}
	turn := 0
	for _, other := range m.Accelerators {
		if compareBusIDs(other.BusID, p.BusID) < 0 && slices.Equal(bestNICs(nics, fabric, other.Place), best) {
			turn++
		}
	}
	return nics[best[turn%len(best)]], true
}

func bestNICs(nics []NIC, fabric string, p Place) (indices []int) {
	for i, nic := range nics {
		order := -1
		if len(indices) > 0 {
			best := nics[indices[0]]
			order = cmp.Or(cmp.Compare(Between(p, nic.Place), Between(p, best.Place)), cmp.Compare(best.RateOn(fabric), nic.RateOn(fabric)))
		}
		if order < 0 {
			indices = []int{i}
		} else if order == 0 {
			indices = append(indices, i)
		}
	}
	return indices
}
