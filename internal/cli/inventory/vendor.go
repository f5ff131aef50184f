package inventory

import (
	"slices"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/cli/nvml"
)

// backendFor returns the backend that serves the cards with this PCI vendor id, or "".
func backendFor(vendor uint16) string {
	names := device.Backends()
	if i := slices.IndexFunc(names, func(name string) bool { return vendor != 0 && driver.SystemOf(name).PCIVendor == vendor }); i >= 0 {
		return names[i]
	}
	return ""
}

// nvmlBackend is the backend whose cards NVML describes.
func nvmlBackend() string { return backendFor(nvml.PCIVendor) }

// borrows reports whether the backend's libraries have another vendor's names.
func borrows(backend string) bool { return driver.SystemOf(backend).Companion != "" }

// assignBlame keeps a probe's crash or hang with one backend. All that share a library's name
// load it to see whose it is, and so fail alike: it belongs to the one that has cards here,
// or else to the name's owner.
func (m *Machine) assignBlame() {
	withCards := func(backend string) bool { return len(m.cardsOf(backend)) > 0 }
	for i, b := range m.Backends {
		borrowersFault := slices.ContainsFunc(m.Backends, func(other Backend) bool {
			return other.probeFailed && other.Reason == b.Reason && borrows(other.Name) && withCards(other.Name)
		})
		if b.probeFailed && !withCards(b.Name) && (borrows(b.Name) || borrowersFault) {
			m.Backends[i].Broken = false
		}
	}
	for i, l := range m.Libraries {
		if borrows(l.Backend) && !withCards(l.Backend) {
			m.Libraries[i].Broken = false
		}
	}
}

// leaveDisplaysAlone takes a card that only drives a screen, such as a CPU's graphics beside another
// vendor's GPUs, from its backend. That no software for computing is installed for it is no problem.
func (m *Machine) leaveDisplaysAlone() {
	for _, card := range m.Cards {
		b := m.backend(card.backend)
		unused := card.display && card.NVML == nil && (b == nil || !b.Available && !b.Broken)
		if unused && m.options.Backends == nil && slices.ContainsFunc(m.Cards, func(other *Card) bool {
			return other.Vendor != card.Vendor && (!other.display || len(other.Devices) > 0 || other.NVML != nil)
		}) {
			card.backend, card.onlyDisplay = "", true
		}
	}
}
