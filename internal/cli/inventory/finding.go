package inventory

import (
	"cmp"
	"regexp"
	"slices"
	"strings"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/input"
)

// Finding is one thing that is off, with all the places where it is.
type Finding struct {
	What   string   `json:"what"`
	Where  []string `json:"where"`
	Cause  string   `json:"cause"`
	Remedy string   `json:"remedy"` // "" if there is nothing to do
	// Problem is false for what is to be expected, such as no driver where there is no card.
	Problem bool `json:"problem"`
	// Process is true for a problem of this process, its user or its container, and not of the node.
	Process bool `json:"process,omitempty"`
	// Notable is true for what is no problem, and yet belongs in the short report.
	Notable bool `json:"-"`
}

// The subjects of findings that the commands treat apart.
const (
	Topology   = "topology" // what sysfs does not show
	Details    = "details"  // what NVML does not tell
	XidSubject = "xid"
)

// check lists all that devinfo diagnoses: a new finding is added here. Each check reports with
// [Machine.note] or [Machine.problem]. The lowest layer comes first, since users should fix it first.
func (m *Machine) check() {
	for _, card := range m.Cards {
		m.checkKernelDriver(card)
	}
	for i := range m.Backends {
		m.checkAbsentCards(&m.Backends[i])
	}
	m.checkXids()
	for _, card := range m.Cards {
		m.checkHealth(card)
		if !card.onlyDisplay {
			m.checkPCIe(card.Place, card.mayIdle, card.Labels()...)
		}
		m.checkNVLinks(card)
	}
	for _, b := range m.Backends {
		m.checkBackend(b)
	}
	m.checkNVML()
	for _, l := range m.Libraries {
		m.checkLibrary(l)
	}
	for _, nic := range m.NICs {
		m.checkPCIe(nic.Place, neverIdle, nic.Name)
		m.checkPorts(nic)
	}
	m.checkSetAside()
	m.checkMemlock()
	m.checkSysfs()
}

// note adds a finding, or adds the places to an equal one.
func (m *Machine) note(finding Finding, where ...string) {
	for _, place := range where {
		f := finding
		if f.Problem && m.ignores(f.What, place) {
			f.Problem, f.Notable, f.Cause = false, true, f.Cause+" (ignored)"
		}
		i := slices.IndexFunc(m.Findings, func(known Finding) bool {
			return known.What == f.What && known.Cause == f.Cause && known.Remedy == f.Remedy && known.Problem == f.Problem
		})
		if i < 0 {
			i, m.Findings = len(m.Findings), append(m.Findings, f)
		}
		if !slices.Contains(m.Findings[i].Where, place) {
			m.Findings[i].Where = append(m.Findings[i].Where, place)
		}
	}
}

// ignores also knows a device by its card's label and bus id, which do not depend on what is visible.
func (m *Machine) ignores(what, place string) bool {
	names := []string{what, place}
	for _, card := range m.Cards {
		if slices.Contains(card.Labels(), place) {
			names = append(names, card.Label, card.BusID.String())
		}
	}
	return slices.ContainsFunc(m.options.Ignore, func(ignored string) bool {
		_, found := input.Find(names, ignored)
		return found
	})
}

func (m *Machine) problem(what, cause, remedy string, where ...string) {
	m.note(Finding{What: what, Cause: cause, Remedy: remedy, Problem: true}, where...)
}

func (m *Machine) processProblem(what, cause, remedy string, where ...string) {
	m.note(Finding{What: what, Cause: cause, Remedy: remedy, Problem: true, Process: true}, where...)
}

var vendorCode = regexp.MustCompile(` \(([^()]+), code -?\d+\)$`)

// fromReason reads a driver's "cause; remedy (NAME, code 1)". The other remedy is for one that has none.
func fromReason(backend, what, reason, otherRemedy string, problem bool) Finding {
	var code string
	if match := vendorCode.FindStringSubmatch(reason); match != nil {
		if remedy := driver.SystemOf(backend).Remedies[match[1]]; remedy != "" {
			return Finding{What: what, Cause: reason, Remedy: remedy, Problem: problem}
		}
		code = match[0]
	}
	cause, remedy, _ := strings.Cut(strings.TrimSuffix(reason, code), "; ")
	return Finding{What: what, Cause: cause + code, Remedy: cmp.Or(remedy, otherRemedy), Problem: problem}
}
