package bench

import (
	"context"
	"errors"
	"io"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/driver"
	cclhost "github.com/halyard/halyard/ccl/host"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/verify/workload"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func collectiveNamed(t *testing.T, name string) workload.Collective {
	t.Helper()
	var config Config
	require.NoError(t, config.SetOp(name))
	return config.Collective
}

func oneSize(collective workload.Collective, size int) Config {
	return Config{
		Collective: collective, Sizes: Sizes{Min: size, Max: size, Step: 1},
		Types: []ccl.DataType{ccl.Float32}, Ops: []ccl.Op{ccl.Sum}, Iterations: 1, Checks: 1,
	}
}

// onRanks returns the error of each rank's body.
func onRanks(t *testing.T, size int, body func(*halyard.Rank) error) []error {
	t.Helper()
	return onBackend(t, "host", size, body)
}

func onBackend(t *testing.T, backend string, size int, body func(*halyard.Rank) error) []error {
	t.Helper()
	ranks, err := halyard.InitAll(t.Context(), halyard.Options{Backend: backend, Size: size})
	require.NoError(t, err)
	failures := make([]error, size)
	var running sync.WaitGroup
	for i, rank := range ranks {
		running.Go(func() { failures[i] = errors.Join(body(rank), rank.Close()) })
	}
	running.Wait()
	return failures
}

// interceptor stands in for a communicator's Run, which it is given to call.
type interceptor func(calls []driver.Call, stream *device.Stream, run func() error) error

type interceptedLibrary struct {
	driver.Driver
	intercept interceptor
}

func (l interceptedLibrary) NewComm(ctx context.Context, config driver.Config) (driver.Comm, error) {
	comm, err := l.Driver.NewComm(ctx, config)
	return interceptedComm{comm, l.intercept}, err
}

type interceptedComm struct {
	driver.Comm
	intercept interceptor
}

func (c interceptedComm) Run(ctx context.Context, calls []driver.Call, stream *device.Stream) error {
	return c.intercept(calls, stream, func() error { return c.Comm.Run(ctx, calls, stream) })
}

// runIntercepted runs three ranks, and returns what they print and their errors.
func runIntercepted(t *testing.T, config Config, intercept func(*halyard.Rank) interceptor) (string, []error) {
	t.Helper()
	var output strings.Builder
	failures := onRanks(t, 3, func(rank *halyard.Rank) error {
		comm, err := ccl.New(t.Context(), rank.Job, rank.Device, ccl.Options{Driver: interceptedLibrary{cclhost.Driver(), intercept(rank)}})
		if err != nil {
			return err
		}
		err = Run(t.Context(), &halyard.Rank{Job: rank.Job, Device: rank.Device, Comm: comm}, config, Table(&output))
		return errors.Join(err, comm.Close())
	})
	return output.String(), failures
}

// flipLastElement spoils one bit of rank 1's output.
func flipLastElement(rank *halyard.Rank) interceptor {
	return func(calls []driver.Call, _ *device.Stream, run func() error) error {
		err, recv := run(), calls[len(calls)-1].Recv
		if err != nil || rank.Job.Rank() != 1 || recv.Len() == 0 {
			return err
		}
		elements, err := device.UnsafeSlice[uint32](recv)
		if err == nil {
			elements[len(elements)-1] ^= 1
		}
		return err
	}
}

func TestOneWrongBitFailsEveryRank(t *testing.T) {
	for _, collective := range workload.Collectives {
		t.Run(collective.String(), func(t *testing.T) {
			config := oneSize(collective, 1<<20)
			config.Root = 1
			output, failures := runIntercepted(t, config, flipLastElement)
			for _, err := range failures {
				require.ErrorIs(t, err, ErrWrongData)
			}
			assert.Equal(t, 1, strings.Count(output, "# Out of bounds values : 2 FAILED\n"), output)
		})
	}
}

func TestAnUntouchedOutputIsAllWrong(t *testing.T) {
	config := oneSize(collectiveNamed(t, "all_reduce"), 2000)
	config.Types = []ccl.DataType{ccl.Int8}
	output, failures := runIntercepted(t, config, func(*halyard.Rank) interceptor {
		return func([]driver.Call, *device.Stream, func() error) error { return nil }
	})
	require.ErrorIs(t, failures[0], ErrWrongData)
	assert.Regexp(t, `int8 +sum +-1( +[\d.]+){3} +6000 `, output)
}

func TestNothingIsCheckedOnRequest(t *testing.T) {
	config := oneSize(collectiveNamed(t, "all_reduce"), 64)
	config.Checks = 0
	output, failures := runIntercepted(t, config, flipLastElement)
	require.NoError(t, errors.Join(failures...))
	assert.Equal(t, 2, strings.Count(output, "N/A"), output)
}

func TestLoopsInPlaceDoNotDrift(t *testing.T) {
	config := oneSize(collectiveNamed(t, "all_reduce"), 256)
	config.Ops, config.Iterations = workload.Ops, 150
	_, failures := runIntercepted(t, config, func(*halyard.Rank) interceptor {
		return func(calls []driver.Call, _ *device.Stream, run func() error) error {
			inputs, err := device.UnsafeSlice[float32](calls[0].Send)
			for _, x := range inputs {
				if magnitude := max(x, -x); x != 0 && (magnitude < 1e-6 || magnitude > 1e6) {
					err = errors.New("an input has drifted")
				}
			}
			return errors.Join(run(), err)
		}
	})
	require.NoError(t, errors.Join(failures...))
}

func TestCallsOnAStream(t *testing.T) {
	for _, collective := range workload.Collectives {
		failures := onRanks(t, 3, func(rank *halyard.Rank) error {
			stream, err := rank.Device.NewStream()
			if err != nil {
				return err
			}
			r := &runner{Rank: rank, config: oneSize(collective, 100_000), verifier: workload.NewVerifier(rank.Device), stream: stream, owned: []io.Closer{stream}}
			r.config.Iterations = 5
			return errors.Join(r.run(t.Context(), Table(io.Discard)), r.close())
		})
		require.NoError(t, errors.Join(failures...), collective.String())
	}
}

func TestJobsOfOneAndOfMoreRanksThanContribute(t *testing.T) {
	for _, size := range []int{1, 11} {
		config := oneSize(collectiveNamed(t, "reduce_scatter"), 1024)
		config.Types, config.Ops = workload.Types, workload.Ops
		failures := onRanks(t, size, func(rank *halyard.Rank) error { return Run(t.Context(), rank, config, Table(io.Discard)) })
		require.NoError(t, errors.Join(failures...), "%d ranks", size)
	}
}

func TestTheTimedLoopAllocatesNothing(t *testing.T) {
	for _, collective := range workload.Collectives {
		failures := onRanks(t, 1, func(rank *halyard.Rank) error {
			r := &runner{Rank: rank, config: oneSize(collective, 4096)}
			err := r.allocate(t.Context(), make([]Member, 1))
			for _, inPlace := range []bool{false, true} {
				c := workload.NewCall(workload.Trial{Collective: collective, Type: ccl.Float32, Count: 1024, InPlace: inPlace}, rank.Comm, nil, r.input, r.output)
				allocations := testing.AllocsPerRun(20, func() { err = errors.Join(err, c.Repeat(t.Context(), 10)) })
				assert.Zero(t, allocations, "%s, in place: %t", collective, inPlace)
			}
			return errors.Join(err, r.close())
		})
		require.NoError(t, failures[0])
	}
}

func TestBuffersBeyondMemoryAreRefusedOnEveryRank(t *testing.T) {
	config := oneSize(collectiveNamed(t, "all_reduce"), 1<<50)
	for _, err := range onRanks(t, 2, func(rank *halyard.Rank) error { return Run(t.Context(), rank, config, Table(io.Discard)) }) {
		require.ErrorIs(t, err, errs.ErrOutOfMemory)
		assert.ErrorContains(t, err, "4 buffers of")
	}
}

func TestFP8IsRefusedOrLeftOutWhereItCannotBeReduced(t *testing.T) {
	config := oneSize(collectiveNamed(t, "all_reduce"), 64)
	config.Types = []ccl.DataType{ccl.Float8E4M3}
	untouched := func(*halyard.Rank) interceptor {
		return func(_ []driver.Call, _ *device.Stream, run func() error) error { return run() }
	}
	_, failures := runIntercepted(t, config, untouched)
	for _, err := range failures {
		require.ErrorIs(t, err, errs.ErrNotSupported)
	}
	config.Types = workload.Types
	for name, rows := range map[string]int{"all_reduce": 0, "all_gather": 2} {
		config.Collective = collectiveNamed(t, name)
		output, failures := runIntercepted(t, config, untouched)
		require.NoError(t, errors.Join(failures...))
		assert.Equal(t, rows, strings.Count(output, " f8e"), output)
	}
}

func TestBlockingPutsABarrierAfterEachCall(t *testing.T) {
	runs := func(blocking Blocking) int {
		config := oneSize(collectiveNamed(t, "all_reduce"), 64)
		config.Iterations, config.Blocking = 5, blocking
		var count atomic.Int32
		_, failures := runIntercepted(t, config, func(*halyard.Rank) interceptor {
			return func(_ []driver.Call, _ *device.Stream, run func() error) error { count.Add(1); return run() }
		})
		require.NoError(t, errors.Join(failures...))
		return int(count.Load())
	}
	const barriers = 3 * 2 * 5 // ranks, placements and calls
	plain := runs(NoWait)
	assert.Equal(t, []int{plain, plain + barriers, plain + barriers}, []int{runs(Wait), runs(WaitAndBarrier), runs(UntimedBarrier)})
}
