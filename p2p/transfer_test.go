package p2p_test

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

func TestThePeerSaysWhichPathItTakesAndWhy(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		name, _ := r.peer.Transport()
		require.Empty(t, name, "adding a peer must not connect")
		route := testutil.Must(r.peer.Route(testContext(t), r.from.zeros(kib), r.to.zeros(kib).Key()))(t)
		assert.Equal(t, r.path, route.Path, route)
		assert.Equal(t, r.path == p2p.Sockets, route.Transport == p2p.TCP)
		assert.NotEmpty(t, route.Reason)
		name, _ = r.peer.Transport()
		assert.Equal(t, route.Transport, name)
	})
}

func TestWriteAndReadBack(t *testing.T) {
	const size = 4*mib + 77
	everywhere(t, func(t *testing.T, r *rig) {
		content, want := random(1, size), make([]byte, size)
		source, target, back := r.from.holding(content), r.to.zeros(size), r.from.zeros(size)
		for _, length := range []int{0, 1, 8*kib - 1, 64 * kib, 64*kib + 1, mib, size - 10} {
			require.NoError(t, r.peer.Write(testContext(t), p2p.Piece{Local: source, LocalOffset: 3, Remote: target.Key(), RemoteOffset: 7, Len: length}))
			copy(want[7:], content[3:][:length])
			holds(t, target.Span().Slice(0, length+10), want[:length+10])
			require.NoError(t, r.peer.Read(testContext(t), p2p.Piece{Local: back, LocalOffset: 7, Remote: target.Key(), RemoteOffset: 7, Len: length}))
			holds(t, back.Span().Slice(0, length+10), want[:length+10])
		}
	})
}

func TestScatteredPiecesAcrossRegions(t *testing.T) {
	const layers, count, size = 3, 1500, 100
	everywhere(t, func(t *testing.T, r *rig) {
		var writes, reads [layers][]p2p.Piece
		var targets, backs [layers]*p2p.Region
		for i := range layers {
			targets[i], backs[i] = r.to.zeros(count*size), r.from.zeros(count*size)
			writes[i] = scattered(r.from.holding(random(byte(i), count*size)), targets[i].Key(), count, size)
			reads[i] = scattered(backs[i], targets[i].Key(), count, size)
		}
		interleave := func(lists [layers][]p2p.Piece) (pieces []p2p.Piece) {
			for i := range count * layers {
				pieces = append(pieces, lists[i%layers][i/layers])
			}
			return pieces
		}
		require.NoError(t, r.peer.Write(testContext(t), interleave(writes)...))
		require.NoError(t, r.peer.Read(testContext(t), interleave(reads)...))
		for i := range layers {
			holds(t, targets[i].Span(), written(writes[i], random(byte(i), count*size)))
			holds(t, backs[i].Span(), random(byte(i), count*size))
		}
	})
}

func TestOneTransferMixesSortsOfMemory(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		content := random(1, 2*kib)
		own, plain := r.from.holding(content[:kib]), r.from.register(device.SpanOf(content[kib:]), p2p.Private)
		a, b := r.to.zeros(kib), r.to.register(device.SpanOf(make([]byte, kib)), p2p.ReadWrite)
		require.NoError(t, r.peer.Write(testContext(t), whole(own, b.Key()), whole(plain, a.Key())))
		holds(t, b.Span(), content[:kib])
		holds(t, a.Span(), content[kib:])
	})
}

func TestAPreparedTransferIsPostedAgain(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		source, target := r.from.zeros(100*kib), r.to.zeros(100*kib)
		pieces := scattered(source, target.Key(), 100, kib)
		transfer := testutil.Must(r.peer.Prepare(p2p.Write, pieces))(t)
		testutil.Refused(t, transfer.Wait(testContext(t)), errs.ErrInvalidArgument, "not been posted")
		for round := range byte(4) {
			content := random(round, 100*kib)
			require.NoError(t, copySpan(source.Span(), device.SpanOf(content)))
			var options p2p.PostOptions
			if round%2 == 0 {
				options.Notification = []byte{round}
			}
			require.NoError(t, transfer.Post(options))
			eventually(t, "a poll finds it done", func() bool { return testutil.Must(transfer.Done())(t) })
			holds(t, target.Span(), written(pieces, content))
			note, _ := r.to.Notifications().Poll()
			require.Equal(t, options.Notification, note.Data)
		}
		require.NoError(t, transfer.Reset(p2p.Read, []p2p.Piece{whole(source, target.Key())}))
		require.NoError(t, transfer.Post(p2p.PostOptions{}))
		require.NoError(t, transfer.Wait(testContext(t)))
		holds(t, source.Span(), contentOf(t, target.Span()))
	})
}

func TestNeighboursAreMerged(t *testing.T) {
	r := newRig(t, sockets)
	local, other, key := r.from.zeros(kib), r.from.zeros(kib), r.to.zeros(kib).Key()
	transfer := testutil.Must(r.peer.Prepare(p2p.Write, []p2p.Piece{
		{local, 0, key, 100, 10}, {local, 10, key, 110, 10}, {local, 500, key, 0, 0}, {local, 20, key, 120, 10}, // one
		{local, 30, key, 131, 10}, // a gap at the target
		{local, 41, key, 141, 10}, // a gap here
		{other, 51, key, 151, 10}, // another region
	}))(t)
	assert.Equal(t, 4, transfer.Pieces())
}

func TestBadPiecesAreRefusedBeforeAnythingMoves(t *testing.T) {
	r := newRig(t, sockets)
	local, target, closed := r.from.holding(random(1, kib)), r.to.zeros(kib), r.from.zeros(kib)
	require.NoError(t, closed.Close())
	key, good := target.Key(), whole(local, target.Key())
	for _, c := range []struct {
		piece p2p.Piece
		class error
		text  string
	}{
		{p2p.Piece{nil, 0, key, 0, 1}, errs.ErrInvalidArgument, "the region is nil"},
		{p2p.Piece{target, 0, key, 0, 1}, errs.ErrInvalidArgument, "another engine"},
		{p2p.Piece{closed, 0, key, 0, 1}, errs.ErrClosed, "region is closed"},
		{p2p.Piece{local, 1, key, 0, kib}, errs.ErrInvalidArgument, "outside the local region"},
		{p2p.Piece{local, -1, key, 0, 1}, errs.ErrInvalidArgument, "outside the local region"},
		{p2p.Piece{local, math.MaxInt, key, 0, 2}, errs.ErrInvalidArgument, "outside the local region"},
		{p2p.Piece{local, 0, key, 1, kib}, errs.ErrInvalidArgument, "that the key covers"},
		{p2p.Piece{local, 0, key, math.MaxInt, 2}, errs.ErrInvalidArgument, "that the key covers"},
		{p2p.Piece{local, 0, key, 0, -1}, errs.ErrInvalidArgument, "negative"},
		{p2p.Piece{local, 0, local.Key(), 0, 1}, errs.ErrStaleKey, "another engine"},
		{p2p.Piece{local, 0, r.to.register(target.Span(), p2p.Private).Key(), 0, 1}, errs.ErrInvalidArgument, "private"},
		{p2p.Piece{local, 0, r.to.register(target.Span(), p2p.ReadOnly).Key(), 0, 1}, errs.ErrInvalidArgument, "read-only"},
	} {
		err := r.peer.Write(testContext(t), good, c.piece)
		testutil.Refused(t, err, c.class, c.text)
		assert.ErrorContains(t, err, "piece 1")
	}
	testutil.Refused(t, testutil.Failure(r.peer.Prepare(p2p.Send, nil)), errs.ErrInvalidArgument, "not Send")
	transfer := testutil.Must(r.peer.Prepare(p2p.Write, []p2p.Piece{good}))(t)
	require.Error(t, transfer.Reset(p2p.Write, []p2p.Piece{good, {}}))
	testutil.Refused(t, transfer.Post(p2p.PostOptions{}), errs.ErrInvalidArgument, "Reset failed")
	holds(t, target.Span(), make([]byte, kib))
}

// forge changes a key as a peer that ignores the rules could.
func forge(t *testing.T, key p2p.Key, change func(encoded []byte)) (forged p2p.Key) {
	encoded := testutil.Must(key.MarshalBinary())(t)
	change(encoded)
	require.NoError(t, forged.UnmarshalBinary(encoded))
	return forged
}

// The keys pass the initiator's own checks.
func TestTheOwnersTermsDecide(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		pool, source := r.to.alloc(3*kib), r.from.holding(random(1, kib+1))
		target, readOnly := r.to.register(pool.Slice(kib, kib), p2p.ReadWrite), r.to.register(pool, p2p.ReadOnly)
		wrong := forge(t, target.Key(), func(b []byte) { b[10] ^= 1 })
		longer := forge(t, target.Key(), func(b []byte) { binary.LittleEndian.PutUint64(b[18:], 2*kib) })
		writable := forge(t, readOnly.Key(), func(b []byte) { b[1] = 1 })
		testutil.Refused(t, r.peer.Write(testContext(t), p2p.Piece{Local: source, Remote: wrong, Len: 1}), errs.ErrStaleKey, "never issued")
		testutil.Refused(t, r.peer.Write(testContext(t), whole(source, longer)), errs.ErrInvalidArgument, "outside the 1024")
		testutil.Refused(t, r.peer.Read(testContext(t), whole(source, longer)), errs.ErrInvalidArgument, "outside the 1024")
		testutil.Refused(t, r.peer.Write(testContext(t), whole(source, writable)), errs.ErrInvalidArgument, "read-only")
		holds(t, pool, make([]byte, 3*kib))
		holds(t, source.Span(), random(1, kib+1))
		require.NoError(t, r.peer.Read(testContext(t), whole(source, readOnly.Key())))
	})
}

func TestEffectsFollowAllTheData(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		signals := r.to.register(shareable.allocator(t)(kib), p2p.ReadWrite)
		initiator, raised := r.to.add(r.from), uint64(0)
		for round, size := range []int{8, 100 * kib, 4*mib + 1} {
			source, target := r.from.zeros(size), r.to.zeros(size)
			for _, notifies := range []bool{false, true} {
				content := random(byte(raised), size)
				require.NoError(t, copySpan(source.Span(), device.SpanOf(content)))
				options := p2p.PostOptions{Signal: p2p.Signal{Key: signals.Key(), Offset: 16, Add: 3}}
				if notifies {
					options.Notification = []byte{byte(round), 0}
				}
				// Nobody polls the transfer: its effects must follow by themselves.
				transfer := post(t, r.peer, p2p.Write, options, whole(source, target.Key()))
				raised += 3
				if notifies {
					assert.Equal(t, p2p.Notification{initiator, options.Notification}, testutil.Must(r.to.Notifications().Wait(testContext(t)))(t))
				} else {
					require.NoError(t, initiator.WaitValue(testContext(t), signals, 16, raised))
				}
				holds(t, target.Span(), content)
				require.NoError(t, transfer.Wait(testContext(t)))
				holds(t, signals.Span().Slice(16, 8), binary.LittleEndian.AppendUint64(nil, raised))
			}
		}
	})
}

func TestAReadsNotificationFreesItsSource(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		content := random(1, 4*mib+1)
		source, target := r.to.holding(content), r.from.zeros(4*mib+1)
		transfer := post(t, r.peer, p2p.Read, p2p.PostOptions{Notification: []byte("read")}, whole(target, source.Key()))
		testutil.Must(r.to.Notifications().Wait(testContext(t)))(t)
		require.NoError(t, copySpan(source.Span(), device.SpanOf(make([]byte, 4*mib+1))))
		require.NoError(t, transfer.Wait(testContext(t)))
		holds(t, target.Span(), content)
	})
}

func TestNoEffectFollowsAFailure(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		signals := r.to.register(device.SpanOf(make([]uint64, 2)), p2p.ReadWrite)
		options := p2p.PostOptions{Notification: []byte("done"), Signal: p2p.Signal{Key: signals.Key(), Add: 1}}
		for _, size := range []int{kib, 4*mib + 1} {
			local, sound, gone := r.from.zeros(size), r.to.zeros(size), r.to.zeros(size)
			pieces := []p2p.Piece{whole(local, gone.Key()), whole(r.from.zeros(size), sound.Key())}
			require.NoError(t, r.peer.Write(testContext(t), pieces...))
			require.NoError(t, gone.Close())
			for _, op := range []p2p.Op{p2p.Write, p2p.Read} {
				require.ErrorIs(t, post(t, r.peer, op, options, pieces...).Wait(testContext(t)), errs.ErrStaleKey)
			}
		}
		options.Signal.Offset = 3
		testutil.Refused(t, post(t, r.peer, p2p.Write, options).Wait(testContext(t)), errs.ErrInvalidArgument, "aligned")
		options.Signal.Offset = 9
		testutil.Refused(t, testutil.Must(r.peer.Prepare(p2p.Write, nil))(t).Post(options), errs.ErrInvalidArgument, "the signal")
		empty(t, r.to.Notifications())
		holds(t, signals.Span(), make([]byte, 16))
	})
}

func TestNotificationsOfEverySize(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		piece := whole(r.from.zeros(kib), r.to.zeros(kib).Key())
		for _, size := range []int{0, 1, 256, 257, 64*kib + 1, p2p.MaxNotification} {
			data := random(1, size)
			require.NoError(t, r.peer.Notify(testContext(t), data))
			scratch := slices.Clone(data)
			transfer := post(t, r.peer, p2p.Write, p2p.PostOptions{Notification: scratch}, piece)
			clear(scratch)
			require.NoError(t, transfer.Wait(testContext(t)))
			for range 2 {
				note, ok := r.to.Notifications().Poll()
				require.True(t, ok)
				holds(t, device.SpanOf(note.Data), data)
			}
		}
		testutil.Refused(t, r.peer.Notify(testContext(t), make([]byte, p2p.MaxNotification+1)), errs.ErrInvalidArgument, "over the limit")
		empty(t, r.to.Notifications())
	})
}

func TestUnreadNotificationsAreBounded(t *testing.T) {
	r, data := newRig(t, rings), make([]byte, mib)
	for range 63 {
		require.NoError(t, r.peer.Notify(testContext(t), data))
	}
	testutil.Refused(t, r.peer.Notify(testContext(t), data), errs.ErrBusy, "unread notifications")
	require.NoError(t, newSide(t, overRings, goSlice).add(r.to).Notify(testContext(t), data), "another peer has room of its own")
	r.to.Notifications().Poll()
	require.NoError(t, r.peer.Notify(testContext(t), data))
}

func TestATransferFollowsAnEvent(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		source, target := r.from.zeros(kib), r.to.zeros(kib)
		event, release := heldEvent(t)
		transfer := post(t, r.peer, p2p.Write, p2p.PostOptions{After: event}, whole(source, target.Key()))
		pending(t, transfer)
		testutil.Refused(t, transfer.Post(p2p.PostOptions{}), errs.ErrBusy, "in flight")
		testutil.Refused(t, transfer.Reset(p2p.Read, nil), errs.ErrBusy, "in flight")
		require.NoError(t, copySpan(source.Span(), device.SpanOf(random(1, kib))))
		release(nil)
		require.NoError(t, transfer.Wait(testContext(t)))
		holds(t, target.Span(), random(1, kib))

		require.NoError(t, copySpan(source.Span(), device.SpanOf(random(2, kib))))
		event, release = heldEvent(t)
		options := p2p.PostOptions{After: event, Notification: []byte("done")}
		require.NoError(t, transfer.Post(options))
		transfer.Cancel()
		require.ErrorIs(t, transfer.Wait(testContext(t)), p2p.ErrCancelled)
		require.NoError(t, transfer.Post(options))
		release(errors.New("the kernel failed"))
		require.ErrorContains(t, transfer.Wait(testContext(t)), "the kernel failed")
		holds(t, target.Span(), random(1, kib))
		empty(t, r.to.Notifications())
	})
}

func TestCancelRacesATransfer(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		const size = 20 * mib
		local, remote := r.from.zeros(size), r.to.zeros(size)
		for _, op := range []p2p.Op{p2p.Write, p2p.Read} {
			transfer := testutil.Must(r.peer.Prepare(op, []p2p.Piece{whole(local, remote.Key())}))(t)
			for round := range 4 {
				require.NoError(t, transfer.Post(p2p.PostOptions{Notification: []byte{1}}))
				time.Sleep(time.Duration(round*round) * 300 * time.Microsecond)
				transfer.Cancel()
				err := transfer.Wait(testContext(t))
				if _, notified := r.to.Notifications().Poll(); notified {
					require.NoError(t, err)
				} else {
					require.ErrorIs(t, err, p2p.ErrCancelled)
				}
			}
		}
		require.NoError(t, r.peer.Notify(testContext(t), nil))
	})
}

func TestBothWaysAtOnceFromManyGoroutines(t *testing.T) {
	const goroutines, size = 6, 300 * kib
	everywhere(t, func(t *testing.T, r *rig) {
		sides, peers := [2]*side{r.from, r.to}, [2]*p2p.Peer{r.peer, r.to.add(r.from)}
		var sources, targets, backs [goroutines]*p2p.Region
		for i := range goroutines {
			sources[i], backs[i], targets[i] = sides[i%2].holding(random(byte(i), size)), sides[i%2].zeros(size), sides[1-i%2].zeros(size)
		}
		ctx := testContext(t)
		testutil.All(t, goroutines, func(i int) (err error) {
			for length := size >> 9; length <= size && err == nil; length = min(2*length, max(size, length+1)) {
				err = errors.Join(
					peers[i%2].Write(ctx, p2p.Piece{Local: sources[i], Remote: targets[i].Key(), Len: length}),
					peers[i%2].Read(ctx, p2p.Piece{Local: backs[i], Remote: targets[i].Key(), Len: length}))
			}
			return err
		})
		for i := range goroutines {
			holds(t, backs[i].Span(), random(byte(i), size))
		}
	})
}

func TestMoreTransfersThanAWindow(t *testing.T) {
	const count = 1000
	everywhere(t, func(t *testing.T, r *rig) {
		content := random(1, 8*count)
		target, counter := r.to.zeros(8*count), r.from.NewCounter()
		pieces := scattered(r.from.holding(content), target.Key(), count, 8)
		for _, piece := range pieces {
			post(t, r.peer, p2p.Write, p2p.PostOptions{Report: p2p.Report{Counter: counter}}, piece)
		}
		require.NoError(t, counter.Wait(testContext(t), count))
		holds(t, target.Span(), written(pieces, content))
	})
}

func TestAnEngineIsItsOwnPeer(t *testing.T) {
	each(t, setups, func(t *testing.T, s setup) {
		here := newSide(t, s.options, s.remote)
		self, target := here.add(here), here.zeros(mib)
		require.NoError(t, post(t, self, p2p.Write, p2p.PostOptions{Notification: []byte("x")}, whole(here.holding(random(1, mib)), target.Key())).Wait(testContext(t)))
		holds(t, target.Span(), random(1, mib))
		assert.Same(t, self, testutil.Must(here.Notifications().Wait(testContext(t)))(t).From)
	})
}
