package devinfo

import (
	"testing"

	"github.com/halyard/halyard/internal/testkit"
)

func TestWiringOfSchema1OpensWhole(t *testing.T) {
	testkit.OpensWhole[wiring](t, "testdata/v1/topo.json")
}
