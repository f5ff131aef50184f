package devinfo

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/cli/inventory"
)

// printAnswer is the report in one screen: the problems, then what this machine has and can do.
func printAnswer(p *page, m *inventory.Machine) error {
	problems := only(m.Findings, func(f inventory.Finding) bool { return f.Problem })
	p.addText(heading(m.Stamp), strings.TrimSpace(verdict(problems)+" "+noAccelerator(m)), absentVendors(m))
	addFindings(p, problems, "")
	p.addTable(identities(m))
	p.addTable(abilities(m))
	p.addTable(cardDetails(m))
	p.addTable(nicStates(m.NICs))
	p.addTable(libraryFiles(only(m.Libraries, func(l inventory.Library) bool { return l.Backend != host.Name && hasDevices(m, l.Backend) })))
	addFindings(p, only(m.Findings, func(f inventory.Finding) bool { return f.Notable }), noteHeading)
	return p.print()
}

func only[T any](all []T, wanted func(T) bool) []T {
	return slices.DeleteFunc(slices.Clone(all), func(item T) bool { return !wanted(item) })
}

func heading(s inventory.Stamp) string {
	return fmt.Sprintf("%s, %s, Linux %s, Halyard %s", s.Host, s.Time.Format(time.RFC3339), s.Kernel, s.Version)
}

func verdict(problems []inventory.Finding) string {
	if len(problems) == 0 {
		return "No problems."
	}
	return format.Count(len(withSharedCausesJoined(problems)), "problem") + "."
}

func absentVendors(m *inventory.Machine) string {
	if absent := m.Absent(); absent != nil {
		return "No card for " + format.List(absent) + ". --all says more."
	}
	return ""
}

func hasDevices(m *inventory.Machine, backend string) bool {
	return slices.ContainsFunc(m.Backends, func(b inventory.Backend) bool { return b.Name == backend && b.Available })
}

// abilities has the CPU only where it is all there is, and does not list what that lacks.
func abilities(m *inventory.Machine) table {
	withGPUs := slices.ContainsFunc(m.Backends, func(b inventory.Backend) bool { return b.Name != host.Name && b.Available })
	var rows [][]string
	add := func(label, backend string, names []device.Capability, all inventory.Capabilities) {
		var has, lacks []string
		for _, name := range names {
			if all[name].Supported {
				has = append(has, string(name))
			} else if backend != host.Name {
				lacks = append(lacks, string(name))
			}
		}
		if len(all) > 0 && (backend != host.Name || !withGPUs) {
			rows = append(rows, []string{label, strings.Join(has, " "), strings.Join(lacks, " ")})
		}
	}
	for _, b := range m.Backends {
		for _, d := range b.Devices {
			add(d.Label, b.Name, inventory.DeviceCapabilities, d.Capabilities)
		}
	}
	for _, l := range m.Libraries {
		if hasDevices(m, l.Backend) {
			add(l.Name, l.Backend, inventory.LibraryCapabilities, l.Capabilities)
		}
	}
	t := newTable(blank, "HAS", "LACKS")
	t.addMerged(rows)
	t.dropEmptyColumns()
	return t
}
