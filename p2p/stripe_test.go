package p2p_test

import (
	"cmp"
	"runtime"
	"slices"
	"testing"
	"testing/quick"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/p2p/internal/wire"
)

func withCores(t *testing.T, count int) {
	before := runtime.GOMAXPROCS(count)
	t.Cleanup(func() { runtime.GOMAXPROCS(before) })
}

func (r *rig) writeZeros(t *testing.T, size int) {
	require.NoError(t, r.peer.Write(testContext(t), whole(r.from.zeros(size), r.to.zeros(size).Key())))
}

func onStripes(t *testing.T, test func(t *testing.T, r *rig)) {
	withCores(t, 2)
	for _, s := range setups {
		if s.path != p2p.Sockets {
			continue
		}
		t.Run(s.name, func(t *testing.T) {
			testutil.NoLeaks(t)
			r := newRig(t, s)
			r.writeZeros(t, mib)
			eventually(t, "both ends have the extra link", func() bool { return p2p.HasStripes(r.peer) && len(p2p.BytesByLane(r.to.Engine)) == 4 })
			test(t, r)
		})
	}
}

func TestStripesAreFramesOfAFairSize(t *testing.T) {
	require.NoError(t, quick.Check(func(more uint32, shift uint8) bool {
		size := p2p.StripeSize(mib + int(more>>(shift%32)))
		return size >= mib && size <= wire.MaxPayload
	}, &quick.Config{MaxCount: 10_000}))
}

func TestALongTransferTakesThreeSocketsAndNotifiesAfterAll(t *testing.T) {
	onStripes(t, func(t *testing.T, r *rig) {
		const count, size = 1301, 10_001
		content, target, back := random(1, count*size), r.to.zeros(count*size), r.from.zeros(count*size)
		pieces := scattered(r.from.holding(content), target.Key(), count, size)
		transfer := post(t, r.peer, p2p.Write, p2p.PostOptions{Notification: []byte("all")}, pieces...)
		testutil.Must(r.to.Notifications().Wait(testContext(t)))(t)
		holds(t, target.Span(), written(pieces, content))
		require.NoError(t, transfer.Wait(testContext(t)))
		require.NoError(t, r.peer.Read(testContext(t), whole(back, target.Key())))
		holds(t, back.Span(), written(pieces, content))
		for _, end := range []*side{r.to, r.from} {
			assert.Len(t, slices.DeleteFunc(p2p.BytesByLane(end.Engine), func(read uint64) bool { return read < 4*mib }), 3)
		}
		assert.Len(t, r.to.Peers(), 1)
	})
}

func TestCancelTakesMemoryBackFromEveryStripe(t *testing.T) {
	onStripes(t, func(t *testing.T, r *rig) {
		const size = 24 * mib // so that its frames are longer than a socket holds
		source, target := r.from.alloc(size), r.to.zeros(size)
		resume := p2p.Stall(t, r.to.Engine)
		transfer := post(t, r.peer, p2p.Write, p2p.PostOptions{}, whole(r.from.register(source, p2p.Private), target.Key()))
		pending(t, transfer)
		transfer.Cancel()
		require.NoError(t, copySpan(source, r.from.span(random(1, size))))
		resume()
		require.ErrorIs(t, transfer.Wait(testContext(t)), p2p.ErrCancelled)
		holds(t, target.Span(), make([]byte, size))
	})
}

func TestBothEndsUseOneExtraLink(t *testing.T) {
	onStripes(t, func(t *testing.T, r *rig) {
		back := &rig{from: r.to, to: r.from, peer: r.to.add(r.from)}
		eventually(t, "the target has the extra link", func() bool { return p2p.HasStripes(back.peer) })
		back.writeZeros(t, 3*mib)
		assert.Len(t, slices.DeleteFunc(p2p.BytesByLane(r.from.Engine), func(read uint64) bool { return read < mib }), 3)
	})
}

func TestNoLinkEndsBeforeInjectedMessagesAreDelivered(t *testing.T) {
	withCores(t, 2)
	r, ctx := newRig(t, sockets), testContext(t)
	r.writeZeros(t, mib)
	eventually(t, "the extra link is up", func() bool { return p2p.HasStripes(r.peer) })
	sender, span := r.to.add(r.from), r.from.alloc(8)
	resume := p2p.StallMessages(t, sender)
	require.NoError(t, r.peer.Inject(ctx, p2p.Untagged(), span))
	closed := make(chan error)
	go func() { closed <- r.from.Close() }()
	time.Sleep(500 * time.Millisecond) // more than the peer lingers after a hang-up
	assert.NoError(t, sender.Err())
	resume()
	require.NoError(t, <-closed)
	testutil.Must(r.to.Recv(ctx, sender, p2p.Untagged(), r.to.alloc(8)))(t)
}

func TestAnEngineThatIsShortOfDescriptorsTakesNoExtraLink(t *testing.T) {
	if !testutil.Apart(t) {
		return
	}
	withCores(t, 2)
	to := newSide(t, overTCP, goSlice)
	raw := dialRaw(t, to)
	require.NoError(t, raw.ask(wire.Frame{Kind: wire.Stripe}))
	leaveDescriptors(t, 0)() // for its low limit
	crowd, agreed := []*rawPeer{}, 0
	for range 6 {
		crowd = append(crowd, dialRaw(t, to))
	}
	for _, peer := range crowd {
		if peer.ask(wire.Frame{Kind: wire.Stripe}) == nil {
			agreed++
		}
	}
	assert.True(t, agreed > 0 && agreed < len(crowd), "%d peers that have yet to dial were told yes", agreed)
	for _, spare := range []int{40, 0} {
		release := leaveDescriptors(t, spare)
		assert.Error(t, raw.ask(wire.Frame{Kind: wire.Stripe}), "with %d to spare", spare)
		release()
	}
	r := newRig(t, sockets)
	require.NoError(t, r.peer.Connect(testContext(t)))
	defer leaveDescriptors(t, 40)()
	for range 20 {
		r.writeZeros(t, 2*mib)
	}
	assert.False(t, p2p.HasStripes(r.peer))
}

func TestTheLossOfAStripeLosesThePeerAtBothEnds(t *testing.T) {
	onStripes(t, func(t *testing.T, r *rig) {
		resume := p2p.Stall(t, r.to.Engine)
		transfer := post(t, r.peer, p2p.Write, p2p.PostOptions{Notification: []byte("never")}, whole(r.from.zeros(16*mib), r.to.zeros(16*mib).Key()))
		p2p.CutStripes(r.peer)
		require.ErrorIs(t, transfer.Wait(testContext(t)), errs.ErrPeerLost)
		resume()
		require.ErrorIs(t, r.to.nextLoss().Err, errs.ErrPeerLost)
		empty(t, r.to.Notifications())
	})
}

func TestShortTransfersAndLoneCoresKeepToOneConnection(t *testing.T) {
	for cores, size := range map[int]int{1: 8 * mib, 2: mib - 1} {
		withCores(t, cores)
		r := newRig(t, sockets)
		for range 20 {
			r.writeZeros(t, size)
		}
		assert.Len(t, p2p.BytesByLane(r.to.Engine), 2, "with %d cores", cores)
	}
}

func TestLongTransfersGoOnWhereOnlyThePeerCanDial(t *testing.T) {
	withCores(t, 2)
	testutil.NoLeaks(t)
	r, gone := &rig{setup: sockets, from: newSide(t, overTCP, goSlice), to: newSide(t, overTCP, goSlice)}, open(t, overTCP)
	require.NoError(t, cmp.Or(gone.Close(), r.to.add(r.from).Notify(testContext(t), nil)))
	r.peer = testutil.Must(r.from.AddPeer(edited(t, r.to.Metadata(), func(m *wire.Metadata) { m.Endpoints[0].Address = gone.Address() })))(t)
	for range 20 {
		r.writeZeros(t, 2*mib)
	}
	assert.False(t, p2p.HasStripes(r.peer))
}

func TestAnExtraLinkIsOnlyForAPeerThatIsThere(t *testing.T) {
	to := newSide(t, overTCP, goSlice)
	first, _ := greetRaw(t, to, wire.Hello{Engine: 7, Epoch: 2})
	for _, hello := range []wire.Hello{{Engine: 8, Epoch: 2}, {Engine: 7, Epoch: 1}, {Engine: 7, Epoch: 3}, {Engine: 7}} {
		hello.Extra = true
		_, welcome := greetRaw(t, to, hello)
		assert.NotNil(t, welcome.Refusal, "%+v", hello)
	}
	assert.Len(t, to.Peers(), 1)
	require.NoError(t, first.ask(wire.Frame{Kind: wire.Credit}))
}
