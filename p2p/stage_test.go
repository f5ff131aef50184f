//go:build cgo && gpu

package p2p_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/p2p"
)

func pinnedCalls(simulator *sim.Simulator) []string {
	return slices.DeleteFunc(simulator.Calls(), func(call string) bool {
		return !strings.Contains(call, "cuMemHostAlloc") && !strings.Contains(call, "cuMemFreeHost")
	})
}

// The peers together need more stages than are pinned, in both directions.
func TestLanesNeitherAllocateNorFreePinnedMemory(t *testing.T) {
	const peers, size = 6, 256 * kib
	simulator := sim.WatchBackend(t, "cuda")
	hub := newSide(t, overTCP, cuda)
	simulator.Trace()
	source := hub.holding(random(1, size))
	require.Len(t, pinnedCalls(simulator), 1, "the first registration pins the stages")
	var transfers []*p2p.Transfer
	var results []*p2p.Region
	for range peers {
		other := newSide(t, overTCP, goSlice)
		peer, read, written := other.add(hub), other.zeros(size), hub.zeros(size)
		results = append(results, read, written)
		transfers = append(transfers,
			testutil.Must(peer.Prepare(p2p.Read, []p2p.Piece{whole(read, source.Key())}))(t),
			testutil.Must(peer.Prepare(p2p.Write, []p2p.Piece{whole(other.holding(random(1, size)), written.Key())}))(t))
	}
	testutil.All(t, len(transfers), func(i int) (err error) {
		for round := 0; round < 5 && err == nil; round++ {
			err = transfers[i].Post(p2p.PostOptions{})
			if err == nil {
				err = transfers[i].Wait(t.Context())
			}
		}
		return err
	})
	assert.Len(t, pinnedCalls(simulator), 1)
	for _, region := range results {
		holds(t, region.Span(), random(1, size))
	}
}

func TestWithoutPinnedMemoryStagesArePageable(t *testing.T) {
	const size = 5 * mib
	simulator := sim.WatchBackend(t, "cuda")
	defer simulator.Trace()
	r := newRig(t, setup{"", overTCP, goSlice, cuda, p2p.Sockets})
	span, back := r.to.alloc(size), r.from.zeros(size)
	simulator.FailOnce(2, "cuMemHostAlloc")
	target := r.to.register(span, p2p.ReadWrite)
	require.Len(t, simulator.Fired(), 1)
	require.NoError(t, r.peer.Write(t.Context(), whole(r.from.holding(random(1, size)), target.Key())))
	require.NoError(t, r.peer.Read(t.Context(), whole(back, target.Key())))
	holds(t, span, random(1, size))
	holds(t, back.Span(), random(1, size))
}

func TestAMessagePinsStagesWhenItIsPosted(t *testing.T) {
	simulator := sim.WatchBackend(t, "cuda")
	r := newRig(t, cudaOverTCP)
	from, into := r.from.span(random(1, mib)), r.to.alloc(mib)
	simulator.Trace()
	receiving := testutil.Must(r.to.PostRecv(nil, p2p.Tag{}, into, p2p.Report{}))(t)
	require.Len(t, pinnedCalls(simulator), 1)
	sending := testutil.Must(r.peer.PostSend(p2p.Tag{}, from, p2p.SendOptions{}))(t)
	require.Len(t, pinnedCalls(simulator), 2)
	require.NoError(t, receiving.Wait(t.Context()))
	require.NoError(t, sending.Wait(t.Context()))
	assert.Len(t, pinnedCalls(simulator), 2)
	holds(t, into, random(1, mib))
}
