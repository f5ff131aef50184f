//go:build cgo && gpu

package conformancetest_test

import (
	"log"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	_ "github.com/halyard/halyard/ccl/mccl"
	_ "github.com/halyard/halyard/ccl/nccl"
	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/conformance/conformancetest"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/maca"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

func TestMain(m *testing.M) {
	if err := sim.Install(); err != nil {
		log.Fatal(err)
	}
	m.Run()
}

func TestSimulatedCollectives(t *testing.T) {
	testutil.Long(t)
	for name, c := range map[string]struct {
		backend         driver.Driver
		variable, value string
		version         string
		ranks           int
		skipped         []string
	}{
		"nccl": {cuda.Driver(), "HALYARD_SIM_NCCL_VERSION", "23203", "2.32.3", 4, []string{"ccl/int16", "ccl/bitwise"}},
		"mccl": {maca.Driver(), "HALYARD_SIM_MCCL_VERSION", "23004", "2.30.4", 4, []string{"ccl/fp8", "ccl/int16", "ccl/bitwise", "ccl/pre-multiply", "ccl/cancel-first-call"}},
		"nccl on one GPU": {
			cuda.Driver(), "HALYARD_SIM_DEVICES", "1", "2.32.3", 1,
			[]string{"ccl/int16", "ccl/bitwise", "ccl/odd-team", "ccl/messages", "ccl/one-process", "ccl/mismatch", "ccl/late-rank", "ccl/cancel", "ccl/cancel-first-call", "ccl/dead-rank"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Setenv(c.variable, c.value)
			report := conformancetest.Run(t, c.backend, conformancetest.Options{Pattern: "^ccl/", Require: []device.Capability{conformance.CapCollectives}})
			require.NotNil(t, report.Collectives)
			assert.Equal(t, c.version, report.Collectives.Version)
			assert.Equal(t, c.ranks, report.Collectives.Ranks)
			assert.Equal(t, c.skipped, skippedCollectives(report))
		})
	}
}

func TestSimulatedCollectivesKeepOrderAndFailTogether(t *testing.T) {
	for _, backend := range []driver.Driver{cuda.Driver(), maca.Driver()} {
		t.Run(backend.Name(), func(t *testing.T) {
			report := conformancetest.Run(t, backend, conformancetest.Options{Pattern: "^ccl/(two-streams|close|abort|late-rank|cancel$|dead-rank)"})
			assert.Equal(t, 6, report.Passed)
		})
	}
}

func TestMCCLAsShippedSkipsOnlyWhatItsGatesShut(t *testing.T) {
	t.Setenv("HALYARD_SIM_MCCL_VERSION", "21605")
	report := conformancetest.Run(t, maca.Driver(), conformancetest.Options{Pattern: "ccl/(claims|odd-team|mem-alloc|register|window|abort)"})
	assert.Equal(t, []string{"ccl/mem-alloc", "ccl/register", "ccl/window"}, skippedCollectives(report))
	assert.Equal(t, 3, report.Passed)
}

func TestGPUsThatCannotReachEachOtherStillFormATeam(t *testing.T) {
	t.Setenv("HALYARD_SIM_OFF", "peer_access,multicast,window")
	report := conformancetest.Run(t, cuda.Driver(), conformancetest.Options{Pattern: "ccl/(messages|window)"})
	assert.Equal(t, 4, report.Collectives.Ranks)
	assert.True(t, report.Collectives.Capabilities[ccl.CapWindowRegister].Supported)
	assert.Equal(t, []string{"ccl/window"}, skippedCollectives(report), "a NULL window is no failure")
}
