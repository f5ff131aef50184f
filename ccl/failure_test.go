package ccl_test

import (
	"context"
	"errors"
	"io"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

func floats(count int) device.Span { return device.SpanOf(make([]float32, count)) }

func TestBadArgumentsAreRefusedAndHarmNothing(t *testing.T) {
	comms, ctx := newComms(t, 2), t.Context()
	c, span := comms[0], floats(8)
	closed := testutil.Made(c.MemAlloc(32))(t)
	require.NoError(t, closed.Close())
	parts := func(a, b ccl.Part) []ccl.Part { return []ccl.Part{a, b} }
	even := parts(ccl.Part{Count: 4}, ccl.Part{Offset: 4, Count: 4})
	for text, err := range map[string]error{
		"AllReduce on host: DataType(99)":            c.AllReduce(ctx, span, span, 99, ccl.Sum, nil),
		"Op(9) is not an operator":                   c.AllReduce(ctx, span, span, ccl.Float32, 9, nil),
		"recv has 7 elements, but a send of 8":       c.AllReduce(ctx, span, floats(7), ccl.Float32, ccl.Sum, nil),
		"send has 8 elements, but a recv of 3":       c.ReduceScatter(ctx, span, floats(3), ccl.Float32, ccl.Sum, nil),
		"recv has 0 elements":                        c.Gather(ctx, span, device.Span{}, ccl.Float32, 0, nil),
		"do not divide among 2":                      c.AllToAll(ctx, floats(3), floats(3), ccl.Float32, nil),
		"12 bytes of send are not whole":             c.Send(ctx, floats(3), ccl.Float64, 1, nil),
		"recv is not aligned":                        c.Recv(ctx, span.Slice(1, 4), ccl.Float32, 1, nil),
		"no rank 2 among 2":                          c.Broadcast(ctx, span, span, ccl.Float32, 2, nil),
		"no rank -1":                                 c.Send(ctx, span, ccl.Float32, -1, nil),
		"must begin 0 bytes into":                    c.AllGather(ctx, span.Slice(16, 16), span, ccl.Float32, nil),
		"send and recv overlap":                      c.AllReduce(ctx, span.Slice(0, 16), span.Slice(4, 16), ccl.Float32, ccl.Sum, nil),
		"send: 64 bytes at offset 0 are outside":     c.Send(ctx, span.Slice(0, 64), ccl.Float32, 1, nil),
		"1 send parts for 2 ranks":                   c.AllToAllV(ctx, span, even[:1], floats(8), even, ccl.Float32, nil),
		"4 elements at 4, is outside the 7":          c.AllToAllV(ctx, span, even, floats(7), even, ccl.Float32, nil),
		"recv parts of ranks 0 and 1 overlap":        c.AllToAllV(ctx, span, even, floats(8), parts(even[1], ccl.Part{Offset: 1, Count: 4}), ccl.Float32, nil),
		"the spans and the parts must be the same":   c.AllToAllV(ctx, span, even, span, parts(even[1], even[0]), ccl.Float32, nil),
		"another open device":                        c.Barrier(ctx, newStream(t, comms[1])),
		"the function is nil":                        c.Group(ctx, nil, nil),
		"Group on host: call 2 (Recv): there is no ": c.Group(ctx, nil, func(g *ccl.Group) { g.Send(span, ccl.Float32, 1); g.Recv(span, ccl.Float32, 5) }),
		"-1 is negative":                             testutil.Failure(c.MemAlloc(-1)),
	} {
		testutil.Refused(t, err, errs.ErrInvalidArgument, text)
	}
	testutil.Refused(t, c.AllReduce(ctx, span, closed.Span(), ccl.Float32, ccl.Sum, nil), errs.ErrClosed, "recv: the buffer is closed")
	ended, cancel := context.WithCancel(ctx)
	cancel()
	require.ErrorIs(t, c.Barrier(ended, nil), context.Canceled)
	requireUsable(t, comms)
}

func TestDifferentCallsAreAnErrorOnEveryRank(t *testing.T) {
	type call func(ctx context.Context, c *ccl.Comm) error
	reduce := func(count int, t ccl.DataType, op ccl.Op, root int) call {
		return func(ctx context.Context, c *ccl.Comm) error {
			return c.Reduce(ctx, floats(count), floats(count), t, op, root, nil)
		}
	}
	exchange := func(expected int) call {
		return func(ctx context.Context, c *ccl.Comm) error {
			sent := []ccl.Part{{Count: 1}, {Count: 1}, {Count: 1}}
			return c.AllToAllV(ctx, floats(1), sent, floats(4), []ccl.Part{{Count: 1}, {Offset: 1, Count: 1}, {Offset: 2, Count: expected}}, ccl.Float32, nil)
		}
	}
	usual := reduce(4, ccl.Float32, ccl.Sum, 0)
	for want, calls := range map[string][2]call{
		"Reduce of 4 float32 by sum with root 0 on ranks 0 and 2; Reduce of 1000000 float32": {usual, reduce(1e6, ccl.Float32, ccl.Sum, 0)},
		"Reduce of 0 float32":   {usual, reduce(0, ccl.Float32, ccl.Sum, 0)},
		"4 int32":               {usual, reduce(4, ccl.Int32, ccl.Sum, 0)},
		"by max":                {usual, reduce(4, ccl.Float32, ccl.Max, 0)},
		"with root 1 on rank 1": {usual, reduce(4, ccl.Float32, ccl.Sum, 1)},
		"Barrier on rank 1":     {usual, func(ctx context.Context, c *ccl.Comm) error { return c.Barrier(ctx, nil) }},
		"Split on rank 1":       {usual, func(ctx context.Context, c *ccl.Comm) error { return testutil.Failure(c.Split(ctx, 0, 0)) }},
		"WindowRegister on rank 1": {usual, func(ctx context.Context, c *ccl.Comm) error {
			return testutil.Failure(c.WindowRegister(ctx, floats(1), ccl.WindowOptions{}))
		}},
		"rank 1: is in a deadlock: rank 0 waits in Reduce of 4": {usual, func(ctx context.Context, c *ccl.Comm) error {
			return c.Recv(ctx, floats(1), ccl.Float32, 0, nil)
		}},
		"rank 1 waits in Recv of 1 float32 from rank 1 (message 1) for rank 1": {usual, func(ctx context.Context, c *ccl.Comm) error {
			return c.Recv(ctx, floats(1), ccl.Float32, 1, nil)
		}},
		"rank 1: expects 2 elements from rank 2, which sends 1": {exchange(1), exchange(2)},
	} {
		t.Run(want, func(t *testing.T) {
			comms := newComms(t, 3)
			for _, err := range testutil.Each(3, func(rank int) error { return calls[rank%2](t.Context(), comms[rank]) }) {
				testutil.Refused(t, err, errs.ErrInvalidArgument, want)
				require.ErrorIs(t, err, errs.ErrAborted)
			}
		})
	}
}

func TestAReceiveOfAnotherLengthFails(t *testing.T) {
	comms := newComms(t, 2)
	require.NoError(t, ccl.Send(t.Context(), comms[0], []int32{1, 2, 3}, 1))
	got := []int32{7, 7}
	testutil.Refused(t, ccl.Recv(t.Context(), comms[1], got, 0), errs.ErrInvalidArgument, "expects 2 int32 from rank 0, which sends 3 int32")
	assert.Equal(t, []int32{7, 7}, got)
	require.ErrorIs(t, comms[0].Err(), errs.ErrAborted)
}

func TestCancellingAbortsAllRanksAndANewCommCanBeMade(t *testing.T) {
	testutil.NoLeaks(t)
	groups, dev := testutil.Groups(t, 3), testutil.Made(device.Open("host", 0, device.Options{}))(t)
	comms := make([]*ccl.Comm, 3)
	for range 2 {
		testutil.All(t, 3, func(rank int) (err error) {
			comms[rank], err = ccl.New(t.Context(), groups[rank], dev, ccl.Options{})
			return err
		})
		requireUsable(t, comms)
		results := testutil.Each(2, func(rank int) error {
			return comms[rank].Barrier([]context.Context{t.Context(), testutil.Soon(t)}[rank], nil)
		})
		results = append(results, comms[2].Barrier(t.Context(), nil))
		assert.Regexp(t, `rank 2: is behind \(host .*, process \d+; its last call is AllReduce .*; rank 1 gave up in Barrier .*: context deadline exceeded`, testutil.SameError(t, results, errs.ErrAborted))
		require.ErrorIs(t, results[1], context.DeadlineExceeded)
		testutil.All(t, 3, func(rank int) error { return comms[rank].Close() })
	}
}

// The race detector would see a write to the slice after the call has returned.
func TestCancellingAtAnyMomentNeverPassesWrongData(t *testing.T) {
	for round := range 40 {
		t.Run("", func(t *testing.T) {
			comms := newComms(t, 3)
			spans, windows := newWindows(t, comms, 1<<20)
			if round%2 == 1 {
				spans = []device.Span{floats(1 << 18), floats(1 << 18), floats(1 << 18)}
			}
			ctx, cancel := context.WithTimeout(t.Context(), time.Duration(round)*137*time.Microsecond)
			defer cancel()
			testutil.All(t, 3, func(rank int) (err error) {
				c, span := comms[rank], spans[rank]
				data, _ := device.UnsafeSlice[uint8](span)
				for err == nil {
					_ = c.Device().Fill(span, 1)
					err = c.AllReduce([]context.Context{ctx, t.Context(), t.Context()}[rank], span, span, ccl.Uint8, ccl.Sum, nil)
					if err == nil {
						assert.Equal(t, []byte{3, 3, 3}, []byte{data[0], data[len(data)/2], data[len(data)-1]})
					}
				}
				c.Abort(err) // the context may have ended between two calls
				err = errors.Join(windows[rank].Drain(t.Context()), c.Device().Fill(span, 9))
				time.Sleep(time.Millisecond)
				assert.Equal(t, []byte{9, 9, 9}, []byte{data[0], data[len(data)/2], data[len(data)-1]}, "written after Drain")
				return err
			})
		})
	}
}

func TestCloseIsBusyUntilQueuedCallsAreAborted(t *testing.T) {
	comms := newComms(t, 2)
	c, stream := comms[0], newStream(t, comms[0])
	buffer := testutil.Made(c.MemAlloc(8))(t)
	for range 3 {
		require.NoError(t, c.AllReduce(t.Context(), buffer.Span(), buffer.Span(), ccl.Int8, ccl.Sum, stream))
	}
	require.ErrorIs(t, buffer.Close(), errs.ErrBusy)
	require.ErrorIs(t, c.Close(), errs.ErrBusy)
	require.ErrorIs(t, c.Barrier(t.Context(), nil), errs.ErrClosed)
	c.Abort(io.EOF)
	require.ErrorIs(t, stream.Wait(t.Context()), io.EOF)
	require.NoError(t, c.Close())
	testutil.Refused(t, comms[1].Barrier(t.Context(), nil), errs.ErrAborted, "rank 0: EOF")
	c.Abort(nil) // harmless on a closed one
}

func TestAStreamThatFailsAbortsItsCollectives(t *testing.T) {
	comms := newComms(t, 2)
	stream, queued := newStream(t, comms[0]), make(chan struct{})
	require.NoError(t, stream.HostFunc(func(context.Context) error { <-queued; return io.EOF }))
	require.NoError(t, comms[0].Barrier(t.Context(), stream))
	close(queued)
	testutil.Refused(t, comms[1].Barrier(t.Context(), nil), errs.ErrAborted, "rank 0: its stream failed: EOF")
}

func TestARankThatClosesIsNamedEvenWithAWindowOpen(t *testing.T) {
	comms := newComms(t, 3)
	newWindows(t, comms, 4096)
	require.NoError(t, errors.Join(ccl.Send(t.Context(), comms[0], []int{5}, 1), comms[0].Close()))
	got := []int{0}
	require.NoError(t, ccl.Recv(t.Context(), comms[1], got, 0), "what it sent before still arrives")
	require.NoError(t, errors.Join(ccl.Send(t.Context(), comms[1], got, 2), ccl.Recv(t.Context(), comms[2], got, 1)))
	results := testutil.Each(2, func(i int) error { return comms[i+1].Barrier(t.Context(), nil) })
	assert.Contains(t, testutil.SameError(t, results, errs.ErrPeerLost), "rank 0: has closed the communicator")
}

func TestASendToARankThatHasClosedFails(t *testing.T) {
	comms := newComms(t, 2)
	require.NoError(t, comms[1].Close())
	testutil.Refused(t, ccl.Send(t.Context(), comms[0], []int{1}, 1), errs.ErrPeerLost, "rank 1: has closed")
	require.ErrorIs(t, ccl.Send(t.Context(), nil, []int{1}, 1), errs.ErrInvalidArgument)
}

func TestAnAbortAtAnyMomentEndsASetUpOnAllRanks(t *testing.T) {
	for round := range 60 {
		t.Run("", func(t *testing.T) {
			comms := newComms(t, 2)
			newWindows(t, comms, 4096) // keeps an aborted rank's group open
			abort := time.AfterFunc(time.Duration(round)*20*time.Microsecond, func() { comms[1].Abort(io.EOF) })
			defer abort.Stop()
			for _, err := range testutil.Each(2, func(rank int) error {
				for {
					// Refused for its argument, after a round in the group.
					if _, err := comms[rank].WindowRegister(t.Context(), device.Span{}, ccl.WindowOptions{}); !errors.Is(err, errs.ErrInvalidArgument) {
						return err
					}
				}
			}) {
				testutil.Refused(t, err, errs.ErrAborted, "rank 1: EOF")
			}
		})
	}
}

func TestTheErrorNamesTheRankAtFault(t *testing.T) {
	comms := newComms(t, 3)
	comms[0].Abort(&errs.RankError{Rank: 1, Err: io.EOF}) // a rank of some other group
	require.EqualError(t, comms[2].Err(), "aborted: rank 0: rank 1: EOF")

	comms = newComms(t, 3)
	results := testutil.Each(3, func(rank int) error {
		span := floats(1 + min(rank, 1))
		return comms[rank].AllReduce(t.Context(), span, span, ccl.Float32, ccl.Sum, nil)
	})
	assert.Contains(t, testutil.SameError(t, results, errs.ErrInvalidArgument), "rank 0: made a different call")
}
