package devinfo

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/halyard/halyard/topo"
)

// part is a box of the picture: a NUMA node, a host bridge, a switch or a device.
type part struct {
	title, detail string
	device        *endpoint
	below         []*part
	x, y          int // of the middle of its left edge
}

func (p *part) under(title, detail string) *part {
	i := slices.IndexFunc(p.below, func(known *part) bool { return known.title == title && known.detail == detail })
	if i < 0 {
		i, p.below = len(p.below), append(p.below, &part{title: title, detail: detail})
	}
	return p.below[i]
}

// buildTree returns a root that is not drawn, with the NUMA nodes under it.
func buildTree(w wiring) *part {
	root, sockets := new(part), map[int]*part{}
	socket := func(id int, cpus string) *part {
		switch {
		case sockets[id] != nil:
		case id == topo.UnknownNode:
			sockets[id] = root.under("NUMA node unknown", "")
		default:
			sockets[id] = root.under(fmt.Sprint("NUMA node ", id), "CPUs "+cmp.Or(cpus, "unknown"))
		}
		return sockets[id]
	}
	for _, node := range w.Nodes {
		socket(node.ID, node.CPUs)
	}
	for i, e := range w.Devices {
		at := socket(e.Node, e.CPUs)
		if e.HostBridge != "" {
			at = at.under("Host bridge", e.HostBridge)
		}
		for _, id := range e.Switches() {
			at = at.under("PCIe switch", id.String())
		}
		at.below = append(at.below, &part{device: &w.Devices[i]})
	}
	return root
}

// depth counts the columns between the root and the devices.
func (p *part) depth() (deepest int) {
	for _, child := range p.below {
		if child.device == nil {
			deepest = max(deepest, 1+child.depth())
		}
	}
	return deepest
}

// place gives each leaf a row from top on, and centres the rest on what is under them.
// It returns the next free row's top.
func (p *part) place(x, devicesX, top int) int {
	p.x = x
	if p.device != nil {
		p.x = devicesX
	}
	if len(p.below) == 0 {
		p.y = top + boxHeight/2
		return top + rowHeight
	}
	for _, child := range p.below {
		top = child.place(x+columnWidth, devicesX, top)
	}
	p.y = (p.below[0].y + p.below[len(p.below)-1].y) / 2
	return top + groupGap
}

func (p *part) walk(visit func(*part)) {
	for _, child := range p.below {
		visit(child)
		child.walk(visit)
	}
}
