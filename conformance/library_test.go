package conformance_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	ccldriver "github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
)

var (
	missing   = altered{name: "missing", probe: func(*ccldriver.Library) error { return errs.New(errs.ErrNotSupported, "no libmissing.so") }}
	declining = altered{name: "declining", comm: wrapped(func(c cpuComm) ccldriver.Comm { return &decliningWindows{c} })}
)

// withOneRank is the library as on a machine with one GPU.
func withOneRank(a altered) altered {
	a.name, a.admit = a.name+", with one rank", oneRankOnly(errs.New(errs.ErrInvalidArgument, "one rank for each device"))
	return a
}

func onHost(library altered) driver.Driver { return conformance.With(host.Driver(), library) }

func alteredLibraries() []driver.Driver {
	backends := []driver.Driver{onHost(missing), onHost(declining)}
	for _, b := range brokenLibraries {
		backends = append(backends, onHost(b.altered), onHost(withOneRank(b.altered)))
	}
	return backends
}

func byStatus(report conformance.Report) map[conformance.Status][]string {
	names := map[conformance.Status][]string{}
	for _, c := range report.Cases {
		names[c.Status] = append(names[c.Status], c.Name)
	}
	return names
}

func requireOneFailure(t *testing.T, backend driver.Driver, failing, reason string) {
	report := run(t, backend, conformance.Options{Pattern: "^" + failing + "$"})
	require.Len(t, report.Cases, 1)
	assert.Equal(t, failing, report.Cases[0].Name)
	assert.Equal(t, 1, report.Failed)
	assert.Regexp(t, reason, report.Cases[0].Reason)
}

func TestBrokenLibrariesFailTheExpectedCase(t *testing.T) {
	for _, b := range brokenLibraries {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			requireOneFailure(t, onHost(b.altered), b.failing, b.reason)
		})
	}
}

func TestOneRankFindsDefectsToo(t *testing.T) {
	wanted := map[string]bool{"short count": true, "overrun": true, "overtaking messages": true, "ignored stream": true, "early drain": true, "lost cause": true}
	for _, b := range brokenLibraries {
		if wanted[b.name] {
			delete(wanted, b.name)
			t.Run(b.name, func(t *testing.T) {
				t.Parallel()
				requireOneFailure(t, onHost(withOneRank(b.altered)), b.failing, b.reason)
			})
		}
	}
	assert.Empty(t, wanted)
}

func TestAMissingLibrarySkipsUnlessItIsRequired(t *testing.T) {
	report := run(t, onHost(missing), conformance.Options{Pattern: "^ccl/", Require: []device.Capability{conformance.CapCollectives}})
	assert.Zero(t, report.Passed)
	assert.Equal(t, []string{"require/collectives"}, byStatus(report)[conformance.Fail])
	assert.Nil(t, report.Collectives)
	for _, c := range report.Cases {
		assert.Contains(t, c.Reason, "no libmissing.so", c.Name)
	}
}

func TestABackendWithoutALibraryIsTestedThroughTheBridge(t *testing.T) {
	report := run(t, noValues, conformance.Options{Pattern: "^ccl/(odd-team|dead-rank)", Require: []device.Capability{conformance.CapCollectives}})
	assert.Equal(t, map[conformance.Status][]string{
		conformance.Pass: {"ccl/odd-team", "ccl/dead-rank"}, conformance.Fail: {"require/collectives"},
	}, byStatus(report))
	assert.Equal(t, "hybrid", report.Collectives.Name)
}

func TestABrokenLibraryFailsWhateverThePattern(t *testing.T) {
	report := run(t, onHost(brokenLibraries[0].altered), conformance.Options{Pattern: "ccl/gather"})
	assert.Equal(t, map[conformance.Status][]string{conformance.Fail: {"ccl/library"}, conformance.Skip: {"ccl/gather"}}, byStatus(report))
}

func TestADeclinedWindowSkipsUnlessItIsRequired(t *testing.T) {
	report := run(t, onHost(declining), conformance.Options{Pattern: "ccl/window", Require: []device.Capability{ccl.CapWindowRegister}})
	assert.Equal(t, map[conformance.Status][]string{conformance.Skip: {"ccl/window"}, conformance.Fail: {"require/window_register"}}, byStatus(report))
	assert.Contains(t, report.Cases[0].Reason, "not on this machine")
}

func TestEveryCapabilityOfALibraryHasACase(t *testing.T) {
	require.NotEmpty(t, ccl.Libraries())
	for _, library := range ccl.Libraries() {
		for capability := range library.Capabilities {
			assert.NoError(t, conformance.Options{Require: []device.Capability{capability}}.Validate())
		}
	}
}

func TestALibraryOfAnotherBackendIsRefused(t *testing.T) {
	_, err := conformance.Run(t.Context(), conformance.With(noValues, missing), conformance.Options{})
	require.ErrorIs(t, err, errs.ErrInvalidArgument)
	assert.ErrorContains(t, err, "serves backend host")
}
