//go:build cgo && gpu

package gpu_test

import (
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
)

func TestAPriorityIsPassedOnWhereTheDriverHasThem(t *testing.T) {
	for backend, want := range map[string]string{"cuda": "cuStreamCreateWithPriority", "maca": "mcStreamCreateWithFlags"} {
		t.Run(backend, func(t *testing.T) {
			r := newRig(t, backend)
			dev := r.open(0)
			r.Trace()
			testutil.Made(dev.NewStream())(t)
			plain := r.Calls()
			assert.False(t, slices.Contains(plain, "cuStreamCreateWithPriority"))
			testutil.Made(dev.NewStreamWith(device.StreamOptions{HighPriority: true}))(t)
			assert.Contains(t, r.Calls()[len(plain):], want)
		})
	}
}
