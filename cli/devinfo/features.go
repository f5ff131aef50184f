package devinfo

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/internal/cli/inventory"
	"github.com/halyard/halyard/topo"
)

// labels holds only names and values that Kubernetes accepts.
type labels map[string]string

const longestLabel = 63

var notInLabels = regexp.MustCompile(`[^A-Za-z0-9_.]+`)

func labelText(text string, room int) string {
	const notAtTheEnds = "-_."
	text = strings.TrimLeft(notInLabels.ReplaceAllString(text, "-"), notAtTheEnds)
	return strings.TrimRight(text[:min(len(text), room)], notAtTheEnds)
}

func labelName(subject, property string) string {
	return labelText(labelText(strings.ToLower(subject), longestLabel-len(property)-1)+"."+property, longestLabel)
}

// set gives "mixed" where devices differ.
func (l labels) set(subject, property, value string) {
	name, value := labelName(subject, property), labelText(value, longestLabel)
	if known, found := l[name]; found && known != value {
		value = "mixed"
	}
	l[name] = value
}

// least keeps the lowest of the numbers, on which a job can count.
func (l labels) least(subject, property string, value int) {
	name := labelName(subject, property)
	if known, err := strconv.Atoi(l[name]); err != nil || value < known {
		l[name] = strconv.Itoa(value)
	}
}

// all stays true only while every value is.
func (l labels) all(subject, property string, value bool) {
	name := labelName(subject, property)
	l[name] = strconv.FormatBool(value && l[name] != "false")
}

func (l labels) add(subject, property string, amount int) {
	name := labelName(subject, property)
	known, _ := strconv.Atoi(l[name]) // none counts as 0
	l[name] = strconv.Itoa(known + amount)
}

// features takes the labels that were written last time, for what a busy GPU cannot tell now.
func features(m *inventory.Machine, earlier labels) labels {
	l := labels{labelName("node", "problems"): "false"}
	for _, f := range m.Findings {
		if f.Problem && !f.Process {
			l[labelName("node", "problems")], l[labelName("problem", f.What)] = "true", "true"
		}
	}
	for _, card := range m.Cards {
		l.add(card.Vendor, "cards", 1)
		l.set(card.Vendor, "product", card.Name)
		if gpu := card.NVML; gpu != nil {
			l.set(card.Vendor, "kernel_driver", m.NVML.DriverVersion)
			l.least(card.Vendor, "nvlinks", gpu.LinksUp)
			l.set(card.Vendor, "fabric", string(gpu.Fabric))
			l.set(card.Vendor, "mig", strconv.FormatBool(gpu.MIG))
		}
	}
	for _, library := range m.Libraries {
		if library.Available && library.Path != "" {
			l.set(library.Name, "version", library.Version)
			for c, support := range library.Capabilities {
				l.all(library.Name, string(c), support.Supported)
			}
		}
	}
	for _, b := range m.Backends {
		for _, d := range b.Devices {
			l.addDevice(m, b.Name, d)
		}
		if b.Available && !slices.ContainsFunc(b.Devices, func(d inventory.Device) bool { return !d.Busy }) {
			l.keep(earlier, m, b.Name)
		}
	}
	l.addNICs(m)
	maps.DeleteFunc(l, func(_, value string) bool { return value == "" })
	return l
}

func (l labels) addDevice(m *inventory.Machine, backend string, d inventory.Device) {
	l.add(backend, "devices", oneIf(d.Reason == "" || d.Busy))
	if m.CardOf(d) != nil { // Kubernetes knows the host's memory
		l.least(backend, "memory_mib", d.Memory>>20)
		l.set(backend, "driver", d.DriverVersion)
	}
	for _, c := range inventory.DeviceCapabilities {
		if support, known := d.Capabilities[c]; known || !d.Busy {
			l.all(backend, string(c), support.Supported)
		}
	}
}

// keep is for a backend whose devices are all busy. What an open device showed earlier is truer than
// what it advertises, and is all there is of the limits that it puts on its library.
func (l labels) keep(earlier labels, m *inventory.Machine, backend string) {
	if l.outdates(earlier, backend) {
		earlier = nil
	}
	for _, c := range inventory.DeviceCapabilities {
		if name := labelName(backend, string(c)); l[name] != "false" {
			l[name] = cmp.Or(earlier.boolean(name), l[name])
		}
	}
	for _, library := range m.Libraries {
		if name := labelName(library.Name, string(ccl.CapFP8)); library.Backend == backend && l[name] == "true" {
			l[name] = earlier.boolean(name)
		}
	}
}

// outdates reports whether the earlier labels are of another driver, or of a fault that turned capabilities off.
func (l labels) outdates(earlier labels, backend string) bool {
	differs := func(property string) bool {
		was, found := earlier[labelName(backend, property)]
		return found && was != l[labelName(backend, property)]
	}
	return differs("devices") || differs("driver") || earlier[labelName("problem", "fabric")] != l[labelName("problem", "fabric")]
}

// boolean returns "true", "false" or "".
func (l labels) boolean(name string) string {
	if value := l[name]; value == "true" || value == "false" {
		return value
	}
	return ""
}

// addNICs takes the rate from the NICs that the cards would use, or without cards from all on the fabric.
func (l labels) addNICs(m *inventory.Machine) {
	fabric := m.Topology.Fabric()
	addRate := func(nic topo.NIC) {
		if rate := nic.RateOn(fabric); rate > 0 {
			l.least("rdma", "gbps", int(rate))
		}
	}
	for _, nic := range m.NICs {
		l.add("rdma", "nics", 1)
		if nic.Active() {
			l.add("rdma", "active", 1)
			l.set("rdma", "link_layer", fabric)
		}
		if len(m.Cards) == 0 {
			addRate(nic)
		}
	}
	for _, card := range m.Cards {
		if nic, found := m.Topology.NearestNIC(card.Place); found {
			addRate(nic)
		}
	}
}
