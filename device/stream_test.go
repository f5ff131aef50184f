package device_test

import (
	"context"
	"errors"
	"io"
	"math"
	"runtime"
	"sync/atomic"
	"testing"
	"time"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

func requirePending(t *testing.T, work interface {
	Done() (bool, error)
	Wait(context.Context) error
},
) {
	t.Helper()
	require.ErrorIs(t, work.Wait(testutil.Soon(t)), context.DeadlineExceeded)
	done, err := work.Done()
	require.NoError(t, err)
	require.False(t, done)
}

func TestEventsOrderStreams(t *testing.T) {
	bothWays(t, func(t *testing.T, dev *device.Device) {
		producer, consumer := testutil.Made(dev.NewStream())(t), testutil.Made(dev.NewStream())(t)
		timed := device.EventOptions{Timing: true}
		start, filled := testutil.Made(dev.NewEvent(timed))(t), testutil.Made(dev.NewEvent(timed))(t)
		require.NoError(t, filled.Wait(t.Context()), "never recorded")
		testutil.Refused(t, testutil.Failure(filled.Since(start)), errs.ErrInvalidArgument, "never recorded")
		span, result := alloc(t, dev, device.DeviceMemory, 64), make([]byte, 64)

		require.NoError(t, producer.Record(start))
		resume := stall(t, producer)
		require.NoError(t, errors.Join(producer.Fill(span, 5), producer.Record(filled)))
		require.NoError(t, errors.Join(consumer.WaitEvent(filled), consumer.Copy(device.SpanOf(result), span)))
		requirePending(t, filled)
		requirePending(t, consumer)
		require.ErrorIs(t, testutil.Failure(filled.Since(start)), errs.ErrBusy)

		resume()
		require.NoError(t, consumer.Wait(t.Context()))
		assert.Equal(t, repeat(5, 64), result)
		elapsed, err := filled.Since(start)
		require.NoError(t, err)
		assert.Positive(t, elapsed)
		testutil.Refused(t, consumer.Record(nil), errs.ErrInvalidArgument, "nil")
	})
}

func TestStreamValues(t *testing.T) {
	bothWays(t, func(t *testing.T, dev *device.Device) {
		writer, waiter := testutil.Made(dev.NewStream())(t), testutil.Made(dev.NewStream())(t)
		words := []uint64{math.MaxUint64 - 1, 0}
		word := testutil.Made(dev.HostRegister(device.SpanOf(words)))(t).Span().Slice(0, 8)
		require.NoError(t, waiter.WaitValue(word, 2)) // just past the wrap-around
		require.NoError(t, writer.WriteValue(word, 1))
		requirePending(t, waiter)
		require.NoError(t, writer.WriteValue(word, 3))
		require.NoError(t, waiter.Wait(t.Context()))

		require.NoError(t, waiter.WaitValue(word, 4))
		requirePending(t, waiter)
		atomic.StoreUint64(&words[0], 4) // a store that wakes nobody
		require.NoError(t, waiter.Wait(t.Context()))

		for text, span := range map[string]device.Span{
			"8 bytes, not 4": word.Slice(0, 4), "register its memory": device.SpanOf(words[1:]),
			"not aligned": alloc(t, dev, device.DeviceMemory, 16).Slice(4, 8), "managed": alloc(t, dev, device.ManagedMemory, 8),
		} {
			testutil.Refused(t, waiter.WaitValue(span, 0), errs.ErrInvalidArgument, text)
		}
	})
}

func TestCloseWaitsForTheWorkOnItsObjectAndNoOther(t *testing.T) {
	watched := watch(t, host.Driver())
	dev := testutil.Made(device.OpenDriver(watched, 0, device.Options{CloseTimeout: 500 * time.Millisecond}))(t)
	stream := testutil.Made(dev.NewStream())(t)
	before, after := testutil.Made(dev.Alloc(device.DeviceMemory, 8))(t), testutil.Made(dev.Alloc(device.DeviceMemory, 8))(t)
	require.NoError(t, stream.Fill(before.Span(), 1))
	resume := stall(t, stream)
	require.NoError(t, stream.Fill(after.Span(), 1))

	require.NoError(t, before.Close())
	testutil.Refused(t, after.Close(), errs.ErrBusy, "nothing was freed")
	testutil.Refused(t, stream.Fill(after.Span(), 1), errs.ErrClosed, "the buffer is closed")
	require.ErrorIs(t, stream.Close(), errs.ErrBusy)
	assert.Equal(t, 1, watched.Live()["allocation"])
	resume()
	require.NoError(t, after.Close())
	assert.Zero(t, watched.Live()["allocation"])
}

// party is a dependency that records its failure.
type party struct{ failure atomic.Pointer[error] }

func (p *party) Abort(cause error) { p.failure.CompareAndSwap(nil, &cause) }

func (p *party) Err() error {
	if err := p.failure.Load(); err != nil {
		return *err
	}
	return nil
}

func TestAFailureReachesAllThatComesAfterIt(t *testing.T) {
	bothWays(t, func(t *testing.T, dev *device.Device) {
		stream, follower := testutil.Made(dev.NewStream())(t), testutil.Made(dev.NewStream())(t)
		before, after := testutil.Made(dev.NewEvent(device.EventOptions{}))(t), testutil.Made(dev.NewEvent(device.EventOptions{}))(t)
		var earlier, later party
		nothing := func() error { return nil }
		resume := stall(t, stream)
		require.NoError(t, errors.Join(
			stream.Submit(&earlier, nil, nothing), stream.Record(before),
			stream.HostFunc(func(context.Context) error { return io.ErrNoProgress }),
			stream.Submit(&later, nil, nothing), stream.Record(after), follower.WaitEvent(after),
			stream.HostFunc(func(ctx context.Context) error { <-ctx.Done(); return nil })))
		resume()

		require.NoError(t, before.Wait(t.Context()))
		for _, err := range []error{follower.Wait(t.Context()), after.Wait(t.Context()), stream.Wait(t.Context()), stream.Record(before), stream.Err()} {
			require.ErrorIs(t, err, io.ErrNoProgress)
		}
		require.NoError(t, stream.Close())
		require.ErrorIs(t, later.Err(), io.ErrNoProgress)
		require.NoError(t, earlier.Err())
	})
}

func TestAFailedDependencyFailsOnlyWorkThatIsPending(t *testing.T) {
	bothWays(t, func(t *testing.T, dev *device.Device) {
		stream := testutil.Made(dev.NewStream())(t)
		var done, pending party
		require.NoError(t, errors.Join(stream.Submit(&done, nil, func() error { return nil }), stream.Wait(t.Context())))
		done.Abort(io.EOF)
		require.NoError(t, stream.Wait(t.Context()))

		require.NoError(t, stream.Submit(&pending, nil, func() error { t.Cleanup(stall(t, stream)); return nil }))
		pending.Abort(io.EOF)
		require.ErrorIs(t, stream.Wait(t.Context()), io.EOF)
	})
}

func TestAbortEndsHostFunctions(t *testing.T) {
	bothWays(t, func(t *testing.T, dev *device.Device) {
		stream := testutil.Made(dev.NewStream())(t)
		require.NoError(t, stream.HostFunc(func(ctx context.Context) error { <-ctx.Done(); return nil }))
		stream.Abort(io.EOF)
		testutil.Refused(t, stream.Wait(t.Context()), errs.ErrAborted, "EOF")
	})
}

func TestALostDeviceFailsItsStreamsAndLetsThemClose(t *testing.T) {
	dev, watched := openWatched(t)
	stream := testutil.Made(dev.NewStream())(t)
	watched.Inject(func(_ int, call string) error {
		return map[string]error{"QueryEvent": errs.ErrDeviceLost}[call]
	})
	require.ErrorIs(t, stream.Wait(t.Context()), errs.ErrDeviceLost)
	require.NoError(t, stream.Close())
}

func TestAStreamKeepsAGoSliceOnlyWhileItNeedsIt(t *testing.T) {
	bothWays(t, func(t *testing.T, dev *device.Device) {
		stream, span := testutil.Made(dev.NewStream())(t), alloc(t, dev, device.DeviceMemory, 4096)
		resume := stall(t, stream)
		source := repeat(3, 4096)
		alive := weak.Make(&source[0])
		require.NoError(t, stream.Copy(span, device.SpanOf(source)))
		runtime.GC()
		require.NotNil(t, alive.Value())
		resume()

		// Nobody waits on the stream; queueing more is enough for it to let go.
		require.Eventually(t, func() bool {
			for range 300 {
				assert.NoError(t, stream.Fill(span.Slice(0, 1), 3))
			}
			runtime.GC()
			return alive.Value() == nil
		}, time.Minute, time.Millisecond)
		require.NoError(t, stream.Wait(t.Context()))
		assert.Equal(t, repeat(3, 4096), testutil.Read(t, dev, span))
	})
}

func TestManyGoroutinesShareStreamsWhileBuffersClose(t *testing.T) {
	bothWays(t, func(t *testing.T, dev *device.Device) {
		streams := []*device.Stream{testutil.Made(dev.NewStream())(t), testutil.Made(dev.NewStream())(t)}
		testutil.All(t, 8, func(worker int) error {
			for round := range 100 {
				buffer, err := dev.Alloc(device.ShareableMemory, 4096)
				if err != nil {
					return err
				}
				stream, result := streams[(worker+round)%2], make([]byte, 4096)
				// Closing is the only wait; a buffer freed too early would be a crash.
				err = errors.Join(stream.Fill(buffer.Span(), byte(round)), stream.Copy(device.SpanOf(result), buffer.Span()), buffer.Close())
				if err != nil {
					return err
				}
				assert.Equal(t, repeat(byte(round), 4096), result)
			}
			return nil
		})
	})
}

func TestQueueingAllocatesNothing(t *testing.T) {
	dev := testutil.Open(t, host.Driver(), 0)
	stream, event := testutil.Made(dev.NewStream())(t), testutil.Made(dev.NewEvent(device.EventOptions{}))(t)
	a, b, ctx := alloc(t, dev, device.DeviceMemory, 8), alloc(t, dev, device.DeviceMemory, 8), t.Context()
	nothing := func(context.Context) error { return nil }
	var failed error
	assert.Zero(t, testing.AllocsPerRun(200, func() {
		if err := errors.Join(dev.Copy(a, b), stream.Copy(a, b), stream.WriteValue(a, 1), stream.WaitValue(a, 1),
			stream.HostFunc(nothing), stream.Record(event), event.Wait(ctx), stream.Wait(ctx)); err != nil {
			failed = err
		}
	}))
	require.NoError(t, failed)
}

func TestTwoStreamsMayWaitForEachOtherInTurn(t *testing.T) {
	bothWays(t, func(t *testing.T, dev *device.Device) {
		var streams [2]*device.Stream
		var events [2]*device.Event
		for i := range streams {
			streams[i], events[i] = testutil.Made(dev.NewStream())(t), testutil.Made(dev.NewEvent(device.EventOptions{}))(t)
		}
		resume, halfway := stall(t, streams[0]), testutil.Made(dev.NewEvent(device.EventOptions{}))(t)
		for turn := range 5000 {
			s := streams[turn%2]
			if turn == 2501 {
				require.NoError(t, errors.Join(streams[0].Record(halfway), s.HostFunc(func(context.Context) error { return io.EOF })))
			}
			require.NoError(t, errors.Join(s.WaitEvent(events[1-turn%2]), s.Record(events[turn%2])))
		}
		requirePending(t, streams[1])
		resume()
		require.ErrorIs(t, streams[0].Wait(t.Context()), io.EOF)
		require.ErrorIs(t, testutil.Failure(streams[0].Done()), io.EOF)
		require.NoError(t, halfway.Wait(t.Context()))
	})
}

func TestARepeatedCopyIsCheckedLikeTheFirst(t *testing.T) {
	dev, _ := openWatched(t)
	stream, buffer := testutil.Made(dev.NewStream())(t), testutil.Made(dev.Alloc(device.DeviceMemory, 16))(t)
	a, b := buffer.Span().Slice(0, 8), buffer.Span().Slice(8, 8)
	require.NoError(t, errors.Join(stream.Copy(a, b), stream.Copy(a, b)))
	testutil.Refused(t, stream.Copy(a, buffer.Span().Slice(7, 8)), errs.ErrInvalidArgument, "overlap")
	testutil.Refused(t, stream.Copy(a, b.Slice(0, 7)), errs.ErrInvalidArgument, "the source 7")
	require.NoError(t, buffer.Close())
	require.ErrorIs(t, stream.Copy(a, b), errs.ErrClosed)
}

func TestZeroValuesAreRefused(t *testing.T) {
	dev, _ := openWatched(t)
	stream := testutil.Made(dev.NewStream())(t)
	for _, err := range []error{
		dev.Fill(device.InvalidSpan(nil), 0), dev.Reaches(device.InvalidSpan(nil)),
		stream.Submit(nil, nil, nil), stream.WaitEvent(&device.Event{}), stream.Launch(&device.Kernel{}, device.Grid{}),
	} {
		require.ErrorIs(t, err, errs.ErrInvalidArgument)
	}
}
