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

func testRanks(t *testing.T, prefix string) {
	program := compile(t, prefix, "testdata/ranks/*.c", "-D_GNU_SOURCE", "-ldl")
	onAnyLibrary := []rankCase{{name: "timeout", ranks: 2}, {name: "interrupts", ranks: 2}}
	onAnyDevice := slices.Concat(onAnyLibrary, []rankCase{
		{name: "devices", ranks: 1}, {name: "windows", ranks: 2}, {name: "subgroups", ranks: 3}, {name: "posted", ranks: 2},
		{name: "symmetric", ranks: 3}, {name: "kill_shrink_grow", ranks: 3, kills: true}, {name: "bad_arguments", ranks: 2},
		{name: "graphs", ranks: 3},
	})
	mismatch, accelerator := rankCase{name: "mismatch", ranks: 3}, rankCase{name: "accelerator", ranks: 2}
	for _, setup := range []struct {
		backend, transport, library string
		cases                       []rankCase
	}{
		{"", "", "host", slices.Concat(onAnyDevice, []rankCase{
			mismatch, {name: "forgotten_messages", ranks: 2}, {name: "set_up_interrupts", ranks: 2}, {name: "forks", ranks: 2},
			{name: "symmetric_failure", ranks: 2, kills: true}, {name: "bad_handles", ranks: 1},
		})},
		{"", "tcp", "hybrid", append(slices.Clip(onAnyLibrary), mismatch)},
		{"cuda", "", "nccl", append(slices.Clip(onAnyDevice), accelerator)},
		{"maca", "", "mccl", append(slices.Clip(onAnyDevice), accelerator)},
	} {
		t.Run(setup.library, func(t *testing.T) {
			t.Parallel()
			backends, transport := []string{setup.backend}, "TRANSPORT="+setup.transport
			t.Run("collectives", func(t *testing.T) {
				assert.Equal(t, setup.library, rankCase{name: "collectives", ranks: 3}.run(t, program, backends, transport))
			})
			for _, c := range setup.cases {
				t.Run(c.name, func(t *testing.T) { assert.Empty(t, c.run(t, program, backends, transport)) })
			}
			if setup.backend != "" {
				t.Run("beside a CPU rank", func(t *testing.T) {
					assert.Empty(t, accelerator.run(t, program, []string{setup.backend, ""}, "MIXED=1"))
				})
				t.Run("interrupts beside a CPU rank", func(t *testing.T) {
					assert.Empty(t, onAnyLibrary[1].run(t, program, []string{setup.backend, ""}))
				})
			}
		})
	}
}
