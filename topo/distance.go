package topo

// Distance is how far apart two devices are over PCIe. Less is nearer.
type Distance int

// The distances, with the labels of nvidia-smi topo -m.
const (
	SameDevice     Distance = iota // X
	SameSwitch                     // PIX: through at most one PCIe switch
	Switches                       // PXB: through several, but no host bridge
	SameHostBridge                 // PHB: through a host bridge, usually a CPU
	SameNode                       // NODE: between host bridges of one NUMA node
	AcrossNodes                    // SYS: between NUMA nodes, or host bridges whose nodes are unknown
	Unknown                        // ?: sysfs does not say where one of them is
)

// String returns the label.
func (d Distance) String() string {
	if d < SameDevice || d >= Unknown {
		return "?"
	}
	return [...]string{"X", "PIX", "PXB", "PHB", "NODE", "SYS"}[d]
}

// Between returns the distance between two places.
func Between(a, b Place) Distance {
	switch {
	case a.BusID.IsZero() || b.BusID.IsZero():
		return Unknown
	case a.BusID == b.BusID:
		return SameDevice
	case a.HostBridge != "" && a.HostBridge == b.HostBridge:
		return underOneHostBridge(a, b)
	case a.unlocated() || b.unlocated():
		return Unknown
	case a.Node != UnknownNode && a.Node == b.Node:
		return SameNode
	default:
		return AcrossNodes
	}
}

func (p Place) unlocated() bool { return p.HostBridge == "" && p.Node == UnknownNode }

func underOneHostBridge(a, b Place) Distance {
	shared := 0
	for shared < min(len(a.Bridges), len(b.Bridges)) && a.Bridges[shared] == b.Bridges[shared] {
		shared++
	}
	switch {
	case shared == 0 && a.Node != b.Node && a.Node != UnknownNode && b.Node != UnknownNode:
		return AcrossNodes // a virtual machine puts all on one bus
	case shared == 0:
		return SameHostBridge
	case max(len(a.Bridges), len(b.Bridges)) <= shared+1: // only a downstream port each
		return SameSwitch
	default:
		return Switches
	}
}
