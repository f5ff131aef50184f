package streamq_test

import (
	"cmp"
	"context"
	"errors"
	"math"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/streamq"
	"github.com/halyard/halyard/internal/testutil"
)

var errBroken = errors.New("the link is broken")

// rig owns a queue whose tasks are functions.
type rig struct {
	t       *testing.T
	queue   streamq.Queue[func() error]
	stream  *device.Stream
	alive   context.Context //nolint:containedctx // an owner has one
	cancel  context.CancelCauseFunc
	skipped atomic.Int32
}

func newRig(t *testing.T, dev *device.Device) *rig {
	words := testutil.Made(streamq.NewWords(dev, 2))(t)
	r := &rig{t: t, stream: testutil.Made(dev.NewStream())(t)}
	r.alive, r.cancel = context.WithCancelCause(context.Background())
	require.NoError(t, r.queue.Init(words, streamq.Owner[func() error]{Alive: r.alive, Err: r.Err, Run: r.run}))
	t.Cleanup(func() { assert.NoError(t, r.queue.AwaitIdle(context.Background())) })
	return r
}

func (r *rig) Err() error        { return context.Cause(r.alive) }
func (r *rig) Abort(cause error) { r.cancel(cause) }

func (r *rig) run(_ context.Context, task *func() error, skip error) error {
	if skip != nil {
		r.skipped.Add(1)
		return skip
	}
	err := (*task)()
	if err != nil {
		r.Abort(err)
	}
	return err
}

func (r *rig) add(task func() error) streamq.Turn {
	return testutil.Must(r.queue.Add(r.t.Context(), r.stream, func(kept *func() error) { *kept = task }))(r.t)
}

func (r *rig) requireHeld() {
	assert.ErrorIs(r.t, r.stream.Wait(testutil.Soon(r.t)), context.DeadlineExceeded)
}

// hold keeps the stream from going on until release is called.
func hold(t *testing.T, stream *device.Stream) (release func()) {
	held, release := context.WithCancel(t.Context())
	require.NoError(t, stream.HostFunc(func(context.Context) error { <-held.Done(); return nil }))
	return release
}

// Each task reads what the stream has written before it, and writes what the stream reads after its gate.
func TestTasksRunBetweenTheirStreamsWork(t *testing.T) {
	const rounds = 50
	onKinds(t, func(t *testing.T, _ kind, dev *device.Device) {
		shared := testutil.Made(dev.Alloc(device.PinnedMemory, 1))(t).Span()
		results := testutil.Made(dev.Alloc(device.DeviceMemory, rounds))(t).Span()
		r, value := newRig(t, dev), testutil.Must(device.UnsafeSlice[byte](shared))(t)
		want := make([]byte, rounds)
		for round := range rounds {
			result := results.Slice(round, 1)
			require.NoError(t, cmp.Or(r.stream.Fill(result, byte(round)), r.stream.Copy(shared, result)))
			turn := r.add(func() error { value[0] *= 3; return nil })
			require.EqualValues(t, round, turn)
			require.NoError(t, cmp.Or(r.queue.Gate(t.Context(), r.stream, turn), r.stream.Copy(result, shared)))
			want[round] = byte(3 * round)
		}
		require.NoError(t, r.stream.Wait(t.Context()))
		assert.Equal(t, want, testutil.Read(t, dev, results))
	})
}

func TestATaskWaitsForItsStream(t *testing.T) {
	onKinds(t, func(t *testing.T, k kind, dev *device.Device) {
		r := newRig(t, dev)
		release := hold(t, r.stream)
		var runs atomic.Int32
		task := func() error { runs.Add(1); return r.Err() }
		if k.callerWaits {
			_, err := r.queue.Add(testutil.Soon(t), r.stream, func(kept *func() error) { *kept = task })
			require.ErrorIs(t, err, context.DeadlineExceeded)
			release()
			r.add(task)
		} else {
			r.add(task)
			r.requireHeld()
			require.ErrorIs(t, r.queue.AwaitIdle(testutil.Soon(t)), context.DeadlineExceeded)
			require.Zero(t, runs.Load())
			release()
		}
		require.NoError(t, r.queue.AwaitIdle(t.Context()))
		assert.EqualValues(t, 1, runs.Load())
	})
}

func TestAFailedTaskFailsAndReleasesItsStream(t *testing.T) {
	onKinds(t, func(t *testing.T, k kind, dev *device.Device) {
		r, release := newRig(t, dev), func() {}
		tasks := []func() error{func() error { return errBroken }}
		if !k.callerWaits {
			release = hold(t, r.stream)
			tasks = append(tasks, func() error { panic("it was to be skipped") })
		}
		require.NoError(t, r.stream.Submit(r, nil, func() (err error) {
			for _, task := range tasks {
				err = cmp.Or(err, r.queue.Gate(t.Context(), r.stream, r.add(task)))
			}
			return err
		}))
		release()
		require.ErrorIs(t, r.stream.Wait(t.Context()), errBroken)
		require.NoError(t, cmp.Or(r.stream.Close(), r.queue.AwaitIdle(t.Context())))
		assert.EqualValues(t, len(tasks)-1, r.skipped.Load())
	})
}

func TestATaskThatItsStreamRefusesIsNotRun(t *testing.T) {
	onKinds(t, func(t *testing.T, _ kind, dev *device.Device) {
		r, closed := newRig(t, dev), testutil.Made(dev.NewStream())(t)
		require.NoError(t, closed.Close())
		_, err := r.queue.Add(t.Context(), closed, func(kept *func() error) { *kept = func() error { return errBroken } })
		require.ErrorIs(t, err, errs.ErrClosed)
		assert.True(t, r.queue.IsIdle())
		ran := false
		require.NoError(t, cmp.Or(r.queue.Gate(t.Context(), r.stream, r.add(func() error { ran = true; return nil })), r.stream.Wait(t.Context()), r.queue.AwaitIdle(t.Context())))
		assert.True(t, ran)
		assert.NoError(t, r.Err())
	})
}

// leastAllocations allows for a wait that sleeps, which takes a timer. What a call allocates, it always does.
func leastAllocations(round func()) float64 {
	least := math.Inf(1)
	for try := 0; try < 500 && least > 0; try++ {
		least = min(least, testing.AllocsPerRun(1, round))
	}
	return least
}

func TestAWarmQueueAllocatesNothing(t *testing.T) {
	onKinds(t, func(t *testing.T, _ kind, dev *device.Device) {
		r, ctx := newRig(t, dev), t.Context()
		task := func() error { return nil }
		var failure error
		round := func() {
			turn, err := r.queue.Add(ctx, r.stream, func(kept *func() error) { *kept = task })
			failure = cmp.Or(failure, err, r.queue.Gate(t.Context(), r.stream, turn), r.stream.Wait(ctx))
		}
		assert.Zero(t, leastAllocations(round))
		assert.NoError(t, failure)
	})
}
