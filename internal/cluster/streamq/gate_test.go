package streamq_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/cluster/streamq"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/faults"
)

// A driver may make nothing until the streams that are held up have gone on.
func TestAGateOpensWhileAnotherIsStuckInTheMaking(t *testing.T) {
	testutil.NoLeaks(t)
	backend := faults.Wrap(host.Driver())
	dev := testutil.Open(t, backend, 0)
	pool, stream := testutil.Made(streamq.NewPool(dev))(t), testutil.Made(dev.NewStream())(t)
	first, err := pool.Place(stream)
	require.NoError(t, err)
	backend.Inject(func(_ int, call string) error {
		if call != "NewEvent" {
			return nil
		}
		opened := make(chan struct{})
		go func() { first.Open(); close(opened) }()
		select {
		case <-opened:
			return nil
		case <-time.After(10 * time.Second):
			return errors.New("the first gate does not open")
		}
	})
	second, err := pool.Place(stream)
	require.NoError(t, err)
	require.Contains(t, backend.Calls(), "NewEvent")
	second.Open()
	require.NoError(t, stream.Wait(t.Context()))
}
