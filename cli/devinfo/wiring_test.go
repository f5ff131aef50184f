package devinfo

import (
	"testing"

	"github.com/halyard/halyard/internal/testutil"
)

func TestWiringOfSchema1OpensWhole(t *testing.T) {
	testutil.OpensWhole[wiring](t, "testdata/v1/topo.json")
}
