//go:build cgo

package sim_test

import (
	"os"
	"runtime"
	"strings"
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

func TestEveryBackendCanBeInstalled(t *testing.T) {
	require.ErrorContains(t, sim.Install("host"), `"host" has no simulator`)
	require.NoError(t, sim.Install())
	t.Setenv("HIP_VISIBLE_DEVICES", "")
	assert.Contains(t, strings.Join(sim.Env("hip"), " "), "HIP_VISIBLE_DEVICES=0,1,")

	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	contexts := map[uintptr]bool{}
	for _, backend := range []string{"cuda", "maca", "hip", "musa", "corex", "ppu", "kunlun", "dcu"} {
		require.NoError(t, sim.Install(backend))
		for _, setting := range sim.Env(backend) {
			variable, path, _ := strings.Cut(setting, "=")
			if strings.HasPrefix(variable, "HALYARD_") {
				assert.Equal(t, path, os.Getenv(variable))
				assert.FileExists(t, path)
			}
		}
		s, err := sim.Control(backend)
		require.NoError(t, err)
		s.SetCurrent(0)
		contexts[s.CurrentContext()] = true
		s.SetCurrent(-1)
	}
	assert.Len(t, contexts, 8)
	assert.NotContains(t, os.Environ(), "HIP_VISIBLE_DEVICES=")
}
