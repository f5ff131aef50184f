package host

import (
	"bytes"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	devicehost "github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/testutil"
)

func TestEachRouteTakesItsRoundsAndTheDirectOneCopiesNothing(t *testing.T) {
	const size = 4 * stageSize
	groups, dev := testutil.Groups(t, 2), testutil.Open(t, devicehost.Driver(), 0)
	testutil.All(t, 2, func(rank int) error {
		c := testutil.Made(Driver().NewComm(t.Context(), driver.Config{Group: groups[rank], Device: dev}))(t).(*comm)
		window := testutil.Made(c.MemAlloc(size))(t).Span()
		testutil.Made(c.WindowRegister(t.Context(), window, driver.WindowOptions{}))(t)
		slice := device.SpanOf(make([]byte, size))
		for _, route := range []struct {
			span              device.Span
			rounds            uint64
			stages, contended bool
		}{
			{span: window.Slice(0, 8), rounds: 1}, {span: slice.Slice(0, maxInSlot), rounds: 1},
			{span: window.Slice(64, 4096), rounds: 2}, {span: window, rounds: 2},
			{span: window, rounds: 2, contended: true},
			{span: window.Slice(64, 4096), rounds: 1, contended: true, stages: true}, {span: slice.Slice(0, 4096), rounds: 1, stages: true},
			{span: slice, rounds: 1 + size/stageSize + 1, stages: true},
		} {
			assert.NoError(t, c.syncRound(t.Context())) // the other has looked at the stages
			before := c.round
			c.contended = route.contended
			assert.NoError(t, dev.Fill(route.span, 1))
			call := driver.Call{Kind: driver.AllReduce, Type: driver.Uint8, Count: route.span.Len(), Send: route.span, Recv: route.span}
			assert.NoError(t, c.Run(t.Context(), []driver.Call{call}, nil))
			assert.Equal(t, route.rounds, c.round-before)
			assert.Equal(t, route.stages, c.area(0).stages != [2][stageSize]byte{})
		}
		return nil
	})
}

func TestAllRanksAgreeWhetherAnyIsContended(t *testing.T) {
	const ranks = 3
	groups, dev := testutil.Groups(t, ranks), testutil.Open(t, devicehost.Driver(), 0)
	testutil.All(t, ranks, func(rank int) error {
		c := testutil.Made(Driver().NewComm(t.Context(), driver.Config{Group: groups[rank], Device: dev}))(t).(*comm)
		call := &driver.Call{Kind: driver.Barrier}
		for _, sufferer := range []int{1, -1, 0} {
			mine := c.offer(call)
			mine.flags &^= contended
			if rank == sufferer {
				mine.flags |= contended
			}
			assert.NoError(t, c.follow(t.Context(), call, testutil.Must(c.meet(t.Context(), mine))(t)))
			assert.Equal(t, sufferer >= 0, c.contended, "rank %d", rank)
		}
		return nil
	})
}

func TestTheLayoutIsBoundedAndAligned(t *testing.T) {
	require.EqualValues(t, cacheLine/2, unsafe.Offsetof(slot{}.inline), "half of the flag's line carries data")
	require.Zero(t, unsafe.Sizeof(slot{})%cacheLinePair)
	require.Zero(t, unsafe.Offsetof(area{}.stages)%cacheLinePair)
	require.Zero(t, unsafe.Sizeof(area{})%cacheLinePair)
	require.LessOrEqual(t, int(unsafe.Sizeof(places{})), maxInSlot)
	for ranks := 1; ranks <= maxRanks; ranks++ {
		l := newLayout(ranks)
		require.Less(t, l.size(), 4<<20)
		require.Positive(t, l.piece)
		require.Zero(t, l.ringSize/4%envelopeSize)
	}
}

// The ranks' buffers are aligned differently, which streamed stores must allow for.
func TestReductionsAgreeWhicheverWayTheTunerChooses(t *testing.T) {
	const ranks, root, block = 3, 1, largeFrom/3 + 70
	const size = ranks * block
	groups, dev := testutil.Groups(t, ranks), testutil.Open(t, devicehost.Driver(), 0)
	input := func(rank, at int) byte { return byte(at%251*(rank+1) + rank) }
	sum := make([]byte, size)
	for at := range sum {
		sum[at] = input(0, at) + input(1, at) + input(2, at)
	}
	testutil.All(t, ranks, func(rank int) error {
		c := testutil.Made(Driver().NewComm(t.Context(), driver.Config{Group: groups[rank], Device: dev}))(t).(*comm)
		window := testutil.Made(c.MemAlloc(3 * size))(t).Span()
		testutil.Made(c.WindowRegister(t.Context(), window, driver.WindowOptions{}))(t)
		check := func(memory device.Span, chooser *tuner, kind driver.Kind, w way, inPlace bool) {
			call := driver.Call{Kind: kind, Type: driver.Uint8, Count: size, Send: memory.Slice(rank*5, size)}
			first, length := 0, size
			switch kind {
			case driver.ReduceScatter:
				call.Count, first, length = block, rank*block, block
			case driver.Reduce:
				call.Peer = root
			default:
			}
			all := unsafe.Slice((*byte)(memory.UnsafePointer()), memory.Len())
			clear(all)
			for at := range size {
				all[rank*5+at] = input(rank, at)
			}
			output, want := size+64+rank*9, bytes.Clone(all)
			if inPlace {
				output = rank*5 + first
			}
			if kind != driver.Reduce || rank == root {
				call.Recv = memory.Slice(output, length)
				copy(want[output:], sum[first:first+length])
			}
			*chooser = tuner{kept: w}
			assert.NoError(t, c.Run(t.Context(), []driver.Call{call}, nil))
			assert.True(t, bytes.Equal(want, all), "%v on rank %d: way %d, in place %v", kind, rank, w, inPlace)
			assert.Equal(t, rank == 0, chooser.costs[w] > 0, "rank 0 times the call, in the tuner of its route")
		}
		for route, memory := range []device.Span{device.SpanOf(make([]byte, 3*size)), window} {
			for _, kind := range []driver.Kind{driver.AllReduce, driver.Reduce, driver.ReduceScatter} {
				for variant := range 4 {
					check(memory, &c.tuners[route][kind][sizeClass(size)], kind, way(variant&1), variant&2 != 0)
				}
			}
		}
		return nil
	})
}

// In a gather it is the others that store, and their buffers are smaller than the root's.
func TestEveryRankFollowsTheTunerWhateverItsOwnSize(t *testing.T) {
	const ranks = 2
	groups, dev := testutil.Groups(t, ranks), testutil.Open(t, devicehost.Driver(), 0)
	testutil.All(t, ranks, func(rank int) error {
		c := testutil.Made(Driver().NewComm(t.Context(), driver.Config{Group: groups[rank], Device: dev}))(t).(*comm)
		call := &driver.Call{Kind: driver.Gather, Type: driver.Uint8, Count: largeFrom / ranks, Send: device.SpanOf(make([]byte, largeFrom/ranks))}
		if rank == 0 {
			call.Recv = device.SpanOf(make([]byte, largeFrom))
		}
		for w := range split {
			c.keepTo(w)
			assert.NoError(t, c.runCollective(t.Context(), call))
			assert.Equal(t, w, c.way, "rank %d", rank)
		}
		return nil
	})
}

func TestABroadcastIsTunedWhoeverIsItsRoot(t *testing.T) {
	const count = streamedStage
	onRanks(t, 2, func(c *comm) {
		for root := range 2 {
			call := &driver.Call{Kind: driver.Broadcast, Type: driver.Float32, Count: count, Peer: root, Recv: device.SpanOf(make([]float32, count))}
			if c.rank == root {
				call.Send = call.Recv
			}
			c.keepTo(cached)
			assert.NoError(t, c.runCollective(t.Context(), call))
			assert.Equal(t, cached, c.way, "root %d", root)
		}
	})
}

func TestALateRankWakesOneThatSleeps(t *testing.T) {
	groups, dev := testutil.Groups(t, 2), testutil.Open(t, devicehost.Driver(), 0)
	var comms [2]driver.Comm
	testutil.All(t, 2, func(rank int) error {
		comms[rank] = testutil.Made(Driver().NewComm(t.Context(), driver.Config{Group: groups[rank], Device: dev}))(t)
		return nil
	})
	run := func(rank int, call driver.Call) func() error {
		return func() error { return comms[rank].Run(t.Context(), []driver.Call{call}, nil) }
	}
	testutil.Wakes(t, run(0, driver.Call{Kind: driver.Barrier}), run(1, driver.Call{Kind: driver.Barrier}))
	testutil.Wakes(t, run(0, driver.Call{Kind: driver.Recv, Type: driver.Uint8, Peer: 1}), run(1, driver.Call{Kind: driver.Send, Type: driver.Uint8}))
}
