package rma_test

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/faults"
	"github.com/halyard/halyard/rma"
)

// culprit requires that the segment has failed for a cause of that class, and returns the rank named.
func culprit(t *testing.T, err, class error) int {
	t.Helper()
	require.ErrorIs(t, err, errs.ErrAborted)
	require.ErrorIs(t, err, class)
	blame, ok := errors.AsType[*errs.RankError](err)
	require.True(t, ok, "%v", err)
	return blame.Rank
}

func TestAnAbortEndsEveryWaitAndCall(t *testing.T) {
	onLayouts(t, 8, func(t *testing.T, w *world) {
		ctx, stream := t.Context(), w.stream(0)
		if !w.segments[0].Staged() {
			require.NoError(t, w.segments[0].WaitValue(ctx, 1, 0, 1, stream))
		}
		defer time.AfterFunc(20*time.Millisecond, func() { w.segments[2].Abort(errors.New("bad weights")) }).Stop()
		if w.segments[0].Staged() {
			assert.Equal(t, 2, culprit(t, w.segments[0].WaitValue(ctx, 1, 0, 1, stream), errs.ErrAborted))
		}
		results := testutil.Each(3, func(rank int) error { return w.segments[rank].WaitValue(ctx, (rank+1)%3, 0, 1, nil) })
		assert.Equal(t, "rma.WaitValue: aborted: rank 2: bad weights", testutil.SameError(t, results, errs.ErrAborted))
		assert.Equal(t, 2, culprit(t, stream.Wait(ctx), errs.ErrAborted))
		require.NoError(t, stream.Close())
		for _, s := range w.segments {
			assert.Equal(t, 2, culprit(t, s.Put(ctx, 0, rma.Piece{}, nil), errs.ErrAborted))
			assert.Equal(t, 2, culprit(t, s.Err(), errs.ErrAborted))
		}
		w.all(func(_ int, s *rma.Segment) error { return s.Drain(ctx) })
		w.open(8).all(func(_ int, s *rma.Segment) error { return s.Err() })
	})
}

func TestARankMayLeaveOnceItHasDoneItsPart(t *testing.T) {
	const size = 3 << 20
	onLayouts(t, size, func(t *testing.T, w *world) {
		ctx, a, b, want := t.Context(), w.segments[0], w.segments[1], w.scramble(1)
		require.NoError(t, cmp.Or(b.Put(ctx, 0, rma.Piece{Len: size}, nil), b.PutSignal(ctx, 0, rma.Piece{}, once, nil), b.Close(), b.Close()))
		require.ErrorIs(t, b.Put(ctx, 0, rma.Piece{}, nil), errs.ErrClosed)
		require.ErrorIs(t, b.Local().Err(), errs.ErrClosed)
		require.NoError(t, a.WaitValue(ctx, 1, 0, 1, nil))
		assert.True(t, bytes.Equal(want, w.read(0)))

		time.Sleep(200 * time.Millisecond) // long enough for a death to be noticed
		require.NoError(t, cmp.Or(a.PutSignal(ctx, 2, rma.Piece{Len: 8}, once, nil), w.segments[2].WaitValue(ctx, 0, 0, 1, nil)))

		err := a.WaitValue(ctx, 1, 0, 2, nil)
		assert.Equal(t, 1, culprit(t, err, errs.ErrPeerLost))
		require.ErrorContains(t, err, "rank 1: has drained or closed its segment")
		assert.Equal(t, 1, culprit(t, w.segments[2].WaitValue(ctx, 0, 0, 2, nil), errs.ErrPeerLost))
	})
}

func TestAPutIsCompleteThoughItsTargetClosesAtTheSignal(t *testing.T) {
	onLayouts(t, 8, func(t *testing.T, w *world) {
		ctx, a, b := t.Context(), w.segments[0], w.segments[1]
		require.NoError(t, cmp.Or(a.Put(ctx, 1, rma.Piece{Len: 8}, nil), a.Flush(ctx, 1, nil)))
		require.NoError(t, cmp.Or(a.PutSignal(ctx, 1, rma.Piece{Len: 8}, once, nil), b.WaitValue(ctx, 0, 0, 1, nil), b.Close()))
		require.NoError(t, cmp.Or(a.Flush(ctx, 1, nil), a.Err()))
	})
}

func TestAPutToARankThatHasClosedNamesIt(t *testing.T) {
	for _, l := range layouts {
		for name, connected := range map[string]bool{"connected": true, "unconnected": false} {
			if l.flat {
				continue // its memory stays mapped
			}
			t.Run(l.name+"/"+name, func(t *testing.T) {
				w := newWorld(t, l).open(8)
				put := func() error {
					return cmp.Or(w.segments[0].Put(t.Context(), 1, rma.Piece{Len: 8}, nil), w.segments[0].Flush(t.Context(), 1, nil))
				}
				if connected {
					require.NoError(t, put())
				}
				require.NoError(t, w.segments[1].Close())
				assert.Equal(t, 1, culprit(t, put(), errs.ErrPeerLost))
			})
		}
	}
}

func TestDrainWaitsForTheOthersAndServesThemMeanwhile(t *testing.T) {
	onLayouts(t, 64, func(t *testing.T, w *world) {
		ctx, s, want := t.Context(), w.segments[0], w.scramble(1)
		require.ErrorIs(t, s.Drain(testutil.Soon(t)), context.DeadlineExceeded)
		err := s.Put(ctx, 1, rma.Piece{}, nil)
		require.ErrorIs(t, err, errs.ErrClosed)
		require.ErrorContains(t, err, "drained")
		require.NoError(t, w.segments[1].Put(ctx, 0, rma.Piece{Len: 64}, nil))
		require.NoError(t, w.segments[2].Close())
		testutil.All(t, 2, func(rank int) error { return w.segments[rank].Drain(ctx) })
		assert.Equal(t, want, w.read(0))
		assert.NoError(t, s.Err())
	})
}

func TestCloseIsBusyWhileAStreamWaits(t *testing.T) {
	for _, l := range hostLayouts {
		t.Run(l.name, func(t *testing.T) {
			w := newWorld(t, l)
			w.devices[0] = testutil.Made(device.Open("host", 0, device.Options{CloseTimeout: 500 * time.Millisecond}))(t)
			ctx, s, stream := t.Context(), w.open(8).segments[0], w.stream(0)
			require.NoError(t, s.WaitValue(ctx, 1, 0, 1, stream))
			require.ErrorIs(t, s.Close(), errs.ErrBusy)
			require.NoError(t, cmp.Or(w.segments[1].PutSignal(ctx, 0, rma.Piece{Len: 8}, once, nil), stream.Wait(ctx), s.Close()))
		})
	}
}

// Vendors have codes of that class too.
func TestABusyDriverIsNotTakenForAPendingSignal(t *testing.T) {
	for _, c := range []struct {
		layout
		call string
	}{{hostFlat, "Copy"}, {hostFlat, "WriteValue"}, {hostTCP, "HostFunc"}} {
		t.Run(c.name+"/"+c.call, func(t *testing.T) {
			w, backend := newWorld(t, c.layout), faults.Wrap(host.Driver())
			w.devices[0] = testutil.Open(t, backend, 0)
			s, stream := w.open(8).segments[0], w.stream(0)
			backend.Inject(func(_ int, call string) error {
				if call == c.call {
					return errs.New(errs.ErrBusy, "the fabric manager is not ready")
				}
				return nil
			})
			defer backend.Inject(nil)
			err := s.PutSignal(t.Context(), 1, rma.Piece{Len: 8}, once, stream)
			require.ErrorContains(t, err, "the fabric manager is not ready")
			assert.Equal(t, 0, culprit(t, err, errs.ErrBusy))
			assert.Equal(t, 0, culprit(t, w.segments[1].WaitValue(t.Context(), 0, 0, 1, nil), errs.ErrBusy))
		})
	}
}

// endsOnWait is a context that ends, with a cause of its own, as soon as a call blocks on it.
type endsOnWait struct {
	context.Context //nolint:containedctx // it is one
	end             context.CancelCauseFunc
}

var errGaveUp = errors.New("the user gave up")

func (c endsOnWait) Done() <-chan struct{} {
	c.end(errGaveUp)
	return c.Context.Done()
}

func TestAContextsOwnCauseFailsOnlyItsCall(t *testing.T) {
	w := newWorld(t, hostTCP)
	var err error
	for try := 0; try < 20 && err == nil; try++ { // the connection may be made before the call blocks
		ctx, end := context.WithCancelCause(t.Context())
		_, err = w.open(8).segments[0].Route(endsOnWait{ctx, end}, 1)
		end(nil)
	}
	require.ErrorIs(t, err, errGaveUp)
	require.ErrorIs(t, err, context.Canceled)
	require.NoError(t, w.segments[0].Err())
	assert.NoError(t, cmp.Or(w.segments[0].PutSignal(t.Context(), 1, rma.Piece{Len: 8}, once, nil), w.segments[1].WaitValue(t.Context(), 0, 0, 1, nil)))
}

func TestAWaitThatIsGivenUpNamesItsPeer(t *testing.T) {
	onLayouts(t, 8, func(t *testing.T, w *world) {
		err := w.segments[0].WaitValue(testutil.Soon(t), 2, 0, 1, nil)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.EqualError(t, err, "rma.WaitValue: context deadline exceeded, waiting for rank 2")
	})
}

func TestOnlyErrTellsOfAPutThatCloseCouldNotComplete(t *testing.T) {
	w := newWorld(t, hostTCP).open(8)
	s := w.segments[0]
	stream, release := w.heldStream(0)
	require.NoError(t, cmp.Or(s.Put(t.Context(), 1, rma.Piece{Len: 8}, stream), w.segments[1].Close()))
	release()
	require.NoError(t, s.Close())
	assert.Equal(t, 1, culprit(t, s.Err(), errs.ErrPeerLost))
}

func TestATransferWithARankThatHasClosedFails(t *testing.T) {
	for name, transfer := range map[string]func(*rma.Segment, context.Context, int, rma.Piece, *device.Stream) error{
		"put": (*rma.Segment).Put, "get": (*rma.Segment).Get,
	} {
		for _, onStream := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " on a stream: ", onStream), func(t *testing.T) {
				onLayouts(t, 8, func(t *testing.T, w *world) {
					var stream *device.Stream
					if onStream {
						stream = w.stream(0)
					}
					s := w.segments[0]
					require.NoError(t, w.segments[1].Close())
					err := cmp.Or(transfer(s, t.Context(), 1, rma.Piece{Len: 8}, stream), complete(t.Context(), s, stream))
					assert.Equal(t, 1, culprit(t, err, errs.ErrPeerLost))
				})
			})
		}
	}
}

func TestNoPutFromTheHostLandsAfterClose(t *testing.T) {
	const size = 2 << 20
	for range 10 {
		t.Run("round", func(t *testing.T) {
			w := newWorld(t, layout{placements: []string{"host", "host"}})
			spans := make([]device.Span, 2)
			require.NoError(t, errors.Join(w.setUp(func(rank int) (*rma.Segment, error) {
				spans[rank] = testutil.Made(w.devices[rank].Alloc(device.ShareableMemory, size))(t).Span()
				return rma.Register(t.Context(), w.groups[rank], w.devices[rank], spans[rank], rma.Options{})
			})...))
			w.scramble(0)
			started := make(chan struct{})
			start := sync.OnceFunc(func() { close(started) })
			results := testutil.Each(2, func(rank int) (err error) {
				if rank == 1 {
					<-started
					return cmp.Or(w.segments[1].Close(), w.devices[1].Fill(spans[1], 0))
				}
				for ; err == nil; start() {
					err = w.segments[0].Put(t.Context(), 1, rma.Piece{Len: size}, nil)
				}
				return err
			})
			require.NoError(t, results[1])
			assert.Equal(t, 1, culprit(t, results[0], errs.ErrPeerLost))
			assert.True(t, bytes.Equal(make([]byte, size), testutil.Read(t, w.devices[1], spans[1])), "a put has landed after Close")
		})
	}
}

// A last acknowledgement often goes to a rank that did not wait for it.
func TestASignalAloneMayGoToAFlatRankThatHasClosed(t *testing.T) {
	w := newWorld(t, hostFlat).open(8)
	require.NoError(t, w.segments[1].Close())
	assert.NoError(t, w.segments[0].PutSignal(t.Context(), 1, rma.Piece{}, once, nil))
}

func TestCloseWaitsForAPutThatAStreamHasQueued(t *testing.T) {
	w := newWorld(t, hostFlat)
	w.devices[1] = testutil.Made(device.Open("host", 0, device.Options{CloseTimeout: 500 * time.Millisecond}))(t)
	w.open(8)
	stream, release := w.heldStream(2)
	require.NoError(t, w.segments[2].Put(t.Context(), 1, rma.Piece{Len: 8}, stream))
	err := w.segments[1].Close()
	require.ErrorIs(t, err, errs.ErrBusy)
	require.ErrorContains(t, err, "rank 2 has a copy in flight")
	release()
	assert.Eventually(t, func() bool { return w.segments[1].Close() == nil }, time.Minute, time.Millisecond)
	assert.NoError(t, stream.Wait(t.Context()))
}
