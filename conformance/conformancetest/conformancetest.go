// Package conformancetest runs the conformance suite from a backend's own test:
//
//	func TestConformance(t *testing.T) {
//		conformancetest.Run(t, acme.Driver(), conformancetest.Options{
//			Require: []device.Capability{device.CapVMM},
//		})
//	}
package conformancetest

import (
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
)

// Options tunes a run. The fields are those of [conformance.Options].
type Options struct {
	Pattern string
	Require []device.Capability
	Timeout time.Duration
}

// Run tests the backend, and reports each case as a subtest.
//
// Every rank of every case is the test binary, started again for this test alone.
// So whatever the test does before Run happens in each of them too, and nothing after
// it does; and a test or subtest may call Run only once.
func Run(t *testing.T, backend driver.Driver, options Options) conformance.Report {
	t.Helper()
	conformance.Serve(backend)
	report, err := conformance.Run(t.Context(), backend, conformance.Options{
		Pattern: options.Pattern, Require: options.Require, Timeout: options.Timeout,
		Args:     []string{"-test.run=" + only(t.Name())},
		Progress: func(c conformance.Case) { t.Run(c.Name, func(t *testing.T) { relay(t, c) }) },
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Logf("suite %s, backend %s, driver %q, %d devices: %d passed, %d failed, %d skipped",
		report.SuiteVersion, report.Backend, report.DriverVersion, len(report.Devices), report.Passed, report.Failed, report.Skipped)
	if report.Failed > 0 {
		t.Fail() // even if -run has left out the subtests that say so
	}
	return report
}

// only returns the -test.run pattern that matches the named test and no other.
func only(name string) string {
	return "^" + strings.ReplaceAll(regexp.QuoteMeta(name), "/", "$/^") + "$"
}

func relay(t *testing.T, c conformance.Case) {
	switch {
	case c.Status == conformance.Fail:
		t.Error(c.Reason)
	case c.Status == conformance.Skip:
		t.Skip(c.Reason)
	case c.Note != "":
		t.Log(c.Note)
	}
}
