package topo

import (
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/device"
)

// readXGMI reads the links between AMD's GPUs from the topology of their kernel driver, KFD.
// A GPU that is partitioned has several nodes there.
func (m *Machine) readXGMI() {
	const xgmi = 11 // a link's type
	nodes := m.sysfs.in("class/kfd/kfd/topology/nodes")
	cards := map[int]*Accelerator{}
	for _, number := range nodes.numbered("") {
		if dir := nodes.at("", number); dir.text("gpu_id") != "0" { // which is a CPU's
			cards[number] = m.atKFDLocation(numbersByName(dir.text("properties")))
		}
	}
	for number, from := range cards {
		links := nodes.at("", number).in("io_links")
		for _, index := range links.numbered("") {
			link := numbersByName(links.at("", index).text("properties"))
			if to := cards[link["node_to"]]; link["type"] == xgmi && from != nil && to != nil && from != to {
				from.XGMIPeers, to.XGMIPeers = withID(from.XGMIPeers, to.BusID), withID(to.XGMIPeers, from.BusID)
			}
		}
	}
}

// atKFDLocation does not insist on the function, in which some kernels put the partition.
func (m *Machine) atKFDLocation(properties map[string]int) (found *Accelerator) {
	location, located := properties["location_id"]
	for i := range m.Accelerators {
		id := m.Accelerators[i].BusID
		inSlot := int(id.Domain) == properties["domain"] && int(id.Bus) == location>>8&0xff && int(id.Device) == location>>3&0x1f
		if located && inSlot && (found == nil || int(id.Function) == location&7) {
			found = &m.Accelerators[i]
		}
	}
	return found
}

func withID(sorted []device.BusID, id device.BusID) []device.BusID {
	if i, found := slices.BinarySearchFunc(sorted, id, compareBusIDs); !found {
		return slices.Insert(sorted, i, id)
	}
	return sorted
}

// numbersByName reads lines such as "domain 0" or "ue: 2".
func numbersByName(text string) map[string]int {
	numbers := map[string]int{}
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) == 2 {
			if number, err := strconv.Atoi(words[1]); err == nil && number >= 0 {
				numbers[strings.TrimSuffix(words[0], ":")] = number
			}
		}
	}
	return numbers
}
