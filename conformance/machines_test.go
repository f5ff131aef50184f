//go:build cgo && gpu && integration

package conformance_test

import (
	"crypto/rand"
	"testing"

	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/internal/testutil"
)

func TestClusterOfThreeVendors(t *testing.T) {
	requireMixedCases(t, placements("cuda", "maca", "host", "cuda", "maca", "host"), conformance.MixedCases()...)
}

func TestClusterOfThreeUnevenMachines(t *testing.T) {
	machines, all := testutil.Machines(t, 3), placements("host", "host", "host", "host", "host", "host")
	for rank, machine := range []int{0, 1, 2, 1, 0, 1} {
		all[rank].Wrapper = machines[machine].Enter
	}
	t.Setenv("HALYARD_ADDRESS", machines[0].Host)
	t.Setenv("HALYARD_SECRET", rand.Text())
	requireMixedCases(t, all, conformance.MixedCases()...)
}

func TestClusterOnNCCLAloneReportsMismatches(t *testing.T) {
	requireMixedCases(t, apart(placements("cuda", "cuda", "cuda")), "ccl/mismatch")
}
