//go:build cgo && cuda && maca

package gpu_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testkit"
)

// copyBehindAFill copies what a stalled stream has yet to fill. blocks says whether that may block the caller.
func copyBehindAFill(t *testing.T, r *rig, kind device.MemoryKind, blocks bool) {
	const size = 4099
	dev := r.open(0)
	stream, dst, src := testkit.Made(dev.NewStream())(t), r.alloc(dev, device.DeviceMemory, size), device.SpanOf(make([]byte, size))
	if kind != device.HostMemory {
		src = r.alloc(dev, kind, size)
	}
	stalled, queued := make(chan struct{}), make(chan error, 1)
	require.NoError(t, stream.HostFunc(func(context.Context) error { <-stalled; return nil }))
	require.NoError(t, stream.Fill(src, 7))
	go func() { queued <- stream.Copy(dst, src) }()
	if !blocks {
		assert.Eventually(t, func() bool { return len(queued) > 0 }, time.Minute, time.Millisecond, "the copy has blocked its caller")
	} else {
		time.Sleep(30 * time.Millisecond) // for a copy that reads too early
	}
	close(stalled)
	require.NoError(t, <-queued)
	require.NoError(t, stream.Wait(t.Context()))
	assert.Equal(t, repeat(7, size), testkit.Read(t, dev, dst))
}

func TestAGoSliceIsReadInStreamOrder(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) { copyBehindAFill(t, r, device.HostMemory, r.backend == "maca") })
}

func TestAGoSliceIsReadInStreamOrderWithoutBatches(t *testing.T) {
	for _, setting := range []string{"HALYARD_SIM_DRIVER_VERSION=12040", "HALYARD_SIM_REFUSE=cuMemcpyBatchAsync_v2=801"} {
		t.Run(setting, func(t *testing.T) {
			if testkit.Apart(t, setting) {
				copyBehindAFill(t, newRig(t, "cuda"), device.HostMemory, true)
			}
		})
	}
}

func TestACopyFromPinnedMemoryDoesNotBlock(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) { copyBehindAFill(t, r, device.PinnedMemory, false) })
}
