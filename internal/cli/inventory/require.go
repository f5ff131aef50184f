package inventory

import (
	"errors"
	"fmt"
	"slices"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/base/format"
)

// Require says what keeps the selected devices from having the capabilities. A node
// whose GPUs are broken must not pass on its CPU, nor on the GPUs that are left.
func (m *Machine) Require(wanted []device.Capability) error {
	var unusable []string
	lacking := map[device.Capability][]string{}
	for _, b := range m.selected() {
		if !b.Available {
			unusable = append(unusable, "backend "+b.Name)
			continue
		}
		for _, d := range b.Devices {
			if d.Reason != "" {
				unusable = append(unusable, d.Label)
				continue
			}
			for _, c := range wanted {
				if !d.Capabilities[c].Supported && !m.libraryHas(b.Name, c) && !slices.Contains(lacking[c], d.Label) {
					lacking[c] = append(lacking[c], d.Label)
				}
			}
		}
		for _, card := range m.cardsOf(b.Name) {
			if len(card.Devices) == 0 && !card.hidden {
				unusable = append(unusable, card.Label)
			}
		}
	}
	var failures []error
	if unusable != nil {
		failures = append(failures, fmt.Errorf("%s cannot be used", format.Names(unusable)))
	}
	for _, c := range slices.Concat(DeviceCapabilities, LibraryCapabilities) {
		if lacking[c] != nil {
			failures = append(failures, fmt.Errorf("%s is off on %s", c, format.Names(lacking[c])))
		}
	}
	return errors.Join(failures...)
}

// selected returns the backends that were named; else those that have cards or are broken; else the host.
func (m *Machine) selected() []Backend {
	if m.options.Backends != nil {
		return m.Backends
	}
	gpus := slices.DeleteFunc(slices.Clone(m.Backends), func(b Backend) bool { return !b.Broken && len(m.cardsOf(b.Name)) == 0 })
	if len(gpus) == 0 {
		return []Backend{*m.backend(host.Name)}
	}
	return gpus
}

// libraryHas asks the library that ccl would take for the backend.
func (m *Machine) libraryHas(backend string, c device.Capability) bool {
	i := slices.IndexFunc(m.Libraries, func(l Library) bool { return l.Backend == backend })
	return i >= 0 && m.Libraries[i].Capabilities[c].Supported
}
