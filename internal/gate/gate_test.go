package gate_test

import (
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/faults"
	"github.com/halyard/halyard/internal/gate"
	"github.com/halyard/halyard/internal/testkit"
)

// A driver may make nothing until the streams that are held up have gone on.
func TestAGateOpensWhileAnotherIsStuckInTheMaking(t *testing.T) {
	testkit.NoLeaks(t)
	backend := faults.Wrap(host.Driver())
	dev := testkit.Open(t, backend, 0)
	pool, stream := testkit.Made(gate.NewPool(dev))(t), testkit.Made(dev.NewStream())(t)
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
