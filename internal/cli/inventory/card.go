package inventory

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/cli/nvml"
	"github.com/halyard/halyard/topo"
)

// Card is a physical accelerator that sysfs, a backend or NVML shows.
type Card struct {
	Label  string `json:"label"` // such as "GPU0", in order of bus id
	Vendor string `json:"vendor"`
	Name   string `json:"name"`
	UUID   string `json:"uuid"`
	Memory int    `json:"memory"`
	topo.Place
	// Devices are the labels that backends give it. It has none if this process cannot use it.
	Devices []string  `json:"devices"`
	NVML    *nvml.GPU `json:"nvml,omitempty"`
	// Health is nil if neither NVML nor sysfs tells it.
	Health    *topo.Health   `json:"health,omitempty"`
	XGMIPeers []device.BusID `json:"xgmi_peers,omitempty"`

	backend string // the one that serves it or should, if any
	// hidden says that it is kept from this process on purpose.
	hidden bool
	// display says that it is a graphics card, and onlyDisplay that nothing computes on it.
	display, onlyDisplay bool
}

// Labels returns the labels of its devices, or else its own.
func (c *Card) Labels() []string {
	if len(c.Devices) == 0 {
		return []string{c.Label}
	}
	return c.Devices
}

// join matches the sources by UUID or bus id. Each has an order of its own.
func (m *Machine) join() {
	for _, a := range m.Topology.Accelerators {
		card := m.addCard(a.Place)
		card.Vendor, card.Name = a.Vendor, a.Name
		card.Health, card.XGMIPeers = a.Health, a.XGMIPeers
		card.backend, card.display = backendFor(a.VendorID), a.Display
	}
	for _, b := range m.Backends {
		for _, d := range b.Devices {
			if b.Name != host.Name {
				card := m.cardAt(d.BusID, d.UUID, b.Name)
				card.Name, card.UUID = cmp.Or(d.Name, card.Name), d.UUID
				card.Memory = d.Memory
				card.Devices, card.backend = append(card.Devices, d.Label), b.Name
			}
		}
	}
	if m.NVML != nil {
		for _, gpu := range m.NVML.GPUs {
			card := m.cardAt(gpu.BusID, gpu.UUID, nvmlBackend())
			card.NVML, card.Health = &gpu, gpu.Health
			gpu.Health = nil
			if len(card.Devices) == 0 {
				card.Name, card.UUID = cmp.Or(gpu.Name, card.Name), gpu.UUID
				card.Memory = gpu.Memory
			}
		}
		m.NVML.GPUs = nil
	}
	slices.SortStableFunc(m.Cards, func(a, b *Card) int { return strings.Compare(sortKey(a.BusID), sortKey(b.BusID)) })
	for i, card := range m.Cards {
		card.Label = fmt.Sprint("GPU", i)
	}
	m.leaveDisplaysAlone()
	// The labels are the machine's, whichever backends were asked for.
	m.Cards = slices.DeleteFunc(m.Cards, func(card *Card) bool { return !m.options.covers(card.backend) })
}

// sortKey puts what is not on PCI last.
func sortKey(id device.BusID) string {
	if id.IsZero() {
		return "~"
	}
	return fmt.Sprintf("%08x %s", id.Domain, id)
}

func (m *Machine) addCard(place topo.Place) *Card {
	card := &Card{Place: place, Devices: []string{}}
	m.Cards = append(m.Cards, card)
	return card
}

// cardAt finds a driver's card, or adds one that sysfs does not show. The bus id comes
// first, since a MIG instance has that of its GPU and a UUID of its own.
func (m *Machine) cardAt(id device.BusID, uuid, backend string) *Card {
	i := slices.IndexFunc(m.Cards, func(c *Card) bool { return !id.IsZero() && c.BusID == id })
	if i < 0 {
		i = slices.IndexFunc(m.Cards, func(c *Card) bool {
			return uuid != "" && strings.EqualFold(c.UUID, uuid) && (id.IsZero() || c.BusID.IsZero())
		})
	}
	if i >= 0 {
		return m.Cards[i]
	}
	place, _ := m.Topology.Locate(id)
	card := m.addCard(place)
	card.backend, card.Vendor = backend, cmp.Or(driver.SystemOf(backend).Vendor, backend)
	return card
}

// CardOf returns the card of a device, or nil for the CPU.
func (m *Machine) CardOf(d Device) *Card {
	if i := slices.IndexFunc(m.Cards, func(c *Card) bool { return slices.Contains(c.Devices, d.Label) }); i >= 0 {
		return m.Cards[i]
	}
	return nil
}

func (m *Machine) cardsOf(backend string) []*Card {
	return slices.DeleteFunc(slices.Clone(m.Cards), func(c *Card) bool { return c.backend != backend })
}

// NVLinks counts the links between two cards.
func NVLinks(a, b *Card) int {
	if a == b || a.NVML == nil || b.NVML == nil {
		return 0
	}
	return nvml.LinksBetween(*a.NVML, *b.NVML)
}
