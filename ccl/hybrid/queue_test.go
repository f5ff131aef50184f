package hybrid_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/host"
	devicedriver "github.com/halyard/halyard/device/driver"
	devicehost "github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/testutil"
)

// stallingBackend calls stall before it queues a host function.
type stallingBackend struct {
	devicedriver.Driver
	stall func()
}

type stallingDevice struct {
	devicedriver.Device
	backend *stallingBackend
}

func (b *stallingBackend) Open(index int) (devicedriver.Device, error) {
	dev, err := b.Driver.Open(index)
	return stallingDevice{dev, b}, err
}

func (d stallingDevice) HostFunc(s devicedriver.Stream, fn func()) error {
	d.backend.stall()
	return d.Device.HostFunc(s, fn)
}

// A driver whose queue is full blocks until the stream moves on, which takes the earlier calls.
func TestACallThatIsStuckInTheDriverHoldsUpNoEarlierOne(t *testing.T) {
	testutil.NoLeaks(t)
	backend, groups, comms := &stallingBackend{devicehost.Driver(), func() {}}, testutil.Groups(t, 2), make([]*ccl.Comm, 2)
	dev := testutil.Open(t, backend, 0)
	testutil.All(t, 2, func(rank int) (err error) {
		comms[rank], err = ccl.New(t.Context(), groups[rank], dev, ccl.Options{Driver: vendor{host.Driver(), rune('a' + rank)}})
		return err
	})
	t.Cleanup(func() { testutil.All(t, 2, func(rank int) error { return comms[rank].Close() }) })
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	stream := testutil.Made(dev.NewStream())(t)
	require.NoError(t, comms[0].Barrier(ctx, stream))
	require.NoError(t, comms[0].Barrier(ctx, stream))

	earlier := errors.New("the driver was not called")
	backend.stall = func() {
		backend.stall = func() {}
		earlier = errors.Join(comms[1].Barrier(ctx, nil), comms[1].Barrier(ctx, nil))
	}
	assert.NoError(t, comms[0].Barrier(ctx, stream))
	require.NoError(t, earlier)
	require.NoError(t, comms[1].Barrier(ctx, nil))
	require.NoError(t, stream.Wait(ctx))
}
