package streamq_test

import (
	"testing"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m, nil) }

// kind is a kind of device. open returns nil if the test has run in another process instead.
type kind struct {
	name string
	open func(t *testing.T) *device.Device
	// callerWaits is set for a GPU without stream values.
	callerWaits bool
}

// A build with a GPU backend adds to these.
var kinds = []kind{{name: "host", open: func(t *testing.T) *device.Device { return testutil.Open(t, host.Driver(), 0) }}}

func onKinds(t *testing.T, test func(t *testing.T, k kind, dev *device.Device)) {
	for _, k := range kinds {
		t.Run(k.name, func(t *testing.T) {
			if dev := k.open(t); dev != nil {
				test(t, k, dev)
			}
		})
	}
}
