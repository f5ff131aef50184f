package devinfo

import (
	"fmt"
	"slices"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/cli/inventory"
	"github.com/halyard/halyard/topo"
)

// wiring is what devinfo topo shows, and the schema of its JSON.
type wiring struct {
	Schema   int                 `json:"schema"`
	Nodes    []topo.Node         `json:"numa_nodes"`
	Devices  []endpoint          `json:"devices"`
	Matrix   [][]string          `json:"matrix"`
	Findings []inventory.Finding `json:"findings"`
}

// endpoint is a card or a NIC.
type endpoint struct {
	Label string `json:"label"`
	Kind  string `json:"kind"`
	Name  string `json:"name"`
	topo.Place
	Devices    []string       `json:"devices,omitempty"`
	NearestNIC string         `json:"nearest_nic,omitempty"`
	XGMIPeers  []device.BusID `json:"xgmi_peers,omitempty"`
	Ports      []topo.Port    `json:"ports,omitempty"`

	card *inventory.Card // nil for a NIC
	// network is the nearest NIC of a card, or the ports of a NIC, in words.
	network string
}

func newWiring(m *inventory.Machine) wiring {
	w := wiring{Schema: 1, Nodes: append([]topo.Node{}, m.Topology.Nodes...), Devices: []endpoint{}, Matrix: [][]string{}, Findings: []inventory.Finding{}}
	for _, card := range m.Cards {
		e := endpoint{Label: card.Label, Kind: "gpu", Name: card.Name, Place: card.Place, Devices: card.Devices, XGMIPeers: card.XGMIPeers, card: card}
		if nic, found := m.Topology.NearestNIC(card.Place); found {
			e.NearestNIC, e.network = nic.Name, fmt.Sprintf("%s (%s)", nic.Name, topo.Between(card.Place, nic.Place))
		}
		w.Devices = append(w.Devices, e)
	}
	for i, nic := range m.NICs {
		w.Devices = append(w.Devices, endpoint{Label: fmt.Sprint("NIC", i), Kind: "nic", Name: nic.Name, Place: nic.Place, Ports: nic.Ports, network: ports(nic)})
	}
	for _, from := range w.Devices {
		var row []string
		for _, to := range w.Devices {
			row = append(row, between(from, to))
		}
		w.Matrix = append(w.Matrix, row)
	}
	for _, f := range m.Findings {
		if f.Problem || f.What == inventory.Topology {
			w.Findings = append(w.Findings, f)
		}
	}
	return w
}

const xgmiLabel = "XGMI"

func between(a, b endpoint) string {
	distance := topo.Between(a.Place, b.Place)
	switch {
	case a.Label == b.Label:
		distance = topo.SameDevice
	case a.card != nil && b.card != nil && inventory.NVLinks(a.card, b.card) > 0:
		return fmt.Sprint("NV", inventory.NVLinks(a.card, b.card))
	case b.card != nil && slices.Contains(a.XGMIPeers, b.BusID):
		return xgmiLabel
	case distance == topo.SameDevice: // two RDMA devices of one PCI function
		distance = topo.SameSwitch
	}
	return distance.String()
}
