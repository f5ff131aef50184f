package device_test

import (
	"bytes"
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/faults"
)

func TestMain(m *testing.M) { testutil.Main(m, nil) }

// watch wraps a driver, and fails the test on any leak or misuse.
func watch(t *testing.T, inner driver.Driver) *faults.Driver {
	testutil.NoLeaks(t)
	watched := faults.Wrap(inner)
	t.Cleanup(func() { assert.NoError(t, watched.Check()) })
	return watched
}

func openWatched(t *testing.T) (*device.Device, *faults.Driver) {
	watched := watch(t, host.Driver())
	return testutil.Open(t, watched, 0), watched
}

// bothWays runs a test on a device that wakes its waiters and on one that is polled.
func bothWays(t *testing.T, test func(t *testing.T, dev *device.Device)) {
	options := device.Options{CloseTimeout: time.Second}
	t.Run("woken", func(t *testing.T) {
		testutil.NoLeaks(t)
		test(t, testutil.Made(device.Open(host.Name, 0, options))(t))
	})
	t.Run("polled", func(t *testing.T) {
		test(t, testutil.Made(device.OpenDriver(watch(t, host.Driver()), 0, options))(t))
	})
}

func alloc(t *testing.T, dev *device.Device, kind device.MemoryKind, size int) device.Span {
	return testutil.Made(dev.Alloc(kind, size))(t).Span()
}

func repeat(value byte, count int) []byte { return bytes.Repeat([]byte{value}, count) }

// stall holds up the stream until the returned function is called.
func stall(t *testing.T, stream *device.Stream) (resume func()) {
	blocked, resume := context.WithCancel(t.Context())
	require.NoError(t, stream.HostFunc(func(context.Context) error { <-blocked.Done(); return nil }))
	return resume
}

// refused requires an error of the class that says so.
