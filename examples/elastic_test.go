package examples_test

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// elastic returns the output and the losses of a run, in which a shell runs the script before each rank.
func (p programs) elastic(t *testing.T, backend, script string, args ...string) (output string, losses []string) {
	if backend != "host" && !simulated {
		t.Skip("the simulators need cgo and the tag gpu")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // less than Init's timeout
	defer cancel()
	cmd := exec.CommandContext(ctx, filepath.Join(string(p), "halyard"), slices.Concat([]string{
		"run", "--np", "4", "--min-np", "3", "--max-restarts", "1", "--", "sh", "-c", script + "\nexec \"$0\" \"$@\"", filepath.Join(string(p), "elastic"), "-pace=0",
	}, args)...)
	cmd.Env = append(cmd.Environ(), "HALYARD_BACKEND="+backend)
	text, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", text)
	return string(text), regexp.MustCompile(`loss \S+ after \d+ steps`).FindAllString(string(text), -1)
}

func testElastic(t *testing.T, bin programs) {
	output, want := bin.elastic(t, "host", "")
	require.Len(t, want, 4, output)
	var loss float64
	_, err := fmt.Sscanf(want[0], "loss %g", &loss)
	require.NoError(t, err)
	require.True(t, loss > 0.001 && loss < 1, "the model must have learnt, and one step more or less must show: %v", loss)

	for crash, backend := range []string{"host", "cuda", "maca", "host"} {
		t.Run(fmt.Sprintf("rank %d crashes on %s", crash, backend), func(t *testing.T) {
			output, losses := bin.elastic(t, backend, "", fmt.Sprint("-crash=", crash))
			assert.Equal(t, want, losses, output)
			assert.Contains(t, output, "rank 3 takes the weights of step 100\n")
			assert.Equal(t, 3, strings.Count(output, "goes on as rank"), output)
		})
	}
	t.Run("no replacement comes", func(t *testing.T) {
		output, losses := bin.elastic(t, "host", `[ -z "$HALYARD_JOIN" ] || exit 0`, "-crash=0", "-wait=100ms")
		assert.Equal(t, want[:3], losses, output)
		assert.Contains(t, output, "without a replacement")
	})
	for name, script := range map[string]string{
		"rank 0 never starts":                 `[ $HALYARD_RANK$HALYARD_RESTARTS != 00 ] || exit 3`,
		"rank 2 dies before the others start": `case $HALYARD_RANK$HALYARD_RESTARTS in 20) exit 3;; ?0) sleep 0.6;; esac`,
	} {
		t.Run(name, func(t *testing.T) {
			output, losses := bin.elastic(t, "host", script)
			assert.Equal(t, want, losses, output)
			assert.Contains(t, output, "exited with status 3; starting the job again (restart 1 of 1)")
		})
	}
	// These land before, in or after Init, as the machine's speed has it.
	for rank, after := range []string{"0.1", "0.005", "0.015", "0.2"} {
		t.Run(fmt.Sprintf("rank %d is killed after %s s", rank, after), func(t *testing.T) {
			script := fmt.Sprintf(`[ $HALYARD_RANK$HALYARD_RESTARTS != %d0 ] || exec timeout -s KILL %s "$0" "$@"`, rank, after)
			output, losses := bin.elastic(t, "host", script, "-wait=2s", "-pace=1ms")
			require.GreaterOrEqual(t, len(losses), 3, output)
			assert.Equal(t, want[:1], slices.Compact(losses), output)
		})
	}
}
