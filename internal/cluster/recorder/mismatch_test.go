package recorder_test

import (
	"cmp"
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/recorder"
	"github.com/halyard/halyard/internal/testutil"
)

// refused makes the mistake, and then barriers until one fails, for the ranks that it does not concern.
func refused(t *testing.T, members []*member, mistake func(context.Context, *member) error) []error {
	ctx := within(t, patience)
	results := each(members, func(m *member) error {
		err := m.finish(ctx, mistake(ctx, m))
		for ; err == nil; time.Sleep(10 * time.Millisecond) {
			err = m.Comm.Barrier(ctx, nil)
		}
		return err
	})
	for rank, err := range results {
		require.ErrorIs(t, err, errs.ErrInvalidArgument, "rank %d", rank)
	}
	require.NoError(t, ctx.Err())
	return results
}

func TestTheOddRankIsNamedWhicheverComesFirst(t *testing.T) {
	const step = 350 * time.Millisecond
	type order struct {
		odd, count int
		steps      []time.Duration // for which each rank is late
	}
	forWays(t, func(t *testing.T, s setup, queued bool) {
		together(t, map[string]order{
			"first of 3":    {odd: 0, count: 3, steps: []time.Duration{0, 1, 3}},
			"last of 4":     {odd: 1, count: 3, steps: []time.Duration{0, 1, 0, 0}},
			"empty, amid 5": {odd: 2, count: 0, steps: []time.Duration{2, 2, 1, 0, 2}},
		}, func(t *testing.T, o order) {
			results := refused(t, s.start(t, len(o.steps), queued, ccl.Options{}), func(ctx context.Context, m *member) error {
				time.Sleep(o.steps[m.number] * step)
				if m.number == o.odd {
					return m.sum(ctx, o.count)
				}
				return m.sum(ctx, 2)
			})
			requireNamed(t, results, o.odd, "AllReduce of 2 int32 by sum on rank", fmt.Sprintf("AllReduce of %d int32 by sum on rank %d", o.count, o.odd), "its last call is")
		})
	})
}

func TestAnOddRankThatHasQueuedFurtherCallsIsNamed(t *testing.T) {
	forSetups(t, func(t *testing.T, s setup) {
		leads := map[string]int{"one": 1}
		if s.name == "host" || s.name == "mccl" || !testing.Short() {
			leads["more than its log"] = recorder.Capacity + 1
		}
		together(t, leads, func(t *testing.T, lead int) {
			members := s.start(t, 3, true, ccl.Options{})
			for i := 0; i <= lead; i++ {
				require.NoError(t, members[1].sum(t.Context(), 3))
			}
			results := refused(t, members, func(ctx context.Context, m *member) error {
				if m.number == 1 {
					return nil
				}
				time.Sleep(time.Duration(2-m.number) * straggle / 2)
				return m.sum(ctx, 2)
			})
			requireNamed(t, results, 1, "AllReduce of 3 int32 by sum on rank 1")
		})
	})
}

func TestAReceiverThatExpectsSomethingElseIsNamed(t *testing.T) {
	message := func(sent, expected, late int) func(context.Context, *member) error {
		return func(ctx context.Context, m *member) error {
			if m.number == late {
				time.Sleep(50 * time.Millisecond)
			}
			switch m.number {
			case 3:
				return m.send(ctx, sent, 0)
			case 0:
				return m.recv(ctx, expected, 3)
			default:
				return nil
			}
		}
	}
	forWays(t, func(t *testing.T, s setup, queued bool) {
		together(t, map[string]func(context.Context, *member) error{
			"shorter, and first": message(16, 8, 3),
			"empty, and last":    message(8, 0, 0),
			"AllToAllV": func(ctx context.Context, m *member) error {
				sent := []ccl.Part{{Count: 1}, {Offset: 1, Count: 1}, {Offset: 2, Count: 1}, {Offset: 3, Count: 1}}
				expected := append([]ccl.Part{}, sent...)
				if m.number == 0 {
					expected[3].Count = 0
				}
				return m.Comm.AllToAllV(ctx, m.in, sent, m.out, expected, ccl.Int32, m.on)
			},
		}, func(t *testing.T, mistake func(context.Context, *member) error) {
			requireNamed(t, refused(t, s.start(t, 4, queued, ccl.Options{}), mistake), 0, "expect", "its last call is")
		})
	})
}

func TestADeadlockIsAnError(t *testing.T) {
	type deadlock struct {
		size, named int
		text        string
		run         func(context.Context, *member) error
	}
	deadlocks := map[string]deadlock{
		"two Recvs": {2, 1, "rank 0 waits in Recv of 8 uint8 from rank 1", func(ctx context.Context, m *member) error { return m.recv(ctx, 8, 1-m.number) }},
		"two Sends": {2, 1, "rank 0 waits in Send of", func(ctx context.Context, m *member) error { return m.send(ctx, large, 1-m.number) }},
		"a circle":  {3, 2, "rank 2 waits in Recv of 8 uint8 from rank 0", func(ctx context.Context, m *member) error { return m.recv(ctx, 8, (m.number+1)%3) }},
		"a Send to itself": {2, 0, "Send", func(ctx context.Context, m *member) error {
			if m.number == 0 {
				return m.send(ctx, large, 0)
			}
			return nil
		}},
		"a Recv from itself": {2, 0, "Recv", func(ctx context.Context, m *member) error {
			if m.number == 0 {
				return m.recv(ctx, 8, 0)
			}
			return nil
		}},
		"a Recv and a collective": {3, 0, "waits in AllReduce", func(ctx context.Context, m *member) error {
			if m.number == 0 {
				return m.recv(ctx, 8, 2)
			}
			return m.sum(ctx, 1)
		}},
		"groups": {2, 1, "a group of 2 calls", func(ctx context.Context, m *member) error {
			return m.Comm.Group(ctx, m.on, func(g *ccl.Group) {
				g.Recv(m.out.Slice(0, 8), ccl.Uint8, 1-m.number)
				g.Recv(m.out.Slice(8, 8), ccl.Uint8, 1-m.number)
			})
		}},
	}
	forWays(t, func(t *testing.T, s setup, queued bool) {
		together(t, deadlocks, func(t *testing.T, d deadlock) {
			requireNamed(t, refused(t, s.start(t, d.size, queued, ccl.Options{}), d.run), d.named, "deadlock", d.text)
		})
	})
}

func TestAMismatchThatTheLibraryLetsThroughIsReported(t *testing.T) {
	mistake := func(ctx context.Context, m *member) error {
		return m.Comm.AllToAll(ctx, m.in.Slice(0, 12), m.out.Slice(0, 12), []ccl.DataType{ccl.Int32, ccl.Float32, ccl.Int32}[m.number], nil)
	}
	forSetups(t, func(t *testing.T, s setup) {
		if !s.isAudited() {
			results := each(s.start(t, 3, false, ccl.Options{}), func(m *member) error { return mistake(t.Context(), m) })
			requireNamed(t, results, 1, "AllToAll of 1 float32 on rank 1")
			return
		}
		through := func(m *member) error {
			if m.number == 0 {
				return m.Comm.Send(t.Context(), m.in.Slice(0, 8), ccl.Int32, 1, nil)
			}
			return m.Comm.Recv(t.Context(), m.out.Slice(0, 8), ccl.Float32, 0, nil)
		}
		const text = "expects 2 float32 from rank 0, which sends 2 int32"
		t.Run("with no further call", func(t *testing.T) {
			members := s.start(t, 2, false, ccl.Options{})
			each(members, through)
			require.Eventually(t, func() bool { return members[0].Comm.Err() != nil && members[1].Comm.Err() != nil }, patience, 10*time.Millisecond)
			requireNamed(t, []error{members[0].Comm.Err(), members[1].Comm.Err()}, 1, text)
		})
		// A late receiver has yet to make its call when the sender begins to close.
		together(t, map[string]time.Duration{"at Close": 0, "at an early Close": 100 * time.Millisecond}, func(t *testing.T, late time.Duration) {
			results := each(s.start(t, 2, false, ccl.Options{}), func(m *member) error {
				time.Sleep(time.Duration(m.number) * late)
				return cmp.Or(through(m), m.Comm.Close())
			})
			requireNamed(t, results, 1, text)
		})
	})
}

func TestRanksThatAbortAtOnceGiveOneError(t *testing.T) {
	forSetups(t, func(t *testing.T, s setup) {
		// Between machines rank 0 decides, and it is not among them.
		results := each(s.start(t, 4, false, ccl.Options{}), func(m *member) error {
			if m.number%2 == 1 {
				m.Comm.Abort(fmt.Errorf("the cause of rank %d", m.number))
			}
			return m.sum(t.Context(), 1)
		})
		assert.Regexp(t, `rank 1: the cause of rank 1|rank 3: the cause of rank 3`, testutil.SameError(t, results, errs.ErrAborted))
	})
}
