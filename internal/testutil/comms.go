package testutil

import (
	"testing"
	"time"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
)

// Comms makes a communicator of goroutine ranks on the host backend, one for each of the
// options, each with its own open device. The test must import a collective library.
func Comms(t *testing.T, options ...ccl.Options) []*ccl.Comm {
	NoLeaks(t)
	size := len(options)
	groups, devices := Groups(t, size), make([]*device.Device, size)
	for rank := range devices {
		devices[rank] = Made(device.Open("host", 0, device.Options{CloseTimeout: time.Second}))(t)
	}
	comms := make([]*ccl.Comm, size)
	All(t, size, func(rank int) (err error) {
		comms[rank], err = ccl.New(t.Context(), groups[rank], devices[rank], options[rank])
		return err
	})
	t.Cleanup(func() { All(t, size, func(rank int) error { return comms[rank].Close() }) })
	return comms
}
