package devinfo

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/cli/inventory"
	"github.com/halyard/halyard/internal/cli/nvml"
	"github.com/halyard/halyard/topo"
)

// capabilitiesAcross is how many fit a page's width.
const capabilitiesAcross = 11

// printReport shows everything.
func printReport(p *page, m *inventory.Machine) error {
	p.addText(heading(m.Stamp))
	p.addTable(identities(m))
	for names := range slices.Chunk(inventory.DeviceCapabilities, capabilitiesAcross) {
		p.addTable(deviceCapabilities(m, names))
	}
	p.addTable(cardDetails(m))
	p.addTable(nicStates(m.NICs))
	addLibraries(p, m)
	p.addText(noAccelerator(m))
	addFindings(p, m.Findings, offHeading)
	return p.print()
}

func noAccelerator(m *inventory.Machine) string {
	if m.Topology.SeesPCI && len(m.Topology.Accelerators)+len(m.Cards) == 0 {
		return "No accelerator is on the PCI bus."
	}
	return ""
}

func busID(id device.BusID) string {
	text, _ := id.MarshalText() // it cannot fail
	return string(text)
}

func memory(bytes int) string {
	if bytes == 0 {
		return ""
	}
	return format.Size(bytes)
}

func identities(m *inventory.Machine) table {
	t := newTable("DEVICE", "NAME", "MEMORY", "BUS ID", "UUID")
	for _, b := range m.Backends {
		for _, d := range b.Devices {
			t.add(d.Label, d.Name, memory(d.Memory), busID(d.BusID), d.UUID)
		}
	}
	for _, card := range m.Cards {
		if len(card.Devices) == 0 {
			t.add(card.Label, card.Name, memory(card.Memory), busID(card.BusID), card.UUID)
		}
	}
	return t
}

func marks(names []device.Capability, all inventory.Capabilities) (cells []string) {
	for _, name := range names {
		switch support, known := all[name]; {
		case !known:
			cells = append(cells, "?")
		case support.Supported:
			cells = append(cells, "yes")
		default:
			cells = append(cells, "no")
		}
	}
	return cells
}

// capabilityTable breaks each name after its underscores, which makes room for them all.
func capabilityTable(subject string, names []device.Capability) table {
	columns, height := [][]string{{subject}}, 1
	for _, name := range names {
		words := strings.SplitAfter(string(name), "_")
		columns, height = append(columns, words), max(height, len(words))
	}
	headings := make([][]string, height)
	for _, words := range columns {
		for line, word := range append(slices.Repeat([]string{blank}, height-len(words)), words...) {
			headings[line] = append(headings[line], word)
		}
	}
	return table{headings: headings, gutter: 1}
}

func deviceCapabilities(m *inventory.Machine, names []device.Capability) table {
	var rows [][]string
	for _, b := range m.Backends {
		for _, d := range b.Devices {
			rows = append(rows, append([]string{d.Label}, marks(names, d.Capabilities)...))
		}
	}
	t := capabilityTable("DEVICE", names)
	t.addMerged(rows)
	return t
}

func cardDetails(m *inventory.Machine) table {
	var rows [][]string
	describe := func(label, driver string, card *inventory.Card) {
		kernel, gpu := card.Driver, cmp.Or(card.NVML, new(nvml.GPU))
		if card.NVML != nil {
			kernel = strings.TrimSpace(kernel + " " + m.NVML.DriverVersion)
		}
		rows = append(rows, []string{label, driver, kernel, card.Link.String(), nvLinks(gpu), xgmiPeers(card), string(gpu.Fabric), partitions(card.NVML)})
	}
	for _, b := range m.Backends {
		for _, d := range b.Devices {
			if card := m.CardOf(d); card != nil {
				describe(d.Label, d.DriverVersion, card)
			}
		}
	}
	for _, card := range m.Cards {
		if len(card.Devices) == 0 {
			describe(card.Label, "", card)
		}
	}
	t := newTable("DEVICE", "DRIVER", "KERNEL DRIVER", "PCIE", "NVLINKS", "XGMI", "FABRIC", "MIG")
	t.addMerged(rows)
	t.dropEmptyColumns()
	return t
}

func nvLinks(gpu *nvml.GPU) string {
	switch {
	case gpu.LinksDown > 0:
		return fmt.Sprintf("%d of %d", gpu.LinksUp, gpu.LinksUp+gpu.LinksDown)
	case gpu.LinksUp > 0:
		return strconv.Itoa(gpu.LinksUp)
	default:
		return ""
	}
}

func xgmiPeers(card *inventory.Card) string {
	if card.XGMIPeers == nil {
		return ""
	}
	return format.Count(len(card.XGMIPeers), "peer")
}

func partitions(gpu *nvml.GPU) string {
	switch {
	case gpu == nil:
		return ""
	case !gpu.MIG:
		return "off"
	}
	var profiles []string
	for _, name := range gpu.Instances {
		profiles = append(profiles, strings.TrimPrefix(name, gpu.Name+" MIG "))
	}
	return cmp.Or(strings.Join(profiles, " "), "on, with no instance")
}

func nicStates(nics []topo.NIC) table {
	var rows [][]string
	for _, nic := range nics {
		rows = append(rows, []string{nic.Name, nic.Driver, nic.Link.String(), ports(nic)})
	}
	t := newTable("RDMA NIC", "KERNEL DRIVER", "PCIE", "PORTS")
	t.addMerged(rows)
	return t
}

// ports gives "InfiniBand 400 Gb/s" for a port that is active, and else its state.
func ports(nic topo.NIC) string {
	var all []string
	for _, port := range nic.Ports {
		state := port.State
		if port.Active() && port.Rate > 0 {
			state = fmt.Sprint(port.Rate, " Gb/s")
		}
		all = append(all, strings.TrimSpace(port.LinkLayer+" "+state))
	}
	return strings.Join(all, ", ")
}

func libraryFiles(libraries []inventory.Library) table {
	t := newTable("COLLECTIVES", "BACKEND", "VERSION", "PATH")
	for _, l := range libraries {
		if l.Available {
			t.add(l.Name, l.Backend, l.Version, l.Path)
		}
	}
	return t
}

func addLibraries(p *page, m *inventory.Machine) {
	capabilities := capabilityTable("COLLECTIVES", inventory.LibraryCapabilities)
	for _, l := range m.Libraries {
		if l.Available {
			capabilities.add(append([]string{l.Name}, marks(inventory.LibraryCapabilities, l.Capabilities)...)...)
		}
	}
	p.addTable(libraryFiles(m.Libraries))
	p.addTable(capabilities)
}

// The headings of the findings.
const (
	problemHeading = "PROBLEM"
	noteHeading    = "NOTE"
	offHeading     = "OFF"
)

// addFindings prints problems apart from what is to be expected. Package inventory makes the findings.
func addFindings(p *page, findings []inventory.Finding, othersHeading string) {
	const last = "CAUSE -> REMEDY"
	problems, others := newTable(problemHeading, "WHERE", last), newTable(othersHeading, "WHERE", last)
	for _, f := range withSharedCausesJoined(findings) {
		switch where := format.Names(f.Where); {
		case f.Problem:
			problems.add(f.What, where, f.Cause)
			problems.add(blank, blank, "-> "+f.Remedy)
		case f.Remedy != "":
			others.add(f.What, where, f.Cause+" -> "+f.Remedy)
		default:
			others.add(f.What, where, f.Cause)
		}
	}
	p.addTable(problems)
	p.addTable(others)
}

func withSharedCausesJoined(findings []inventory.Finding) (joined []inventory.Finding) {
	for _, f := range findings {
		i := slices.IndexFunc(joined, func(known inventory.Finding) bool {
			return known.Cause == f.Cause && known.Remedy == f.Remedy && known.Problem == f.Problem && slices.Equal(known.Where, f.Where)
		})
		if i < 0 {
			joined = append(joined, f)
		} else {
			joined[i].What += ", " + f.What
		}
	}
	return joined
}
