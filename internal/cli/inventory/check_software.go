package inventory

import (
	"fmt"
	"slices"
	"strings"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
)

const readKernelLog = "look for the driver's errors in dmesg"

// prerequisites says what it takes to get a capability that a vendor's card does not offer.
var prerequisites = map[string]map[device.Capability]string{
	nvidia.backend: {
		device.CapMulticast: "it takes Hopper or later on NVSwitches, without MIG; symmem works without it",
		device.CapDMABuf:    "it takes a data-centre GPU, NVIDIA's open kernel modules and Linux 5.12",
	},
}

func (m *Machine) checkBackend(b Backend) {
	if !b.Available {
		m.note(fromReason("backend", b.Reason, readKernelLog, b.Broken || len(m.cardsOf(b.Name)) > 0), b.Name)
	}
	for _, d := range b.Devices {
		if d.Reason != "" {
			m.note(fromReason("device", d.Reason, readKernelLog, true), d.Label)
		}
		for _, c := range DeviceCapabilities {
			if support, known := d.Capabilities[c]; known && !support.Supported {
				m.note(offOnDevice(b.Name, c, support.Reason), d.Label)
			}
		}
		// Without the fabric manager the driver still advertises multicast, and fails later.
		if card := m.CardOf(d); card != nil && card.NVML != nil && card.NVML.Fabric.Unready() && d.Capabilities[device.CapMulticast].Supported {
			d.Capabilities[device.CapMulticast] = device.Support{Reason: fabricCause(card.NVML) + "; " + startFabricManager}
		}
	}
}

// offOnDevice is a problem if the driver knows a remedy, or gave an error for what it advertises.
func offOnDevice(backend string, c device.Capability, reason string) Finding {
	f := fromReason(string(c), reason, "", false)
	switch {
	case backend == host.Name:
	case c == device.CapFabric: // drivers advertise it on machines that are in no wider NVLink domain too
	case f.Remedy != "":
		f.Problem = true
	case vendorCode.MatchString(reason):
		f.Problem, f.Remedy = true, "update the driver, and "+readKernelLog
	default:
		f.Remedy = prerequisites[backend][c]
	}
	return f
}

func (m *Machine) checkNVML() {
	if m.NVML == nil {
		return
	}
	if m.NVML.Reason != "" {
		m.note(fromReason("details", m.NVML.Reason, readKernelLog, len(m.cardsOf(nvidia.backend)) > 0), "nvml")
	}
	for _, failure := range m.NVML.Failures {
		m.problem("details", failure, "look for Xid errors in dmesg; a GPU that is lost needs a reset or a reboot", "nvml")
	}
}

func (m *Machine) checkLibrary(l Library) {
	needed := len(m.cardsOf(l.Backend)) > 0
	newer := "install a current " + l.Name
	if _, ours := vendorFor(l.Backend); ours {
		newer = fmt.Sprintf("install a newer %s, or name one in HALYARD_%[1]s_LIBRARY", strings.ToUpper(l.Name))
	}
	if !l.Available {
		m.note(fromReason("collectives", l.Reason, newer, l.Broken || needed), l.Name)
	}
	m.limit(l)
	for _, c := range LibraryCapabilities {
		if support, known := l.Capabilities[c]; known && !support.Supported {
			f := fromReason(string(c), support.Reason, "", false)
			// A reason that names the loaded version means that a newer one would do.
			if f.Remedy == "" && l.Version != "" && strings.Contains(f.Cause, l.Version) {
				f.Remedy = newer
			}
			f.Problem = needed && f.Remedy != ""
			m.note(f, l.Name)
		}
	}
}

// limit turns off what any device rules out, as a communicator over them all would.
func (m *Machine) limit(l Library) {
	b := m.backend(l.Backend)
	if b == nil || !l.Available {
		return
	}
	for _, d := range slices.Backward(b.Devices) { // so that the first is named
		for c, reason := range d.Limits {
			l.Capabilities[c] = device.Support{Reason: fmt.Sprintf("%s (%s)", reason, d.Label)}
		}
	}
}
