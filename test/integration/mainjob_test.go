//go:build integration

package integration

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const verified = "# Out of bounds values : 0 OK"

// noEnvironment keeps a developer's own NCCL out of the search.
var noEnvironment = []string{"VIRTUAL_ENV=", "CONDA_PREFIX=", "NCCL_HOME=", "CUDA_HOME=", "HALYARD_NCCL_LIBRARY="}

// linkSimulators makes the folder hold only those of the simulators, and returns it.
func linkSimulators(t *testing.T, folder string, files ...string) string {
	mustRun(t, nil, "make", "-C", repository, "sim")
	built, err := filepath.Abs(repository + "/build/sim")
	require.NoError(t, err)
	require.NoError(t, os.MkdirAll(folder, 0o755))
	for _, file := range files {
		require.NoError(t, os.Symlink(filepath.Join(built, file), filepath.Join(folder, file)))
	}
	return folder
}

func TestBenchVerifiesWindowsOnTheSimulators(t *testing.T) {
	mustRun(t, nil, "make", "-C", repository, "build", "sim")
	for backend, library := range map[string]string{"cuda": "nccl", "maca": "mccl"} {
		output := mustRun(t, []string{"LD_LIBRARY_PATH=" + repository + "/build/sim"}, repository+"/bin/halyard",
			"bench", "all_reduce", "--np", "4", "--backend", backend, "-R", "2")
		assert.Regexp(t, "ranks 4, library "+library+", .*buffers window", output)
		assert.Contains(t, output, verified)
	}
}

func TestMakeRunTakesTheBestThatThereIs(t *testing.T) {
	for name, c := range map[string]struct{ files, settings, says string }{
		"NCCL with windows": {
			"libcuda.so.1 libnccl.so.2", "HALYARD_SIM_DEVICES=2",
			"2 cuda ranks over a symmetric window",
		},
		"MCCL as shipped": {
			"libmcruntime.so libmccl.so", "HALYARD_SIM_DEVICES=2 HALYARD_SIM_MCCL_VERSION=21605",
			`2 maca ranks over plain buffers, because .*needs MCCL 2\.30\.4 or later, and 2\.16\.5 is loaded`,
		},
		"one GPU": {
			"libcuda.so.1 libnccl.so.2", "HALYARD_SIM_DEVICES=1",
			"2 host ranks over a symmetric window, because cuda has only one GPU",
		},
		"a driver but no NCCL": {
			"libcuda.so.1", "",
			`2 host ranks over a symmetric window, because nccl cannot be used: .*libnccl\.so\.2`,
		},
	} {
		t.Run(name, func(t *testing.T) {
			env := append(strings.Fields(c.settings), "LD_LIBRARY_PATH="+linkSimulators(t, t.TempDir(), strings.Fields(c.files)...))
			output := mustRun(t, append(env, noEnvironment...), "make", "-C", repository, "run")
			assert.Regexp(t, "All-reduce on "+c.says, output)
			assert.Contains(t, output, verified)
		})
	}
}
