//go:build cgo && gpu

package hccl_test

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/ccl/hccl"
	"github.com/halyard/halyard/conformance"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cann"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/workload"
)

func TestEveryCollectiveInEveryKindOfMemory(t *testing.T) {
	for _, ranks := range []int{1, 3} {
		r := newRig(t, ranks)
		comms := r.comms()
		for _, kind := range []device.MemoryKind{device.DeviceMemory, device.PinnedMemory} {
			for rank := range ranks {
				r.spans[rank] = r.alloc(rank, kind, 2*room)
			}
			for _, collective := range workload.Collectives {
				for _, inPlace := range []bool{false, true} {
					r.require(comms, workload.Trial{Collective: collective, Type: ccl.Int32, Root: ranks - 1, Count: 33, InPlace: inPlace})
				}
			}
		}
	}
}

func TestTheCPUMakesOnlyTheReductionsThatHCCLLacks(t *testing.T) {
	r := newRig(t, 3)
	comms := r.comms()
	var own []string
	for _, dataType := range sum.Collective.TypesOn(comms[0], workload.Types) {
		for _, op := range workload.Ops {
			r.Trace()
			r.require(comms, trial("all_reduce", dataType, op, 31))
			if slices.Contains(r.Calls(), "HcclAllReduce") {
				own = append(own, dataType.String()+" "+op.String())
			}
		}
	}
	assert.Len(t, own, 4*4+3+2)
	assert.Subset(t, own, []string{"float32 sum", "bfloat16 sum", "int64 prod", "int8 max"})
	for _, average := range workload.Averages(sum.Collective.TypesOn(comms[0], workload.Types), 31, 2) {
		r.require(comms, average)
	}
}

func TestAReductionOnTheCPUSpansPieces(t *testing.T) {
	const count = 100_003 // three blocks of these are a piece and a half
	r := newRig(t, 3)
	comms := r.comms()
	for rank := range r.spans {
		r.spans[rank] = r.alloc(rank, device.DeviceMemory, 2*3*8*count)
	}
	for _, inPlace := range []bool{false, true} {
		long := trial("reduce_scatter", ccl.Float64, ccl.Avg, count)
		long.InPlace = inPlace
		r.require(comms, long)
	}
}

func TestScratchMemoryNeedsNoOpenDevice(t *testing.T) {
	r := newRig(t, 2)
	comms, pinned := r.comms(), []device.Span{r.alloc(0, device.PinnedMemory, 8), r.alloc(1, device.PinnedMemory, 8)}
	testutil.All(t, len(comms), func(rank int) error {
		return errors.Join(r.devices[rank].Close(), comms[rank].AllReduce(t.Context(), pinned[rank], pinned[rank], ccl.Int32, ccl.Max, nil))
	})
}

func TestGroupsWithSeveralMessagesForOnePeer(t *testing.T) {
	const ranks = 3
	// A message is a direction, a neighbour and a number, which sets its length. Each string is a rank's group.
	for name, groups := range map[string][]string{
		"a ring, pair by pair":   slices.Repeat([]string{"s+1 r-1 s+2 r-2"}, ranks),
		"a ring, sends first":    slices.Repeat([]string{"s+1 s+2 r-1 r-2"}, ranks),
		"a ring, receives first": slices.Repeat([]string{"r-2 r-1 s+2 s+1"}, ranks),
		"a pipeline":             {"s+1 s+2", "s+1 s+2 r-1 r-2", "r-1 r-2"},
		"1F1B":                   {"s+1 s+2 r+3", "s-3 r-1 r-2 s+1 s+2 r+3", "s-3 r-1 r-2"},
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t, ranks)
			comms := r.comms()
			testutil.All(t, ranks, func(rank int) error {
				want, got := map[int][]byte{}, map[int][]byte{}
				err := comms[rank].Group(t.Context(), nil, func(g *ccl.Group) {
					for i, m := range strings.Fields(groups[rank]) {
						peer, number := (rank+map[byte]int{'+': 1, '-': ranks - 1}[m[1]])%ranks, int(m[2]-'0')
						from := func(sender int) []byte { return slices.Repeat([]byte{byte(16*sender + number)}, 100*number) }
						if m[0] == 's' {
							g.Send(device.SpanOf(from(rank)), ccl.Uint8, peer)
						} else {
							want[i], got[i] = from(peer), make([]byte, 100*number)
							g.Recv(device.SpanOf(got[i]), ccl.Uint8, peer)
						}
					}
				})
				assert.Equal(t, want, got)
				return err
			})
		})
	}
}

func TestTheDefaultStream(t *testing.T) {
	r := newRig(t, 2)
	comms := r.comms()
	testutil.All(t, len(comms), func(rank int) error {
		stream, err := r.devices[rank].WrapStream(0)
		if err != nil {
			return err
		}
		return verify(t.Context(), comms[rank], keep(t, stream), r.spans[rank], sum)
	})
}

func TestACallOnAStreamAllocatesNothing(t *testing.T) {
	r := newRig(t, 1)
	c, stream, ctx := r.comms()[0], keep(t, testutil.Must(r.devices[0].NewStream())(t)), t.Context()
	call := func() {
		if err := c.AllReduce(ctx, r.spans[0], r.spans[0], ccl.Float32, ccl.Sum, stream); err != nil {
			t.Error(err)
		}
	}
	for range 1100 { // until then the ring of events grows
		call()
	}
	require.NoError(t, stream.Wait(ctx))
	assert.Zero(t, testing.AllocsPerRun(200, call))
	require.NoError(t, stream.Wait(ctx))
}

func TestWhatIsOffIsRefusedAndLeavesTheCommunicatorUsable(t *testing.T) {
	r := newRig(t, 2)
	comms := r.comms()
	for _, err := range r.run(comms, trial("all_reduce", ccl.Float8E4M3, ccl.Sum, 1)) {
		testutil.Refused(t, err, errs.ErrNotSupported, "does not reduce them")
	}
	r.require(comms, sum)
}

func TestOptionalAndRequiredSymbols(t *testing.T) {
	t.Run("optional", func(t *testing.T) {
		if testutil.Apart(t, "HALYARD_SIM_HIDE=HcclGetCommAsyncError,aclsysGetVersionStr,aclrtCtxGetCurrentDefaultStream") {
			r := newRig(t, 1)
			comms := r.comms()
			r.require(comms, sum)
			stream := keep(t, testutil.Must(r.devices[0].WrapStream(0))(t))
			testutil.Refused(t, comms[0].Barrier(t.Context(), stream), errs.ErrNotSupported, "aclrtCtxGetCurrentDefaultStream")
		}
	})
	t.Run("required", func(t *testing.T) {
		if testutil.Apart(t, "HALYARD_SIM_HIDE=HcclBatchSendRecv") {
			testutil.Refused(t, testutil.Failure(hccl.Driver().Probe()), errs.ErrNotSupported, "has no HcclBatchSendRecv")
		}
	})
}

func TestTheTimeoutFollowsHCCLsVariables(t *testing.T) {
	for settings, seconds := range map[[2]string]float64{
		{"", ""}: 1836, {"600", ""}: 600, {"0", ""}: 0, {"soon", ""}: 1836, {"", "AIV"}: 1091, {"0", "AIV"}: 1091, {"0.5", "AIV"}: 0.5,
	} {
		t.Setenv("HCCL_EXEC_TIMEOUT", settings[0])
		t.Setenv("HCCL_OP_EXPANSION_MODE", settings[1])
		assert.Equal(t, time.Duration(seconds*float64(time.Second)), testutil.Must(hccl.Driver().Probe())(t).Timeout, settings)
	}
}

func TestConformance(t *testing.T) {
	testutil.Long(t)
	report, err := conformance.Run(t.Context(), cann.Driver(), conformance.Options{Pattern: "^ccl/"})
	require.NoError(t, err)
	var skipped []string
	for _, c := range report.Cases {
		assert.NotEqual(t, conformance.Fail, c.Status, "%s: %s", c.Name, c.Reason)
		if c.Status == conformance.Skip {
			skipped = append(skipped, strings.TrimPrefix(c.Name, "ccl/"))
		}
	}
	assert.Equal(t, []string{"fp8", "pre-multiply", "mem-alloc", "register", "window", "graph", "cancel-first-call"}, skipped)
}
