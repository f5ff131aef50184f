//go:build cgo && cuda && maca

package halyard

import (
	"encoding/json"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/bench"
	"github.com/halyard/halyard/internal/sim"
	"github.com/halyard/halyard/internal/testkit"
)

func TestABadVariableIsReportedOnce(t *testing.T) {
	if !testkit.Apart(t) {
		return
	}
	require.NoError(t, sim.Install())
	for variable, backend := range map[string]string{"HALYARD_CUDA_LIBRARY": "cuda", "HALYARD_NCCL_LIBRARY": "host,cuda", "HALYARD_MCCL_LIBRARY": "maca", "HALYARD_TRANSPORT": "cuda,host"} {
		cmd := exec.CommandContext(t.Context(), "halyard", "bench", "all_reduce", "--np", "2", "--backend", backend)
		cmd.Env = append(os.Environ(), variable+"=/missing.so")
		output, _ := cmd.CombinedOutput()
		assert.Equal(t, 2, cmd.ProcessState.ExitCode())
		assert.Regexp(t, `^.*`+variable+`.*\n$`, string(output))
	}
}

func TestBackendsMix(t *testing.T) {
	if !testkit.Apart(t) { // the other tests are to find no GPU
		return
	}
	require.NoError(t, sim.Install())
	t.Setenv("HALYARD_TRANSPORT", "tcp")
	for args, want := range map[string][3]string{
		"broadcast --np 2 --backend cuda,maca":                      {"cuda,maca", "hybrid", "tcp"},
		"reduce --np 2 --backend cuda,maca --transport shm":         {"cuda,maca", "hybrid", "shm"},
		"all_reduce --np 4 --backend cuda,maca --transport auto":    {"cuda,maca", "hybrid", "shm"},
		"alltoall --np 3 --backend host,cuda --transport tcp":       {"host,cuda", "hybrid", "tcp"},
		"kv --np 2 --backend maca,cuda --pieces 9 --transport auto": {"maca,cuda", "p2p", "shm"},
		"get --np 2 --backend cuda -R 0 --transport shm":            {"cuda", "p2p", "shm"},
	} {
		var report bench.Report
		require.NoError(t, json.Unmarshal(benchJSON(t, args+" -b 64K -e 64K -n 2"), &report))
		assert.Equal(t, want, [3]string{report.Backend, report.Library, report.Transport}, args)
		assert.Equal(t, new(0), report.Rows[0].Wrong, args)
	}
}
