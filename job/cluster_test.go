//go:build integration

package job_test

import (
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil"
)

// The first member is not on rank 0's machine, and rank 0's is cut off.
func TestClusterFormsASubgroup(t *testing.T) {
	machines, ranks := testutil.StartCluster(t, "members", []int{0, 1, 2, 2}, "HALYARD_SILENCE=1h")
	for _, p := range ranks {
		require.Equal(t, "ready", p.Line())
	}
	machines[0].Cut()
	for _, p := range ranks[1:] {
		p.Signal(syscall.SIGUSR1)
	}
	for _, p := range ranks[1:] {
		require.Equal(t, "<nil>", p.Line())
	}
	ranks[1].Signal(syscall.SIGKILL)
	for _, p := range ranks[2:] {
		p.Signal(syscall.SIGUSR1)
	}
	for _, p := range ranks[2:] {
		assert.Contains(t, p.Line(), "rank 1: died")
	}
}
