package conformance_test

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cann"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/device/maca"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

var (
	hangs    = variant{"hang", func(c cpu) driver.Device { return hanging{c} }}
	exports  = variant{"exporter", func(c cpu) driver.Device { return snapshotExporter{c, snapshotOffset} }}
	noValues = variant{"no stream values", claiming(driver.CapStreamValues, false)}
	lone     = variant{"multicast on one device", func(cpu) driver.Device {
		dev, _ := testutil.NewFabric(1).Open(0)
		return dev
	}}
)

func TestMain(m *testing.M) {
	backends := append(alteredLibraries(), host.Driver(), cuda.Driver(), maca.Driver(), cann.Driver(), hangs, exports, noValues, lone)
	for _, b := range broken {
		backends = append(backends, b.variant)
	}
	conformance.Serve(backends...)
	m.Run()
}

func run(t *testing.T, backend driver.Driver, options conformance.Options) conformance.Report {
	t.Helper()
	report, err := conformance.Run(t.Context(), backend, options)
	require.NoError(t, err)
	return report
}

func TestBrokenBackendsFailTheExpectedCase(t *testing.T) {
	for _, b := range broken {
		t.Run(b.name, func(t *testing.T) {
			t.Parallel()
			requireOneFailure(t, b.variant, b.failing, b.reason)
		})
	}
}

func TestSoundVariantsPass(t *testing.T) {
	for backend, pattern := range map[*variant]string{&exports: "dmabuf|device/claims", &noValues: "symmem/(stream-signals|dead-rank|abort)"} {
		report := run(t, *backend, conformance.Options{Pattern: pattern})
		assert.Len(t, report.Cases, report.Passed, "%+v", report.Cases)
	}
}

// hangFile returns where a hanging child leaves a link to its entry in /proc.
func hangFile(t *testing.T) string {
	path := filepath.Join(t.TempDir(), "process")
	t.Setenv(hangVariable, path)
	return path
}

func requireGone(t *testing.T, link string) {
	entry, err := os.Readlink(link)
	require.NoError(t, err)
	require.NoDirExists(t, entry)
}

func TestAHangFailsThatCaseOnly(t *testing.T) {
	link := hangFile(t)
	report := run(t, hangs, conformance.Options{Pattern: "copy/fill|event/timing", Timeout: 5 * time.Second})
	require.Len(t, report.Cases, 2)
	assert.Equal(t, "rank 0 hung, and had not ended after 5s", report.Cases[0].Reason)
	assert.Equal(t, conformance.Pass, report.Cases[1].Status)
	requireGone(t, link)
}

func TestCancellingEndsTheRunAndItsProcesses(t *testing.T) {
	link := hangFile(t)
	ctx, cancel := context.WithCancel(t.Context())
	go func() {
		defer cancel()
		for _, err := os.Lstat(link); err != nil && ctx.Err() == nil; _, err = os.Lstat(link) {
			time.Sleep(10 * time.Millisecond)
		}
	}()
	report, err := conformance.Run(ctx, hangs, conformance.Options{Pattern: "device/list|copy/fill|event/"})
	require.ErrorIs(t, err, context.Canceled)
	assert.Len(t, report.Cases, 1)
	requireGone(t, link)
}

func TestARequiredCapabilityMayNotHideBehindSkips(t *testing.T) {
	report := run(t, lone, conformance.Options{Pattern: "multicast/write", Require: []device.Capability{device.CapMulticast}})
	require.Len(t, report.Cases, 2)
	assert.Equal(t, conformance.Case{Name: "multicast/write", Status: conformance.Skip, Reason: "it needs two devices, and there is one"}, report.Cases[0])
	assert.Equal(t, conformance.Case{Name: "require/multicast", Status: conformance.Fail, Reason: "every case about multicast was skipped"}, report.Cases[1])
}

func TestEveryCapabilityHasACase(t *testing.T) {
	for capability := range testutil.Open(t, host.Driver(), 0).Capabilities() {
		assert.NoError(t, conformance.Options{Require: []device.Capability{capability}}.Validate())
	}
}

func TestABackendThatIsNotServedIsNamed(t *testing.T) {
	report := run(t, variant{name: "unknown"}, conformance.Options{})
	require.Equal(t, 1, report.Failed)
	assert.Contains(t, report.Cases[0].Reason, `conformance.Serve has no backend "unknown"`)
}

func TestBadOptions(t *testing.T) {
	for _, options := range []conformance.Options{{Pattern: "("}, {Pattern: "nothing"}, {Timeout: -1}, {Require: []device.Capability{"telepathy"}}} {
		_, err := conformance.Run(t.Context(), host.Driver(), options)
		assert.ErrorIs(t, err, errs.ErrInvalidArgument)
	}
	_, err := conformance.Run(t.Context(), nil, conformance.Options{})
	assert.ErrorIs(t, err, errs.ErrInvalidArgument)
}
