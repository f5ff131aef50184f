package topo

import (
	"cmp"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/device"
)

// UnknownNode stands for a NUMA node that sysfs does not give.
const UnknownNode = -1

// Place is where a device is attached.
type Place struct {
	BusID device.BusID `json:"bus_id"` // zero if it is not on PCI
	Node  int          `json:"numa_node"`
	CPUs  string       `json:"cpu_affinity"`
	// HostBridge is the root of its PCI tree, such as "pci0000:00", or "" if that is unknown.
	HostBridge string `json:"host_bridge"`
	// Bridges leads from there to the device: a root port, then two ports for each switch.
	Bridges []device.BusID `json:"bridges,omitempty"`
	// Link is the PCIe link as it runs now, and MaxLink the best that the device can do.
	// An idle GPU may lower its speed.
	Link    Link `json:"pcie,omitzero"`
	MaxLink Link `json:"pcie_max,omitzero"`
	// Hops are the links from the CPU to the device, as far as sysfs describes them.
	Hops []Hop `json:"pcie_hops,omitempty"`
	// Driver is the kernel driver that is bound to the device, if any.
	Driver string `json:"kernel_driver"`
}

// Switches returns the PCIe switches above the device, each by its upstream port, outermost first.
func (p Place) Switches() (switches []device.BusID) {
	for i := 1; i+1 < len(p.Bridges); i += 2 {
		switches = append(switches, p.Bridges[i])
	}
	return switches
}

// Link is a PCIe link. A field that is unknown is 0.
type Link struct {
	Speed float64 `json:"speed_gts"` // gigatransfers a second on each lane
	Width int     `json:"width"`     // lanes
}

// String gives "Gen5 x16", leaving out what is unknown.
func (l Link) String() string {
	var parts []string
	if i := slices.Index([]float64{2.5, 5, 8, 16, 32, 64, 128}, l.Speed); i >= 0 {
		parts = append(parts, fmt.Sprint("Gen", i+1))
	} else if l.Speed > 0 {
		parts = append(parts, fmt.Sprint(l.Speed, "GT/s"))
	}
	if l.Width > 0 {
		parts = append(parts, fmt.Sprint("x", l.Width))
	}
	return strings.Join(parts, " ")
}

var hostBridgePattern = regexp.MustCompile(`^pci[[:xdigit:]]{4,8}:[[:xdigit:]]{2}$`)

func (m *Machine) readPlace(id device.BusID, dir folder) Place {
	p := Place{BusID: id, Node: UnknownNode, Link: readLink(dir, "current"), MaxLink: readLink(dir, "max"), Driver: readDriver(dir)}
	var bridges []folder
	path := dir.path()
	for i, name := range path {
		if hostBridgePattern.MatchString(name) { // the last counts: a volume manager roots a domain of its own
			p.HostBridge, p.Bridges, bridges = name, nil, nil
		} else if bridge, err := device.ParseBusID(name); err == nil && bridge != id && p.HostBridge != "" {
			p.Bridges, bridges = append(p.Bridges, bridge), append(bridges, dir.atPath(path[:i+1]))
		}
	}
	p.Hops = readHops(p, append(bridges, dir))
	if node, err := strconv.Atoi(dir.text("numa_node")); err == nil && node >= 0 {
		p.Node = node
	} else if len(m.Nodes) == 1 {
		p.Node = m.Nodes[0].ID
	}
	p.CPUs = cmp.Or(dir.text("local_cpulist"), m.sysfs.at("devices/system/node/node", p.Node).text("cpulist"))
	return p
}

func readLink(dir folder, which string) Link {
	const widest = 32 // a device that does not answer reads as 63 or 255
	link := Link{Speed: dir.quantity(which + "_link_speed"), Width: int(dir.quantity(which + "_link_width"))}
	if link.Width > widest {
		link.Width = 0
	}
	return link
}

func readDriver(dir folder) string {
	if target := dir.link("driver"); target != "" {
		return filepath.Base(target)
	}
	for line := range strings.Lines(dir.text("uevent")) { // a copy may have lost its links
		if name, found := strings.CutPrefix(line, "DRIVER="); found {
			return strings.TrimSpace(name)
		}
	}
	return ""
}

// physicalFunction returns the device that an SR-IOV virtual function belongs to, and is zero
// for all else. A guest sees no such link.
func physicalFunction(dir folder) device.BusID {
	path := dir.in("physfn").path()
	id, _ := device.ParseBusID(path[len(path)-1])
	return id
}

func compareBusIDs(a, b device.BusID) int {
	return cmp.Or(cmp.Compare(a.Domain, b.Domain), cmp.Compare(a.Bus, b.Bus), cmp.Compare(a.Device, b.Device), cmp.Compare(a.Function, b.Function))
}
