package symmem_test

import (
	"context"
	"errors"
	"io"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

// Rank 0 works from the host and the others on streams, so every pairing is met.
func TestDataComesBeforeItsSignal(t *testing.T) {
	onStreams(t, 3, func(t *testing.T, w *world) {
		const rounds, channel = 200, 7
		memories, ctx := w.alloc(4096), t.Context()
		streams := []*device.Stream{nil, w.stream(1), w.stream(2)}
		testutil.All(t, 3, func(rank int) (err error) {
			m, stream, next, previous := memories[rank], streams[rank], (rank+1)%3, (rank+2)%3
			fill, move := w.devices[rank].Fill, w.devices[rank].Copy
			if stream != nil {
				fill, move = stream.Fill, stream.Copy
			}
			got, want := make([]byte, rounds), make([]byte, rounds)
			for round := range rounds {
				want[round] = byte(round + previous)
				err = errors.Join(err,
					fill(m.Peer(next), byte(round+rank)), m.Signal(next, channel, 3, stream),
					m.WaitValue(ctx, previous, channel, uint64(3*(round+1)), stream),
					move(device.SpanOf(got[round:round+1]), m.Local().Slice(4095, 1)), m.Barrier(ctx, stream))
			}
			if stream != nil {
				err = errors.Join(err, stream.Wait(ctx))
			}
			assert.Equal(t, want, got)
			return err
		})
	})
}

func TestSignalsAreApartBySenderAndChannel(t *testing.T) {
	w := newWorld(t, 3)
	m := w.alloc(8)
	require.NoError(t, m[1].Signal(0, 2, 1, nil))
	require.ErrorIs(t, m[0].WaitValue(testutil.Soon(t), 2, 2, 1, nil), context.DeadlineExceeded)
	require.ErrorIs(t, m[0].WaitValue(testutil.Soon(t), 1, 3, 1, nil), context.DeadlineExceeded)
	require.NoError(t, m[0].WaitValue(t.Context(), 1, 2, 1, nil), "a cancelled wait harms nothing")

	require.ErrorIs(t, m[0].Signal(3, 0, 1, nil), errs.ErrInvalidArgument)
	require.ErrorIs(t, m[0].Signal(1, 8, 1, nil), errs.ErrInvalidArgument)
	require.ErrorIs(t, m[0].Barrier(t.Context(), w.stream(1)), errs.ErrInvalidArgument)
}

func TestASignalCannotOvertakeOneThatIsQueued(t *testing.T) {
	onStreams(t, 2, func(t *testing.T, w *world) {
		m, stream := w.alloc(8), w.stream(0)
		require.NoError(t, errors.Join(m[0].WaitValue(t.Context(), 1, 0, 1, stream), m[0].Signal(1, 1, 1, stream)))
		require.ErrorIs(t, m[0].Signal(1, 1, 1, nil), errs.ErrBusy)
		require.NoError(t, errors.Join(m[1].Signal(0, 0, 1, nil), stream.Wait(t.Context())))
		require.NoError(t, errors.Join(m[0].Signal(1, 1, 1, nil), m[1].WaitValue(t.Context(), 0, 1, 2, nil)))
	})
}

func TestACancelledBarrierFailsAllRanks(t *testing.T) {
	w := newWorld(t, 3)
	m := w.alloc(8)
	results := testutil.Each(2, func(rank int) error {
		return m[rank].Barrier([]context.Context{t.Context(), testutil.Soon(t)}[rank], nil)
	})
	results = append(results, m[2].Barrier(t.Context(), nil))
	assert.Contains(t, testutil.SameError(t, results, errs.ErrAborted), "rank 1: context deadline exceeded")
	require.ErrorIs(t, results[1], context.DeadlineExceeded)
}

func TestARankThatClosesEndsOnlyTheWaitsThatItCannotMeet(t *testing.T) {
	onStreams(t, 3, func(t *testing.T, w *world) {
		m, ctx := w.alloc(8), t.Context()
		first, second := w.stream(0), w.stream(1)
		require.NoError(t, errors.Join(m[2].Signal(0, 0, 1, nil), m[2].Close()))
		require.NoError(t, errors.Join(m[0].WaitValue(ctx, 2, 0, 1, first), first.Wait(ctx)))

		// Rank 1 depends on rank 2 only through rank 0, whose signal must not pass for success.
		require.NoError(t, m[1].WaitValue(ctx, 0, 0, 1, second))
		err := errors.Join(m[0].WaitValue(ctx, 2, 0, 2, first), m[0].Signal(1, 0, 1, first), first.Wait(ctx))
		for _, err := range []error{err, second.Wait(ctx), m[1].WaitValue(ctx, 0, 0, 1, nil)} {
			require.ErrorIs(t, err, errs.ErrPeerLost)
			assert.ErrorContains(t, err, "rank 2: has closed")
		}
	})
}

func TestCloseIsBusyUntilAWaitingStreamIsAborted(t *testing.T) {
	onStreams(t, 2, func(t *testing.T, w *world) {
		m, stream := w.alloc(8), w.stream(0)
		require.NoError(t, m[0].WaitValue(t.Context(), 1, 0, 1, stream))
		live := w.drivers[0].Live()
		require.ErrorIs(t, m[0].Close(), errs.ErrBusy)
		assert.Equal(t, live["mapping"], w.drivers[0].Live()["mapping"])
		stream.Abort(io.EOF)
		require.NoError(t, m[0].Close())
		assert.ErrorContains(t, m[1].Err(), "rank 0: its stream failed: the stream was aborted: EOF")
	})
}

func TestDrainWaitsUntilNoRankCanWrite(t *testing.T) {
	w := newWorld(t, 3)
	m := w.alloc(8)
	require.NoError(t, m[2].Close())
	require.ErrorIs(t, m[0].Drain(testutil.Soon(t)), context.DeadlineExceeded)
	require.ErrorIs(t, m[0].Peer(1).Err(), errs.ErrClosed)
	require.ErrorIs(t, m[0].Signal(1, 0, 1, nil), errs.ErrClosed)

	stream := w.stream(1)
	require.NoError(t, stream.HostFunc(func(context.Context) error { time.Sleep(50 * time.Millisecond); return nil }))
	require.NoError(t, stream.Fill(m[1].Peer(0), 9))
	testutil.All(t, 2, func(rank int) error { return m[rank].Drain(t.Context()) })
	assert.Equal(t, []byte{9}, testutil.Read(t, w.devices[0], m[0].Local().Slice(7, 1)))
}

func TestAWaitForADeadRankIsReleasedAndFails(t *testing.T) {
	for _, way := range []string{"host", "stream value", "host function"} {
		ranks := testutil.StartJob(t, "barrier", 3, "WAIT="+way)
		for _, p := range ranks {
			require.Equal(t, "ready", p.Line())
		}
		ranks[1].Signal(syscall.SIGKILL)
		for _, p := range []*testutil.Process{ranks[0], ranks[2]} {
			assert.Contains(t, p.Finish(0), "aborted: rank 1: died", way)
		}
	}
}

func TestARankIsNotGoneWhileItsPeersMemoryIsBorrowed(t *testing.T) {
	w := newWorld(t, 3)
	m := w.alloc(8)
	borrowed := []*device.Buffer{testutil.Made(w.devices[0].Borrow(m[0].Peer(2)))(t), testutil.Made(w.devices[1].Borrow(m[1].Multicast()))(t)}
	require.NoError(t, m[0].Close())
	require.ErrorIs(t, m[1].Drain(testutil.Soon(t)), context.DeadlineExceeded)
	for rank, buffer := range borrowed {
		require.NoError(t, m[2].Lost(rank))
		require.NoError(t, buffer.Close())
	}
	testutil.All(t, 2, func(i int) error { return m[i+1].Drain(t.Context()) })
}

// A GPU's driver may not unregister or unmap until other streams of the process have
// moved on, and those may be waiting for this rank.
func TestARankHasLeftBeforeItFreesAnything(t *testing.T) {
	w := newWorld(t, 2)
	m := w.alloc(8)
	w.drivers[0].Inject(func(_ int, call string) error {
		assert.ErrorIs(t, m[1].Lost(0), errs.ErrPeerLost, "at %s", call)
		return nil
	})
	require.NoError(t, m[0].Close())
	assert.Contains(t, w.drivers[0].Calls(), "UnregisterHost")
	w.drivers[0].Inject(nil)
}

// A driver whose queue is full blocks until the stream moves on, which may take another signal.
func TestASignalThatIsStuckInTheDriverHoldsUpNoOther(t *testing.T) {
	w := newWorld(t, 2)
	m, stream := w.alloc(8), testutil.Made(w.devices[0].NewStream())(t)
	sent := make(chan error, 1)
	w.drivers[0].Inject(func(_ int, call string) error {
		if call != "WriteValue" {
			return nil
		}
		go func() { sent <- m[0].Signal(1, 1, 1, nil) }()
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		return m[1].WaitValue(ctx, 0, 1, 1, nil)
	})
	require.NoError(t, m[0].Signal(1, 0, 1, stream))
	require.Contains(t, w.drivers[0].Calls(), "WriteValue")
	require.NoError(t, <-sent)
	require.NoError(t, stream.Wait(t.Context()))
}

func TestASignalWakesASleepingWaiter(t *testing.T) {
	m := newWorld(t, 2).alloc(8)
	testutil.Wakes(t,
		func() error { return m[0].WaitValue(t.Context(), 1, 0, 1, nil) },
		func() error { return m[1].Signal(0, 0, 1, nil) })
	testutil.Wakes(t,
		func() error { return m[0].Barrier(t.Context(), nil) },
		func() error { return m[1].Barrier(t.Context(), nil) })
}
