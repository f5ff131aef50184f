package topo

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
)

// Accelerator is a GPU, NPU or the like on the PCI bus. Its SR-IOV virtual functions are left out.
type Accelerator struct {
	// Vendor is the maker's name, or its PCI id if Halyard does not know it.
	Vendor string
	// Name is the vendor and the model, or else the PCI id. A driver knows a better one.
	Name               string
	VendorID, DeviceID uint16
	// Display is true for a graphics card, which may be there only for a screen.
	Display bool
	Place
	// XGMIPeers are the AMD GPUs to which it has an xGMI link.
	XGMIPeers []device.BusID
	// Health is nil without [Options.Health], and where sysfs has none. AMD's driver shows it there.
	Health *Health
}

// The PCI classes, without their programming interface.
const (
	vga          = 0x0300
	controller3D = 0x0302
	otherDisplay = 0x0380
	coprocessor  = 0x0b40
	accelerator  = 0x1200
)

const (
	huawei = 0x19e5
	intel  = 0x8086
)

var vendors = map[uint16]struct {
	name   string
	models map[uint16]string
}{
	0x10de: {"NVIDIA", map[uint16]string{0x2330: "H100 SXM", 0x2331: "H100 PCIe", 0x2335: "H200 SXM"}},
	0x1002: {"AMD", map[uint16]string{
		0x738c: "MI100", 0x738e: "MI100", 0x74a0: "MI300A", 0x74a1: "MI300X", 0x74a2: "MI308X", 0x74a5: "MI325X",
		0x74a9: "MI300X HF", 0x74b5: "MI300X VF", 0x74b9: "MI325X VF",
	}},
	0x1ded: {"T-Head", nil},
	0x9999: {"MetaX", map[uint16]string{0x0a01: "C500", 0x4001: "C500", 0x4081: "C280", 0x4083: "N260"}},
	huawei: {"Huawei", map[uint16]string{0xd802: "Ascend 910B", 0xd803: "Ascend 910C"}},
	0xcabc: {"Cambricon", map[uint16]string{0x0270: "MLU270", 0x0370: "MLU370"}},
	0x1ed5: {"Moore Threads", map[uint16]string{0x0222: "S3000", 0x0323: "S4000", 0x0327: "S4000"}},
	0x1e3e: {"Iluvatar CoreX", nil},
	0x1d94: {"Hygon", map[uint16]string{0x6211: "K100_AI"}},
	0x1d22: {"Kunlunxin", map[uint16]string{0x3684: "Kunlun", 0x3685: "Kunlun2 VF"}},
	0x1e36: {"Enflame", map[uint16]string{0x0021: "T20", 0xc035: "S60"}},
	0x1da3: {"Habana", map[uint16]string{0x1000: "Gaudi", 0x1020: "Gaudi2", 0x1060: "Gaudi3"}},
	intel:  {"Intel", nil},
}

// vendorName also knows the vendors of the program's backends. It returns "" for others.
func vendorName(id uint16) string {
	if known, found := vendors[id]; found {
		return known.name
	}
	for _, d := range driver.Registered() {
		if describer, describes := d.(driver.Describer); describes && id != 0 && describer.System().PCIVendor == id {
			return cmp.Or(describer.System().Vendor, d.Name())
		}
	}
	return ""
}

// accelerates needs the class too: audio functions, switches and NICs share the vendors' ids.
func accelerates(id device.BusID, vendor, model uint16, class uint32) bool {
	switch {
	case vendor == huawei && model>>12 != 0xd: // a server's console, and the engines in its CPUs
		return false
	case vendor == intel && (class == coprocessor || id.Bus == 0): // cryptography, and what is built into the CPU
		return false
	default:
		return class == accelerator || slices.Contains([]uint32{vga, controller3D, otherDisplay, coprocessor}, class) && vendorName(vendor) != ""
	}
}

func (m *Machine) readAccelerators() {
	names, err := m.onBus("").list()
	if err != nil {
		m.Gaps = append(m.Gaps, fmt.Sprintf("the PCI bus cannot be listed: %v", err))
	}
	var unreadable []string
	for _, name := range names {
		dir := m.onBus(name)
		id, err := device.ParseBusID(name)
		vendor, hasVendor := dir.hex("vendor")
		class, hasClass := dir.hex("class")
		if err != nil || !hasVendor || !hasClass {
			unreadable = append(unreadable, name)
			continue
		}
		model, _ := dir.hex("device")
		m.SeesPCI = true
		if accelerates(id, uint16(vendor), uint16(model), class>>8) && physicalFunction(dir).IsZero() {
			card := newAccelerator(uint16(vendor), uint16(model), m.readPlace(id, dir))
			card.Display = class>>8 == vga
			if m.health {
				card.Health = readHealth(dir)
			}
			m.Accelerators = append(m.Accelerators, card)
		}
	}
	if len(unreadable) > 0 {
		m.Gaps = append(m.Gaps, fmt.Sprintf("%d of the %d entries in %s have no readable vendor and class, such as %s",
			len(unreadable), len(names), m.onBus(""), unreadable[0]))
	}
	slices.SortFunc(m.Accelerators, func(a, b Accelerator) int { return compareBusIDs(a.BusID, b.BusID) })
	if i := slices.IndexFunc(m.Accelerators, func(a Accelerator) bool { return a.HostBridge == "" }); i >= 0 {
		m.Gaps = append(m.Gaps, fmt.Sprintf("%s is no link into the PCI tree, so distances come from NUMA nodes alone",
			m.onBus(m.Accelerators[i].BusID.String())))
	}
}

func newAccelerator(vendor, model uint16, place Place) Accelerator {
	name, ids := vendorName(vendor), fmt.Sprintf("%04x:%04x", vendor, model)
	return Accelerator{
		Vendor: cmp.Or(name, ids[:4]), Name: cmp.Or(name, "Accelerator") + " " + cmp.Or(vendors[vendor].models[model], ids),
		VendorID: vendor, DeviceID: model, Place: place,
	}
}
