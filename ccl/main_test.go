package ccl_test

import (
	"errors"
	"testing"
	"time"

	"github.com/halyard/halyard/ccl"
	_ "github.com/halyard/halyard/ccl/host"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
)

func TestMain(m *testing.M) {
	testutil.Main(m, testutil.Programs{"verify": verifyAllReduce, "loop": loopUntilFailure, "once": reduceOnceAndExit})
}

// newComms makes a communicator of goroutine ranks, each with its own open device.
func newComms(t *testing.T, size int) []*ccl.Comm {
	testutil.NoLeaks(t)
	groups, comms := testutil.Groups(t, size), make([]*ccl.Comm, size)
	devices := make([]*device.Device, size)
	for rank := range devices {
		devices[rank] = testutil.Made(device.Open("host", 0, device.Options{CloseTimeout: time.Second}))(t)
	}
	testutil.All(t, size, func(rank int) (err error) {
		comms[rank], err = ccl.New(t.Context(), groups[rank], devices[rank], ccl.Options{})
		return err
	})
	for _, c := range comms {
		testutil.Closing(t, c)
	}
	return comms
}

// newWindows gives each rank a window of that size.
func newWindows(t *testing.T, comms []*ccl.Comm, size int) ([]device.Span, []*ccl.Window) {
	spans, windows := make([]device.Span, len(comms)), make([]*ccl.Window, len(comms))
	for rank, c := range comms {
		spans[rank] = testutil.Made(c.MemAlloc(size))(t).Span()
	}
	testutil.All(t, len(comms), func(rank int) (err error) {
		windows[rank], err = comms[rank].WindowRegister(t.Context(), spans[rank], ccl.WindowOptions{})
		return err
	})
	for _, w := range windows {
		testutil.Closing(t, w)
	}
	return spans, windows
}

func newStream(t *testing.T, c *ccl.Comm) *device.Stream {
	return testutil.Made(c.Device().NewStream())(t)
}

func requireUsable(t *testing.T, comms []*ccl.Comm) {
	t.Helper()
	testutil.All(t, len(comms), func(rank int) error {
		sum := []int{1}
		if err := ccl.AllReduce(t.Context(), comms[rank], sum, sum, ccl.Sum); err != nil || sum[0] == len(comms) {
			return err
		}
		return errors.New("wrong sum")
	})
}
