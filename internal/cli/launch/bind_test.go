package launch

import (
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil/sysfs"
)

func TestARankWhoseCPUsAreGoneIsNotStarted(t *testing.T) {
	l := launcher{Options: Options{Bind: true}, shares: []share{{[]int{maxCPUs - 1}, 1}}}
	cmd := exec.CommandContext(t.Context(), "true")
	require.EqualError(t, startError(0, "true", l.start(cmd, 0)), `cannot start "true" as rank 0: cannot bind to CPUs [8191] (--bind): invalid argument`)
	assert.Nil(t, cmd.Process)
}

func TestTheHostIsOnNoNode(t *testing.T) {
	t.Setenv("HALYARD_BACKEND", "host")
	nodes, err := deviceNodes(discover(t, (*sysfs.Tree).Server), 2)
	require.NoError(t, err)
	assert.Equal(t, []int{unknown, unknown}, nodes)
}
