package p2p_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// The tests here are of what must not grow, or wait, without limit.

func TestOnlyEnvelopesTravelBeyondTheEagerCredit(t *testing.T) {
	const count, size = 1000, 32 * kib
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		r, data := newRig(t, s), device.SpanOf(make([]byte, size))
		sent := r.from.NewCounter()
		for i := range uint64(count) {
			testutil.Must(r.peer.PostSend(p2p.Tagged(i), data, p2p.SendOptions{Report: p2p.Report{Counter: sent}}))(t)
		}
		r.to.arrived(p2p.Tagged(count - 1))
		require.NoError(t, r.peer.Notify(testContext(t), nil))
		assert.Equal(t, uint64(2*mib/(size+256)), sent.Successes(), "messages whose bytes have travelled")
		for i := range uint64(count) {
			require.Equal(t, p2p.Tagged(i), r.to.arrived(p2p.Tagged(0).Ignoring(^uint64(0))).Tag)
			message, _ := r.to.Claim(nil, p2p.Tagged(i))
			require.NoError(t, message.Discard())
		}
		require.NoError(t, sent.Wait(testContext(t), count))
	})
}

func TestEverySendThatIsAcceptedCanBeReceivedFirst(t *testing.T) {
	testutil.Long(t)
	s := rings
	s.options.CloseTimeout = time.Minute // for failing them all under the race detector
	r, word := newRig(t, s), device.SpanOf(make([]byte, 8))
	var count uint64
	var err error
	for ; err == nil; count++ {
		_, err = r.peer.PostSend(p2p.Tagged(count), word, p2p.SendOptions{})
	}
	testutil.Refused(t, err, errs.ErrBusy, "earlier messages")
	require.Greater(t, count, uint64(200_000))
	for tag := count - 2; tag > count-5000; tag-- {
		testutil.Must(r.to.Recv(testContext(t), nil, p2p.Tagged(tag), r.to.alloc(8)))(t)
	}
	eventually(t, "a send is accepted again", func() bool { return testutil.Failure(r.peer.PostSend(p2p.Untagged(), word, p2p.SendOptions{})) == nil })
}

// The peer announces no window, acknowledges every message, and receives none.
func TestSendsThatALesserWindowStarvesAreRefused(t *testing.T) {
	here := newSide(t, p2p.Options{Transport: p2p.TCP, PeerTimeout: time.Second}, goSlice)
	raw, answering := dialRaw(t, here), make(chan struct{})
	peer := testutil.Must(here.Events().Wait(testContext(t)))(t).Peer
	go func() {
		defer close(answering)
		for decoder := new(wire.Decoder); ; {
			request, err := decoder.Next(raw)
			if err != nil {
				return
			}
			_, _ = raw.Write((&wire.Frame{Kind: wire.Reply, ID: request.ID}).Append(nil))
		}
	}()
	for range wire.LeastWindow / 256 {
		send(t, peer, p2p.Untagged(), device.Span{})
	}
	testutil.Refused(t, peer.Send(testContext(t), p2p.Untagged(), device.Span{}), errs.ErrBusy, "16384 earlier messages")
	require.ErrorIs(t, testutil.Failure(peer.PostSend(p2p.Untagged(), device.Span{}, p2p.SendOptions{})), errs.ErrBusy)
	require.NoError(t, peer.Notify(testContext(t), nil), "the peer is not lost")
	require.NoError(t, peer.Close())
	<-answering
}

func TestBlockingSendsAheadOfTheAwaitedOneWorkOrAreRefused(t *testing.T) {
	s := rings
	s.options.PeerTimeout = time.Second
	sendAll := func(r *rig, count uint64, size int) (err error) {
		data, ctx := r.from.alloc(size), testContext(t)
		for tag := uint64(0); tag < count && err == nil; tag++ {
			err = r.peer.Send(ctx, p2p.Tagged(tag), data)
		}
		return err
	}
	t.Run("tiny ones stay eager", func(t *testing.T) {
		r := newRig(t, s)
		last := r.to.expect(nil, p2p.Tagged(16_999), r.to.alloc(8))
		require.NoError(t, errors.Join(sendAll(r, 17_000, 8), last.Wait(testContext(t))))
	})
	t.Run("a deadlock is refused", func(t *testing.T) {
		r := newRig(t, s)
		r.to.expect(nil, p2p.Tagged(99), device.Span{})
		testutil.Refused(t, sendAll(r, 100, 32*kib), errs.ErrBusy, "no credit left")
	})
	t.Run("a late receiver is waited for", func(t *testing.T) {
		r, ctx := newRig(t, s), testContext(t)
		testutil.All(t, 2, func(i int) (err error) {
			if i == 0 {
				return sendAll(r, 100, 32*kib)
			}
			time.Sleep(2 * s.options.PeerTimeout)
			for tag := uint64(0); tag < 100 && err == nil; tag++ {
				_, err = r.to.Recv(ctx, nil, p2p.Tagged(tag), r.to.alloc(32*kib))
			}
			return err
		})
	})
}

func TestWhatLostPeersLeftUnreadIsBounded(t *testing.T) {
	const visitors, kept = 12, 7 // each leaves a little over 8 MiB
	here, away := newSide(t, overRings, goSlice), newSide(t, overRings, goSlice)
	var lost, dropped []*p2p.Peer
	note := make([]byte, mib)
	nextEvent := func() {
		event := here.nextLoss()
		if errors.Is(event.Err, p2p.ErrUnreadDropped) {
			require.ErrorContains(t, event.Err, event.Peer.String())
			dropped = append(dropped, event.Peer)
		} else {
			lost = append(lost, event.Peer)
		}
	}
	for visit := range visitors {
		peer := away.add(here)
		require.NoError(t, peer.Send(testContext(t), p2p.Untagged(), device.Span{}))
		for range 8 {
			require.NoError(t, peer.Notify(testContext(t), note))
		}
		require.NoError(t, peer.Close())
		for len(lost) <= visit {
			nextEvent()
		}
	}
	for len(dropped) < visitors-kept {
		nextEvent()
	}
	require.Equal(t, lost[:visitors-kept], dropped, "the oldest go")

	for _, peer := range dropped {
		err := testutil.Failure(here.Recv(testContext(t), peer, p2p.Untagged(), device.Span{}))
		require.ErrorIs(t, err, p2p.ErrUnreadDropped)
		require.ErrorIs(t, err, errs.ErrPeerLost)
	}
	for _, peer := range lost[visitors-kept:] {
		require.Same(t, peer, testutil.Must(here.Recv(testContext(t), nil, p2p.Untagged(), device.Span{}))(t).From)
		for range 8 {
			require.Same(t, peer, testutil.Must(here.Notifications().Wait(testContext(t)))(t).From)
		}
	}
	empty(t, here.Notifications())
	empty(t, here.Events())
}

func (s *side) named(name string) *p2p.Region {
	s.tb.Helper()
	return testutil.Must(s.Register(s.alloc(8), p2p.RegionOptions{Name: name, Access: p2p.ReadOnly}))(s.tb)
}

func TestWholeMetadataTakesAwayTheNamesOfClosedRegions(t *testing.T) {
	r := newRig(t, sockets)
	lasting := r.to.named("lasting")
	for i := range 10 {
		passing := r.to.named(fmt.Sprint(i))
		assert.Equal(t, map[string]p2p.Key{"lasting": lasting.Key(), fmt.Sprint(i): passing.Key()}, r.from.add(r.to).Keys())
		require.NoError(t, passing.Close())
	}
	earlier, later := r.to.Metadata(), r.to.named("later")
	testutil.Must(r.from.AddPeer(testutil.Must(r.to.MetadataFor(later))(t)))(t)
	testutil.Must(r.from.AddPeer(earlier))(t)
	assert.Equal(t, map[string]p2p.Key{"lasting": lasting.Key(), "later": later.Key()}, r.peer.Keys(), "metadata says nothing of regions after it")
}

func TestNamesFromPartialMetadataDoNotPileUp(t *testing.T) {
	each(t, []setup{sockets, mapped}, func(t *testing.T, s setup) {
		r := newRig(t, s)
		require.NoError(t, r.peer.Connect(testContext(t)))
		open := map[string]p2p.Key{}
		for i := range 1000 {
			region := r.to.named(fmt.Sprint(i))
			metadata := testutil.Must(r.to.MetadataFor(region))(t)
			if i%100 == 0 {
				open[fmt.Sprint(i)] = region.Key()
			} else {
				require.NoError(t, region.Close())
			}
			testutil.Must(r.from.AddPeer(metadata))(t)
		}
		eventually(t, "the closed ones are swept", func() bool { return len(r.peer.Keys()) <= 256 })
		assert.Subset(t, r.peer.Keys(), open)
	})
}

func TestADialThatFailsLeavesNoPeer(t *testing.T) {
	client, server := open(t, p2p.Options{}), open(t, p2p.Options{})
	chance := rand.New(rand.NewPCG(1, 2))
	began := time.Now()
	require.NoError(t, testutil.Must(client.Dial(testContext(t), server.Address(), server.Secret()))(t).Close())
	usual := time.Since(began)
	for range 100 {
		ctx, cancel := context.WithTimeout(t.Context(), time.Duration(chance.Int64N(int64(usual)))>>chance.IntN(3))
		peer, err := client.Dial(ctx, server.Address(), server.Secret())
		cancel()
		if err == nil {
			require.NoError(t, peer.Close())
		}
		require.Empty(t, client.Peers(), "after %v", err)
	}
	eventually(t, "the server has no peer either", func() bool { return len(server.Peers()) == 0 })
}

func TestAConnectionEndsOnceBothEndsHaveReleasedIt(t *testing.T) {
	each(t, []setup{sockets, mapped}, func(t *testing.T, s setup) {
		r := newRig(t, s)
		require.NoError(t, r.peer.Connect(testContext(t)))
		back := r.to.add(r.from)
		sending := send(t, r.peer, p2p.Untagged(), r.from.alloc(long))
		r.peer.Release()
		require.NoError(t, back.Notify(testContext(t), nil), "the peer's requests are served")
		back.Release()
		pending(t, sending)
		testutil.Must(r.to.Recv(testContext(t), nil, p2p.Untagged(), r.to.alloc(long)))(t)
		require.NoError(t, sending.Wait(testContext(t)), "pending work finishes")
		for _, peer := range []*p2p.Peer{r.peer, back} {
			eventually(t, "the peer is gone", func() bool { return peer.Err() != nil })
			assert.ErrorIs(t, peer.Err(), errs.ErrClosed)
		}
	})
}

func TestAPeerThatIsAddedAgainJustAfterItsReleaseWorks(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		r, chance := newRig(t, s), rand.New(rand.NewPCG(1, 2))
		for range 30 {
			peer := r.from.add(r.to)
			require.NoError(t, peer.Notify(testContext(t), nil))
			testutil.Must(r.to.Notifications().Wait(testContext(t)))(t).From.Release()
			peer.Release()
			time.Sleep(time.Duration(chance.IntN(300)>>chance.IntN(10)) * time.Microsecond)
		}
	})
}

// Both ends dial at once, and one may finish its work while its own dial is still under way.
func TestBothEndsAddAndReleaseEachOtherOverAndOver(t *testing.T) {
	for _, options := range []p2p.Options{overTCP, overRings} {
		engines, ctx := [2]*p2p.Engine{open(t, options), open(t, options)}, testContext(t)
		testutil.All(t, 2, func(i int) error {
			chance := rand.New(rand.NewPCG(1, uint64(i)))
			for range 300 {
				peer, err := engines[i].AddPeer(engines[1-i].Metadata())
				if err == nil {
					err = peer.Notify(ctx, nil)
				}
				if err != nil {
					return err
				}
				peer.Release()
				time.Sleep(time.Duration(chance.IntN(2000)>>chance.IntN(10)) * time.Microsecond)
			}
			return nil
		})
	}
}

func TestAPeerThatNeverConnectedGoesWithItsRelease(t *testing.T) {
	r := newRig(t, sockets)
	r.peer.Release()
	assert.Empty(t, r.from.Peers())
}
