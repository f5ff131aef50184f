//go:build cgo && gpu

package gpu_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/conformance/conformancetest"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/device/maca"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

var (
	always   = []device.Capability{device.CapHostRegister, device.CapDMABuf, device.CapVMM, device.CapPeerAccess, device.CapBatchCopy}
	withShim = slices.Concat(always, []device.Capability{device.CapMulticast, device.CapIPC, device.CapManagedMemory, device.CapStreamValues})
)

// withoutCollectives leaves out the cases ccl/..., which package conformancetest runs with each vendor's library.
const withoutCollectives = "^([^c]|co)"

func TestConformanceOfCUDA(t *testing.T) {
	report := conformancetest.Run(t, cuda.Driver(), conformancetest.Options{Pattern: withoutCollectives, Require: append(withShim, device.CapKernels)})
	for _, c := range report.Cases {
		if !strings.HasPrefix(c.Name, "fabric/") { // this test has no IMEX
			assert.Equal(t, conformance.Pass, c.Status, c.Name)
		}
	}
}

func TestConformanceOfFabric(t *testing.T) {
	t.Setenv("HALYARD_SIM_IMEX", "1") // for the ranks, each of which loads the driver anew
	report := conformancetest.Run(t, cuda.Driver(), conformancetest.Options{Pattern: "^fabric/", Require: []device.Capability{device.CapFabric}})
	assert.Zero(t, report.Skipped)
}

func TestConformanceOfMACA(t *testing.T) {
	t.Setenv("HALYARD_SIM_GRANULARITY", "2M") // test/vendors has the real one, whose bytes take long to check
	conformancetest.Run(t, maca.Driver(), conformancetest.Options{Pattern: withoutCollectives, Require: withShim})
}

func TestConformanceOfStreamsOnOneQueue(t *testing.T) {
	if sim.WithQueues(t, 1) {
		conformancetest.Run(t, cuda.Driver(), conformancetest.Options{Pattern: "^(copy|stream|event|value)/"})
	}
}

func TestConformanceOfMACAWithoutItsShim(t *testing.T) {
	testutil.Long(t)
	t.Setenv("HALYARD_MACA_SHIM", "") // for the ranks, each of which loads the driver anew
	report := conformancetest.Run(t, maca.Driver(), conformancetest.Options{Pattern: withoutCollectives, Require: always})
	assert.True(t, slices.ContainsFunc(report.Cases, func(c conformance.Case) bool {
		return c.Status == conformance.Skip && strings.Contains(c.Reason, "make maca-shim")
	}))
}
