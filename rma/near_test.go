//go:build cgo && gpu

package rma

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	_ "github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

// Left alone, an engine goes by its first region on a GPU, and a part may be host memory or empty.
func TestTheNICIsChosenByTheSegmentsDevice(t *testing.T) {
	sim.Watch(t)
	gpu := testutil.Made(device.Open("cuda", 1, device.Options{}))(t)
	require.False(t, gpu.Info().BusID.IsZero())
	s := setup{Segment: &Segment{device: gpu}, span: device.SpanOf(make([]byte, 8))}
	assert.Equal(t, gpu.Info().BusID, s.meshOptions().Near)
}
