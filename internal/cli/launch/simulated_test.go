//go:build cgo && gpu

package launch

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	_ "github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/internal/testutil/sysfs"
)

func TestDeviceNodesFollowTheChoiceOfInit(t *testing.T) {
	require.NoError(t, sim.Install())
	t.Setenv("CUDA_VISIBLE_DEVICES", "1,0")
	machine := discover(t, func(tree *sysfs.Tree) {
		twoSockets(tree)
		for i := range 2 {
			tree.Device("pci5c01:00/"+sysfs.SimulatedCUDA(i), "10de:2330:0302", i, "nvidia")
		}
	})
	for device, want := range map[string][]int{"": {1, 0, 1}, "cuda:1": {0, 0, 0}} {
		t.Setenv("HALYARD_DEVICE", device)
		nodes, err := deviceNodes(machine, 3)
		require.NoError(t, err)
		assert.Equal(t, want, nodes, device)
	}
}
