//go:build cgo

package capi

import (
	"crypto/rand"
	"os"
	"os/exec"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/internal/testutil"
)

// rankCase is a case of testdata/ranks, with a process for each rank.
type rankCase struct {
	name  string
	ranks int
	kills bool // rank 1 kills itself
}

// run gives the backends to the ranks in turn, and returns what rank 0 prints.
func (c rankCase) run(t *testing.T, program string, backends []string, env ...string) string {
	name, outputs := rand.Text(), make([]string, c.ranks)
	results := testutil.Each(c.ranks, func(rank int) error {
		cmd := exec.CommandContext(t.Context(), program, c.name)
		cmd.Env = slices.Concat(os.Environ(), testutil.Place(name, rank, c.ranks), env, []string{"HALYARD_BACKEND=" + backends[rank%len(backends)]})
		output, err := cmd.CombinedOutput()
		outputs[rank] = string(output)
		return err
	})
	for rank, err := range results {
		if c.kills && rank == 1 {
			assert.EqualError(t, err, "signal: killed", outputs[rank])
		} else {
			assert.NoError(t, err, "rank %d: %s", rank, outputs[rank])
		}
	}
	return outputs[0]
}

var (
	onAnyLibrary = []rankCase{{name: "timeout", ranks: 2}, {name: "interrupts", ranks: 2}}
	onAnyDevice  = slices.Concat(onAnyLibrary, []rankCase{
		{name: "devices", ranks: 1}, {name: "windows", ranks: 2}, {name: "subgroups", ranks: 3}, {name: "posted", ranks: 2},
		{name: "symmetric", ranks: 3}, {name: "kill_shrink_grow", ranks: 3, kills: true}, {name: "bad_arguments", ranks: 2},
		{name: "graphs", ranks: 3},
	})
	accelerator = rankCase{name: "accelerator", ranks: 2}
	onAnyGPU    = append(slices.Clip(onAnyDevice), accelerator)
)

func compileRanks(t *testing.T, prefix string) string {
	return compile(t, prefix, "testdata/ranks/*.c", "-D_GNU_SOURCE", "-ldl")
}

type rankSetup struct {
	backend, transport, library string
	cases                       []rankCase
}

func (s rankSetup) run(t *testing.T, program string) {
	t.Run(s.library, func(t *testing.T) {
		t.Parallel()
		backends, env := []string{s.backend}, append(simulator(s.backend), "TRANSPORT="+s.transport, "HCCL_EXEC_TIMEOUT=1836")
		t.Run("collectives", func(t *testing.T) {
			assert.Equal(t, s.library, rankCase{name: "collectives", ranks: 3}.run(t, program, backends, env...))
		})
		for _, c := range s.cases {
			t.Run(c.name, func(t *testing.T) { assert.Empty(t, c.run(t, program, backends, env...)) })
		}
		if slices.Contains(s.cases, accelerator) {
			t.Run("beside a CPU rank", func(t *testing.T) {
				assert.Empty(t, accelerator.run(t, program, []string{s.backend, ""}, append(env, "MIXED=1")...))
			})
			t.Run("interrupts beside a CPU rank", func(t *testing.T) {
				assert.Empty(t, onAnyLibrary[1].run(t, program, []string{s.backend, ""}, env...))
			})
		}
	})
}

func testRanks(t *testing.T, prefix string) {
	program, mismatch := compileRanks(t, prefix), rankCase{name: "mismatch", ranks: 3}
	for _, setup := range []rankSetup{
		{"", "", "host", slices.Concat(onAnyDevice, []rankCase{
			mismatch, {name: "forgotten_messages", ranks: 2}, {name: "set_up_interrupts", ranks: 2}, {name: "forks", ranks: 2},
			{name: "symmetric_failure", ranks: 2, kills: true}, {name: "bad_handles", ranks: 1},
		})},
		{"", "tcp", "hybrid", append(slices.Clip(onAnyLibrary), mismatch)},
		{"cuda", "", "nccl", onAnyGPU},
		{"maca", "", "mccl", onAnyGPU},
		{"hip", "", "rccl", nil}, // make integration has the rest
		{"cann", "", "hccl", nil},
	} {
		setup.run(t, program)
	}
}
