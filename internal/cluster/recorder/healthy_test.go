package recorder_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/recorder"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/workload"
)

const (
	// straggle is long enough for the waiting ranks to compare their logs.
	straggle = 320 * time.Millisecond
	// beyondSlots is more calls than a ring has slots.
	beyondSlots = 4096 + 200
)

// runRandomProgram makes this rank's part of steps that all ranks draw alike, so the program is correct.
func runRandomProgram(ctx context.Context, m *member, seed uint64) (err error) {
	const steps, stragglerEvery = 60, 15
	shared, own := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, uint64(m.number)+1))
	for step := 0; step < steps && err == nil; step++ {
		m.on = []*device.Stream{nil, m.stream, m.stream}[own.IntN(3)]
		count, a := []int{0, 1, 33, 20_000}[shared.IntN(4)], shared.IntN(m.size)
		b := (a + 1 + shared.IntN(m.size-1)) % m.size
		if step%stragglerEvery == 1 && m.number == a {
			if m.on == nil {
				time.Sleep(straggle)
			} else {
				err = m.on.HostFunc(func(context.Context) error { time.Sleep(straggle); return nil })
			}
		}
		switch kind := shared.IntN(2 * len(workload.Collectives)); {
		case kind < len(workload.Collectives):
			err = cmp.Or(err, m.call(workload.Trial{Collective: workload.Collectives[kind], Type: ccl.Int32, Root: b, Count: count}).Issue(ctx))
		case kind == len(workload.Collectives):
			err = cmp.Or(err, m.Comm.Barrier(ctx, m.on))
		case m.number == a:
			err = cmp.Or(err, m.send(ctx, 4*count, b))
		case m.number == b:
			err = cmp.Or(err, m.recv(ctx, 4*count, a))
		}
	}
	return cmp.Or(err, m.stream.Wait(ctx), m.verifySum(ctx))
}

func TestRandomCorrectProgramsRaiseNoAlarm(t *testing.T) {
	seeds := map[string]uint64{}
	for seed := range uint64(12) {
		if seed < 1 || !testing.Short() {
			seeds[fmt.Sprint("seed ", seed)] = seed
		}
	}
	forSetups(t, func(t *testing.T, s setup) {
		together(t, seeds, func(t *testing.T, seed uint64) {
			all(t, s.start(t, 3+int(seed%3), false, ccl.Options{}), func(m *member) error { return runRandomProgram(t.Context(), m, seed) })
		})
	})
}

func TestAGroupMayBeLargerThanTheLogAndTheSlots(t *testing.T) {
	group := func(ctx context.Context, m *member) error {
		return m.Comm.Group(ctx, m.on, func(g *ccl.Group) {
			for i := range beyondSlots {
				if m.number == 0 {
					g.Send(m.in.Slice(i, 1), ccl.Uint8, 1)
				} else {
					g.Recv(m.out.Slice(i, 1), ccl.Uint8, 0)
				}
			}
		})
	}
	forManyCalls(t, []string{"host", "tcp"}, func(t *testing.T, s setup) {
		members, ctx := s.start(t, 2, false, ccl.Options{}), within(t, 3*patience)
		all(t, members, func(m *member) error {
			if m.number == 1 {
				time.Sleep(straggle)
				m.on = m.stream
			}
			return cmp.Or(m.finish(ctx, group(ctx, m)), m.verifySum(ctx))
		})
		// The receiver makes its last calls only once it has the group's first messages.
		all(t, members, func(m *member) (err error) {
			if m.number == 0 {
				return cmp.Or(group(ctx, m), m.verifySum(ctx))
			}
			m.on = nil
			for i := 0; i < beyondSlots && err == nil; i++ {
				err = m.recv(ctx, 1, 0)
			}
			return cmp.Or(err, m.verifySum(ctx))
		})
	})
}

func TestARankMayQueueThousandsOfCallsAhead(t *testing.T) {
	forManyCalls(t, []string{"host", "mccl"}, func(t *testing.T, s setup) {
		members, ctx := s.start(t, 2, true, ccl.Options{}), within(t, 3*patience)
		queue := func(m *member, calls int) (err error) {
			for i := 0; i < calls && err == nil; i++ {
				err = m.sum(ctx, 1+i%2)
			}
			return err
		}
		const ahead, caughtUp = 2*recorder.Capacity + 100, 10
		require.NoError(t, queue(members[0], ahead))
		require.NoError(t, members[1].finish(ctx, queue(members[1], caughtUp)))
		err := members[0].stream.Wait(within(t, straggle))
		requireNamed(t, []error{err}, 1, "is behind", fmt.Sprintf("gave up in AllReduce of 1 int32 by sum (collective %d)", warmUps+caughtUp+1))
		require.NoError(t, queue(members[1], ahead-caughtUp))
		all(t, members, func(m *member) error { return m.verifySum(ctx) })
	})
}

func TestSeveralGoroutinesMayCallAtOnce(t *testing.T) {
	forSetups(t, func(t *testing.T, s setup) {
		const goroutines, calls = 4, 25
		members := s.start(t, 3, false, ccl.Options{})
		all(t, members, func(m *member) error {
			return errors.Join(testutil.Each(goroutines, func(g int) (err error) {
				if m.number == 1 {
					time.Sleep(straggle)
				}
				own, on := m.out.Slice(4*g, 4), []*device.Stream{nil, m.stream}[g%2]
				for i := 0; i < calls && err == nil; i++ {
					err = m.Comm.AllReduce(t.Context(), own, own, ccl.Int32, ccl.Max, on)
				}
				return cmp.Or(err, m.stream.Wait(t.Context()))
			})...)
		})
		all(t, members, func(m *member) error { return m.verifySum(t.Context()) })
		assert.EqualValues(t, warmUps+goroutines*calls+1, members[2].Comm.Stats().Calls)
	})
}

func TestTheWatchdogSparesALongQueueThatMoves(t *testing.T) {
	const watchdog, pauses, callsEach = 2 * time.Second, 12, recorder.Capacity / 10
	forManyCalls(t, []string{"host"}, func(t *testing.T, s setup) {
		all(t, s.start(t, 2, true, ccl.Options{Watchdog: watchdog}), func(m *member) (err error) {
			for i := 0; i < pauses*callsEach+recorder.Capacity && err == nil; i++ {
				if i%callsEach == 0 && i < pauses*callsEach && m.number == 1 {
					time.Sleep(watchdog / 10)
				}
				err = m.sum(t.Context(), 1)
			}
			return m.finish(t.Context(), err)
		})
	})
}

func TestTheWatchdogSparesACallThatOthersHaveOverwritten(t *testing.T) {
	t.Parallel()
	const watchdog = 500 * time.Millisecond
	m := onHost.start(t, 1, true, ccl.Options{Watchdog: watchdog})[0]
	// Nothing waits on the stream, so the log hears of that call's end only after the others.
	for range 5 {
		require.NoError(t, m.Comm.Barrier(t.Context(), m.stream))
		for range 2 * recorder.Capacity {
			require.NoError(t, m.Comm.Barrier(t.Context(), nil))
		}
	}
	time.Sleep(2 * watchdog)
	require.NoError(t, m.verifySum(t.Context()))
}

func TestPollingAStreamHarmsNoCall(t *testing.T) {
	forSetups(t, func(t *testing.T, s setup) {
		members := s.start(t, 3, true, ccl.Options{})
		polled := sync.OnceFunc(members[1].hold(t))
		defer polled()
		all(t, members, func(m *member) error {
			unrelated, err := m.Device.Alloc(device.DeviceMemory, 8)
			if err := cmp.Or(err, m.sum(t.Context(), 1)); err != nil {
				return err
			}
			for began := time.Now(); ; {
				err = m.stream.Wait(within(t, 5*time.Millisecond))
				if !errors.Is(err, context.DeadlineExceeded) {
					return cmp.Or(err, unrelated.Close(), m.verifySum(t.Context()))
				}
				if time.Since(began) > 4*straggle {
					polled()
				}
			}
		})
	})
}

func TestClosingWhatACallDoesNotHoldUpAbortsNothing(t *testing.T) {
	t.Parallel()
	members := onHost.start(t, 2, true, ccl.Options{})
	m := members[0]
	registration := testutil.Must(m.Comm.Register(device.SpanOf(make([]byte, 8))))(t)
	require.NoError(t, m.sum(t.Context(), 1))
	require.ErrorIs(t, m.stream.Wait(testutil.Soon(t)), context.DeadlineExceeded)
	require.NoError(t, registration.Close())
	require.NoError(t, members[1].sum(t.Context(), 1))
	all(t, members, func(m *member) error { return m.verifySum(t.Context()) })
}

func TestStatsAndLateness(t *testing.T) {
	const rounds, late = 7, 100 * time.Millisecond
	forWays(t, func(t *testing.T, s setup, queued bool) {
		members := s.start(t, 3, queued, ccl.Options{})
		before := members[0].Comm.Stats()
		all(t, members, func(m *member) (err error) {
			for i := 0; i < rounds && err == nil; i++ {
				if m.number == 1 {
					time.Sleep(late)
				}
				err = m.finish(t.Context(), m.sum(t.Context(), 5))
			}
			return m.finish(t.Context(), cmp.Or(err, m.sum(t.Context(), 0), m.Comm.Barrier(t.Context(), m.on)))
		})
		lateness := testutil.Must(members[2].Comm.Lateness())(t)
		assert.Greater(t, lateness[1], max(late/2, lateness[0], lateness[2]))

		stats := members[0].Comm.Stats()
		assert.EqualValues(t, rounds+2, stats.Calls-before.Calls)
		assert.EqualValues(t, rounds*5*4, stats.Bytes-before.Bytes)
		assert.EqualValues(t, 1+rounds+1, stats.ByCall["AllReduce"].Calls)
		assert.Greater(t, stats.ByCall["AllReduce"].Time, rounds*late/4)
		all(t, members, func(m *member) error { return m.Comm.Close() })
		assert.Equal(t, stats.Calls, members[0].Comm.Stats().Calls)
		assert.ErrorIs(t, testutil.Failure(members[0].Comm.Lateness()), errs.ErrClosed)
	})
}
