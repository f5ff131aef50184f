//go:build cgo && ofi && integration && gpu

package hybrid_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl/hybrid"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/internal/verify/workload"
)

// onStandIn is [testutil.Apart] on p2p's stand-in for libfabric. Its variable makes ofi the way between islands, and leaves them whole.
func onStandIn(t *testing.T, env ...string) bool {
	require.NoError(t, sim.Install())
	if os.Getenv("STANDIN_PROVIDER") != "" {
		return true
	}
	library := t.TempDir() + "/standin.so"
	output, err := exec.CommandContext(t.Context(), "gcc", "-shared", "-fPIC", "-Wl,-Bsymbolic", "-o", library, "../../p2p/testdata/standin.c").CombinedOutput()
	require.NoError(t, err, "%s", output)
	return testutil.Apart(t, append([]string{"HALYARD_OFI_LIBRARY=" + library, "HALYARD_TRANSPORT=ofi", "HALYARD_NIC=", "STANDIN_PROVIDER=verbs"}, env...)...)
}

// written returns the bytes that the NIC writes during run, by where they go from and to.
func written(t *testing.T, run func()) map[string]int {
	path := t.TempDir() + "/writes"
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	t.Setenv("STANDIN_WRITES", path)
	run()
	bytes := map[string]int{}
	for line := range strings.Lines(string(testutil.Must(os.ReadFile(path))(t))) {
		var length int
		var from, to string
		testutil.Must(fmt.Sscan(line, &length, &from, &to))(t)
		bytes[from+" to "+to] += length
	}
	return bytes
}

func (b *bench) sent() (total int) {
	_, sent := b.totals()
	for _, bytes := range sent {
		total += bytes
	}
	return total
}

func noRank(int) bool { return false }

var unreduced = []string{"broadcast", "all_gather", "alltoall", "alltoallv", "gather", "scatter"}

func TestOFIMovesDataBetweenDeviceMemories(t *testing.T) {
	if !onStandIn(t) {
		return
	}
	eachLayout(t, func(t *testing.T, b *bench) {
		assert.Contains(t, requireRDMA(t, b), "the NIC reaches device memory")
		requireDirect := func(what string, run func()) {
			before := b.sent()
			bytes := written(t, run)
			moved := b.sent() - before
			require.Positive(t, moved, what)
			assert.GreaterOrEqual(t, bytes["device to device"], moved, "%s: %v", what, bytes)
			assert.Less(t, bytes["host to host"]+bytes["host to device"]+bytes["device to host"], kib, "%s: only headers, not %v", what, bytes)
		}
		stage := hybrid.StageBytes(b.comms[0])
		for _, name := range unreduced {
			trial := b.trial(name, stage+len(b.ranks)*96*kib)
			if strings.HasPrefix(name, "alltoall") || name == "gather" || name == "scatter" {
				trial = b.trial(name, len(b.ranks)*160*kib) // no piece is a short tail
			}
			requireDirect(name, func() { require.NoError(t, b.try(patient(t), oneStream, trial)) })
		}
		requireDirect("a long message", func() { b.exchange(t, oneStream, noRank, message{0, 1, 2*stage + 4*kib}) })
		requireDirect("a group", func() { b.exchange(t, oneStream, everyRank, message{0, 1, 70_001}, message{1, 0, 200_003}) })
	}, "CC ofi", "CMC ofi", "CMCM")
}

// The last piece has one byte, which the engine would have the driver copy.
func TestOFIMovesDataBetweenADeviceAndACPURank(t *testing.T) {
	if !onStandIn(t) {
		return
	}
	const size = 256*kib + 1
	b := newBench(t, "Ma ofi")
	for way, m := range map[string]message{"device to host": {0, 1, size}, "host to device": {1, 0, size}} {
		bytes := written(t, func() { b.exchange(t, oneStream, noRank, m) })
		assert.GreaterOrEqual(t, bytes[way], size, "%s: %v", way, bytes)
	}
}

// Each pair of ranks connects during these calls, behind closed gates.
func TestOFICallsNoDriverOnceCallsAreQueued(t *testing.T) {
	if !onStandIn(t, sim.OneQueue) {
		return
	}
	eachLayout(t, func(t *testing.T, b *bench) {
		ctx, calls := patient(t), map[*benchRank][]*workload.Call{}
		for _, r := range b.ranks {
			calls[r] = testutil.Must(r.load(oneStream, b.trialOfEach(hybrid.StageBytes(b.comms[0])+1000)...))(t)
			require.NoError(t, errors.Join(r.stall(), issue(ctx, calls[r]), r.streams[0].WriteValue(r.word, 2)))
		}
		cuda, maca := testutil.Must(sim.Control("cuda"))(t), testutil.Must(sim.Control("maca"))(t)
		cuda.Trace()
		maca.Trace()
		bytes := written(t, func() {
			require.NoError(t, b.each(func(r *benchRank) error {
				r.release()
				return wait.For(ctx, func() bool { return r.counter().Load() == 2 })
			}))
		})
		assert.Empty(t, slices.Concat(cuda.Calls(), maca.Calls()))
		assert.Positive(t, bytes["device to device"])
		require.NoError(t, b.each(func(r *benchRank) error { return r.verify(ctx, calls[r]) }))
	}, "CMaCC ofi")
}

// The two ends cut a message differently: a GPU by its stage, which leaves a tail on the host, and a CPU or a group that spills not at all.
func TestOFIMessagesWhoseEndsAreStagedDifferently(t *testing.T) {
	if !onStandIn(t) {
		return
	}
	eachLayout(t, func(t *testing.T, b *bench) {
		stage := hybrid.StageBytes(b.comms[0])
		for _, size := range []int{64*kib - 1, 64 * kib, 128*kib + 1, stage - 8, stage, stage + 1, stage + 4*kib - 1, stage + 4*kib, 2*stage + 128*kib + 7} {
			there, back := message{0, 1, size}, message{1, 0, size}
			b.exchange(t, oneStream, noRank, there, back)
			b.exchange(t, oneStream, everyRank, there, back)
			b.exchange(t, blocking, func(rank int) bool { return rank == 0 }, there, back)
			b.exchange(t, oneStream, func(rank int) bool { return rank == 1 }, there, message{0, 1, 5}, message{0, 1, 70_001})
		}
		checkAllPairs(t, b)
	}, "CM ofi", "Ma ofi", "CaC")
}

func TestOFICollectivesOfOddLengths(t *testing.T) {
	if !onStandIn(t, sim.OneQueue) {
		return
	}
	eachLayout(t, func(t *testing.T, b *bench) {
		require.Contains(t, requireRDMA(t, b), "the NIC reaches device memory")
		chunk := hybrid.ChunkBytes(b.comms[0])
		for _, name := range unreduced {
			for i, size := range []int{len(b.ranks) * (64*kib + 4), chunk + 100, 4*chunk + 20*kib + 12} {
				trial := b.trial(name, size)
				inPlace := trial
				inPlace.InPlace, inPlace.Root = true, i
				require.NoError(t, b.try(patient(t), mode(i), trial, inPlace))
			}
		}
		b.checkRandomCalls(t)
	}, "CaM ofi", "CMaCMaC")
}

func TestOFIFallsBackOnAllRanksIfOneNICRefusesDeviceMemory(t *testing.T) {
	for reason, env := range map[string]string{"does not know the memory of maca": "STANDIN_PROVIDER=cxi", "Operation not supported": "STANDIN_FAIL=dmabuf"} {
		t.Run(env, func(t *testing.T) {
			if !onStandIn(t, env, sim.OneQueue) {
				return
			}
			b := newBench(t, "CCaMC ofi")
			for rank, comm := range b.comms {
				route := testutil.Must(comm.Route(t.Context(), (rank+1)%len(b.comms)))(t)
				assert.Regexp(t, "device memory goes through the host, since rank .*"+reason, route.Reason)
			}
			bytes := written(t, func() { require.NoError(t, b.try(patient(t), oneStream, b.trialOfEach(mib)...)) })
			assert.Len(t, bytes, 1)
			assert.GreaterOrEqual(t, bytes["host to host"], b.sent())
		})
	}
}

func TestOFIDirectCallsAllocateNothing(t *testing.T) {
	if onStandIn(t) {
		checkAllocations(t, newBench(t, "CM ofi"))
	}
}

func TestOFIStreamCallsEndWithAFailure(t *testing.T) {
	if onStandIn(t, sim.OneQueue) {
		eachLayout(t, checkAbort, "CMa ofi", "CMCM")
		t.Run("death", func(t *testing.T) { checkDeath(t, "CMa ofi", 1) })
	}
}
