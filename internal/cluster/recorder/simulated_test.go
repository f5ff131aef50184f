//go:build cgo && gpu

package recorder_test

import (
	"errors"
	"os"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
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

// In a mixed job, NCCL still joins its own ranks between machines, and gets their calls unchecked.
func TestAMismatchWithinAnIslandOfSeveralMachinesIsReported(t *testing.T) {
	t.Parallel()
	members := setup{library: "hybrid", backends: []string{"cuda", "cuda", "host"}, apart: true}.start(t, 3, false, ccl.Options{})
	each(members[:2], func(m *member) error {
		if m.number == 0 {
			return m.Comm.Send(t.Context(), m.in.Slice(0, 8), ccl.Int32, 1, nil)
		}
		return m.Comm.Recv(t.Context(), m.out.Slice(0, 8), ccl.Float32, 0, nil)
	})
	require.Eventually(t, func() bool { return members[2].Comm.Err() != nil }, patience, 10*time.Millisecond)
	require.Eventually(t, func() bool { return members[0].Comm.Err() != nil && members[1].Comm.Err() != nil }, patience, 10*time.Millisecond)
	requireNamed(t, []error{members[0].Comm.Err(), members[1].Comm.Err(), members[2].Comm.Err()}, 1, "expects 2 float32 from rank 0, which sends 2 int32")
}
