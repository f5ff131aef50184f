//go:build cgo && gpu

package halyard

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/cli/bench"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

func TestABadVariableIsReportedOnce(t *testing.T) {
	if !testutil.Apart(t) {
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
	if !testutil.Apart(t) { // the other tests are to find no GPU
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

func TestADeviceAsPeopleNameIt(t *testing.T) {
	if !testutil.Apart(t) {
		return
	}
	require.NoError(t, sim.Install())
	t.Setenv("HALYARD_NCCL_LIBRARY", os.Getenv("HALYARD_NCCL_LIBRARY")+"\r")
	infos, err := device.List("CUDA ")
	require.NoError(t, err)
	run := func(backend, name string, args ...string) ([]byte, error) {
		cmd := exec.CommandContext(t.Context(), "halyard", append(strings.Fields("bench reduce -e 8 -z 2 --json"), args...)...)
		cmd.Env = append(os.Environ(), "HALYARD_BACKEND="+backend, "HALYARD_DEVICE="+name)
		return cmd.CombinedOutput()
	}
	labels := func(backend, name string, args ...string) (labels []string) {
		output, err := run(backend, name, args...)
		require.NoError(t, err, "%s", output)
		var report bench.Report
		require.NoError(t, json.Unmarshal(output, &report))
		for _, m := range report.Members {
			labels = append(labels, fmt.Sprint(m.Backend, ":", m.Index))
		}
		return labels
	}
	for _, name := range []string{"cuda:1", "CUDA:1\r", infos[1].UUID[:8], strings.ToUpper(infos[1].UUID[4:12])} {
		assert.Equal(t, []string{"cuda:1"}, labels("cuda ", name), name)
	}
	assert.Equal(t, []string{"maca:1"}, labels("", "maca:1"))
	assert.Equal(t, []string{"maca:1"}, labels("MACA:1", ""))
	assert.Equal(t, []string{"maca:0", "maca:1"}, labels("", "maca", "--np", "2"))
	assert.Equal(t, []string{"cuda:1", "maca:0"}, labels("host", "", "--np", "2", "--backend", "cuda:1, MACA:0"))
	for names, want := range map[[2]string]string{
		{"cuda", "maca:1"}: "disagree", {"cuda:0", "1"}: "disagree", {"cuda", "GPU-"}: "is the start of",
		{"cuda", "9"}: "is no index", {"cuda, maca", ""}: "name one of",
	} {
		output, err := run(names[0], names[1])
		require.Error(t, err)
		assert.Contains(t, string(output), want)
	}
}
