//go:build cgo && gpu

package hybrid_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/hybrid"
	_ "github.com/halyard/halyard/ccl/mccl"
	_ "github.com/halyard/halyard/ccl/nccl"
	"github.com/halyard/halyard/device"
	_ "github.com/halyard/halyard/device/cuda"
	_ "github.com/halyard/halyard/device/maca"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/internal/verify/workload"
)

// onGPUs is eachLayout with 8 queues and with 1.
func onGPUs(t *testing.T, test func(t *testing.T, b *bench), layouts ...string) {
	require.NoError(t, sim.Install())
	sim.ForQueues(t, func(t *testing.T) { eachLayout(t, test, layouts...) })
}

// onOneQueue is eachLayout where a stream that waits holds up all others of its device.
func onOneQueue(t *testing.T, test func(t *testing.T, b *bench), layouts ...string) {
	require.NoError(t, sim.Install())
	if sim.WithQueues(t, 1) {
		eachLayout(t, test, layouts...)
	}
}

func (r *benchRank) isGPU() bool { return !r.Device().Info().HostAccessible }

// stall holds up the first stream until release, which calls no driver.
func (r *benchRank) stall() error { return r.streams[0].WaitValue(r.word, r.counter().Load()+1) }

func (r *benchRank) release() { r.counter().Add(1) }

func TestAStreamAllToAllAmongEightGPUs(t *testing.T) {
	onGPUs(t, func(t *testing.T, b *bench) {
		require.NoError(t, b.try(patient(t), oneStream, b.trial("alltoall", 8*mib)))
	}, "CCCCCCCC tcp")
}

// The CPU rank calls only when every GPU is held by its free, which then waits for the call.
func TestAnUnrelatedBufferIsClosedBehindACall(t *testing.T) {
	onGPUs(t, func(t *testing.T, b *bench) {
		ctx, trial := patient(t), b.trial("all_reduce", 2*hybrid.ChunkBytes(b.comms[0])+12)
		require.NoError(t, b.try(ctx, oneStream, trial), "the island connects")
		cuda, maca := testutil.Must(sim.Control("cuda"))(t), testutil.Must(sim.Control("maca"))(t)
		unrelated := map[*benchRank]*device.Buffer{}
		for _, r := range b.ranks {
			unrelated[r] = testutil.Made(r.Device().Alloc(device.DeviceMemory, mib))(t)
		}
		require.NoError(t, b.each(func(r *benchRank) error {
			calls, err := r.load(oneStream, trial)
			if !r.isGPU() {
				err = errors.Join(err, wait.For(ctx, func() bool { return len(cuda.Holders())+len(maca.Holders()) == len(b.ranks)-1 }))
			}
			return errors.Join(err, issue(ctx, calls), unrelated[r].Close(), r.verify(ctx, calls))
		}))
	}, "CCMMa", "CMa tcp")
}

// The island's library connects on first use, and waits for the whole device to do so.
func TestTheFirstCallOfTwoGPUsAndACPU(t *testing.T) {
	require.NoError(t, sim.Install())
	sim.ForQueues(t, func(t *testing.T) {
		for _, collective := range workload.Collectives {
			t.Run(collective.String(), func(t *testing.T) {
				if !collective.Reduces() && collective.String() != "alltoall" {
					testutil.Long(t)
				}
				b := newBench(t, "CCa")
				require.NoError(t, b.try(patient(t), oneStream, b.trial(collective.String(), 2*hybrid.ChunkBytes(b.comms[0])+36)))
			})
		}
	})
}

func TestRandomCollectivesOnGPUs(t *testing.T) {
	check := func(t *testing.T, b *bench) { b.checkRandomCalls(t) }
	t.Run("one queue", func(t *testing.T) { onOneQueue(t, check, "CMCa", "+CMaCCMa", "+CaCCC", "+CMaC tcp") })
	eachLayout(t, check, "+CCMM", "+MCaMMC", "+CMa tcp")
}

func TestLongCollectivesOnGPUs(t *testing.T) {
	testutil.Long(t)
	onOneQueue(t, func(t *testing.T, b *bench) {
		for _, trial := range b.trialOfEach(5*hybrid.ChunkBytes(b.comms[0]) + 100) {
			inPlace := trial
			inPlace.InPlace, inPlace.Root = true, 0
			require.NoError(t, b.try(patient(t), twoStreams, trial, inPlace))
		}
	}, "CMaCMaC", "CMa tcp")
}

func TestAFirstCallDoesNotWaitForAnotherIsland(t *testing.T) {
	for _, name := range []string{"all_reduce", "all_gather", "broadcast", "alltoall"} {
		t.Run(name, func(t *testing.T) {
			b, ctx := newBench(t, "CCa"), patient(t)
			trial, calls := b.trial(name, 3*hybrid.ChunkBytes(b.comms[0])), make([][]*workload.Call, 3)
			begin := func(rank int) (err error) {
				calls[rank], err = b.ranks[rank].load(oneStream, trial)
				return errors.Join(err, issue(ctx, calls[rank]))
			}
			testutil.All(t, 2, begin)
			require.NoError(t, begin(2))
			require.NoError(t, b.each(func(r *benchRank) error { return r.verify(ctx, calls[r.Rank()]) }))
		})
	}
}

// The abort is what comes late here: only the island's own data tells its other rank.
func TestNoRankOfAWideIslandTakesAFailedSliceForAResult(t *testing.T) {
	b, ctx := newBench(t, "CCa auto"), patient(t)
	hybrid.MarkStepFailed(b.comms[0])
	results := testutil.Each(3, func(rank int) error {
		r := b.ranks[rank]
		data := r.input.Slice(0, 8)
		return cmp.Or(r.AllReduce(ctx, data, data, ccl.Int32, ccl.Sum, r.streams[0]), r.streams[0].Wait(ctx))
	})
	assert.ErrorIs(t, results[1], errs.ErrAborted)
}

// One goroutine makes the calls of all ranks, one rank after another.
func TestACallReturnsWhileItsStreamIsStalledAndItsPeersHaveNotCalled(t *testing.T) {
	onOneQueue(t, func(t *testing.T, b *bench) {
		ctx, trials := patient(t), b.trialOfEach(hybrid.StageBytes(b.comms[0])+100)
		require.NoError(t, b.try(ctx, oneStream, trials...), "the island connects")
		calls := map[*benchRank][]*workload.Call{}
		for _, r := range b.ranks {
			calls[r] = testutil.Must(r.load(oneStream, trials...))(t)
			assert.NoError(t, errors.Join(r.stall(), issue(ctx, calls[r])))
			assert.False(t, r.streams[0].IsIdle())
		}
		require.NoError(t, b.each(func(r *benchRank) error {
			r.release()
			return r.verify(ctx, calls[r])
		}))
	}, "CCMa", "+CM tcp")
}

func TestAGPUsGroupServesAPeerThatReceivesAndThenSends(t *testing.T) {
	onOneQueue(t, checkPingPong, "CM", "Ca tcp")
}

func TestAGPUsGroupHasMessagesInsideAndOutsideItsIsland(t *testing.T) {
	onOneQueue(t, func(t *testing.T, b *bench) {
		checkAllPairs(t, b)
		checkRelay(t, b)
	}, "CMCa")
}

// Rank 1's message is as long as the piece that it owes the island's only rail.
func TestAnAllGatherTakesNoSendOfAGPUForItsOwnData(t *testing.T) {
	require.NoError(t, sim.Install())
	b, ctx := newBench(t, "CCa"), patient(t)
	results := testutil.Each(len(b.ranks), func(rank int) error {
		r := b.ranks[rank]
		if rank == 1 {
			_ = r.Send(ctx, r.input.Slice(0, 4), ccl.Int32, 0, nil) // the all-gather has its error
		}
		return r.AllGather(ctx, r.input.Slice(0, 4), r.output.Slice(0, 12), ccl.Int32, nil)
	})
	for rank, err := range results {
		assert.ErrorContains(t, err, "is in a deadlock", "rank %d", rank)
	}
}

func TestNoIslandCallMixesRegisteredAndUnregisteredBuffers(t *testing.T) {
	for name, register := range map[string]func(t *testing.T, r *benchRank, span device.Span) (io.Closer, error){
		"registered": func(_ *testing.T, r *benchRank, span device.Span) (io.Closer, error) { return r.Register(span) },
		"windows": func(t *testing.T, r *benchRank, span device.Span) (io.Closer, error) {
			return r.WindowRegister(t.Context(), span, ccl.WindowOptions{})
		},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBench(t, "CMaCMa")
			cuda, maca := testutil.Must(sim.Control("cuda"))(t), testutil.Must(sim.Control("maca"))(t)
			before := cuda.MixedCalls() + maca.MixedCalls()
			require.NoError(t, b.each(func(r *benchRank) error {
				for _, span := range []device.Span{r.input, r.output} {
					registration, err := register(t, r, span)
					if err != nil {
						return err
					}
					testutil.Closing(t, registration)
				}
				return nil
			}))
			require.NoError(t, b.try(patient(t), oneStream, b.trialOfEach(96*kib)...))
			require.NoError(t, b.try(patient(t), blocking, b.trialOfEach(100)...))
			assert.Equal(t, before, cuda.MixedCalls()+maca.MixedCalls())
		})
	}
}

func TestGPUsWithoutStreamValues(t *testing.T) {
	require.NoError(t, sim.Install())
	if !testutil.Apart(t, "HALYARD_SIM_OFF=stream_values", sim.OneQueue) {
		return
	}
	eachLayout(t, func(t *testing.T, b *bench) {
		require.False(t, b.comms[0].Device().Supports(device.CapStreamValues).Supported)
		require.NoError(t, b.try(patient(t), blocking, b.trialOfEach(100)...))
		require.NoError(t, b.try(patient(t), twoStreams, b.trialOfEach(hybrid.StageBytes(b.comms[0])+100)...))
		checkPingPong(t, b)
		checkRelay(t, b)
	}, "CMCa")
}

// Element i has a NaN on rank i. The last has none.
func TestMinimumAndMaximumGiveNaNWhereverItLies(t *testing.T) {
	eachLayout(t, func(t *testing.T, b *bench) {
		size := len(b.ranks)
		for _, f := range floats {
			for op, extreme := range map[ccl.Op]float64{ccl.Min: 1, ccl.Max: float64(size)} {
				columns, want := make([][]float64, size+1), make([]float64, size+1)
				for i := range columns {
					want[i] = math.NaN()
					for rank := range size {
						columns[i] = append(columns[i], map[bool]float64{false: float64(rank + 1), true: math.NaN()}[rank == i])
					}
				}
				want[size] = extreme
				for _, name := range reductions {
					for _, repeats := range []int{1, 3001} {
						c := reduction{name: name, float: f, op: op, root: 1, columns: columns, repeats: repeats}
						for _, got := range c.run(t, b.comms) {
							assert.Equal(t, fmt.Sprint(want), fmt.Sprint(got), "%v", c)
						}
					}
				}
			}
		}
	}, "CMaCMa", "+CCCM")
}

func TestAnAverageOfLargeHalvesOnGPUs(t *testing.T) {
	for _, layout := range []string{"CCMM", "CCCM", "CMCa"} {
		t.Run(layout, func(t *testing.T) {
			c := reduction{name: "all_reduce", float: half, op: ccl.Avg, columns: [][]float64{{40000, 40000, 40000, 40000}}, repeats: 1}
			assert.Equal(t, [][]float64{{40000}}, c.run(t, newComms(t, layout)))
		})
	}
}

func TestCallsOnGPUsAllocateNothing(t *testing.T) {
	testutil.Long(t) // the race detector empties the pool that batches of copies use
	eachLayout(t, checkAllocations, "CMCa", "CM tcp")
}

func TestAWorkerThatWaitsLongForItsStreamAllocatesNothing(t *testing.T) {
	b, ctx := newBench(t, "CM tcp"), patient(t)
	var err error
	assert.Zero(t, testing.AllocsPerRun(50, func() {
		for _, r := range b.ranks {
			err = cmp.Or(err, r.stall(), r.Barrier(ctx, r.streams[0]))
		}
		time.Sleep(3 * time.Millisecond) // beyond its spinning
		for _, r := range b.ranks {
			r.release()
		}
		err = cmp.Or(err, b.ranks[0].wait(ctx), b.ranks[1].wait(ctx))
	}))
	assert.NoError(t, err)
}

// A GPU's stage serves 8 peers at a time, or 16 if their parts are uneven. A CPU needs one only in place.
func TestAllToAllsOfSeveralRounds(t *testing.T) {
	testutil.Long(t)
	b := newBench(t, strings.Repeat("CMa", 6)+" tcp")
	for name, inPlace := range map[string]bool{"alltoall": true, "alltoallv": false} {
		trial := b.trial(name, 9*mib+1000)
		trial.InPlace = inPlace
		require.NoError(t, b.try(patient(t), oneStream, trial))
	}
}

func TestTheRoutesOfGPUs(t *testing.T) {
	comms := newComms(t, "CCMa")
	assert.Equal(t, "nccl: the rank is in this one's island", testutil.Must(comms[0].Route(t.Context(), 1))(t).String())
	for _, pair := range [][2]int{{0, 2}, {3, 1}} {
		route := testutil.Must(comms[pair[0]].Route(t.Context(), pair[1]))(t)
		assert.EqualValues(t, "shm", route.Transport)
		assert.Contains(t, route.Reason, "device memory goes through the host, since rank 0 has no RDMA")
	}
}

func TestOperatorsThatGPULibrariesLack(t *testing.T) { onOneQueue(t, checkOperators, "CCM", "MMa") }
