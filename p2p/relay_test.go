package p2p_test

import (
	"io"
	"net"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// relay stands between two engines on TCP, to delay the bulk lane or to cut both.
type relay struct {
	bulk  sync.Mutex // held to delay it
	conns []net.Conn
}

// delayed reads nothing while the lock is held.
type delayed struct {
	io.Reader
	lock *sync.Mutex
}

func (d delayed) Read(p []byte) (int, error) {
	n, err := d.Reader.Read(p)
	d.lock.Lock()
	defer d.lock.Unlock()
	return n, err
}

func relayedRig(t *testing.T) (*rig, *relay) {
	testutil.NoLeaks(t)
	r, between := &rig{setup: sockets, from: newSide(t, overTCP, goSlice), to: newSide(t, overTCP, goSlice)}, new(relay)
	listener := testutil.Made(net.Listen("tcp", "127.0.0.1:0"))(t)
	r.peer = testutil.Must(r.from.AddPeer(edited(t, r.to.Metadata(), func(m *wire.Metadata) { m.Endpoints[0].Address = listener.Addr().String() })))(t)
	hello := post(t, r.peer, p2p.Write, p2p.PostOptions{})
	var pumps sync.WaitGroup
	for _, lock := range []*sync.Mutex{new(sync.Mutex), &between.bulk} {
		near, far := testutil.Must(listener.Accept())(t), testutil.Must(net.Dial("tcp", r.to.Address()))(t)
		between.conns = append(between.conns, near, far)
		// The copies end, with an error, when the test cuts them.
		pumps.Go(func() { _, _ = io.Copy(far, delayed{near, lock}) })
		pumps.Go(func() { _, _ = io.Copy(near, delayed{far, lock}) })
	}
	t.Cleanup(func() { between.cut(); pumps.Wait() })
	require.NoError(t, hello.Wait(testContext(t)))
	return r, between
}

func (r *relay) cut() {
	for _, conn := range r.conns {
		_ = conn.Close() // it may have been cut before
	}
}

func TestADelayedLaneHoldsBackItsEffectsAndNothingElse(t *testing.T) {
	r, between := relayedRig(t)
	for _, size := range []int{mib, 9 * mib} {
		target := r.to.zeros(size)
		between.bulk.Lock()
		large := post(t, r.peer, p2p.Write, p2p.PostOptions{Notification: []byte("large")}, whole(r.from.holding(random(1, size)), target.Key()))
		small := post(t, r.peer, p2p.Write, p2p.PostOptions{Notification: []byte("small")}, whole(r.from.zeros(kib), r.to.zeros(kib).Key()))
		require.NoError(t, small.Wait(testContext(t)))
		pending(t, large)
		assert.Equal(t, "small", string(testutil.Must(r.to.Notifications().Wait(testContext(t)))(t).Data))
		empty(t, r.to.Notifications())
		between.bulk.Unlock()
		assert.Equal(t, "large", string(testutil.Must(r.to.Notifications().Wait(testContext(t)))(t).Data))
		holds(t, target.Span(), random(1, size))
	}
}

func TestLargeTransfersTakeTurns(t *testing.T) {
	r, between := relayedRig(t)
	between.bulk.Lock()
	for id, size := range []int{64 * mib, mib} {
		piece := whole(r.from.register(device.SpanOf(sparse(t, size)), p2p.Private), r.to.register(device.SpanOf(sparse(t, size)), p2p.ReadWrite).Key())
		post(t, r.peer, p2p.Write, p2p.PostOptions{Report: p2p.Report{Queue: true, ID: uint64(id)}}, piece)
	}
	between.bulk.Unlock()
	for _, id := range []uint64{1, 0} {
		assert.Equal(t, id, testutil.Must(r.from.Completions().Wait(testContext(t)))(t).ID)
	}
}

func TestACutLinkFailsTheSenderAndTellsTheReceiver(t *testing.T) {
	r, between := relayedRig(t)
	between.bulk.Lock()
	defer between.bulk.Unlock()
	transfer := post(t, r.peer, p2p.Write, p2p.PostOptions{Notification: make([]byte, mib)})
	between.cut()
	require.ErrorIs(t, transfer.Wait(testContext(t)), errs.ErrPeerLost)
	require.ErrorIs(t, r.to.nextLoss().Err, errs.ErrPeerLost)
	empty(t, r.to.Notifications())
	require.NoError(t, r.from.add(r.to).Notify(testContext(t), nil))
}
