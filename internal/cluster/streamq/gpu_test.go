//go:build cgo && gpu

package streamq_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	_ "github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/streamq"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

func init() {
	kinds = append(kinds, kind{name: "gpu", open: openGPU}, kind{name: "gpu without values", open: openGPUWithoutValues, callerWaits: true})
}

func openGPU(t *testing.T) *device.Device {
	sim.WatchBackend(t, "cuda")
	testutil.NoLeaks(t)
	return testutil.Made(device.Open("cuda", 0, device.Options{}))(t)
}

func openGPUWithoutValues(t *testing.T) *device.Device {
	if !testutil.Apart(t, "HALYARD_SIM_OFF=stream_values") {
		return nil
	}
	dev := openGPU(t)
	require.False(t, dev.Supports(device.CapStreamValues).Supported)
	return dev
}

func TestWordsRunOut(t *testing.T) {
	words := testutil.Made(streamq.NewWords(openGPU(t), 3))(t)
	require.NoError(t, new(streamq.Chain).Init(words))
	assert.ErrorIs(t, new(streamq.Queue[int]).Init(words, streamq.Owner[int]{}), errs.ErrBusy)
}

func TestAGPUsStreamWaitsForATaskOnlyAtItsGate(t *testing.T) {
	r, finish := newRig(t, openGPU(t)), make(chan struct{})
	turn := r.add(func() error { <-finish; return nil })
	assert.NoError(t, r.stream.Wait(t.Context()))
	assert.True(t, r.queue.HasArrived(turn))
	assert.False(t, r.queue.HasArrived(turn+1))
	assert.NoError(t, r.queue.Gate(t.Context(), r.stream, turn))
	r.requireHeld()
	close(finish)
	assert.NoError(t, r.stream.Wait(t.Context()))
}

func TestAGateOpensWhileTheCallerFrees(t *testing.T) {
	dev := openGPU(t)
	r, unrelated := newRig(t, dev), testutil.Made(dev.Alloc(device.DeviceMemory, 8))(t)
	soon := testutil.Soon(t)
	for range 2 {
		require.NoError(t, r.queue.Gate(t.Context(), r.stream, r.add(func() error { <-soon.Done(); return nil })))
	}
	require.NoError(t, unrelated.Close())
	assert.NoError(t, r.stream.Wait(t.Context()))
}

func TestAFailureOpensTheGateOfATaskThatItsStreamHasNotReached(t *testing.T) {
	dev := openGPU(t)
	r := newRig(t, dev)
	release := hold(t, r.stream)
	require.NoError(t, r.queue.Gate(t.Context(), r.stream, r.add(func() error { panic("it was to be skipped") })))
	r.Abort(errBroken)
	require.NoError(t, r.queue.AwaitIdle(t.Context()))
	assert.EqualValues(t, 1, r.skipped.Load())
	release()
	assert.NoError(t, r.stream.Wait(t.Context()))
}
