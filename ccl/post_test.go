package ccl_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard"
	"github.com/halyard/halyard/ccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

func postSend(t *testing.T, c *ccl.Comm, data []int32, peer int, tag uint32) *ccl.Request {
	t.Helper()
	r, err := c.PostSend(device.SpanOf(data), peer, tag)
	require.NoError(t, err)
	return r
}

func postRecv(t *testing.T, c *ccl.Comm, data []int32, peer int, tag uint32) *ccl.Request {
	t.Helper()
	r, err := c.PostRecv(device.SpanOf(data), peer, tag)
	require.NoError(t, err)
	return r
}

func requireBlames(t *testing.T, err error, rank int, text string) {
	t.Helper()
	blame, ok := errors.AsType[*errs.RankError](err)
	require.True(t, ok, "names no rank: %v", err)
	assert.Equal(t, rank, blame.Rank, "%v", err)
	assert.ErrorContains(t, err, text)
}

// One goroutine posts everything, so nothing may block, and nobody waits until all is done.
func TestPostedMessagesMatchBySenderTagAndOrder(t *testing.T) {
	for _, transport := range []p2p.Transport{p2p.Auto, p2p.TCP} {
		t.Run(string(transport), func(t *testing.T) {
			const ranks = 3
			comms := testutil.Comms(t, slices.Repeat([]ccl.Options{{Transport: transport}}, ranks)...)
			random := rand.New(rand.NewPCG(1, 2))
			type message struct {
				from, to       int
				tag            uint32
				sent, received []int32
			}
			messages := make([]message, 200)
			var requests []*ccl.Request
			for i := range messages {
				count := []int{0, 1, 700, 100_000}[random.IntN(4)]
				m := message{random.IntN(ranks), random.IntN(ranks), 1<<32 - 1 - random.Uint32N(3), slices.Repeat([]int32{int32(i + 1)}, count), make([]int32, count)}
				messages[i], requests = m, append(requests, postSend(t, comms[m.from], m.sent, m.to, m.tag))
			}
			slices.SortStableFunc(messages, func(a, b message) int { return int(b.tag%4) - int(a.tag%4) })
			for _, m := range messages {
				requests = append(requests, postRecv(t, comms[m.to], m.received, m.from, m.tag))
			}
			requireUsable(t, comms)
			for _, r := range requests {
				require.Eventually(t, func() bool { done, _ := r.Done(); return done }, time.Minute, time.Millisecond, "%s", r)
				require.NoError(t, r.Wait(t.Context()))
			}
			for _, m := range messages {
				require.Equal(t, m.sent, m.received)
			}
		})
	}
}

func TestAReceiveFromAnyRankNamesItsSender(t *testing.T) {
	comms, got := newComms(t, 3), []int32{0}
	for _, sender := range []int{2, 1} {
		r := postRecv(t, comms[0], got, ccl.AnyRank, 7)
		assert.Equal(t, ccl.AnyRank, r.Peer())
		require.NoError(t, postSend(t, comms[sender], []int32{-1}, 0, 8).Wait(t.Context()))
		require.NoError(t, postSend(t, comms[sender], []int32{int32(sender)}, 0, 7).Wait(t.Context()))
		require.NoError(t, r.Wait(t.Context()))
		assert.Equal(t, []int{sender, sender}, []int{r.Peer(), int(got[0])})
	}
}

func TestABadPostIsRefused(t *testing.T) {
	comms := newComms(t, 2)
	_, toAny := comms[0].PostSend(device.Span{}, ccl.AnyRank, 0)
	_, fromNobody := comms[0].PostRecv(device.Span{}, 2, 0)
	_, outside := comms[0].PostSend(device.SpanOf([]byte{1}).Slice(1, 1), 1, 0)
	for _, err := range []error{toAny, fromNobody, outside} {
		assert.ErrorIs(t, err, errs.ErrInvalidArgument)
	}
	requireUsable(t, comms)
}

func TestAMessageOfAnotherLengthFailsAllRanks(t *testing.T) {
	for _, expected := range []int{1, 3} {
		t.Run(fmt.Sprint(expected), func(t *testing.T) {
			comms := newComms(t, 3)
			bystander := postRecv(t, comms[2], nil, 0, 0)
			postRecv(t, comms[0], make([]int32, expected), 1, 5)
			postSend(t, comms[1], make([]int32, 2), 0, 5)
			requireBlames(t, bystander.Wait(t.Context()), 1, fmt.Sprint("sends 8 bytes with tag 5 to rank 0, which expects ", 4*expected))
		})
	}
}

func TestAnAbortedRequestNamesTheEndOfTheChain(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	comms := newComms(t, 3)
	first, second := postRecv(t, comms[0], nil, 1, 0), postSend(t, comms[1], make([]int32, 1<<20), 2, 4)
	require.ErrorIs(t, second.Wait(ended), context.Canceled)
	require.NoError(t, comms[1].Err(), "a wait that ends leaves the request going")
	requireBlames(t, first.Abort(errors.New("too slow")), 2, "has not matched rank 1's send of 4194304 bytes with tag 4 to rank 2, and rank 0 gave up: too slow")
	requireBlames(t, second.Wait(t.Context()), 2, "too slow")
}

func TestAnAbortedRequestNamesADeadlock(t *testing.T) {
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	comms := newComms(t, 2)
	first, second := postRecv(t, comms[0], nil, 1, 0), postRecv(t, comms[1], nil, 0, 0)
	require.ErrorIs(t, second.Wait(ended), context.Canceled)
	requireBlames(t, first.Abort(nil), 1, "is in a deadlock")
}

func TestARankThatClosesFailsOnlyTheRequestsThatNeedIt(t *testing.T) {
	for _, hasWindow := range []bool{false, true} {
		t.Run(fmt.Sprint("window ", hasWindow), func(t *testing.T) {
			comms, got := newComms(t, 3), []int32{0}
			if hasWindow {
				newWindows(t, comms, 4096)
			}
			orphan, own, fromAny := postRecv(t, comms[0], nil, 2, 0), postRecv(t, comms[2], nil, 0, 0), postRecv(t, comms[0], nil, ccl.AnyRank, 9)
			postSend(t, comms[2], []int32{42}, 0, 1)
			require.NoError(t, comms[2].Close())

			assert.ErrorIs(t, own.Wait(t.Context()), errs.ErrClosed)
			for _, r := range []*ccl.Request{orphan, postSend(t, comms[1], nil, 2, 0)} {
				err := r.Wait(t.Context())
				requireBlames(t, err, 2, "")
				assert.ErrorIs(t, err, errs.ErrPeerLost)
			}
			require.NoError(t, postRecv(t, comms[0], got, 2, 1).Wait(t.Context()))
			assert.Equal(t, int32(42), got[0], "Close has waited for the send")
			done, _ := fromAny.Done()
			assert.False(t, done, "rank 1 may still send")
			require.NoError(t, comms[0].Err())
			require.NoError(t, comms[1].Close())
			assert.ErrorIs(t, fromAny.Wait(t.Context()), errs.ErrPeerLost)
		})
	}
}

// passInARing has each rank wait for only its neighbour.
func passInARing(ctx context.Context) error {
	rank, err := halyard.Init(ctx, halyard.Options{Silence: time.Second})
	if err != nil {
		return err
	}
	c := rank.Comm
	out, in := make([]int32, 100_000), make([]int32, 100_000)
	for round := 0; ; round++ {
		send, sendErr := c.PostSend(device.SpanOf(out), (c.Rank()+1)%c.Size(), 0)
		recv, recvErr := c.PostRecv(device.SpanOf(in), (c.Rank()+c.Size()-1)%c.Size(), 0)
		if err := errors.Join(sendErr, recvErr); err != nil {
			return err
		}
		if err := errors.Join(recv.Wait(ctx), send.Wait(ctx)); err != nil {
			return err
		}
		if round == 3 {
			fmt.Println("ready")
		}
	}
}

func TestALostRankEndsAllPostedMessages(t *testing.T) {
	for signal, want := range map[syscall.Signal]string{syscall.SIGKILL: "rank 1: died", syscall.SIGSTOP: "rank 1: "} {
		t.Run(signal.String(), func(t *testing.T) {
			ranks := testutil.StartJob(t, "ring", 4)
			for _, p := range ranks {
				require.Equal(t, "ready", p.Line())
			}
			ranks[1].Signal(signal)
			for _, rank := range []int{0, 2, 3} {
				assert.Contains(t, ranks[rank].Finish(1), want, "rank %d", rank)
			}
		})
	}
}
