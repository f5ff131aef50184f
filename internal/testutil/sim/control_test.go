//go:build cgo

package sim_test

import (
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil/sim"
)

func TestEachVendorHasItsOwnState(t *testing.T) {
	_, err := sim.Control("host")
	require.Error(t, err)
	require.NoError(t, sim.Install())
	cuda, err := sim.Control("cuda")
	require.NoError(t, err)
	maca, err := sim.Control("maca")
	require.NoError(t, err)

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	cuda.SetCurrent(1)
	assert.NotZero(t, cuda.CurrentContext())
	assert.Zero(t, maca.CurrentContext())
	cuda.SetCurrent(-1)
	assert.Zero(t, cuda.CurrentContext())

	assert.Empty(t, cuda.Live())
	assert.Empty(t, cuda.Violations())
	assert.Equal(t, -1, cuda.DeviceOf(1))
}
