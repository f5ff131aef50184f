//go:build cgo && gpu

package gpuccl_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/workload"
)

const measuredCalls, measuredRounds = 500, 5

// measureCost prints what each collective costs on a stream: its name, the allocations
// of its best round, and the median and mean of their crossings.
func measureCost(ctx context.Context, p *process) error {
	c, err := p.newComm(ctx)
	if err != nil {
		return err
	}
	buffer, allocErr := p.device.Alloc(device.DeviceMemory, 2*room)
	stream, err := p.device.NewStream()
	if err := errors.Join(allocErr, err); err != nil {
		return err
	}
	crossings := make([]int64, measuredCalls)
	for _, collective := range workload.Collectives {
		call := workload.NewCall(workload.Trial{Collective: collective, Type: ccl.Float32, Count: 16}, c, stream, buffer.Span().Slice(0, room), buffer.Span().Slice(room, room))
		var total int64
		// The count is the whole process's. What a call allocates shows in every round, while first
		// uses and other goroutines show only in some.
		allocations := math.Inf(1)
		for range measuredRounds {
			var before, after runtime.MemStats
			total = 0
			runtime.ReadMemStats(&before)
			for i := 0; i < len(crossings) && err == nil; i++ {
				before := runtime.NumCgoCall()
				err = call.Issue(ctx)
				crossings[i] = runtime.NumCgoCall() - before
				total += crossings[i]
			}
			runtime.ReadMemStats(&after)
			allocations = min(allocations, float64(after.Mallocs-before.Mallocs))
			if err := errors.Join(err, stream.Wait(ctx)); err != nil {
				return err
			}
		}
		slices.Sort(crossings)
		fmt.Println(collective, allocations, crossings[len(crossings)/2], float64(total)/measuredCalls)
	}
	return errors.Join(stream.Close(), buffer.Close(), c.Close())
}

// The mean crossing includes the stream's tidying, the monitor's polls, and calls that lost the processor.
func TestACollectiveOnAStreamIsOneCrossingAndNoAllocation(t *testing.T) {
	testutil.Long(t)
	settings := map[string][]string{"nccl-2.26": {nccl.variable(), nccl.version(22602)}}
	for _, m := range modes {
		settings[string(m)] = []string{m.variable()}
	}
	for name, env := range settings {
		t.Run(name, func(t *testing.T) {
			ranks := testutil.StartJob(t, "cost", 2, env...)
			for range workload.Collectives {
				var name string
				var allocations, median int
				var mean float64
				_, err := fmt.Sscan(ranks[0].Line(), &name, &allocations, &median, &mean)
				require.NoError(t, err)
				t.Logf("%d calls of %s: %v allocations; crossings: median %v, mean %v", measuredCalls, name, allocations, median, mean)
				assert.Less(t, allocations, measuredCalls/50, "%s: more than the runtime makes by itself", name)
				assert.Equal(t, 1, median, name)
			}
			for _, p := range ranks {
				p.Finish(0)
			}
		})
	}
}

func TestACopyQueuedStraightAfterSeesTheResult(t *testing.T) {
	// At once, within the brief poll, and long after it.
	for _, delay := range []string{"0", "50", "5000"} {
		t.Run(delay, func(t *testing.T) {
			forModes(t, func(t *testing.T, r *rig) {
				comms := r.connect()
				const rounds = 20
				var spans []device.Span
				var streams []*device.Stream
				for rank := range comms {
					spans, streams = append(spans, r.alloc(rank, 1+rounds)), append(streams, r.stream(rank))
				}
				all(t, comms, func(c *ccl.Comm) (err error) {
					word, stream := spans[c.Rank()].Slice(rounds, 1), streams[c.Rank()]
					for i := range rounds {
						err = errors.Join(err, stream.Fill(word, byte(i+c.Rank())), sum(t.Context(), c, word, stream), stream.Copy(spans[c.Rank()].Slice(i, 1), word))
					}
					return errors.Join(err, stream.Wait(t.Context()))
				})
				for rank, span := range spans {
					for i, got := range testutil.Read(t, r.devices[rank], span.Slice(0, rounds)) {
						require.EqualValues(t, 3*i+3, got, "rank %d, round %d", rank, i)
					}
				}
			}, "HALYARD_SIM_CCL_DELAY="+delay)
		})
	}
}

// hold blocks the stream until the function that it returns is called.
func hold(t *testing.T, stream *device.Stream) (release func()) {
	held, release := context.WithCancel(t.Context())
	require.NoError(t, stream.HostFunc(func(context.Context) error { <-held.Done(); return nil }))
	return release
}

func TestCallsOnSeveralStreamsRunInOrder(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		comms := r.connect()
		var spans []device.Span
		var firsts, seconds []*device.Stream
		var releases []func()
		// One goroutine serves all the devices.
		for rank, c := range comms {
			span, first, second := r.alloc(rank, 8), r.stream(rank), r.stream(rank)
			releases = append(releases, hold(t, first))
			require.NoError(t, errors.Join(first.Fill(span, 1), sum(t.Context(), c, span, first), sum(t.Context(), c, span, second)))
			spans, firsts, seconds = append(spans, span), append(firsts, first), append(seconds, second)
		}
		require.ErrorIs(t, seconds[0].Wait(testutil.Soon(t)), context.DeadlineExceeded)
		for _, release := range releases {
			release()
		}
		for rank, span := range spans {
			require.NoError(t, errors.Join(seconds[rank].Wait(t.Context()), firsts[rank].Wait(t.Context())))
			assert.Equal(t, bytes.Repeat([]byte{9}, 8), testutil.Read(t, r.devices[rank], span))
		}
	})
}

func TestCallsLeaveTheThreadsContextAlone(t *testing.T) {
	forModes(t, func(t *testing.T, r *rig) {
		testutil.All(t, len(r.groups), func(rank int) error {
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			defer r.SetCurrent(-1)
			current := []int{-1, 5, 0}[rank]
			if r.mode == mccl { // a MACA thread has a device, which is 0 until it is set
				current = max(current, 0)
			}
			r.SetCurrent(current)
			before := r.CurrentContext()
			c, err := ccl.New(t.Context(), r.groups[rank], r.devices[rank], r.options())
			if err != nil {
				return err
			}
			err = errors.Join(verifyOnDevice(t.Context(), c, everyCollective()...), closed(c.MemAlloc(room)), c.Close())
			assert.Equal(t, before, r.CurrentContext())
			return err
		})
	})
}
