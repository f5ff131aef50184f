package conformancetest_test

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/halyard/halyard/ccl/host"
	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/conformance/conformancetest"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/testutil"
)

func skippedCollectives(report conformance.Report) (names []string) {
	for _, c := range report.Cases {
		if c.Status == conformance.Skip && strings.HasPrefix(c.Name, "ccl/") {
			names = append(names, c.Name)
		}
	}
	return names
}

func TestHost(t *testing.T) {
	testutil.Long(t)
	report := conformancetest.Run(t, host.Driver(), conformancetest.Options{
		Require: []device.Capability{device.CapVMM, device.CapHostRegister, device.CapManagedMemory, device.CapStreamValues, conformance.CapCollectives},
	})
	assert.Equal(t, []string{"ccl/fp8", "ccl/graph"}, skippedCollectives(report))
	assert.Equal(t, 4, report.Collectives.Ranks)
}

func TestTheHostsDevice(t *testing.T) {
	conformancetest.Run(t, host.Driver(), conformancetest.Options{
		Pattern: "^(device|memory|copy|stream|event|value|vmm|symmem|faults)/", Require: []device.Capability{device.CapVMM, device.CapStreamValues},
	})
}

// The fabric's multicast ends at the process, so ranks in other processes are left out.
func TestFabric(t *testing.T) {
	t.Run("in a subtest (of 4 devices)", func(t *testing.T) {
		report := conformancetest.Run(t, testutil.NewFabric(4), conformancetest.Options{
			Pattern: "(multicast|symmem)/one-process|^vmm/|goroutines", Require: []device.Capability{device.CapMulticast},
		})
		assert.Len(t, report.Devices, 4)
		assert.Zero(t, report.Skipped)
	})
}

func TestAFailedCaseFailsTheTest(t *testing.T) {
	const inner = "CONFORMANCETEST_INNER"
	if os.Getenv(inner) != "" {
		conformancetest.Run(t, host.Driver(), conformancetest.Options{Pattern: "ipc/share", Require: []device.Capability{device.CapIPC}})
		return
	}
	t.Setenv(inner, "1")
	output, err := exec.CommandContext(t.Context(), os.Args[0], "-test.v", "-test.run="+t.Name()).CombinedOutput()
	require.Error(t, err)
	assert.Contains(t, string(output), "--- SKIP: "+t.Name()+"/ipc/share")
	assert.Contains(t, string(output), "--- FAIL: "+t.Name()+"/require/ipc")
}
