package inventory

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/cli/nvml"
)

// otherDrivers hold a card without offering it for computing.
var otherDrivers = []string{"nouveau", "nova-core", "NovaCore", "vfio-pci", "pci-stub"}

// driverless trusts a driver that shows the card over a sysfs that has lost its links.
func (c *Card) driverless() bool {
	return len(c.Devices) == 0 && c.NVML == nil && (c.Driver == "" || slices.Contains(otherDrivers, c.Driver))
}

func (m *Machine) checkKernelDriver(card *Card) {
	v, known := vendorFor(card.backend)
	switch {
	case card.backend == "":
		driver := "and no kernel driver is loaded for it"
		if card.Driver != "" {
			driver = "whose kernel driver is " + card.Driver
		}
		cause := "no backend of this program shows " + card.Vendor + "'s card, " + driver
		m.note(Finding{What: "card", Cause: cause, Remedy: "build devinfo with a backend for it (docs/porting.md)"}, card.Label)
	case !known || !card.driverless():
	case card.Driver == "":
		m.problem("card", "it is on the bus, but no kernel driver is loaded for it",
			fmt.Sprintf("install %s's driver and run modprobe %s; if that fails, dmesg says why", v.name, v.module), card.Label)
	default:
		m.problem("card", "the kernel driver "+card.Driver+" holds it",
			fmt.Sprintf("unless that is meant, unbind or blacklist %s, and run modprobe %s", card.Driver, v.module), card.Label)
	}
}

// checkAbsentCards is for the cards that have their kernel driver, and yet no device.
func (m *Machine) checkAbsentCards(v vendor) {
	b := m.backend(v.backend)
	driven := slices.DeleteFunc(m.cardsOf(v.backend), (*Card).driverless)
	absent := slices.DeleteFunc(slices.Clone(driven), func(c *Card) bool { return len(c.Devices) > 0 })
	if b == nil || b.Available && len(absent) == 0 {
		return
	}
	granted := m.checkNodes(v, len(driven) > 0 && !b.Available)
	if !b.Available {
		return // the backend's finding explains its cards
	}
	value, set := os.LookupEnv(v.visible)
	setting, named := v.visible+"="+input.Quote(value), len(strings.Split(strings.TrimRight(value, ", "), ","))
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
			f.Remedy = "name an instance in " + v.visible + " (nvidia-smi -L lists them), or turn MIG off"
		case set:
			f.Cause = fmt.Sprintf("%s names %d devices, and the driver shows %d", setting, named, len(b.Devices))
			f.Remedy, f.Problem = "correct the variable, in which a bad entry ends the list; if it is right, "+readKernelLog, true
		default:
			f.Cause = "it is on the bus and has its kernel driver, but backend " + v.backend + " does not list it"
			f.Remedy, f.Problem = readKernelLog+"; it may need a reset or a reboot", true
		}
		card.hidden = !f.Problem
		m.note(f, card.Label)
	}
}

const startFabricManager = "start it (systemctl start nvidia-fabricmanager), in the driver's version, and read its log"

func fabricCause(gpu *nvml.GPU) string {
	return fmt.Sprintf("the fabric manager is not ready (%s)", strings.TrimSuffix(string(gpu.Fabric)+": "+gpu.FabricError, ": "))
}

func (m *Machine) checkSysfs() {
	for _, gap := range m.Topology.Gaps {
		m.note(Finding{What: Topology, Cause: gap, Remedy: "mount the host's /sys, and name it with --sysfs"}, "sysfs")
	}
}

func (m *Machine) checkLinks(card *Card) {
	// Only the width shows a fault: an idle card lowers its speed.
	if 0 < card.Link.Width && card.Link.Width < card.MaxLink.Width {
		m.problem("pcie", fmt.Sprintf("the link has %d of the card's %d lanes", card.Link.Width, card.MaxLink.Width),
			"reseat the card, or move it to a wider slot", card.Labels()...)
	}
	gpu := cmp.Or(card.NVML, new(nvml.GPU))
	if gpu.Fabric.Unready() {
		m.problem("fabric", fabricCause(gpu)+", so there is no multicast", startFabricManager, card.Labels()...)
	}
	// Without switches, links that lead nowhere are usual.
	if gpu.SwitchLinks > 0 && gpu.LinksDown > 0 {
		m.problem("nvlink", fmt.Sprintf("%d of %d links are down", gpu.LinksDown, gpu.LinksUp+gpu.LinksDown),
			"see nvidia-smi nvlink -s and the fabric manager's log; the GPU may need a reset", card.Labels()...)
	}
}

// checkNodes checks the device nodes in the folder dev beside sysfs, and counts the
// cards' nodes that this process may use. It opens none, since that can hang in a driver.
func (m *Machine) checkNodes(v vendor, expected bool) (granted int) {
	dev := filepath.Join(cmp.Or(m.options.Sysfs, "/sys"), "..", "dev")
	if _, err := os.Stat(dev); err != nil {
		return 0
	}
	for _, name := range v.controlNodes {
		switch path := filepath.Join(dev, name); {
		case errors.Is(access(path), unix.EACCES):
			m.reportMode(path)
		case errors.Is(access(path), unix.EPERM):
			m.problem("device node", "the control group denies it to this process", "ask the container runtime or the scheduler for a GPU", path)
		case errors.Is(access(path), unix.ENOENT) && expected:
			m.problem("device node", "it is missing, though the kernel driver is loaded", v.makeNodes, path)
		}
	}
	names, _ := fs.Glob(os.DirFS(dev), v.cardNodes) // the pattern is well formed
	for _, name := range names {
		if path := filepath.Join(dev, name); access(path) == nil {
			granted++
		} else if errors.Is(access(path), unix.EACCES) {
			m.reportMode(path)
		}
	}
	return granted
}

func access(path string) error { return unix.Access(path, unix.R_OK|unix.W_OK) }

func (m *Machine) reportMode(path string) {
	const groupMayUse = 0o060
	cause, remedy := "this user has no permission to read and write it", "widen its mode, by chmod now and a udev rule for good"
	var status unix.Stat_t
	if unix.Stat(path, &status) == nil {
		cause += fmt.Sprintf(" (mode %04o, group %d)", status.Mode&0o777, status.Gid)
		if status.Mode&groupMayUse == groupMayUse {
			remedy = fmt.Sprintf("join the group (usermod -aG %d USER, or docker run --group-add %[1]d), and log in again", status.Gid)
		}
	}
	m.problem("device node", cause, remedy, path)
}
