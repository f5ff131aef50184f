package sim_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil/sim"
)

// selfTest runs each case of a C program in a process of its own, with its settings.
func selfTest(t *testing.T, source string, cases map[string][]string) {
	require.NoError(t, sim.Install())
	program := filepath.Join(t.TempDir(), "selftest")
	output, err := exec.Command("gcc", "-Wall", "-Wextra", "-Werror", "-pthread", "-I../../../sim/include", "-o", program, source,
		"-L"+sim.Dir(), "-l:libcuda.so.1", "-lmcruntime", "-lmccl", "-ldl").CombinedOutput()
	require.NoError(t, err, "%s", output)
	for name, settings := range cases {
		t.Run(name, func(t *testing.T) {
			command := exec.Command(program, name)
			command.Env = append(append(os.Environ(), "LD_LIBRARY_PATH="+sim.Dir(), "HALYARD_SIM_QUEUES="), settings...)
			output, err := command.CombinedOutput()
			require.NoError(t, err, "%s", output)
		})
	}
}

func TestRulesAreEnforced(t *testing.T) {
	selfTest(t, "testdata/selftest.c", map[string][]string{
		"contexts": nil, "memory": nil, "registration": nil, "streams": nil,
		"vmm": nil, "multicast": nil, "ipc": nil, "kernels": nil, "pageable": nil,
		"slots": {"HALYARD_SIM_MULTICAST_SLOTS=1"},
		"settings": {
			"HALYARD_SIM_DRIVER_VERSION=12000", "HALYARD_SIM_HIDE=cuMemRelease", "CUDA_VISIBLE_DEVICES=2,0,-1,1",
			"HALYARD_SIM_FAIL=5", "HALYARD_SIM_REFUSE=mcMallocHost=401", "HALYARD_SIM_OFF=host_register",
		},
	})
}

func TestWhatWaitsForWhat(t *testing.T) {
	selfTest(t, "testdata/waits.c", map[string][]string{
		"memory": nil, "code": nil, "host_functions": nil, "pageable": nil, "eight_queues": nil,
		"one_queue":   {sim.OneQueue},
		"connections": {"CUDA_DEVICE_MAX_CONNECTIONS=2"},
	})
}

func TestCollectiveLibraries(t *testing.T) {
	selfTest(t, "testdata/collectives.c", map[string][]string{
		"movement": nil, "arithmetic": nil, "groups": nil, "misuse": nil, "mismatch": nil, "dead_peer": nil,
		"blocked": nil, "windows": nil, "failures": nil, "fp8": nil,
		"connecting": nil, "abort_under_free": nil, "registered": nil,
		"dropped_send": nil, "dropped_broadcast": nil, "sends_first": nil,
		"late":         {"HALYARD_SIM_CCL_DELAY=200000"},
		"lone_average": {"HALYARD_SIM_NCCL_VERSION=22809"},
		"null_window":  {"HALYARD_SIM_OFF=window"},
		"versions":     {"HALYARD_SIM_NCCL_VERSION=2708", "HALYARD_SIM_MCCL_VERSION=21605", "HALYARD_SIM_HIDE=mcclCommMcDevice"},
	})
}
