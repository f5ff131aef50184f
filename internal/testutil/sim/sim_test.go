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
		"-L"+sim.Dir(), "-l:libcuda.so.1", "-lmcruntime", "-lmccl", "-l:libamdhip64.so.7", "-ldl").CombinedOutput()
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

func TestAMD(t *testing.T) {
	const six, latest = "HALYARD_SIM_HIP_VERSION=60241134", "HALYARD_SIM_HIP_VERSION=71500000"
	unhide(t)
	selfTest(t, "testdata/hip.c", map[string][]string{
		"identity": nil, "values": nil, "queues": nil, "stream_lock": nil, "null_stream": nil, "ipc": nil, "code": nil, "rccl": {"HALYARD_SIM_RCCL_VERSION=22707"},
		"seven":       nil,
		"six":         {six, "HALYARD_SIM_RCCL_VERSION=21806"},
		"mended":      {latest},
		"unshareable": {"HALYARD_SIM_HIP_VERSION=60140091"},
		"gfx942":      {"HALYARD_SIM_COMPUTE_MINOR=4", "HALYARD_SIM_OFF=uuid"},
		"traps":       {"HALYARD_SIM_TRAPS=stream_create,set_access"},
		"visible":     {"ROCR_VISIBLE_DEVICES=7,5,3", "HIP_VISIBLE_DEVICES=2,2,0", "CUDA_VISIBLE_DEVICES=1"},
		"fallback":    {"CUDA_VISIBLE_DEVICES=3,7"},
	})
}

// unhide keeps the variables that hide real devices from the self-tests.
func unhide(t *testing.T) {
	for _, vendor := range []string{"HIP", "ROCR", "MUSA", "MTHREADS"} {
		t.Setenv(vendor+"_VISIBLE_DEVICES", "")
		require.NoError(t, os.Unsetenv(vendor+"_VISIBLE_DEVICES"))
	}
}

func TestOtherVendors(t *testing.T) {
	unhide(t)
	selfTest(t, "testdata/vendors.c", map[string][]string{
		"namesakes": nil, "signs": nil,
		"musa": {"MTHREADS_VISIBLE_DEVICES=all"},
	})
}

func TestAVendorBuildsHerOwn(t *testing.T) {
	if testing.Short() {
		t.Skip("it compiles the core again")
	}
	header, err := filepath.Abs("testdata/acme.h")
	require.NoError(t, err)
	out := t.TempDir()
	output, err := exec.Command("make", "-s", "-j2", "-C", "../../../sim", "VENDOR="+header, "OUT="+out).CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Empty(t, string(output))
	selfTest(t, "testdata/vendors.c", map[string][]string{"outsider": {"LD_LIBRARY_PATH=" + out + ":" + sim.Dir()}})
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
