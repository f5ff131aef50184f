package devinfo

import (
	"testing"

	"github.com/halyard/halyard/internal/testutil"
)

func TestReportsOfSchema1OpenWhole(t *testing.T) {
	testutil.OpensWhole[wiring](t, "testdata/v1/topo.json")
	testutil.OpensWhole[health](t, "testdata/v1/health.json")
}
