//go:build cgo && gpu

package gpu_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
)

func TestAWaitFlushesRemoteWritesWhereItMustAndCan(t *testing.T) {
	for name, c := range map[string]struct {
		backend, settings, reason string
		flushes                   int
	}{
		"unordered":           {"cuda", "", "", 1},
		"ordered for itself":  {"cuda", "HALYARD_SIM_WRITES_ORDERING=100", "", 0},
		"ordered, no flush":   {"cuda", "HALYARD_SIM_WRITES_ORDERING=200 HALYARD_SIM_OFF=flush", "", 0},
		"unordered, no flush": {"cuda", "HALYARD_SIM_OFF=flush", "nor can flush them (attribute 98)", 0},
		"MACA":                {"maca", "", "has no flush", 0},
	} {
		t.Run(name, func(t *testing.T) {
			if !testutil.Apart(t, strings.Fields(c.settings)...) {
				return
			}
			r := newRig(t, c.backend)
			dev := r.open(0)
			support := dev.Supports(device.CapRemoteWriteFlush)
			assert.Equal(t, c.reason == "", support.Supported)
			assert.Contains(t, support.Reason, c.reason)

			word, stream := r.alloc(dev, device.DeviceMemory, 8), testutil.Made(dev.NewStream())(t)
			before := r.Flushes()
			require.NoError(t, stream.WriteValue(word, 1))
			require.NoError(t, stream.WaitValue(word, 1))
			require.NoError(t, stream.Wait(t.Context()))
			assert.Equal(t, c.flushes, r.Flushes()-before)
		})
	}
}
