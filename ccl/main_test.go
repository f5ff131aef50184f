package ccl_test

import (
	"errors"
	"testing"

	"github.com/halyard/halyard/ccl"
	_ "github.com/halyard/halyard/ccl/host"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
)

func TestMain(m *testing.M) {
	testutil.Main(m, testutil.Programs{"verify": verifyAllReduce, "loop": loopUntilFailure, "once": reduceOnceAndExit, "recorded": timeRecorder, "ring": passInARing})
}

func newComms(t *testing.T, size int) []*ccl.Comm {
	return testutil.Comms(t, make([]ccl.Options, size)...)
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
