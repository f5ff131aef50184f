package p2p_test

import (
	"errors"
	"fmt"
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
	"github.com/halyard/halyard/p2p/internal/wire"
)

// A receiver reads, so here a rig's initiator receives and its target sends.

func (r *rig) carry(t *testing.T, from, into device.Span) {
	t.Helper()
	receiving := r.from.expect(r.peer, p2p.Untagged(), into)
	require.NoError(t, r.peer.Connect(testContext(t)))
	require.NoError(t, r.to.add(r.from).Send(testContext(t), p2p.Untagged(), from))
	require.NoError(t, receiving.Wait(testContext(t)))
	holds(t, into, contentOf(t, from))
}

func carried(path p2p.Path, count, size int) map[p2p.Path]p2p.Totals {
	return map[p2p.Path]p2p.Totals{path: {Transfers: uint64(count), BytesIn: uint64(count * size)}}
}

func directSetups(of []setup) []setup {
	return slices.DeleteFunc(slices.Clone(of), func(s setup) bool { return !s.direct() })
}

func TestALongMessageTakesThePathOfARead(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		source := r.to.register(r.to.span(random(1, 3*long)), p2p.ReadOnly)
		target := r.from.register(r.from.alloc(3*long), p2p.Private)
		// The first asks for the region, and the others find it exported.
		for _, at := range []int{1, 0, 2 * long} {
			r.carry(t, source.Span().Slice(at, long), target.Span().Slice(2*long-at, long))
		}
		assert.Equal(t, carried(r.path, 3, long), r.from.Stats().Messages)
		assert.Empty(t, r.to.Stats().Messages)
		assert.Equal(t, r.path, testutil.Must(r.peer.Route(testContext(t), target, source.Key()))(t).Path)
	})
}

func TestMessagesGoDirectlyWhenBothEndsHaveDialled(t *testing.T) {
	each(t, []setup{mapped}, func(t *testing.T, s setup) {
		for range 2 {
			r := newRig(t, s)
			peers := []*p2p.Peer{r.peer, r.to.add(r.from)}
			testutil.All(t, 2, func(i int) error { return peers[i].Connect(testContext(t)) })
			source, target := r.to.holding(random(1, long)), r.from.zeros(long)
			r.carry(t, source.Span(), target.Span())
			r.carry(t, source.Span(), target.Span())
			assert.Equal(t, carried(s.path, 2, long), r.from.Stats().Messages)
		}
	})
}

func TestNothingButARegionThatPeersMayReadIsMappedForAMessage(t *testing.T) {
	noAttach := p2p.Options{Transport: p2p.SHM, Forbid: []p2p.Path{p2p.SameProcess, p2p.Attached}}
	for path, options := range map[p2p.Path]p2p.Options{p2p.SameProcess: {}, p2p.Attached: asIfApart, p2p.Rings: noAttach} {
		testutil.NoLeaks(t)
		r := newRig(t, setup{options: options, remote: shareable})
		pool, into := r.to.span(random(1, 2*long)), r.from.alloc(long)
		r.carry(t, pool.Slice(1, long), into)
		r.to.register(pool, p2p.Private)
		r.carry(t, pool.Slice(2, long), into)
		r.to.register(pool.Slice(4, long), p2p.ReadWrite)
		r.carry(t, pool.Slice(3, long), into)
		r.carry(t, pool.Slice(5, long), into)
		assert.Equal(t, carried(path, 4, long), r.from.Stats().Messages)
	}
}

func TestAMessageOutlastsItsRegion(t *testing.T) {
	each(t, directSetups(setups), func(t *testing.T, s setup) {
		r := newRig(t, s)
		from, into := r.to.span(random(1, long)), r.from.zeros(long).Span()
		source := r.to.register(from, p2p.ReadOnly)
		r.carry(t, from, into)
		require.NoError(t, copySpan(from, device.SpanOf(random(2, long))))
		sending := send(t, r.to.add(r.from), p2p.Untagged(), from)
		r.from.arrived(p2p.Untagged())
		require.NoError(t, source.Close())
		testutil.Must(r.from.Recv(testContext(t), nil, p2p.Untagged(), into))(t)
		require.NoError(t, sending.Wait(testContext(t)))
		holds(t, into, random(2, long))
	})
}

func TestASlowReadIsConfirmedAndKeepsItsPath(t *testing.T) {
	p2p.SetMaxUnconfirmed(t, 0)
	each(t, []setup{mapped, attached}, func(t *testing.T, s setup) {
		r := newRig(t, s)
		r.carry(t, r.to.holding(random(1, long)).Span(), r.from.zeros(long).Span())
		assert.Equal(t, carried(s.path, 1, long), r.from.Stats().Messages)
	})
}

// A sender may have reused its memory by then, if it has given this end up for lost.
func TestOnlyASlowReadNeedsItsSender(t *testing.T) {
	testutil.NoLeaks(t)
	for _, slow := range []bool{false, true} {
		p2p.SetMaxUnconfirmed(t, map[bool]time.Duration{false: time.Hour}[slow])
		here, w := withTarget(t, attached, long)
		w.tell("echo", p2p.Key{})
		require.NoError(t, w.peer.Send(testContext(t), p2p.Tagged(1), here.span(random(1, long))))
		// The worker's pool is a region, which the first message from it has to ask for.
		into := here.alloc(long)
		testutil.Must(here.Recv(testContext(t), w.peer, p2p.Tagged(1), into))(t)
		require.NoError(t, w.peer.Send(testContext(t), p2p.Tagged(1), here.span(random(2, long))))
		here.arrived(p2p.Tagged(1))
		w.suspend()
		receiving := here.expect(w.peer, p2p.Tagged(1), into)
		holds(t, into, random(2, long))
		if slow {
			pending(t, receiving)
			w.kill()
			require.ErrorIs(t, receiving.Wait(testContext(t)), errs.ErrPeerLost)
		} else {
			require.NoError(t, receiving.Wait(testContext(t)))
			w.kill()
		}
	}
}

func TestMoreMessagesThanKeySlotsAllGoDirectly(t *testing.T) {
	const count, size = 4200, 33 * kib
	testutil.NoLeaks(t)
	r := newRig(t, attached)
	source, target, sent := r.to.holding(random(1, kib)), r.from.zeros(size), r.to.NewCounter()
	from, receiver := r.to.span(random(2, size)), r.to.add(r.from)
	for range count {
		testutil.Must(receiver.PostSend(p2p.Untagged(), from, p2p.SendOptions{Report: p2p.Report{Counter: sent}}))(t)
	}
	require.NoError(t, receiver.Notify(testContext(t), nil))
	assert.Equal(t, p2p.Attached, testutil.Must(r.peer.Route(testContext(t), target, source.Key()))(t).Path, "slots are left for regions")
	ctx := testContext(t)
	for range count {
		testutil.Must(r.from.Recv(ctx, nil, p2p.Untagged(), target.Span()))(t)
	}
	require.NoError(t, sent.Wait(ctx, count))
	assert.Equal(t, carried(p2p.Attached, count, size), r.from.Stats().Messages)
}

func TestAnEngineThatDoesNotAskForOffersGetsNone(t *testing.T) {
	here := newSide(t, asIfApart, goSlice)
	raw := dialRaw(t, here)
	send(t, testutil.Must(here.Events().Wait(testContext(t)))(t).Peer, p2p.Untagged(), here.alloc(long))
	envelope := raw.next()
	assert.Equal(t, wire.Lazy, envelope.Flags)
	assert.Empty(t, envelope.Note)
}

func TestMessagesGoDirectlyBetweenProcesses(t *testing.T) {
	each(t, apartSetups, func(t *testing.T, s setup) {
		here, w := withInitiator(t, s, long)
		for seed := range byte(2) {
			w.tell("receive", p2p.Key{})
			require.NoError(t, w.peer.Send(testContext(t), p2p.Tagged(1), here.holding(random(seed, long)).Span()))
			assert.Equal(t, fmt.Sprint(error(nil), []p2p.Path{s.path}), w.answer())
			w.holds(random(seed, long))
		}
	})
}

func TestFramesCarryAMessageWhereAttachIsRefused(t *testing.T) {
	testutil.NoLeaks(t)
	here := newSide(t, p2p.Options{}, goSlice)
	w := here.startWorker(workerConfig{Size: long, NoAttach: true})
	w.tell("receive", p2p.Key{})
	require.NoError(t, w.peer.Send(testContext(t), p2p.Tagged(1), here.span(random(1, long))))
	assert.Equal(t, "<nil> [rings]", w.answer())
	w.holds(random(1, long))
}

func TestAnUnmatchedSendIsCancelledWithoutItsPeer(t *testing.T) {
	each(t, []setup{mapped, attached}, func(t *testing.T, s setup) {
		s.options.PeerTimeout = time.Hour
		here, w := withInitiator(t, s, long)
		from := here.holding(random(1, long)).Span()
		w.tell("receive", p2p.Key{})
		require.NoError(t, w.peer.Send(testContext(t), p2p.Tagged(1), from))
		w.answer()
		w.suspend()
		sending := send(t, w.peer, p2p.Tagged(1), from)
		sending.Cancel()
		w.resume()
		require.ErrorIs(t, sending.Wait(testContext(t)), p2p.ErrCancelled)
	})
}

// stopInARead returns a send in whose direct read the worker is suspended.
func stopInARead(t *testing.T, here *side, w *worker, from device.Span) *p2p.Sending {
	for delay := time.Duration(0); ; delay = (delay + 700*time.Microsecond) % (20 * time.Millisecond) {
		region := here.register(from, p2p.ReadOnly)
		w.tell("receive", p2p.Key{})
		sending := send(t, w.peer, p2p.Tagged(1), from)
		time.Sleep(delay)
		w.suspend()
		if err := region.Drain(testutil.Soon(t)); err != nil && strings.Contains(err.Error(), "reading a message") {
			testutil.Refused(t, err, errs.ErrBusy, `peer "worker"`)
			return sending
		}
		w.resume()
		require.NoError(t, errors.Join(sending.Wait(testContext(t)), region.Close()))
		require.Contains(t, w.answer(), "<nil>")
	}
}

func TestCancelWaitsForADirectReadUntilItsPeerGoesOnOrIsGone(t *testing.T) {
	const size = 12 * mib
	each(t, []setup{mapped, attached}, func(t *testing.T, s setup) {
		for _, ending := range []string{"resumed", "killed", "closed"} {
			here, w := withInitiator(t, s, size)
			from := here.span(random(1, size))
			sending, cancelled := stopInARead(t, here, w, from), make(chan struct{})
			go func() {
				defer close(cancelled)
				sending.Cancel()
			}()
			select {
			case <-cancelled:
				t.Fatal("Cancel has returned while the peer is reading")
			case <-time.After(50 * time.Millisecond):
			}
			switch ending {
			case "resumed":
				w.resume()
			case "killed":
				w.kill()
			default:
				require.NoError(t, w.peer.Close())
			}
			<-cancelled
			require.NoError(t, copySpan(from, device.SpanOf(random(2, size))))
			outcome := sending.Wait(testContext(t))
			switch {
			case outcome == nil: // it was in its last copy
				require.Contains(t, w.answer(), "<nil>")
				w.holds(random(1, size))
			case ending == "resumed":
				require.ErrorIs(t, outcome, p2p.ErrCancelled)
				assert.Contains(t, w.answer(), "at the sender")
			case ending == "killed":
				require.ErrorIs(t, outcome, errs.ErrPeerLost)
			default:
				require.ErrorIs(t, outcome, errs.ErrClosed)
				w.kill()
			}
		}
	})
}
