package sim_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/sim"
)

func TestRulesAreEnforced(t *testing.T) {
	require.NoError(t, sim.Install())
	program := filepath.Join(t.TempDir(), "selftest")
	output, err := exec.Command("gcc", "-Wall", "-Wextra", "-Werror", "-pthread", "-Iinclude", "-o", program,
		"testdata/selftest.c", "-L"+sim.Dir(), "-l:libcuda.so.1", "-lmcruntime", "-ldl").CombinedOutput()
	require.NoError(t, err, "%s", output)

	for name, settings := range map[string][]string{
		"contexts": nil, "memory": nil, "registration": nil, "streams": nil,
		"vmm": nil, "multicast": nil, "ipc": nil, "kernels": nil,
		"slots": {"HALYARD_SIM_MULTICAST_SLOTS=1"},
		"settings": {
			"HALYARD_SIM_DRIVER_VERSION=12000", "HALYARD_SIM_HIDE=cuMemRelease", "CUDA_VISIBLE_DEVICES=2,0,-1,1",
			"HALYARD_SIM_FAIL=5", "HALYARD_SIM_REFUSE=mcMallocHost=401", "HALYARD_SIM_OFF=host_register",
		},
	} {
		t.Run(name, func(t *testing.T) {
			command := exec.Command(program, name)
			command.Env = append(append(os.Environ(), "LD_LIBRARY_PATH="+sim.Dir()), settings...)
			output, err := command.CombinedOutput()
			require.NoError(t, err, "%s", output)
		})
	}
}
