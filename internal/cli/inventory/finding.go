package inventory

import (
	"cmp"
	"regexp"
	"slices"
	"strings"
)

// Finding is one thing that is off, with all the places where it is.
type Finding struct {
	What   string   `json:"what"`
	Where  []string `json:"where"`
	Cause  string   `json:"cause"`
	Remedy string   `json:"remedy"` // "" if there is nothing to do
	// Problem is false for what is to be expected, such as no driver where there is no card.
	Problem bool `json:"problem"`
}

// Topology is the subject of the findings about what sysfs does not show.
const Topology = "topology"

// check lists all that devinfo diagnoses: a new finding is added here. Each check reports with
// [Machine.note] or [Machine.problem]. The lowest layer comes first, since users should fix it first.
func (m *Machine) check() {
	for _, card := range m.Cards {
		m.checkKernelDriver(card)
	}
	for _, v := range vendors {
		m.checkAbsentCards(v)
	}
	for _, card := range m.Cards {
		m.checkLinks(card)
	}
	for _, b := range m.Backends {
		m.checkBackend(b)
	}
	m.checkNVML()
	for _, l := range m.Libraries {
		m.checkLibrary(l)
	}
	for _, nic := range m.NICs {
		m.checkPorts(nic)
	}
	m.checkMemlock()
	m.checkSysfs()
}

// note adds a finding, or adds the places to an equal one.
func (m *Machine) note(f Finding, where ...string) {
	i := slices.IndexFunc(m.Findings, func(known Finding) bool {
		return known.What == f.What && known.Cause == f.Cause && known.Remedy == f.Remedy && known.Problem == f.Problem
	})
	if i < 0 {
		i, m.Findings = len(m.Findings), append(m.Findings, f)
	}
	m.Findings[i].Where = append(m.Findings[i].Where, where...)
}

func (m *Machine) problem(what, cause, remedy string, where ...string) {
	m.note(Finding{What: what, Cause: cause, Remedy: remedy, Problem: true}, where...)
}

var vendorCode = regexp.MustCompile(` \(([^()]+), code -?\d+\)$`)

// remedies is for the codes whose message goes on to explain the cause.
var remedies = map[string]string{
	"CUDA_ERROR_SYSTEM_NOT_READY":       startFabricManager,
	"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "reboot, or reload the nvidia modules; in a container, use the host's libcuda.so.1",
	"CUDA_ERROR_DEVICE_UNAVAILABLE":     "wait for that process, or change the compute mode (nvidia-smi -c DEFAULT)",
}

// fromReason reads a driver's "cause; remedy (NAME, code 1)". The other remedy is for one that has none.
func fromReason(what, reason, otherRemedy string, problem bool) Finding {
	var code string
	if match := vendorCode.FindStringSubmatch(reason); match != nil {
		if remedy := remedies[match[1]]; remedy != "" {
			return Finding{What: what, Cause: reason, Remedy: remedy, Problem: problem}
		}
		code = match[0]
	}
	cause, remedy, _ := strings.Cut(strings.TrimSuffix(reason, code), "; ")
	return Finding{What: what, Cause: cause + code, Remedy: cmp.Or(remedy, otherRemedy), Problem: problem}
}
