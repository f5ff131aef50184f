//go:build cgo && gpu

package vendors

import (
	"log"
	"slices"
	"testing"

	_ "github.com/halyard/halyard"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

func TestMain(m *testing.M) {
	if err := sim.Install(); err != nil {
		log.Fatal(err)
	}
	testutil.Main(m, testutil.Programs{"survey": survey})
}

// vendors lists the built-in backends that have cards.
func vendors() []driver.Driver {
	return slices.DeleteFunc(driver.Registered(), func(d driver.Driver) bool { return d.Name() == host.Name })
}

// only points a process at the simulators of these backends, and at no others.
func only(backends ...string) []string {
	none := []string{"HALYARD_CUDA_LIBRARY=", "HALYARD_NCCL_LIBRARY=", "HALYARD_MACA_LIBRARY=", "HALYARD_MCCL_LIBRARY=", "HALYARD_BACKEND="}
	return append(none, sim.Env(backends...)...)
}
