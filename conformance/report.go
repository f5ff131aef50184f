package conformance

import "github.com/halyard/halyard/device"

// suiteVersion goes up whenever a case is added or asks for more.
const suiteVersion = "7"

// Report is the outcome of a run. Its JSON is that of devinfo check --json.
type Report struct {
	Schema        int      `json:"schema"`
	SuiteVersion  string   `json:"suite_version"`
	Backend       string   `json:"backend"`
	DriverVersion string   `json:"driver_version"`
	Devices       []Device `json:"devices"`
	Collectives   *Library `json:"collectives,omitempty"` // if a case or requirement asked for it, and it loads
	Passed        int      `json:"passed"`
	Failed        int      `json:"failed"`
	Skipped       int      `json:"skipped"`
	Cases         []Case   `json:"cases"`
}

// Device is one of the backend's devices.
type Device struct {
	Name         string                               `json:"name"`
	UUID         string                               `json:"uuid"`
	BusID        device.BusID                         `json:"bus_id"`
	Capabilities map[device.Capability]device.Support `json:"capabilities"`
}

// Library is the collective library that was tested with the backend.
type Library struct {
	Name         string                               `json:"name"`
	Path         string                               `json:"path"`
	Version      string                               `json:"version"`
	Capabilities map[device.Capability]device.Support `json:"capabilities"`
	// Ranks is the most that a case could have here. One alone shows much less than two.
	Ranks int `json:"ranks"`
}

// Case is the outcome of one case.
type Case struct {
	Name    string  `json:"name"`
	Status  Status  `json:"status"`
	Reason  string  `json:"reason"`         // why it failed or was skipped
	Note    string  `json:"note,omitempty"` // what a case that passed counted, or could not check
	Seconds float64 `json:"seconds"`
}

// Status is how a case ended.
type Status string

// The ways to end.
const (
	Pass Status = "pass"
	Fail Status = "fail"
	Skip Status = "skip"
)

func (r *Report) add(c Case) {
	r.Cases = append(r.Cases, c)
	switch c.Status {
	case Pass:
		r.Passed++
	case Skip:
		r.Skipped++
	default:
		r.Failed++
	}
}
