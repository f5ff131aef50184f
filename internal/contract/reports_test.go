package contract

import (
	"testing"

	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/internal/bench"
	"github.com/halyard/halyard/internal/survey"
	"github.com/halyard/halyard/internal/testkit"
)

// The samples of devinfo topo and of the engine's formats lie with the packages that keep those types.
func TestReportsOfSchema1OpenWhole(t *testing.T) {
	testkit.OpensWhole[survey.Machine](t, "testdata/v1/devinfo.json")
	testkit.OpensWhole[conformance.Report](t, "testdata/v1/check.json")
	testkit.OpensWhole[bench.Report](t, "testdata/v1/all_reduce.json")
	testkit.OpensWhole[bench.Report](t, "testdata/v1/kv.json")
}
