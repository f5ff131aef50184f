package examples_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

// simulated says that the GPU backends are built, so the examples run on the simulators too.
var simulated bool

// programs is a folder with the examples and the halyard command.
type programs string

func build(t *testing.T) programs {
	testutil.Long(t) // it compiles everything again, without the race detector
	dependOnSources(t)
	bin, tags := t.TempDir(), ""
	if simulated {
		require.NoError(t, sim.Install())
		tags = "gpu"
	}
	output, err := exec.CommandContext(t.Context(), "go", "build", "-tags", tags, "-o", bin,
		"./allreduce", "./elastic", "./moe", "./overlap", "./pipeline", "./tutorial", "../cmd/halyard").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return programs(bin)
}

// run returns the output of a job that must succeed. The simulators report a broken rule on
// standard error, so that must be empty.
func (p programs) run(t *testing.T, name, backend string, ranks int, env ...string) string {
	if backend != "host" && !simulated {
		t.Skip("the simulators need cgo and the tag gpu")
	}
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute) // ends a deadlock
	defer cancel()
	cmd := exec.CommandContext(ctx, filepath.Join(string(p), "halyard"), "run", "--np", strconv.Itoa(ranks), "--", filepath.Join(string(p), name))
	var stderr strings.Builder
	cmd.Stderr = &stderr
	cmd.Env = append(append(cmd.Environ(), "HALYARD_BACKEND="+backend), env...)
	output, err := cmd.Output()
	require.NoError(t, err, "%s%s", output, &stderr)
	assert.Empty(t, stderr.String())
	return string(output)
}

func TestTheExamples(t *testing.T) {
	bin := build(t)

	// A rank prints its line only after it has verified its result.
	for _, name := range []string{"allreduce", "moe", "overlap", "pipeline"} {
		for backend, sizes := range map[string][]int{"host": {1, 4, 8}, "cuda": {3}, "maca": {2}} {
			for _, ranks := range sizes {
				t.Run(fmt.Sprintf("%s/%s/%d", name, backend, ranks), func(t *testing.T) {
					output := bin.run(t, name, backend, ranks)
					for rank := range ranks {
						assert.Contains(t, output, fmt.Sprintf("rank %d of %d on %s: ", rank, ranks, backend))
					}
					assert.NotContains(t, output, "without a window")
				})
			}
		}
	}

	for name, c := range map[string]struct{ backend, setting string }{
		"the MCCL that MetaX ships": {"maca", "HALYARD_SIM_MCCL_VERSION=21605"},
		"an NCCL without windows":   {"cuda", "HALYARD_SIM_NCCL_VERSION=22602"},
		"a window that is declined": {"cuda", "HALYARD_SIM_OFF=window"},
	} {
		t.Run("allreduce/"+name, func(t *testing.T) {
			output := bin.run(t, "allreduce", c.backend, 2, c.setting)
			assert.Equal(t, 2, strings.Count(output, "without a window"), output)
			assert.Equal(t, 2, strings.Count(output, ": sum 3\n"), output)
		})
	}

	t.Run("elastic", func(t *testing.T) { testElastic(t, bin) })

	t.Run("tutorial/prints what its page shows", func(t *testing.T) {
		page := read(t, "../docs/tutorial.md")
		assert.Contains(t, page, "```\n"+bin.run(t, "tutorial", "cuda", 2)+"```")
	})
	t.Run("tutorial/maca", func(t *testing.T) {
		output := bin.run(t, "tutorial", "maca", 3)
		assert.Contains(t, output, "window: maca:0 holds [3 30]")
		assert.NotContains(t, output, "skipped")
	})
	t.Run("tutorial/host", func(t *testing.T) {
		assert.Regexp(t, `(?s)holds \[100 101\]\nmulticast: skipped: .*holds \[2 20\]`, bin.run(t, "tutorial", "host", 2))
	})
}

func TestTheTutorialQuotesItsProgram(t *testing.T) {
	program := read(t, "tutorial/main.go")
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read(t, "../docs/tutorial.md"), -1)
	require.NotEmpty(t, blocks)
	for _, block := range blocks {
		for line := range strings.Lines(block[1]) {
			// The page leaves out the checks of errors.
			assert.Contains(t, program, strings.TrimPrefix(strings.TrimSpace(line), "err = "))
		}
	}
}

func TestTheExamplesImportOnlyPublicPackages(t *testing.T) {
	imports, err := exec.CommandContext(t.Context(), "go", "list", "-f", `{{join .Imports "\n"}}`, "./...").Output()
	require.NoError(t, err)
	assert.Contains(t, string(imports), "halyard/ccl\n")
	assert.NotContains(t, string(imports), "/internal/")
}

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}
