//go:build integration

package integration

import (
	"encoding/json"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
)

var realNCCL = []struct {
	variable, version string
	windows           bool
}{
	{"NCCL_2_26_PREFIX", "2.26.2", false}, {"NCCL_2_27_PREFIX", "2.27.3", true}, {"NCCL_2_32_PREFIX", "2.32.3", true},
}

type collectiveLibrary struct {
	Name, Reason, Version string
	Available             bool
	Capabilities          map[device.Capability]device.Support
}

func surveyNCCL(t *testing.T, devinfo string, env ...string) collectiveLibrary {
	var machine struct{ Collectives []collectiveLibrary }
	output := mustRun(t, slices.Concat(noDriver, env), devinfo, "--json")
	require.NoError(t, json.Unmarshal([]byte(output), &machine), output)
	i := slices.IndexFunc(machine.Collectives, func(l collectiveLibrary) bool { return l.Name == "nccl" })
	require.GreaterOrEqual(t, i, 0, output)
	return machine.Collectives[i]
}

func TestDevinfoGivesTheVersionAndGatesOfRealNCCL(t *testing.T) {
	devinfo := buildWithBothTags(t, "devinfo")
	for _, release := range realNCCL {
		t.Run(release.version, func(t *testing.T) {
			on := device.Support{Supported: true}
			want := collectiveLibrary{Name: "nccl", Version: release.version, Available: true, Capabilities: map[device.Capability]device.Support{
				"mem_alloc": on, "register": on, "fp8": on, "safe_abort": on, "window_register": on, "graphs": on, "pre_multiply": on,
				"bitwise": {Reason: "NCCL has no bitwise operators"}, "int16": {Reason: "NCCL has no 16-bit integers, so they are only moved"},
			}}
			if !release.windows {
				want.Capabilities["window_register"] = device.Support{Reason: "needs NCCL 2.27.3 or later, and " + release.version + " is loaded"}
			}
			library := installed(t, release.variable, "lib/libnccl.so.2")
			assert.Equal(t, want, surveyNCCL(t, devinfo, "HALYARD_NCCL_LIBRARY="+library))
			assert.Equal(t, want, surveyNCCL(t, devinfo, "LD_LIBRARY_PATH="+filepath.Dir(library)))
			// A machine's own NCCL would come before the environment's.
			if !surveyNCCL(t, devinfo, "CONDA_PREFIX=", "PATH=", "HOME=").Available {
				assert.Equal(t, want, surveyNCCL(t, devinfo, "CONDA_PREFIX="+installed(t, release.variable, "")))
			}
		})
	}
}

// Halyard needs a device to come as far as NCCL, and the simulated one is none to NCCL.
func TestRealNCCLMakesAnIDAndFailsCleanlyWithoutAGPU(t *testing.T) {
	halyard := buildWithBothTags(t, "halyard")
	mustRun(t, nil, "make", "-C", repository, "sim")
	driver, err := filepath.Abs(repository + "/build/sim/libcuda.so.1")
	require.NoError(t, err)
	for _, release := range realNCCL {
		for blocking, call := range map[string]string{"0": "ncclCommInitRankConfig", "1": "ncclCommInitRank"} {
			t.Run(release.version+" "+call, func(t *testing.T) {
				env := []string{
					"HALYARD_CUDA_LIBRARY=" + driver, "HALYARD_NCCL_LIBRARY=" + installed(t, release.variable, "lib/libnccl.so.2"),
					"CUDA_VISIBLE_DEVICES=0,1", "NCCL_COMM_BLOCKING=" + blocking, "NCCL_SOCKET_IFNAME=lo", "NCCL_RAS_ENABLE=0", "NCCL_IB_DISABLE=1",
				}
				bench := []string{"bench", "all_reduce", "--np", "2", "--backend", "cuda", "-b", "8", "-e", "8"}
				output, status := runProgram(t, env, halyard, bench...)
				assert.Equal(t, 1, status, output)
				assert.Regexp(t, `rank \d: `+call+` failed: Cuda failure.*\(ncclUnhandledCudaError, code 1\)`, output)
				assert.NotRegexp(t, `SIG|undoing|simulator:`, output)

				// The id is really asked for: NCCL cannot make one without an interface.
				output, status = runProgram(t, append(env, "NCCL_SOCKET_IFNAME=nonexistent"), halyard, bench...)
				assert.Equal(t, 1, status, output)
				assert.Regexp(t, `rank 0: ncclGetUniqueId failed: .*no socket interface found`, output)
			})
		}
	}
}
