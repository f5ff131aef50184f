//go:build integration

package nixl

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil/sim"
)

// agent is a folder with the plugin, and with the program of testdata that runs NIXL.
type agent string

func buildAgent(tb testing.TB) agent {
	tb.Helper()
	if os.Getenv("NIXL_PREFIX") == "" {
		tb.Skip("NIXL_PREFIX does not name an installed NIXL, and no package of it exists to install")
	}
	library, out := tb.TempDir(), tb.TempDir()
	for _, words := range [][]string{{"-C", "../../capi", "OUT=" + library}, {"-j2", "agent", "CAPI=" + library, "OUT=" + out}} {
		output, err := exec.CommandContext(tb.Context(), "make", words...).CombinedOutput()
		require.NoError(tb, err, "%s", output)
	}
	return agent(out)
}

// run returns the output of a case that must pass.
func (a agent) run(tb testing.TB, name string, env ...string) string {
	tb.Helper()
	ctx, cancel := context.WithTimeout(tb.Context(), 3*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, filepath.Join(string(a), "agent"), name)
	cmd.Env = slices.Concat(os.Environ(), []string{"NIXL_PLUGIN_DIR=" + string(a), "HALYARD_BACKEND=", "HALYARD_TRANSPORT=", "HALYARD_LISTEN="}, env)
	output, err := cmd.CombinedOutput()
	require.NoError(tb, err, "%s", output)
	return string(output)
}

func TestUnderRealNIXL(t *testing.T) {
	a := buildAgent(t)
	require.NoError(t, sim.Install())
	setups := map[string][]string{"DRAM": nil, "DRAM on tcp": {"HALYARD_TRANSPORT=tcp"}}
	for _, backend := range []string{"cuda", "maca", "hip", "cann"} {
		setups["VRAM of "+backend] = append(sim.Env(backend), "HALYARD_BACKEND="+backend)
	}
	for setup, env := range setups {
		t.Run(setup, func(t *testing.T) {
			t.Parallel()
			for _, name := range []string{"moves", "local", "empty_range", "forgotten", "threads", "many_agents"} {
				t.Run(name, func(t *testing.T) { assert.Empty(t, a.run(t, name, env...)) })
			}
			for name, explanation := range map[string]string{
				"notifications": "over the limit", "partial_metadata": "without its connection info", "restart": "is lost",
				"teardown_in_flight": "still in progress", "forks": "spawn",
			} {
				t.Run(name, func(t *testing.T) { assert.Contains(t, a.run(t, name, env...), explanation) })
			}
		})
	}
	t.Run("bad parameters", func(t *testing.T) {
		assert.Regexp(t, `(?s)peer_timeout_ms is "5s".*pigeon`, a.run(t, "bad_parameters"))
	})
}
