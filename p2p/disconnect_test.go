package p2p_test

import (
	"cmp"
	"context"
	"runtime"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// Both ends dial, so there are often two links, and the idle one ends first.
func TestASendSucceedsThoughItsReceiverClosesAtOnce(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		for round := range 100 {
			r, size := newRig(t, s), []int{8, 40 * kib}[round%2]
			ctx, sender, closed := testContext(t), r.to.add(r.from), make(chan error, 1)
			go func() {
				closed <- cmp.Or(testutil.Failure(r.to.Recv(ctx, sender, p2p.Untagged(), device.SpanOf(make([]byte, size)))), r.to.Close())
			}()
			sent := r.peer.Send(ctx, p2p.Untagged(), r.from.alloc(size))
			require.NoError(t, <-closed)
			require.NoError(t, sent, "round %d", round)
			require.NoError(t, r.from.Close())
		}
	})
}

func TestCloseSendsTheReleasesThatWaitForTheWindow(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		to := newSide(t, s.options, goSlice)
		raw := dialRaw(t, to)
		for key := range uint64(wire.MaxRequests + 1) {
			require.NoError(t, raw.ask(wire.Frame{Kind: wire.Message, Ranges: []wire.Range{{Key: key + 1, Len: mib}}}))
		}
		for range wire.MaxRequests + 1 {
			message, ok := to.Claim(nil, p2p.Untagged())
			require.True(t, ok)
			require.NoError(t, message.Discard())
		}
		var answer wire.Frame
		for range wire.MaxRequests {
			answer = wire.Frame{Kind: wire.Reply, ID: raw.next().ID}
		}
		sender, closed := to.Peers()[0], make(chan error, 1)
		go func() { closed <- to.Close() }()
		<-sender.Gone()
		time.Sleep(5 * time.Millisecond) // for a link that would not wait to end
		testutil.Must(raw.Write(answer.Append(nil)))(t)
		last := raw.next()
		require.Equal(t, wire.Release, last.Kind)
		require.EqualValues(t, wire.MaxRequests+1, last.Word)
		require.NoError(t, <-closed)
	})
}

func TestUnreadEventsKeepLittleOfTheirPeers(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		const visitors = 50
		host, before := newSide(t, s.options, goSlice), heapInUse()
		for range visitors {
			visitor := testutil.Must(p2p.Open(s.options))(t)
			require.NoError(t, testutil.Must(visitor.AddPeer(host.Metadata()))(t).Notify(testContext(t), nil))
			require.NoError(t, visitor.Close())
		}
		eventually(t, "the links' buffers are freed", func() bool { return heapInUse()-before < visitors*48*kib })
	})
}

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func TestWaitValueEndsIfThePeerLeftBeforeItConnected(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		r := newRig(t, s)
		require.NoError(t, r.to.Close())
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		defer cancel()
		require.ErrorIs(t, r.peer.WaitValue(ctx, r.from.zeros(kib), 0, 1), errs.ErrPeerLost)
	})
}
