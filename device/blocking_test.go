package device_test

import (
	"context"
	"errors"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
)

// expectEnd allows for a loaded machine.
func expectEnd(t *testing.T, ended <-chan struct{}, what string) {
	select {
	case <-ended:
	case <-time.After(10 * time.Second):
		t.Errorf("%s waits for a call that is in the driver", what)
	}
}

// A GPU's driver may block in any call until the stream moves on: when its queue is
// full, or behind another thread that frees memory.
func TestAStreamMovesOnWhileACallIsInTheDriver(t *testing.T) {
	for _, blocked := range []string{"NewEvent", "RecordEvent", "QueryEvent"} {
		t.Run(blocked, func(t *testing.T) {
			dev, watched := openWatched(t)
			stream, ran := testutil.Made(dev.NewStream())(t), make(chan struct{})
			resume := stall(t, stream)
			require.NoError(t, stream.HostFunc(func(context.Context) error { close(ran); return nil }))
			block := sync.OnceFunc(func() { resume(); expectEnd(t, ran, "a host function") })
			watched.Inject(func(_ int, call string) error {
				if call == blocked {
					block()
				}
				return nil
			})
			require.NoError(t, stream.Wait(t.Context()))
		})
	}
}

// A copy from a Go slice may stay in the driver until its stream has come that far.
func TestABlockedStreamDoesNotHoldUpAnEvent(t *testing.T) {
	for name, use := range map[string]func(*device.Stream, *device.Event) error{
		"Record": (*device.Stream).Record, "WaitEvent": (*device.Stream).WaitEvent,
	} {
		t.Run(name, func(t *testing.T) {
			dev, watched := openWatched(t)
			stream, event := testutil.Made(dev.NewStream())(t), testutil.Made(dev.NewEvent(device.EventOptions{}))(t)
			var others sync.WaitGroup
			block := sync.OnceFunc(func() {
				others.Go(func() { assert.NoError(t, use(stream, event)) })
				time.Sleep(30 * time.Millisecond) // too short a time can only hide the fault
				asked := make(chan struct{})
				others.Go(func() { assert.NoError(t, testutil.Failure(event.Done())); close(asked) })
				expectEnd(t, asked, "a query of the event")
			})
			watched.Inject(func(int, string) error { block(); return nil })
			err := stream.Copy(device.SpanOf([]byte{0}), device.SpanOf([]byte{1}))
			others.Wait()
			require.NoError(t, errors.Join(err, stream.Wait(t.Context())))
		})
	}
}

func TestAWaitEndsWithItsContextWhileARecordIsInTheDriver(t *testing.T) {
	dev, watched := openWatched(t)
	stream, event := testutil.Made(dev.NewStream())(t), testutil.Made(dev.NewEvent(device.EventOptions{}))(t)
	var waiter sync.WaitGroup
	block := sync.OnceFunc(func() {
		ended := make(chan struct{})
		waiter.Go(func() { assert.ErrorIs(t, event.Wait(testutil.Soon(t)), context.DeadlineExceeded); close(ended) })
		expectEnd(t, ended, "a wait for the event")
	})
	watched.Inject(func(int, string) error { block(); return nil })
	require.NoError(t, stream.Record(event))
	waiter.Wait()
}
