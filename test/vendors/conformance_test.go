//go:build cgo && gpu && integration

package vendors

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/internal/cli/bench"
	"github.com/halyard/halyard/internal/verify/workload"
)

func command(t *testing.T, env []string, program string, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Dir, cmd.Env, cmd.Stderr = "../..", append(os.Environ(), env...), t.Output()
	return cmd
}

func build(t *testing.T, name string) string {
	program := filepath.Join(t.TempDir(), name)
	require.NoError(t, command(t, nil, "go", "build", "-tags", "gpu", "-o", program, "./cmd/"+name).Run())
	return program
}

// deliberate is the rules that the suite breaks on purpose.
var deliberate = regexp.MustCompile(`ModuleLoadData: `)

// check runs the suite. A broken rule fails it too, though the call's failure may have been tolerated.
func check(t *testing.T, devinfo, backend string, env []string, args ...string) (passed []string) {
	log := filepath.Join(t.TempDir(), "violations")
	require.NoError(t, os.WriteFile(log, nil, 0o644))
	env = slices.Concat(only(backend), env, []string{"HALYARD_SIM_LOG=" + log})
	output, failure := command(t, env, devinfo, append([]string{"check", "--json", "--backend", backend}, args...)...).Output()
	var report conformance.Report
	require.NoError(t, json.Unmarshal(output, &report), "%s", output)
	for _, c := range report.Cases {
		assert.NotEqual(t, conformance.Fail, c.Status, "%s: %s", c.Name, c.Reason)
		assert.True(t, c.Status == conformance.Pass || c.Reason != "", "%s has no reason", c.Name)
		if c.Status == conformance.Pass {
			passed = append(passed, c.Name)
		}
	}
	require.NoError(t, failure)
	violations, err := os.ReadFile(log)
	require.NoError(t, err)
	assert.Empty(t, slices.Compact(slices.DeleteFunc(slices.Sorted(strings.Lines(string(violations))), deliberate.MatchString)))
	return passed
}

func TestEveryVendorPassesTheSuite(t *testing.T) {
	devinfo := build(t, "devinfo")
	for _, d := range vendors() {
		t.Run(d.Name(), func(t *testing.T) {
			t.Parallel()
			passed := check(t, devinfo, d.Name(), nil)
			assert.Subset(t, passed, []string{"copy/stream", "p2p/write", "ccl/all_reduce", "ccl/abort", "ccl/dead-rank"})
			if surveyOf(t, only(d.Name())).Backends[d.Name()].On["vmm"] {
				assert.Subset(t, passed, []string{"faults/set-up", "faults/teardown", "symmem/dead-rank"})
			}
		})
	}
}

func TestOlderReleasesOfROCmPassTheSuite(t *testing.T) {
	devinfo := build(t, "devinfo")
	for hip, rccl := range map[string]string{"60032831": "21803", "60241134": "22005", "60443484": "22203", "70152802": "22707", "71500000": "22803"} {
		t.Run(hip, func(t *testing.T) {
			t.Parallel()
			env := []string{"HALYARD_SIM_HIP_VERSION=" + hip, "HALYARD_SIM_RCCL_VERSION=" + rccl, "HALYARD_SIM_TRAPS=stream_create,set_access"}
			env = append(env, "HALYARD_SIM_GRANULARITY=4K") // as on a card
			passed := check(t, devinfo, "hip", env, "--run", "^(memory|vmm|symmem|faults|p2p)/|^ccl/(odd-team|alltoall$|mem-alloc|register|window|abort|dead-rank)")
			assert.Subset(t, passed, []string{"memory/dmabuf", "ccl/dead-rank"})
			assert.Equal(t, rccl >= "22803", slices.Contains(passed, "ccl/window"))
			assert.Equal(t, hip >= "602", slices.Contains(passed, "faults/set-up"))
		})
	}
}

func TestAJobOfManyVendorsVerifiesEveryCollective(t *testing.T) {
	halyard, backends := build(t, "halyard"), []string{"cuda", "hip", "musa", "maca"}
	for _, collective := range workload.Collectives {
		output, err := command(t, only(backends...), halyard, "bench", collective.String(), "--json", "--np", "10",
			"--backend", strings.Join(backends, ",")+",host", "-b", "80", "-e", "400K", "-f", "64", "-n", "2", "-w", "0").Output()
		require.NoError(t, err, collective)
		var report bench.Report
		require.NoError(t, json.Unmarshal(output, &report))
		assert.Equal(t, "hybrid", report.Library)
		require.Len(t, report.Rows, 3)
		for _, row := range report.Rows {
			assert.Equal(t, new(0), row.Wrong, collective)
		}
	}
}
