package p2p_test

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

// The tests here have a real process at the other end, to suspend and to kill.

// beyondBuffers is more than a stalled lane can swallow, and more than one frame.
const beyondBuffers = 24 * mib

func (s *side) nextLoss() p2p.Event {
	for {
		if event := testutil.Must(s.Events().Wait(testContext(s.tb)))(s.tb); event.Err != nil {
			return event
		}
	}
}

func TestDoneMeansAppliedAtTheTarget(t *testing.T) {
	const size = 2400 * kib
	each(t, apartSetups, func(t *testing.T, s setup) {
		here, w := withTarget(t, s, size)
		source, back := here.holding(random(1, size)), here.zeros(size)
		route := testutil.Must(w.peer.Route(testContext(t), source, w.pool))(t)
		require.Equal(t, s.path, route.Path, route)
		w.suspend()
		large := post(t, w.peer, p2p.Write, p2p.PostOptions{}, p2p.Piece{source, 1, w.pool, 1, size - 1})
		small := post(t, w.peer, p2p.Write, p2p.PostOptions{}, p2p.Piece{source, 0, w.pool, 0, 1})
		if s.passive() {
			require.NoError(t, errors.Join(large.Wait(testContext(t)), small.Wait(testContext(t))), "the target has no work to do")
			require.NoError(t, w.peer.Read(testContext(t), whole(back, w.pool)))
			holds(t, back.Span(), random(1, size))
		} else {
			pending(t, large)
			pending(t, small)
		}
		w.resume()
		require.NoError(t, errors.Join(large.Wait(testContext(t)), small.Wait(testContext(t))))
		w.holds(random(1, size))
	})
}

func TestARevokedWriteNeverLandsLate(t *testing.T) {
	each(t, apartSetups, func(t *testing.T, s setup) {
		const size = 8 * mib
		here, w := withInitiator(t, s, size)
		pool := here.register(here.alloc(size+kib), p2p.Private)
		pages, refill := pool.Span().Slice(kib, size), random(1, size)
		for stalledInACopy := false; !stalledInACopy; {
			grant := testutil.Must(pool.Grant(w.peer, kib, size, p2p.ReadWrite))(t)
			require.Equal(t, "<nil>", w.ask("write", grant.Key()))
			w.tell("write until refused", grant.Key())
			time.Sleep(5 * time.Millisecond)
			w.suspend()
			if s.direct() {
				if err := grant.Revoke(testutil.Soon(t)); err != nil {
					testutil.Refused(t, err, errs.ErrBusy, `peer "worker"`)
					w.resume()
					stalledInACopy = true
				}
			}
			require.NoError(t, grant.Revoke(testContext(t)))
			require.NoError(t, copySpan(pages, device.SpanOf(refill)))
			w.resume()
			require.Contains(t, w.answer(), "revoked")
			holds(t, pool.Span(), append(make([]byte, kib), refill...))
			stalledInACopy = stalledInACopy || !s.direct()
		}
	})
}

func TestAPeerRestartsOnItsPortUnderLoad(t *testing.T) {
	each(t, apartSetups, func(t *testing.T, s setup) {
		here, bystander := newSide(t, s.options, s.local), newSide(t, s.options, s.remote)
		source, steady := here.holding(random(1, mib)), here.add(bystander)
		aside := whole(source, bystander.zeros(mib).Key())
		var previous *worker
		for range 3 {
			config := workerConfig{Options: s.options, Memory: s.remote, Size: mib}
			if previous != nil {
				config.Env = []string{"HALYARD_LISTEN=" + previous.address}
			}
			w := here.startWorker(config)
			if previous != nil {
				require.Equal(t, previous.address, w.address)
				require.ErrorIs(t, w.peer.Write(testContext(t), whole(source, previous.pool)), errs.ErrStaleKey)
				require.ErrorIs(t, testutil.Must(here.AddPeer(previous.metadata))(t).Connect(testContext(t)), errs.ErrPeerLost)
				here.nextLoss()
			}
			require.NoError(t, w.peer.Write(testContext(t), whole(source, w.pool)))
			w.holds(random(1, mib))
			ctx := testContext(t)
			results := testutil.Each(4, func(i int) (err error) {
				if i == 3 {
					w.kill()
					return steady.Write(ctx, aside)
				}
				for err == nil {
					err = w.peer.Write(ctx, whole(source, w.pool))
				}
				return err
			})
			for _, err := range results[:3] {
				require.ErrorIs(t, err, errs.ErrPeerLost)
			}
			require.NoError(t, results[3])
			require.Same(t, w.peer, here.nextLoss().Peer)
			previous = w
		}
	})
}

// Go's monitor, which preempts goroutines and polls the network behind busy ones, sleeps for
// a minute in an idle process. Unless a frame wakes it too, such a process sees no peer die.
func TestAFrameWakesTheWholeRuntime(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		here := newSide(t, s.options, s.local)
		w := here.startWorker(workerConfig{Options: s.options, Size: kib, Env: []string{"GOMAXPROCS=1"}})
		for range 5 {
			time.Sleep(50 * time.Millisecond)
			w.tell("need preemption", p2p.Key{})
			ctx, cancel := context.WithTimeout(testContext(t), 30*time.Second)
			answer, err := here.Notifications().Wait(ctx)
			cancel()
			require.NoError(t, err)
			require.Equal(t, "preempted", string(answer.Data))
		}
	})
}

// The variables make libfabric see the departure before the messages, and glibc spoil what it frees.
func TestAPeerLeavesMessagesBehind(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		env := []string{"FI_OFI_RXM_CQ_EQ_FAIRNESS=1", "MALLOC_PERTURB_=165", "GLIBC_TUNABLES=glibc.malloc.tcache_count=0"}
		w := newSide(t, s.options, s.local).startWorker(workerConfig{Options: s.options, Size: 8, Env: env})
		w.holds(bytes.Repeat([]byte{poolByte}, 8))
		visitor := newSide(t, s.options, s.local)
		peer := testutil.Must(visitor.AddPeer(w.metadata))(t)
		require.NoError(t, peer.Notify(testContext(t), nil))
		w.suspend()
		for range 100 {
			testutil.Must(peer.PostSend(p2p.Untagged(), device.Span{}, p2p.SendOptions{}))(t)
			time.Sleep(2 * time.Millisecond) // so that each travels by itself
		}
		require.NoError(t, visitor.Close())
		w.resume()
		w.holds(bytes.Repeat([]byte{poolByte}, 8))
	})
}

func TestCancelCloseAndForgetRaceAStalledTransfer(t *testing.T) {
	stallable := slices.DeleteFunc(slices.Clone(apartSetups), setup.direct)
	each(t, stallable, func(t *testing.T, s setup) {
		here, w := withTarget(t, s, beyondBuffers)
		for _, op := range []p2p.Op{p2p.Write, p2p.Read} {
			peer, local := testutil.Must(here.AddPeer(w.metadata))(t), here.zeros(beyondBuffers)
			testutil.Must(peer.Route(testContext(t), local, w.pool))(t)
			w.suspend()
			transfer := post(t, peer, op, p2p.PostOptions{}, whole(local, w.pool))
			pending(t, transfer)
			testutil.All(t, 4, func(i int) error {
				if i < 2 {
					transfer.Cancel()
					return nil
				}
				return []func() error{local.Close, peer.Close}[i-2]()
			})
			done, err := transfer.Done()
			require.True(t, done)
			require.True(t, errors.Is(err, errs.ErrClosed) || errors.Is(err, p2p.ErrCancelled), err)
			w.resume()
		}
		require.NoError(t, testutil.Must(here.AddPeer(w.metadata))(t).Connect(testContext(t)))
	})
}

func TestCancelTakesMemoryBackFromAStalledPeer(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		here, w := withTarget(t, s, beyondBuffers+kib)
		const before, after = 1, 2
		data := bytes.Repeat([]byte{before}, beyondBuffers)
		local := here.register(device.SpanOf(data), p2p.Private)
		testutil.Must(w.peer.Route(testContext(t), local, w.pool))(t)
		w.suspend()
		transfer := post(t, w.peer, p2p.Write, p2p.PostOptions{}, whole(local, w.pool))
		testutil.Refused(t, local.Drain(testutil.Soon(t)), errs.ErrBusy, "a transfer of this engine")
		testutil.Refused(t, w.peer.Write(testContext(t), whole(local, w.pool)), errs.ErrClosed, "region")
		transfer.Cancel()
		require.NoError(t, local.Close())
		pending(t, transfer) // what was sent may still land
		copy(data, bytes.Repeat([]byte{after}, beyondBuffers))

		// A blocking call leaves its slice alone once it has returned. It reads past the write, which it would race.
		spared := here.zeros(kib)
		require.ErrorIs(t, w.peer.Read(testutil.Soon(t), p2p.Piece{Local: spared, Remote: w.pool, RemoteOffset: beyondBuffers, Len: kib}), context.DeadlineExceeded)

		w.resume()
		require.ErrorIs(t, transfer.Wait(testContext(t)), p2p.ErrCancelled)
		back := here.zeros(beyondBuffers)
		require.NoError(t, w.peer.Read(testContext(t), whole(back, w.pool)))
		landed := contentOf(t, back.Span())
		assert.Equal(t, []byte{before, poolByte}, []byte{landed[0], landed[beyondBuffers-1]})
		assert.Equal(t, -1, bytes.IndexByte(landed, after))
		holds(t, spared.Span(), make([]byte, kib))
	})
}

func mappedSetups() []setup {
	return slices.DeleteFunc(slices.Clone(apartSetups), func(s setup) bool { return s.path != p2p.Mapped && s.path != p2p.IPC })
}

func TestADeadPeersMemoryIsUnmappedWhileIdle(t *testing.T) {
	each(t, mappedSetups(), func(t *testing.T, s setup) {
		here, w := withTarget(t, s, mib)
		local, before := here.zeros(mib), testutil.Held(t).SharedMappings
		require.NoError(t, w.peer.Read(testContext(t), whole(local, w.pool)))
		require.Equal(t, before+2, testutil.Held(t).SharedMappings, "the rings and the pool")
		w.kill()
		eventually(t, "the mappings are gone", func() bool { return testutil.Held(t).SharedMappings == before })
		testutil.Refused(t, here.nextLoss().Err, errs.ErrPeerLost, `peer "worker"`)
	})
}

func TestSilenceIsNotDeath(t *testing.T) {
	each(t, mappedSetups(), func(t *testing.T, s setup) {
		s.options.CloseTimeout = 300 * time.Millisecond
		here, w := withInitiator(t, s, mib)
		first, second := here.zeros(mib), here.zeros(mib)
		maps := func() int { return strings.Count(w.mappings(), "memfd:") }
		require.NoError(t, w.peer.Connect(testContext(t)))
		w.ask("sum", p2p.Key{})
		before := maps()
		require.Equal(t, "<nil><nil>", w.ask("write", first.Key())+w.ask("write", second.Key()))
		require.Equal(t, before+2, maps())

		w.suspend()
		testutil.Refused(t, first.Drain(testutil.Soon(t)), errs.ErrBusy, "has not said that it has unmapped")
		testutil.Refused(t, first.Close(), errs.ErrBusy, `Close: the memory is not quiet, since peer "worker"`)
		w.resume()
		require.NoError(t, first.Drain(testContext(t)))
		require.Equal(t, before+1, maps())
		require.Contains(t, w.ask("write", first.Key()), "revoked")

		w.suspend()
		require.NoError(t, w.peer.Close())
		require.ErrorIs(t, second.Drain(testutil.Soon(t)), errs.ErrBusy, "dropping the peer does not unmap")
		testutil.Refused(t, here.Close(), errs.ErrBusy, `Close: peer "worker"`)
		w.kill()
		require.NoError(t, second.Drain(testContext(t)))
		eventually(t, "the engine closes", func() bool { return here.Close() == nil })
	})
}

func TestEveryWaitEndsWhenThePeerDies(t *testing.T) {
	each(t, []setup{sockets, mapped}, func(t *testing.T, s setup) {
		here, w := withTarget(t, s, mib)
		require.NoError(t, w.peer.Connect(testContext(t)))
		w.suspend()
		local, counter, ctx := here.zeros(mib), here.NewCounter(), testContext(t)
		event, _ := heldEvent(t)
		waits := []func(context.Context) error{
			post(t, w.peer, p2p.Write, p2p.PostOptions{Report: p2p.Report{Counter: counter}}, whole(local, w.pool)).Wait,
			post(t, w.peer, p2p.Write, p2p.PostOptions{After: event}).Wait,
			send(t, w.peer, p2p.Untagged(), here.alloc(short)).Wait,
			send(t, w.peer, p2p.Untagged(), here.alloc(long)).Wait,
			testutil.Must(w.peer.PostSend(p2p.Untagged(), device.Span{}, p2p.SendOptions{After: event}))(t).Wait,
			here.expect(w.peer, p2p.Untagged(), device.Span{}).Wait,
			func(ctx context.Context) error { return w.peer.Notify(ctx, nil) },
			func(ctx context.Context) error { return w.peer.WaitValue(ctx, local, 0, 1) },
			func(ctx context.Context) error { return testutil.Failure(here.WaitProbe(ctx, w.peer, p2p.Untagged())) },
			func(ctx context.Context) error { return counter.Wait(ctx, 1) },
		}
		results := testutil.Each(len(waits)+1, func(i int) error {
			if i < len(waits) {
				return waits[i](ctx)
			}
			time.Sleep(20 * time.Millisecond)
			w.kill()
			<-w.peer.Gone()
			return w.peer.Err()
		})
		for i, err := range results {
			assert.ErrorIs(t, err, errs.ErrPeerLost, "wait %d", i)
		}
		assert.Empty(t, here.Peers())
	})
}

func TestRingsServeWhereAttachIsRefused(t *testing.T) {
	testutil.NoLeaks(t)
	here := newSide(t, p2p.Options{}, goSlice)
	w, target := here.startWorker(workerConfig{Size: mib, NoAttach: true}), here.zeros(mib)
	assert.Regexp(t, "^shm, rings: no mapping: .*; no attach: .*not permitted", w.ask("route", target.Key()))
	require.Equal(t, "<nil>", w.ask("write", target.Key()))
	holds(t, target.Span(), bytes.Repeat([]byte{poolByte}, mib))
	assert.Equal(t, p2p.Attached, testutil.Must(w.peer.Route(testContext(t), target, w.pool))(t).Path)
}

func TestAPeerThatTakesNoDataIsLost(t *testing.T) {
	testutil.NoLeaks(t)
	s := sockets
	s.options.PeerTimeout = 500 * time.Millisecond
	here, w := withTarget(t, s, beyondBuffers)
	require.NoError(t, w.peer.Connect(testContext(t)))
	w.suspend()
	testutil.Refused(t, w.peer.Write(testContext(t), whole(here.zeros(beyondBuffers), w.pool)), errs.ErrPeerLost, "timed out")
}

func TestWorkThatMakesAPeerExitStillSucceeds(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		for range 5 {
			_, w := withTarget(t, s, kib)
			w.tell("exit", p2p.Key{})
			w.Finish(0)
		}
	})
}
