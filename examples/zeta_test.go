//go:build cgo && integration

package examples_test

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheExampleTable(t *testing.T) {
	out := t.TempDir()
	run := func(program string, args ...string) string {
		cmd := exec.CommandContext(t.Context(), program, args...)
		cmd.Dir, cmd.Env = "zeta", append(cmd.Environ(), "HALYARD_BACKEND=", "GOWORK=", "ZETA_HOME="+out, "LD_LIBRARY_PATH="+out+"/lib")
		cmd.Env = append(cmd.Env, "CUDA_VISIBLE_DEVICES=", "MACA_VISIBLE_DEVICES=") // other tests install those simulators
		output, err := cmd.CombinedOutput()
		require.NoError(t, err, "%s", output)
		return string(output)
	}
	output := run("make", "all", "test", "OUT="+out)
	for _, name := range []string{"faults/set-up", "ccl/all_reduce", "ccl/abort", "ccl/dead-rank", "require/collectives"} {
		assert.Contains(t, output, "--- PASS: TestConformance/"+name+" ")
	}
	assert.Regexp(t, "(?s)zeta:0.*Zeta One.*zccl", run(out+"/bin/devinfo"))
	assert.Contains(t, run(out+"/bin/halyard", "bench", "all_reduce", "--np", "3", "-e", "4K", "--json"), `"library": "zccl"`)

	run("gcc", "-o", out+"/allreduce", "../c/allreduce.c", "-I", out+"/include", "-L", out+"/lib", "-lhalyard")
	assert.Contains(t, run(out+"/bin/halyard", "run", "--np", "2", "--", out+"/allreduce"), "rank 1 of 2 on zccl: the sum is 3")
}
