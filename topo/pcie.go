package topo

import (
	"cmp"
	"slices"

	"github.com/halyard/halyard/device"
)

// Hop is one of the PCIe links between a device and its CPU.
type Hop struct {
	// To is the link's end that is further from the CPU: a switch's upstream port, or the device.
	To   device.BusID `json:"to"`
	Link Link         `json:"pcie,omitzero"`
	// Best is the most that both ends can do.
	Best Link `json:"pcie_best,omitzero"`
	// OnCard is true if To is the device, or a switch that is part of it. An idle GPU slows such a link.
	OnCard bool `json:"on_card"`
}

// readHops takes the folders of the place's bridges, and then the device's.
func readHops(p Place, dirs []folder) (hops []Hop) {
	ids, last := append(slices.Clone(p.Bridges), p.BusID), len(p.Bridges)
	maker := dirs[last].text("vendor")
	for i, dir := range dirs {
		if i != last && (i%2 == 0 || i == last-1) { // a root port or downstream port, at which a link starts
			continue
		}
		hop := Hop{To: ids[i], Link: readLink(dir, "current"), Best: readLink(dir, "max"), OnCard: i == last || maker != "" && dir.text("vendor") == maker}
		if i > 0 {
			if i != last { // a virtual machine invents the port above a device
				hop.Link = cmp.Or(hop.Link, readLink(dirs[i-1], "current"))
			}
			port := readLink(dirs[i-1], "max")
			hop.Best = Link{lesserKnown(hop.Best.Speed, port.Speed), lesserKnown(hop.Best.Width, port.Width)}
		}
		if hop.Link != (Link{}) {
			hops = append(hops, hop)
		}
	}
	return hops
}

// lesserKnown leaves the lower end's limit unknown if it is: a wide port says nothing of what is in it.
func lesserKnown[T int | float64](lower, upper T) T { return min(lower, cmp.Or(upper, lower)) }
