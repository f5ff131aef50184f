//go:build cgo && cuda

package main

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/testutil"
)

// A process loads one CUDA driver, so all that needs the empty one shares a test.
func TestOnTheEmptyDriver(t *testing.T) {
	c := testutil.Made(newContest(t.Context(), cuda.Name, true))(t)
	c.callsPerRound = 1000

	for _, op := range operations {
		t.Run(op.name+" is one crossing and no allocation", func(t *testing.T) {
			ours, _, err := c.measure(t.Context(), op, 9)
			require.NoError(t, err)
			assert.Zero(t, ours.crossings-1)
			assert.Zero(t, ours.allocations)
		})
	}

	t.Run("more crossings and allocations are counted", func(t *testing.T) {
		var kept []byte
		wasteful := operation{of: func(by calls) func() error {
			return func() error { kept = make([]byte, 64); _ = by.copy(); return by.copy() }
		}}
		ours, _, err := c.measure(t.Context(), wasteful, 9)
		require.NoError(t, err)
		assert.Zero(t, ours.crossings-2)
		assert.Zero(t, ours.allocations-1)
		assert.NotNil(t, kept)
	})

	t.Run("a copy that moves nothing is caught", func(t *testing.T) {
		src, err := c.alloc(device.DeviceMemory, 4)
		require.NoError(t, err)
		_, err = c.measureCopy(t.Context(), route{dst: device.SpanOf(make([]byte, 4)), src: src, pieces: 1}, []byte("data"))
		assert.ErrorContains(t, err, "wrong data")
	})
}

func TestEveryRouteDeliversOnTheHost(t *testing.T) {
	r := testutil.Made(openFixture(host.Name))(t)
	routes, err := r.routes()
	require.NoError(t, err)
	data := make([]byte, 3*batchPieces)
	for i := range data {
		data[i] = byte(i%251 + 1)
	}
	for _, route := range routes {
		_, err := r.measureCopy(t.Context(), route, data)
		assert.NoError(t, err, route.name)
	}
}
