//go:build cgo

package capi

import (
	"bytes"
	"context"
	"runtime"
	"slices"
	"testing"
	"time"
	"unsafe"
	"weak"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

// These tests call the Go side directly, which puts it under the race detector and lets
// the other end do what C cannot: hang up, and stay.

const timeout = time.Minute

func made[T object](handle uint64, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		require.NoError(t, err)
		o, err := find[T](handle)
		require.NoError(t, err)
		return o
	}
}

func startEngine(t *testing.T, options p2p.Options) *engine {
	handle, err := createEngine(options)
	e := made[*engine](handle, err)(t)
	t.Cleanup(func() {
		assert.NoError(t, closeHandle(handle, (*engine).destroy))
		for handle, o := range owned[engineObject](e) {
			t.Errorf("the %s %#x outlives its engine", o.kind(), handle)
		}
	})
	return e
}

// pair is an engine behind the C API, and a plain one whose memory it reads.
type pair struct {
	engine *engine
	peer   *peer
	owner  *p2p.Engine
	piece  p2p.Piece
	local  []byte
}

const content = "a page of the cache"

func outsideTheHeap(t *testing.T, size int) []byte {
	mapped, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, unix.Munmap(mapped)) })
	return mapped
}

func onEachTransport(t *testing.T, test func(*testing.T, *pair)) {
	for _, transport := range []p2p.Transport{p2p.SHM, p2p.TCP} {
		t.Run(string(transport), func(t *testing.T) {
			options := p2p.Options{Transport: transport}
			p := &pair{engine: startEngine(t, options), owner: testutil.Made(p2p.Open(options))(t), local: outsideTheHeap(t, len(content))}
			remote := testutil.Made(p.owner.Register(device.SpanOf([]byte(content)), p2p.RegionOptions{Access: p2p.ReadOnly}))(t)
			local := made[*region](p.engine.register(memory{address: uintptr(unsafe.Pointer(&p.local[0])), length: len(content)}, p2p.RegionOptions{}))(t)
			p.peer = made[*peer](p.engine.addPeer(p.owner.Metadata()))(t)
			p.piece = p2p.Piece{Local: local.Region, Remote: remote.Key(), Len: len(content)}
			test(t, p)
		})
	}
}

func (p *pair) prepare(t *testing.T, pieces ...p2p.Piece) *request {
	return made[*request](p.peer.prepare(p2p.Read, pieces))(t)
}

func (p *pair) hangUp(t *testing.T) {
	for _, peer := range p.owner.Peers() {
		assert.NoError(t, peer.Close())
	}
}

func (e *engine) expectConnections(t *testing.T, count int) {
	t.Helper()
	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		e.connMu.Lock()
		defer e.connMu.Unlock()
		assert.Len(t, e.connections, count)
	}, timeout, time.Millisecond)
}

func finish(r *request) error {
	_ = r.post(p2p.PostOptions{Notification: []byte("done")}) // the wait tells
	return r.wait(timeout)
}

func TestARequestOutlastsABrokenConnection(t *testing.T) {
	onEachTransport(t, func(t *testing.T, p *pair) {
		r := p.prepare(t, p.piece)
		for range 3 {
			clear(p.local)
			require.NoError(t, finish(r))
			assert.Equal(t, content, string(p.local))
			p.hangUp(t)
			<-p.peer.latest.Load().Gone()
		}
		require.NoError(t, p.peer.connect(timeout))
		p.engine.expectConnections(t, 1)
	})
}

func TestAPeerThatIsThereIsNeverLost(t *testing.T) {
	onEachTransport(t, func(t *testing.T, p *pair) {
		const posters, wanted = 4, 20
		interruptions := make(chan struct{}, wanted)
		requests := []*request{p.prepare(t), p.prepare(t), p.prepare(t), p.prepare(t, p.piece)}
		testutil.All(t, posters+1, func(i int) error {
			for len(interruptions) < wanted && !t.Failed() {
				if i == posters {
					p.hangUp(t)
					time.Sleep(3 * time.Millisecond)
				} else if err := finish(requests[i]); err != nil && assert.ErrorIs(t, err, errInterrupted) {
					assert.NotErrorIs(t, err, errs.ErrPeerLost)
					select {
					case interruptions <- struct{}{}:
					default:
					}
				}
			}
			return nil
		})
		require.NoError(t, p.owner.Close())
		require.ErrorIs(t, finish(requests[0]), errs.ErrPeerLost)
	})
}

func TestRemovingAPeerLeavesItsOwnWorkAndOtherHandlesAlone(t *testing.T) {
	onEachTransport(t, func(t *testing.T, p *pair) {
		second := made[*peer](p.engine.addPeer(p.owner.Metadata()))(t)
		require.NoError(t, second.remove())
		require.NoError(t, finish(p.prepare(t, p.piece)))
		back := p.owner.Peers()[0]
		require.NoError(t, p.peer.remove())
		require.NoError(t, back.Notify(t.Context(), []byte("still here")))
		n, err := p.engine.notifications.take(100, timeout)
		require.NoError(t, err)
		assert.Equal(t, "still here", string(n.Data))
	})
}

func TestAConnectionEndsWithTheLastHandleAtEitherEnd(t *testing.T) {
	for name, addsBack := range map[string]bool{"both ends have a handle": true, "one end has": false} {
		t.Run(name, func(t *testing.T) {
			here, there := startEngine(t, p2p.Options{}), startEngine(t, p2p.Options{})
			handles := []*peer{made[*peer](here.addPeer(there.p2p.Metadata()))(t)}
			if addsBack {
				handles = append(handles, made[*peer](there.addPeer(here.p2p.Metadata()))(t))
			}
			for _, p := range handles {
				require.NoError(t, p.connect(timeout))
			}
			for _, p := range handles {
				require.NoError(t, p.notify([]byte("bye")))
				require.NoError(t, p.remove())
			}
			assert.Eventually(t, func() bool { return len(here.p2p.Peers())+len(there.p2p.Peers()) == 0 }, timeout, time.Millisecond)
			last, err := there.notifications.take(100, timeout)
			require.NoError(t, err)
			assert.Equal(t, "bye", string(last.Data))
		})
	}
}

func TestAPeerThatWasNeverUsedLeavesNothing(t *testing.T) {
	onEachTransport(t, func(t *testing.T, p *pair) {
		require.NoError(t, p.peer.remove())
		assert.Empty(t, p.engine.p2p.Peers())
		p.engine.expectConnections(t, 0)
	})
}

func TestAPeerThatHasEndedIsCollected(t *testing.T) {
	for name, meet := range map[string]func(*testing.T, *engine, *p2p.Engine){
		"added here": func(t *testing.T, e *engine, other *p2p.Engine) {
			handle, err := e.addPeer(other.Metadata())
			require.NoError(t, made[*peer](handle, err)(t).connect(timeout))
			require.NoError(t, closeHandle(handle, (*peer).remove))
		},
		"come by itself": func(t *testing.T, e *engine, other *p2p.Engine) {
			require.NoError(t, testutil.Made(other.AddPeer(e.p2p.Metadata()))(t).Write(t.Context()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			e, other := startEngine(t, p2p.Options{}), testutil.Made(p2p.Open(p2p.Options{}))(t)
			meet(t, e, other)
			require.Len(t, e.p2p.Peers(), 1)
			record := weak.Make(e.p2p.Peers()[0])
			require.NoError(t, other.Close())
			assert.Eventually(t, func() bool { runtime.GC(); return record.Value() == nil }, timeout, 10*time.Millisecond)
		})
	}
}

func TestNotificationsThatDoNotFitKeepTheirOrder(t *testing.T) {
	e := startEngine(t, p2p.Options{})
	self := made[*peer](e.addPeer(e.p2p.Metadata()))(t)
	r := made[*request](self.prepare(p2p.Write, nil))(t)
	notifications := [][]byte{bytes.Repeat([]byte{1}, 9), {2}, bytes.Repeat([]byte{3}, 9)}
	for _, data := range notifications {
		_ = r.post(p2p.PostOptions{Notification: data})
		require.NoError(t, r.wait(timeout))
	}
	for data := range slices.Values(notifications) {
		n, err := e.notifications.take(len(data)-1, 0)
		require.ErrorIs(t, err, errTooSmall)
		assert.Len(t, n.Data, len(data))
		n, err = e.notifications.take(len(data), 0)
		require.NoError(t, err)
		assert.Equal(t, data, n.Data)
	}
}

func TestDestroyRacesWithEveryCall(t *testing.T) {
	for range 10 {
		e := startEngine(t, p2p.Options{})
		metadata := e.p2p.Metadata()
		testutil.All(t, 4, func(i int) error {
			for round := 0; i > 0 || round < 10; round++ {
				handle, err := e.addPeer(metadata)
				if err != nil {
					assert.ErrorIs(t, err, errs.ErrClosed)
					return nil
				}
				// Any of these may meet the end of the engine; none may hang, panic or leave a handle.
				_ = closeHandle(handle, func(p *peer) error {
					_ = p.notify(nil)
					request, _ := p.prepare(p2p.Write, nil)
					_ = closeHandle(request, finish)
					return p.remove()
				})
			}
			return e.destroy()
		})
	}
}

func TestAPanicBecomesAnError(t *testing.T) {
	assert.EqualValues(t, -1, guard(func() error { panic("a bug") }))
}

// cancelledRemotely has the class of a cancellation but not its identity, as one that crossed the wire.
type cancelledRemotely struct{ operation }

func (cancelledRemotely) Done() (bool, error) { return true, errs.New(errs.ErrAborted, "cancelled") }

func TestACancellationKeepsItsStatusAcrossTheWire(t *testing.T) {
	r := &request{work: cancelledRemotely{}}
	assert.Equal(t, statusOf(p2p.ErrCancelled), statusOf(r.poll()))
	assert.NotEqual(t, statusOf(errs.ErrAborted), statusOf(r.poll()))
}

func TestUnreadEventsKeepTheLatest(t *testing.T) {
	e := startEngine(t, p2p.Options{})
	self := made[*peer](e.addPeer(e.p2p.Metadata()))(t).latest.Load().Peer
	for i := range maxEvents + 10 {
		e.events.add(self, errs.New(errs.ErrPeerLost, "%d", i))
	}
	assert.Len(t, e.events.queue, maxEvents)
	assert.Equal(t, "10", e.events.poll().reason)
}

// Each end releases a connection that has no handle, which one that is being dialled has not yet.
func TestADialledPeerStaysConnected(t *testing.T) {
	server, client := startEngine(t, p2p.Options{}), startEngine(t, p2p.Options{})
	testutil.All(t, 4, func(int) error {
		for range 25 {
			handle, err := client.dial(server.p2p.Address(), server.p2p.Secret(), timeout)
			if err != nil {
				return err
			}
			p := made[*peer](handle, nil)(t)
			if err := finish(made[*request](p.prepare(p2p.Write, nil))(t)); err != nil {
				return err
			}
			if err := closeHandle(handle, (*peer).remove); err != nil {
				return err
			}
		}
		return nil
	})
	client.expectConnections(t, 0)
}

// endsInAWait is pending for as long as it is only polled.
type endsInAWait struct {
	operation
	waited bool
}

func (o *endsInAWait) Done() (bool, error)        { return o.waited, nil }
func (o *endsInAWait) Wait(context.Context) error { o.waited = true; return nil }

func TestOnlyAThreadThatSpinsWaitsInAPoll(t *testing.T) {
	for _, c := range []struct {
		size int
		spun time.Duration
		want error
	}{
		{1 << 20, 100 * time.Microsecond, errPending},
		{1 << 20, 300 * time.Microsecond, nil},
		{16 << 20, 0, errPending},
		{16 << 20, 20 * time.Microsecond, nil},
	} {
		r := &request{ctx: t.Context(), work: new(endsInAWait), size: c.size}
		assert.Equal(t, c.want, r.wait(r.pollTimeout(c.spun)), "%+v", c)
	}
}
