//go:build cgo && gpu

package conformance_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/halyard/halyard/ccl/hccl"
	_ "github.com/halyard/halyard/ccl/hybrid"
	_ "github.com/halyard/halyard/ccl/mccl"
	_ "github.com/halyard/halyard/ccl/nccl"
	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/internal/verify/workload"
)

// placements gives each rank that backend, and a device of its own.
func placements(backends ...string) []conformance.Placement {
	libraries, taken := map[string]string{"host": "host", "cuda": "nccl", "maca": "mccl", "cann": "hccl"}, map[string]int{}
	all := make([]conformance.Placement, len(backends))
	for rank, backend := range backends {
		all[rank] = conformance.Placement{Backend: backend, Library: libraries[backend], Device: taken[backend]}
		if backend != "host" {
			taken[backend]++
		}
	}
	return all
}

func requireMixedCases(t *testing.T, placements []conformance.Placement, names ...string) {
	require.NoError(t, sim.Install())
	for _, name := range names {
		t.Run(name, func(t *testing.T) {
			result := conformance.RunMixed(t.Context(), name, placements)
			assert.Equal(t, conformance.Pass, result.Status, result.Reason)
		})
	}
}

func TestAMixedJobKeepsOrderAndFailsAsOne(t *testing.T) {
	requireMixedCases(t, placements("cuda", "maca", "host", "cuda"),
		"ccl/stream-order", "ccl/two-streams", "ccl/close", "ccl/abort", "ccl/dead-rank")
}

func TestAscendBesideOtherVendors(t *testing.T) {
	testutil.Long(t)
	require.NoError(t, sim.Install("cann"))
	names := []string{"ccl/average", "ccl/bool", "ccl/int16", "ccl/bitwise", "ccl/pre-multiply", "ccl/group", "ccl/stream-order", "ccl/two-streams", "ccl/close", "ccl/abort", "ccl/cancel", "ccl/late-rank", "ccl/dead-rank"}
	for _, collective := range workload.Collectives {
		names = append(names, "ccl/"+collective.String())
	}
	requireMixedCases(t, placements("cann", "cuda", "host", "cann"), names...)
}

func TestHCCLSpansMachinesAlone(t *testing.T) {
	testutil.Long(t)
	require.NoError(t, sim.Install("cann"))
	requireMixedCases(t, apart(placements("cann", "cann", "cann")), "ccl/split", "ccl/close", "ccl/abort", "ccl/cancel", "ccl/dead-rank", "ccl/late-rank")
}

func TestOneCardBesideCPUs(t *testing.T) {
	require.NoError(t, sim.Install())
	t.Setenv("HALYARD_SIM_DEVICES", "1")
	t.Setenv("HALYARD_SIM_QUEUES", "1")
	t.Setenv("HALYARD_NCCL_LIBRARY", "/nowhere/libnccl.so.2")
	report := run(t, cuda.Driver(), conformance.Options{Pattern: "^(hybrid|rma|p2p)/"})
	assert.Equal(t, 6, report.Passed, "%+v", report.Cases)
}

func apart(all []conformance.Placement) []conformance.Placement {
	for rank := range all {
		all[rank].Apart = true
	}
	return all
}

func TestNCCLSpansMachinesAlone(t *testing.T) {
	requireMixedCases(t, apart(placements("cuda", "cuda", "cuda")), "ccl/split", "ccl/close", "ccl/abort", "ccl/cancel", "ccl/dead-rank", "ccl/late-rank")
}
