//go:build cgo && cuda && maca

package recorder_test

import (
	"errors"
	"os"
	"strconv"

	"github.com/halyard/halyard/internal/testutil/sim"
)

var simulated = []setup{
	{name: "mixed", library: "hybrid", backends: []string{"cuda", "maca", "host"}},
	{name: "nccl", library: "nccl", backends: []string{"cuda"}},
	{name: "mccl", library: "mccl", backends: []string{"maca"}},
	{name: "nccl-apart", library: "nccl", backends: []string{"cuda"}, apart: true},
}

func installSimulators() error {
	return errors.Join(sim.Install(), os.Setenv("HALYARD_SIM_DEVICES", strconv.Itoa(simulatedJobs*maxRanks)))
}
