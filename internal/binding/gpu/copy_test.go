//go:build cgo && gpu

package gpu_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
)

// copyBehindAFill copies what a stalled stream has yet to fill. blocks says whether that may block the caller.
func copyBehindAFill(t *testing.T, r *rig, dev *device.Device, src device.Span, blocks bool) {
	size := src.Len()
	stream, dst := testutil.Made(dev.NewStream())(t), r.alloc(dev, device.DeviceMemory, size)
	stalled, queued := make(chan struct{}), make(chan error, 1)
	require.NoError(t, stream.HostFunc(func(context.Context) error { <-stalled; return nil }))
	require.NoError(t, stream.Fill(src, 7))
	go func() { queued <- stream.Copy(dst, src) }()
	if !blocks {
		assert.Eventually(t, func() bool { return len(queued) > 0 }, 20*time.Second, time.Millisecond, "the copy has blocked its caller")
	} else {
		time.Sleep(30 * time.Millisecond) // for a copy that reads too early
	}
	close(stalled)
	require.NoError(t, <-queued)
	require.NoError(t, stream.Wait(t.Context()))
	assert.Equal(t, repeat(7, size), testutil.Read(t, dev, dst))
}

func TestAGoSliceIsReadInStreamOrder(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) { copyBehindAFill(t, r, r.open(0), pageable(), true) })
}

func TestAGoSliceIsReadInStreamOrderWithoutBatches(t *testing.T) {
	for _, setting := range []string{"HALYARD_SIM_DRIVER_VERSION=12040", "HALYARD_SIM_REFUSE=cuMemcpyBatchAsync_v2=801"} {
		t.Run(setting, func(t *testing.T) {
			if testutil.Apart(t, setting) {
				r := newRig(t, "cuda")
				copyBehindAFill(t, r, r.open(0), pageable(), true)
			}
		})
	}
}

func TestACopyFromPinnedMemoryDoesNotBlock(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev := r.open(0)
		pinned := r.alloc(dev, device.PinnedMemory, 4099)
		copyBehindAFill(t, r, dev, pinned, false)
		slice, err := device.UnsafeSlice[byte](pinned)
		require.NoError(t, err)
		copyBehindAFill(t, r, dev, device.SpanOf(slice), false)
	})
}

func TestACopyFromASliceOfRegisteredMemoryDoesNotBlock(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev, slice := r.open(0), make([]byte, 1<<16)
		testutil.Made(dev.HostRegister(device.SpanOf(slice)))(t)
		copyBehindAFill(t, r, dev, device.SpanOf(slice[5:]), false)
	})
}

func pageable() device.Span { return device.SpanOf(make([]byte, 4099)) }
