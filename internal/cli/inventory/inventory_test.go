package inventory

import (
	"maps"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	ccldriver "github.com/halyard/halyard/ccl/driver"
	_ "github.com/halyard/halyard/ccl/host"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
)

func TestNoCapabilityIsLeftOut(t *testing.T) {
	cpu := openAll(list(host.Name), func(Backend) {}).Devices[0]
	assert.ElementsMatch(t, DeviceCapabilities, slices.Collect(maps.Keys(cpu.Capabilities)))
	libraries := ccl.Libraries()
	require.NotEmpty(t, libraries)
	for i, d := range ccldriver.Registered() {
		assert.Equal(t, Capabilities(libraries[i].Capabilities), load(d).Capabilities)
	}
}

func TestWhichCapabilitiesThatAreOffAreProblems(t *testing.T) {
	for reason, want := range map[string]Finding{
		"the driver has no cuX; update it": {Cause: "the driver has no cuX", Remedy: "update it", Problem: true},
		"cuX failed; do this (A, code 1)":  {Cause: "cuX failed (A, code 1)", Remedy: "do this", Problem: true},
		"cuX failed (A, code 1)":           {Cause: "cuX failed (A, code 1)", Remedy: "update the driver, and " + readKernelLog, Problem: true},
		"not offered (attribute 1)":        {Cause: "not offered (attribute 1)"},
	} {
		want.What = "ipc"
		assert.Equal(t, want, offOnDevice("cuda", device.CapIPC, reason))
	}
}
