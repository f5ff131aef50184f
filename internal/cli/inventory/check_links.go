package inventory

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/halyard/halyard/internal/cli/nvml"
	"github.com/halyard/halyard/topo"
)

// checkPCIe compares each link on the way to the CPU with what both of its ends can do.
func (m *Machine) checkPCIe(place topo.Place, mayIdle func(topo.Hop) bool, where ...string) {
	for _, hop := range place.Hops {
		var faults []string
		if 0 < hop.Link.Width && hop.Link.Width < hop.Best.Width {
			faults = append(faults, fmt.Sprintf("has %d of its %d lanes", hop.Link.Width, hop.Best.Width))
		}
		if 0 < hop.Link.Speed && hop.Link.Speed < hop.Best.Speed && !mayIdle(hop) {
			slow := fmt.Sprintf("runs at %s instead of %s", topo.Link{Speed: hop.Link.Speed}, topo.Link{Speed: hop.Best.Speed})
			if place.HostBridge != "" && len(place.Bridges) == 0 { // as in a virtual machine, whose host may be older than the card
				m.note(Finding{What: "pcie", Cause: "the link " + slow + ", and sysfs does not show what its slot can do", Notable: true}, where...)
			} else {
				faults = append(faults, slow)
			}
		}
		if hop.OnCard && 0 < hop.Link.Width && hop.Link.Width == hop.Best.Width && hop.Link.Width < place.MaxLink.Width {
			cause := fmt.Sprintf("its slot has %d lanes, and the card %d", hop.Link.Width, place.MaxLink.Width)
			m.note(Finding{What: "slot", Cause: cause, Remedy: "use a wider slot, if there is one", Notable: true}, where...)
		}
		link, remedy := "the link", "reseat the card, and check the slot's lanes and speed in the BIOS"
		if hop.To != place.BusID {
			link, remedy = "the link above PCIe switch "+hop.To.String(), "reseat that board and its cables, and check the port's lanes and speed in the BIOS"
		}
		if faults != nil {
			m.problem("pcie", link+" "+strings.Join(faults, " and "), remedy, where...)
		}
	}
}

func neverIdle(topo.Hop) bool { return false }

// mayIdle excuses a GPU's own link, unless the GPU is known to work while the link is slow.
// NVML was asked later than sysfs, so it must see the same speed.
func (c *Card) mayIdle(hop topo.Hop) bool {
	working := c.Health != nil && c.Health.UnderLoad &&
		(c.NVML == nil || fmt.Sprint("Gen", c.NVML.PCIeGeneration) == topo.Link{Speed: hop.Link.Speed}.String())
	return hop.OnCard && !working
}

const startFabricManager = "start it (systemctl start nvidia-fabricmanager), in the driver's version, and read its log"

func fabricCause(gpu *nvml.GPU) string {
	return fmt.Sprintf("the fabric manager is not ready (%s)", strings.TrimSuffix(string(gpu.Fabric)+": "+gpu.FabricError, ": "))
}

func (m *Machine) checkNVLinks(card *Card) {
	gpu := cmp.Or(card.NVML, new(nvml.GPU))
	if gpu.Fabric.Unready() {
		m.problem("fabric", fabricCause(gpu)+", so there is no multicast", startFabricManager, card.Labels()...)
	}
	// Without switches, links that lead nowhere are usual. A GPU that has lost all its links shows its switches only by its like.
	switched := slices.ContainsFunc(m.Cards, func(c *Card) bool { return c.NVML != nil && c.NVML.Name == gpu.Name && c.NVML.SwitchLinks > 0 })
	if switched && gpu.LinksDown > 0 && !gpu.MIG {
		m.problem("nvlink", fmt.Sprintf("%d of %d links are down", gpu.LinksDown, gpu.LinksUp+gpu.LinksDown),
			"see nvidia-smi nvlink -s and the fabric manager's log; the GPU may need a reset", card.Labels()...)
	}
}
