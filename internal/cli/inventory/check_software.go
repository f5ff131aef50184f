package inventory

import (
	"fmt"
	"slices"
	"strings"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/cli/nvml"
)

const readKernelLog = "look for the driver's errors in dmesg"

// builtWithout is how the reason of a backend, a library or NVML begins if its tag is missing.
const builtWithout = "this program was built without it"

// notFound is in the reason of a backend whose library is not installed.
const notFound = " was not found (tried "

func (m *Machine) checkBackend(b Backend) {
	if !b.Available {
		f := fromReason(b.Name, "backend", b.Reason, readKernelLog, b.Broken || len(m.cardsOf(b.Name)) > 0)
		hidden := slices.ContainsFunc(driver.SystemOf(b.Name).Visible, func(name string) bool { return strings.Contains(b.Reason, name+"=") })
		withheld := inPod() && !b.Broken && strings.Contains(b.Reason, notFound)
		f.Process = f.Problem && (hidden || withheld || b.denied || strings.HasPrefix(b.Reason, builtWithout))
		f.Notable = !f.Problem && m.options.Backends != nil // it was asked for
		m.note(f, b.Name)
	}
	for _, d := range b.Devices {
		if d.Busy {
			f := fromReason(b.Name, "device", d.Reason, "try again when its jobs have ended", false)
			f.Cause, f.Notable = "it is busy: "+f.Cause, true
			m.note(f, d.Label)
		} else if d.Reason != "" {
			m.note(fromReason(b.Name, "device", d.Reason, readKernelLog, true), d.Label)
		}
		for _, c := range DeviceCapabilities {
			if support, known := d.Capabilities[c]; known && !support.Supported {
				f := offOnDevice(b.Name, c, support.Reason)
				f.Problem = f.Problem && (len(b.Devices) > 1 || !slices.Contains(needPeers, c))
				m.note(f, d.Label)
			}
		}
		// Without the fabric manager the driver still advertises multicast, and fails later.
		if card := m.CardOf(d); card != nil && card.NVML != nil && card.NVML.Fabric.Unready() && d.Capabilities[device.CapMulticast].Supported {
			d.Capabilities[device.CapMulticast] = device.Support{Reason: fabricCause(card.NVML) + "; " + startFabricManager}
		}
	}
}

// needPeers are the capabilities for which a single GPU has no use.
var needPeers = []device.Capability{device.CapMulticast, device.CapPeerAccess}

// offOnDevice is a problem if the driver knows a remedy, or gave an error for what it advertises.
func offOnDevice(backend string, c device.Capability, reason string) Finding {
	f := fromReason(backend, string(c), reason, "", false)
	switch {
	case backend == host.Name:
	case c == device.CapFabric: // drivers advertise it on machines that are in no wider NVLink domain too
	case f.Remedy != "":
		f.Problem = true
	case vendorCode.MatchString(reason):
		f.Problem, f.Remedy = true, "update the driver, and "+readKernelLog
	default:
		f.Remedy = driver.SystemOf(backend).Prerequisites[c]
	}
	return f
}

func (m *Machine) checkNVML() {
	if m.NVML == nil {
		return
	}
	if m.NVML.Reason != "" {
		f := fromReason(nvmlBackend(), Details, m.NVML.Reason, readKernelLog, len(m.cardsOf(nvmlBackend())) > 0)
		b := m.backend(nvmlBackend())
		withheld := (b != nil && b.Available || inPod()) && strings.HasPrefix(m.NVML.Reason, nvml.NotFound) // the node has its driver
		f.Process = f.Problem && (withheld || strings.HasPrefix(m.NVML.Reason, builtWithout))
		m.note(f, "nvml")
	}
	for _, failure := range m.NVML.Failures {
		m.problem(Details, failure, "look for Xid errors in dmesg; a GPU that is lost needs a reset or a reboot", "nvml")
	}
}

func libraryVariable(name string) string { return "HALYARD_" + strings.ToUpper(name) + "_LIBRARY" }

// checkLibrary finds only problems of this process: each job may bring a library of its own.
func (m *Machine) checkLibrary(l Library) {
	needed := len(m.cardsOf(l.Backend)) > 0
	newer := "install a current " + l.Name
	if driver.SystemOf(l.Backend).Vendor != "" {
		newer = fmt.Sprintf("install a newer %s, or name one in %s", strings.ToUpper(l.Name), libraryVariable(l.Name))
	}
	if !l.Available {
		b := m.backend(l.Backend)
		repeated := b != nil && b.probeFailed && b.Reason == l.Reason // its probe loads the backend's library too
		f := fromReason(l.Backend, "collectives", l.Reason, newer, (l.Broken || needed) && !repeated)
		f.Process = f.Problem
		m.note(f, l.Name)
	}
	m.limit(l)
	for _, c := range LibraryCapabilities {
		if support, known := l.Capabilities[c]; known && !support.Supported {
			f := fromReason(l.Backend, string(c), support.Reason, "", false)
			// A reason that names the loaded version means that a newer one would do.
			if f.Remedy == "" && l.Version != "" && strings.Contains(f.Cause, l.Version) {
				f.Remedy = newer
			}
			f.Problem = needed && f.Remedy != ""
			f.Process = f.Problem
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
