package sim

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
)

// Watch installs the simulators. It fails the test if one ends up with more than it has
// now, or has seen a rule broken. The test must import both GPU backends.
func Watch(t *testing.T) {
	require.NoError(t, Install())
	for _, backend := range []string{"cuda", "maca"} {
		_, err := device.List(backend)
		require.NoError(t, err)
		simulator, err := Control(backend)
		require.NoError(t, err)
		live := func() map[string]int {
			counts := simulator.Live()
			delete(counts, "context") // MACA keeps one for each device that was ever used
			return counts
		}
		before, forgiven := live(), len(simulator.Violations())
		t.Cleanup(func() {
			assert.Equal(t, before, live())
			assert.Empty(t, simulator.Violations()[forgiven:])
		})
	}
}
