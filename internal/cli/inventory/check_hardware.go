package inventory

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/input"
)

// otherDrivers hold a card without offering it for computing.
var otherDrivers = []string{"nouveau", "nova-core", "NovaCore", "vfio-pci", "pci-stub"}

// driverless trusts a driver that shows the card over a sysfs that has lost its links.
func (c *Card) driverless() bool {
	return len(c.Devices) == 0 && c.NVML == nil && (c.Driver == "" || slices.Contains(otherDrivers, c.Driver))
}

func (m *Machine) checkKernelDriver(card *Card) {
	load := "load it"
	if module := driver.SystemOf(card.backend).Module; module != "" {
		load = "run modprobe " + module
	}
	switch {
	case card.onlyDisplay:
		m.note(Finding{What: "card", Cause: "it is a graphics card on which nothing computes here"}, card.Label)
	case card.backend == "":
		kernel := "and no kernel driver is loaded for it"
		if card.Driver != "" {
			kernel = "whose kernel driver is " + card.Driver
		}
		cause := "no backend of this program shows " + card.Vendor + "'s card, " + kernel
		m.note(Finding{What: "card", Cause: cause, Remedy: "build devinfo with a backend for it (docs/porting.md)", Notable: true}, card.Label)
	case !card.driverless():
	case card.Driver == "":
		m.problem("card", "it is on the bus, but no kernel driver is loaded for it",
			fmt.Sprintf("install %s's driver and %s; if that fails, dmesg says why", card.Vendor, load), card.Label)
	default:
		m.problem("card", "the kernel driver "+card.Driver+" holds it",
			fmt.Sprintf("unless that is meant, unbind or blacklist %s, and %s", card.Driver, load), card.Label)
	}
}

// hidingVariable returns, as NAME="value", the first variable that names no more devices than are shown,
// or else the one that names the fewest; and how many that is.
func hidingVariable(variables []string, shown int) (setting string, named int) {
	for _, name := range variables {
		value, set := os.LookupEnv(name)
		if count := len(strings.Split(strings.TrimRight(value, ", "), ",")); set && (setting == "" || named > shown && count < named) {
			setting, named = name+"="+input.Quote(value), count
		}
	}
	return setting, named
}

// checkAbsentCards is for the cards that have their kernel driver, and yet no device.
func (m *Machine) checkAbsentCards(b *Backend) {
	system, cards := driver.SystemOf(b.Name), m.cardsOf(b.Name)
	driven := slices.DeleteFunc(slices.Clone(cards), (*Card).driverless)
	absent := slices.DeleteFunc(slices.Clone(driven), func(c *Card) bool { return len(c.Devices) > 0 })
	// Where the bus is hidden, a vendor's nodes are the only sign of its cards.
	if b.Available && len(absent) == 0 || len(cards) == 0 && (m.Topology.SeesPCI || borrows(b.Name)) {
		return
	}
	var granted int
	granted, b.denied = m.checkNodes(system, len(driven) > 0, b.Available)
	if !b.Available {
		return // the backend's finding explains its cards
	}
	setting, named := hidingVariable(system.Visible, len(b.Devices))
	set := setting != ""
	for _, card := range absent {
		f := Finding{What: "card"}
		switch {
		case granted == len(b.Devices) && named <= granted:
			f.Cause = fmt.Sprintf("this process may open the device nodes of %d of the %d cards", granted, len(driven))
			f.Remedy = "ask the container runtime or the scheduler for more"
		case set && named <= len(b.Devices):
			f.Cause, f.Remedy = "it is hidden by "+setting, "unset the variable, or add the card's UUID to it"
		case card.NVML != nil && card.NVML.MIG:
			f.Cause = "MIG is on, and a process sees only the instance that it is given"
			f.Remedy = "name an instance in " + cmp.Or(append(slices.Clone(system.Visible), "the backend's variable")...) + " (nvidia-smi -L lists them), or turn MIG off"
		case set:
			f.Cause = fmt.Sprintf("%s names %d devices, and the driver shows %d", setting, named, len(b.Devices))
			f.Remedy, f.Problem = "correct the variable, in which a bad entry ends the list; if it is right, "+readKernelLog, true
		default:
			f.Cause = "it is on the bus and has its kernel driver, but backend " + b.Name + " does not list it"
			f.Remedy, f.Problem = readKernelLog+"; it may need a reset or a reboot", true
		}
		card.hidden, f.Notable = !f.Problem, !f.Problem
		m.note(f, card.Label)
	}
}

func (m *Machine) checkSysfs() {
	for _, gap := range m.Topology.Gaps {
		m.note(Finding{What: Topology, Cause: gap, Remedy: "mount the host's /sys, and name it with --sysfs", Notable: true}, "sysfs")
	}
}
