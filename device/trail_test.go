package device_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

type countingTrailer struct {
	finished atomic.Uint64
	failure  error
}

func (c *countingTrailer) Finished(number uint64) (bool, error) {
	return c.finished.Load() >= number, c.failure
}

func TestTheHostWaitsForTrailingWorkAndTheDeviceDoesNot(t *testing.T) {
	dev, trailer := testutil.Open(t, host.Driver(), 0), new(countingTrailer)
	stream := testutil.Made(dev.NewStream())(t)
	between := testutil.Made(dev.NewEvent(device.EventOptions{}))(t)
	passed := make(chan struct{})
	require.ErrorIs(t, stream.Trail(nil, 1), errs.ErrInvalidArgument)
	require.NoError(t, errors.Join(
		stream.Trail(trailer, 1),
		stream.Record(between),
		stream.HostFunc(func(context.Context) error { close(passed); return nil }),
		stream.Trail(trailer, 2)))
	<-passed
	assert.False(t, testutil.Must(between.Done())(t))

	trailer.finished.Store(1)
	require.NoError(t, between.Wait(t.Context()))
	assert.False(t, testutil.Must(stream.Done())(t))
	require.ErrorIs(t, stream.Wait(testutil.Soon(t)), context.DeadlineExceeded)

	trailer.finished.Store(2)
	assert.NoError(t, stream.Wait(t.Context()))
}

func TestTrailingWorkThatFailsFailsItsStream(t *testing.T) {
	stream := testutil.Made(testutil.Open(t, host.Driver(), 0).NewStream())(t)
	trailer := &countingTrailer{failure: errors.New("the link is down")}
	require.NoError(t, stream.Trail(trailer, 1))
	for range 2 {
		require.ErrorIs(t, stream.Wait(t.Context()), trailer.failure)
	}
	assert.ErrorIs(t, stream.Err(), trailer.failure)
}
