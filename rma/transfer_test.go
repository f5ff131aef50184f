package rma_test

import (
	"bytes"
	"cmp"
	"context"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/rma"
)

// A part has a slot to send from, one for each rank to put into, and one to get into from each.
func TestEveryRankPutsToAndGetsFromEvery(t *testing.T) {
	const ranks, slot = 3, 70_001
	onLayouts(t, (1+2*ranks)*slot, func(_ *testing.T, w *world) {
		w.bothWays(func(t *testing.T, streams []*device.Stream) {
			ctx, want := t.Context(), [ranks][]byte{w.scramble(0), w.scramble(1), w.scramble(2)}
			w.all(func(rank int, s *rma.Segment) (err error) {
				for peer := range ranks {
					err = cmp.Or(err,
						s.Put(ctx, peer, rma.Piece{LocalOffset: 1, RemoteOffset: (1 + rank) * slot, Len: slot - 1}, streams[rank]),
						s.Get(ctx, peer, rma.Piece{LocalOffset: (1 + ranks + peer) * slot, RemoteOffset: 2, Len: slot - 2}, streams[rank]))
				}
				return cmp.Or(err, complete(ctx, s, streams[rank]))
			})
			for rank := range ranks {
				for peer := range ranks {
					copy(want[rank][(1+peer)*slot:], want[peer][1:slot])
					copy(want[rank][(1+ranks+peer)*slot:], want[peer][2:slot])
				}
				assert.True(t, bytes.Equal(want[rank], w.read(rank)), "rank %d", rank)
			}
		})
	})
}

func TestBatchesMoveScatteredPieces(t *testing.T) {
	const pages, page = 600, 512
	onLayouts(t, pages*page, func(_ *testing.T, w *world) {
		random := rand.New(rand.NewPCG(1, 2))
		w.bothWays(func(t *testing.T, streams []*device.Stream) {
			ctx, s := t.Context(), w.segments[0]
			here, there, far := w.scramble(0), w.scramble(1), w.scramble(2)
			pieces := make([]rma.Piece, pages)
			for local, remote := range random.Perm(pages) {
				p := rma.Piece{LocalOffset: local * page, RemoteOffset: remote * page, Len: random.IntN(5) * page / 4}
				pieces[local] = p
				copy(there[p.RemoteOffset:][:p.Len], here[p.LocalOffset:])
				copy(here[p.LocalOffset:][:p.Len], far[p.RemoteOffset:])
			}
			reused := slices.Clone(pieces)
			require.NoError(t, s.PutBatch(ctx, 1, reused, streams[0]))
			clear(reused)
			require.NoError(t, s.PutBatch(ctx, 1, nil, streams[0]))
			require.NoError(t, s.Flush(ctx, 1, streams[0]))
			require.NoError(t, s.GetBatch(ctx, 2, pieces, streams[0]))
			require.NoError(t, complete(ctx, s, streams[0]))
			assert.True(t, bytes.Equal(there, w.read(1)))
			assert.True(t, bytes.Equal(here, w.read(0)))
		})
	})
}

// The large put takes another lane than the signals do, and the sender makes no further call.
func TestASignalFollowsEarlierPuts(t *testing.T) {
	const size = 6 << 20
	onLayouts(t, size, func(t *testing.T, w *world) {
		ctx, s := t.Context(), w.segments[0]
		for round, last := range []int{0, 8, 0, 8} {
			want := w.scramble(0)
			require.NoError(t, s.Put(ctx, 1, rma.Piece{LocalOffset: last, RemoteOffset: last, Len: size - last}, nil))
			require.NoError(t, s.PutSignal(ctx, 1, rma.Piece{Len: last}, rma.Signal{Channel: 7, Add: 2}, nil))
			require.NoError(t, s.PutSignal(ctx, 1, rma.Piece{}, rma.Signal{Channel: 7, Add: 3}, nil))
			require.NoError(t, w.segments[1].WaitValue(ctx, 0, 7, uint64(5*round+1), nil))
			require.True(t, bytes.Equal(want[size-64:], testutil.Read(t, w.devices[1], w.segments[1].Local().Slice(size-64, 64))))
			require.True(t, bytes.Equal(want, w.read(1)))
			require.NoError(t, w.segments[1].WaitValue(ctx, 0, 7, uint64(5*round+5), nil))
			require.NoError(t, s.Flush(ctx, 1, nil))
		}
	})
}

func TestEachSenderAndChannelHasItsOwnCounter(t *testing.T) {
	onLayouts(t, 8, func(t *testing.T, w *world) {
		ctx, s := t.Context(), w.segments[0]
		sum := func(sender, channel int) uint64 { return uint64(1 + 10*sender + channel) }
		w.all(func(rank int, s *rma.Segment) (err error) {
			for channel := range 2 {
				err = cmp.Or(err, s.PutSignal(ctx, 0, rma.Piece{}, rma.Signal{Channel: channel, Add: sum(rank, channel)}, nil))
			}
			return cmp.Or(err, s.FlushAll(ctx, nil))
		})
		testutil.All(t, 6, func(i int) error {
			assert.ErrorIs(t, s.WaitValue(testutil.Soon(t), i/2, i%2, sum(i/2, i%2)+1, nil), context.DeadlineExceeded)
			return s.WaitValue(ctx, i/2, i%2, sum(i/2, i%2), nil)
		})
		require.NoError(t, w.segments[1].PutSignal(ctx, 0, rma.Piece{}, rma.Signal{Add: math.MaxUint64 - 5}, nil))
		require.NoError(t, w.segments[1].Flush(ctx, 0, nil))
		assert.NoError(t, s.WaitValue(ctx, 1, 0, math.MaxUint64, nil), "the sum has wrapped around")
		assert.NoError(t, s.Err())
	})
}

// There are more operations than may be in flight, from several goroutines.
func TestCountersFollowThePosts(t *testing.T) {
	const senders, each = 4, 200
	onLayouts(t, senders*each, func(t *testing.T, w *world) {
		ctx, s, want := t.Context(), w.segments[0], w.scramble(0)
		testutil.All(t, senders, func(sender int) (err error) {
			for at := sender * each; at < (sender+1)*each && err == nil; at++ {
				err = s.PutSignal(ctx, 1, rma.Piece{LocalOffset: at, RemoteOffset: at, Len: 1}, rma.Signal{Add: uint64(at % 2)}, nil)
			}
			return err
		})
		require.NoError(t, s.WaitCompleted(ctx, 1, each, nil))
		counters, err := s.Counters(1)
		require.NoError(t, err)
		assert.EqualValues(t, senders*each, counters.Posted)
		assert.GreaterOrEqual(t, counters.Completed, uint64(each))
		for counters.Completed < senders*each && err == nil {
			counters, err = s.Counters(1)
		}
		require.NoError(t, err)
		assert.Equal(t, want, w.read(1))
		require.NoError(t, w.segments[1].WaitValue(ctx, 0, 0, senders*each/2, nil))
		require.ErrorIs(t, w.segments[1].WaitValue(testutil.Soon(t), 0, 0, senders*each/2+1, nil), context.DeadlineExceeded)

		stream := w.stream(0)
		require.NoError(t, s.Put(ctx, 2, rma.Piece{Len: 1}, stream))
		require.NoError(t, stream.Wait(ctx))
		counters, err = s.Counters(2)
		require.NoError(t, err)
		assert.Zero(t, counters, "a stream's operations are not counted")
	})
}

func TestShortSignalledPutsCompleteWithNoWait(t *testing.T) {
	const count = 1000 // more than may be incomplete
	onLayouts(t, count, func(t *testing.T, w *world) {
		s, want := w.segments[0], w.scramble(0)
		for i := range count {
			require.NoError(t, s.PutSignal(t.Context(), 1, rma.Piece{LocalOffset: i, RemoteOffset: i, Len: 1}, once, nil))
		}
		require.Eventually(t, func() bool {
			counters, err := s.Counters(1)
			return err == nil && counters == rma.Counters{Posted: count, Completed: count}
		}, time.Minute, time.Millisecond)
		assert.Equal(t, want, w.read(1))
	})
}

func TestBadArgumentsFailOnlyTheirCall(t *testing.T) {
	onLayouts(t, 64, func(t *testing.T, w *world) {
		ctx, s, before := t.Context(), w.segments[0], w.scramble(1)
		w.scramble(0)
		_, countersErr := s.Counters(3)
		_, routeErr := s.Route(ctx, -2)
		for want, err := range map[string]error{
			"rma.Put: there is no rank 3 among 3":               s.Put(ctx, 3, rma.Piece{}, nil),
			"rma.Flush: there is no rank -1":                    s.Flush(ctx, -1, nil),
			"rma.Counters: there is no rank 3":                  countersErr,
			"rma.Route: there is no rank -2":                    routeErr,
			"the length -1 is negative":                         s.Get(ctx, 1, rma.Piece{Len: -1}, nil),
			"8 bytes at offset 57 are outside this rank's 64":   s.Put(ctx, 1, rma.Piece{LocalOffset: 57, Len: 8}, nil),
			"1 bytes at offset -1 are outside the 64 of rank 1": s.Put(ctx, 1, rma.Piece{RemoteOffset: -1, Len: 1}, nil),
			"9223372036854775807 are outside the 64":            s.Put(ctx, 1, rma.Piece{RemoteOffset: math.MaxInt, Len: 8}, nil),
			"piece 1: 65 bytes":                                 s.PutBatch(ctx, 1, []rma.Piece{{Len: 8}, {Len: 65}}, nil),
			"the destination and the source overlap":            s.Put(ctx, 0, rma.Piece{RemoteOffset: 7, Len: 8}, nil),
			"rma.PutSignal: there is no channel 8 among 8":      s.PutSignal(ctx, 1, rma.Piece{Len: 8}, rma.Signal{Channel: 8, Add: 1}, nil),
			"rma.WaitValue: there is no channel -1":             s.WaitValue(ctx, 1, -1, 0, nil),
			"only 0 operations with rank 1 have been posted":    s.WaitCompleted(ctx, 1, 1, nil),
			"the stream belongs to another open device":         s.Put(ctx, 1, rma.Piece{Len: 8}, w.stream(1)),
		} {
			assert.ErrorIs(t, err, errs.ErrInvalidArgument, want)
			assert.ErrorContains(t, err, want)
		}
		ended, cancel := context.WithCancel(ctx)
		cancel()
		require.ErrorIs(t, s.Put(ended, 1, rma.Piece{Len: 8}, nil), context.Canceled)
		closed := w.stream(0)
		require.NoError(t, closed.Close())
		require.ErrorIs(t, s.PutSignal(ctx, 1, rma.Piece{Len: 8}, once, closed), errs.ErrClosed)

		require.NoError(t, s.PutSignal(ctx, 1, rma.Piece{}, once, nil))
		require.NoError(t, s.FlushAll(ctx, nil))
		assert.Equal(t, before, w.read(1))
		assert.Zero(t, s.Len(3))
	})
}

// GPUs are left out: their batches lie in a sync.Pool, which the race detector empties at random.
func TestHotPathsAllocateNothing(t *testing.T) {
	onEach(t, hostLayouts, 4096, func(_ *testing.T, w *world) {
		ctx, a, b := t.Context(), w.segments[0], w.segments[1]
		pieces, total := []rma.Piece{{Len: 8}, {LocalOffset: 64, RemoteOffset: 128, Len: 8}}, uint64(0)
		w.bothWays(func(t *testing.T, streams []*device.Stream) {
			var err error
			round := func() {
				total += 2
				err = cmp.Or(err,
					a.PutSignal(ctx, 1, pieces[0], once, streams[0]),
					a.PutBatch(ctx, 1, pieces[1:], streams[0]),
					a.PutSignal(ctx, 1, rma.Piece{}, once, streams[0]),
					b.WaitValue(ctx, 0, 0, total, streams[1]),
					b.GetBatch(ctx, 0, pieces, streams[1]),
					complete(ctx, a, streams[0]), complete(ctx, b, streams[1]))
			}
			// On a busy machine a wait may sleep, which takes a timer. What a call allocates, it always does.
			least := math.Inf(1)
			for try := 0; try < 200 && least > 0; try++ {
				least = min(least, testing.AllocsPerRun(1, round))
			}
			assert.Zero(t, least)
			assert.NoError(t, err)
		})
	})
}

func TestASignalWakesASleepingWaiter(t *testing.T) {
	onLayouts(t, 64, func(t *testing.T, w *world) {
		testutil.Wakes(t,
			func() error { return w.segments[0].WaitValue(t.Context(), 1, 0, 1, nil) },
			func() error { return w.segments[1].PutSignal(t.Context(), 0, rma.Piece{Len: 64}, once, nil) })
	})
}
