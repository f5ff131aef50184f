package compat

import (
	"testing"

	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/internal/cli/bench"
	"github.com/halyard/halyard/internal/cli/inventory"
	"github.com/halyard/halyard/internal/cli/status"
	"github.com/halyard/halyard/internal/testutil"
)

// The samples of devinfo topo and of the engine's formats lie with the packages that keep those types.
func TestReportsOfSchema1OpenWhole(t *testing.T) {
	testutil.OpensWhole[inventory.Machine](t, "testdata/v1/devinfo.json")
	testutil.OpensWhole[conformance.Report](t, "testdata/v1/check.json")
	testutil.OpensWhole[bench.Report](t, "testdata/v1/all_reduce.json")
	testutil.OpensWhole[bench.Report](t, "testdata/v1/kv.json")
	testutil.OpensWhole[status.Report](t, "testdata/v1/status.json")
}
