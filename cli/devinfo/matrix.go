package devinfo

import (
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/topo"
)

var legend = []struct{ label, meaning string }{
	{"X", "the device itself"},
	{"NV#", "# bonded NVLinks"},
	{xgmiLabel, "an xGMI link"},
	{"PIX", "at most one PCIe switch"},
	{"PXB", "several PCIe switches, but no host bridge"},
	{"PHB", "a PCIe host bridge, usually a CPU"},
	{"NODE", "the link between host bridges of one NUMA node"},
	{"SYS", "the link between NUMA nodes"},
	{"?", "unknown: sysfs does not say where one of them is"},
}

func addMatrix(p *page, w wiring) {
	addBlocks(p, w)
	cards := newTable("GPU", "DEVICE", "NAME", "BUS ID", "NUMA", "CPU AFFINITY", "PCIE", "NEAREST NIC")
	nics := newTable("NIC", "NAME", "BUS ID", "NUMA", "CPU AFFINITY", "PCIE", "PORTS")
	for _, e := range w.Devices {
		node := ""
		if e.Node != topo.UnknownNode {
			node = strconv.Itoa(e.Node)
		}
		cells := []string{e.Name, busID(e.BusID), node, e.CPUs, e.Link.String(), e.network}
		if e.card != nil {
			cards.add(append([]string{e.Label, strings.Join(e.Devices, " ")}, cells...)...)
		} else {
			nics.add(append([]string{e.Label}, cells...)...)
		}
	}
	for _, t := range []table{cards, nics} {
		t.dropEmptyColumns()
		p.addTable(t)
	}
	used := slices.Concat(w.Matrix...)
	meanings := newTable("LABEL", "PATH")
	for _, entry := range legend {
		if slices.ContainsFunc(used, func(label string) bool {
			return strings.TrimRight(label, "0123456789") == strings.TrimSuffix(entry.label, "#")
		}) {
			meanings.add(entry.label, entry.meaning)
		}
	}
	p.addTable(meanings)
}

// addBlocks splits a matrix that is wider than the page by its columns.
func addBlocks(p *page, w wiring) {
	widest := len("NV18")
	for _, e := range w.Devices {
		widest = max(widest, len(e.Label))
	}
	perBlock := (pageWidth+1)/(widest+1) - 1
	for first := 0; first < len(w.Devices); first += perBlock {
		end := min(first+perBlock, len(w.Devices))
		labels := []string{blank}
		for _, e := range w.Devices[first:end] {
			labels = append(labels, e.Label)
		}
		block := newTable(labels...)
		block.gutter = 1
		for i, e := range w.Devices {
			block.add(append([]string{e.Label}, w.Matrix[i][first:end]...)...)
		}
		p.addTable(block)
	}
}
