package p2p_test

import (
	"cmp"
	"context"
	"encoding/binary"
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
)

// onPolledLanes is each without libfabric, where Inject is Send and no receive reads the lane.
func onPolledLanes(t *testing.T, test func(t *testing.T, s setup)) {
	for _, s := range []setup{rings, sockets} {
		t.Run(s.name, func(t *testing.T) {
			testutil.NoLeaks(t)
			test(t, s)
		})
	}
}

// fetched leaves the rig's target as a blocking receive does, which lets quiet messages wake nobody. It returns the initiator.
func (r *rig) fetched(t *testing.T) *p2p.Peer {
	ctx := testContext(t)
	require.NoError(t, r.peer.Send(ctx, p2p.Untagged(), device.Span{}))
	sender := r.to.add(r.from)
	testutil.Must(r.to.Recv(ctx, sender, p2p.Untagged(), device.Span{}))(t)
	p2p.Mute(sender)
	time.Sleep(2 * time.Millisecond) // the lane's reader falls asleep
	return sender
}

func TestEveryKindOfReceiveFindsAnInjectedMessage(t *testing.T) {
	tag := p2p.Tagged(3)
	onPolledLanes(t, func(t *testing.T, s setup) {
		r, ctx := newRig(t, s), testContext(t)
		into := r.to.alloc(8)
		posted := func(from *p2p.Peer) {
			receiving := r.to.expect(from, tag, into)
			eventually(t, "it is received with no wait", func() bool { done, _ := receiving.Done(); return done })
		}
		for name, find := range map[string]func(from *p2p.Peer){
			"posted": posted, "wildcard": func(*p2p.Peer) { posted(nil) },
			"probe": func(from *p2p.Peer) {
				eventually(t, "a probe sees it", func() bool { _, ok := r.to.Probe(from, tag); return ok })
				posted(from)
			},
			"waiting probe": func(from *p2p.Peer) { r.to.arrived(tag); posted(from) },
			"claim": func(from *p2p.Peer) {
				eventually(t, "it is claimed", func() bool { m, ok := r.to.Claim(from, tag); return ok && m.Recv(ctx, into) == nil })
			},
		} {
			for _, late := range []time.Duration{0, 5 * time.Millisecond} {
				sender, content := r.fetched(t), random(name[0]+byte(late>>20), 8)
				inject := func() { assert.NoError(t, r.peer.Inject(ctx, tag, device.SpanOf(content))) }
				if late == 0 {
					inject()
				} else {
					time.AfterFunc(late, inject)
				}
				find(sender)
				holds(t, into, content)
			}
		}
	})
}

func TestSendIsDoneOnlyWhenThePeerHasTheMessage(t *testing.T) {
	onPolledLanes(t, func(t *testing.T, s setup) {
		r := newRig(t, s)
		sender := r.fetched(t)
		require.NoError(t, r.peer.Send(testContext(t), p2p.Tagged(1), r.from.alloc(8)))
		_, ok := r.to.Probe(sender, p2p.Tagged(1))
		assert.True(t, ok)

		here, w := withTarget(t, s, 8)
		require.NoError(t, w.peer.Connect(testContext(t)))
		w.suspend()
		require.NoError(t, w.peer.Inject(testContext(t), p2p.Tagged(1), here.alloc(8)))
		require.ErrorIs(t, w.peer.Send(testutil.Soon(t), p2p.Tagged(1), here.alloc(8)), context.DeadlineExceeded)
		w.kill()
		require.ErrorIs(t, w.peer.Send(testContext(t), p2p.Tagged(1), here.alloc(8)), errs.ErrPeerLost)
		assert.Equal(t, p2p.Totals{Transfers: 1, BytesOut: 8}, p2p.Totals{Transfers: w.peer.Stats().Transfers, BytesOut: w.peer.Stats().BytesOut})
	})
}

// They outlast the credit and the ring many times over, in every way of sending and receiving.
func TestShortMessagesKeepTheirOrderAndAreCounted(t *testing.T) {
	sizeOf := func(i int) int { return 8 + []int{0, 0, 24, 25, 100, 5000, 32*kib - 8}[i*i%7] }
	onPolledLanes(t, func(t *testing.T, s setup) {
		const count = 6000
		r, ctx := newRig(t, s), testContext(t)
		sender, total := r.fetched(t), 0
		before := sender.Stats()
		testutil.All(t, 2, func(end int) error {
			choice, room := rand.New(rand.NewPCG(uint64(end), 7)), make([]byte, 32*kib)
			for i := range count {
				data, tag := room[:sizeOf(i)], p2p.Tagged(uint64(i))
				if end == 0 {
					total += len(data)
					binary.LittleEndian.PutUint64(data[len(data)-8:], uint64(i))
					if err := sendSomehow(ctx, r.peer, choice.IntN(8), tag, device.SpanOf(data)); err != nil {
						return err
					}
					continue
				}
				from := []*p2p.Peer{sender, sender, sender, nil}[choice.IntN(4)]
				got, err := r.to.Recv(ctx, from, p2p.Tagged(0).Ignoring(^uint64(0)), device.SpanOf(room))
				if want := (p2p.Envelope{sender, tag, len(data)}); err != nil || got != want || binary.LittleEndian.Uint64(data[len(data)-8:]) != uint64(i) {
					return errors.Join(err, fmt.Errorf("message %d is %+v", i, got))
				}
			}
			return nil
		})
		assert.Equal(t, p2p.Totals{Transfers: before.Transfers + uint64(count), Errors: before.Errors, BytesIn: uint64(total)}, sender.Stats())
		assert.EqualValues(t, total, r.peer.Stats().BytesOut)
		transport, _ := r.peer.Transport()
		assert.Equal(t, r.peer.Stats(), r.from.Stats().Transports[transport])
		require.NoError(t, r.from.Close())
		assert.Equal(t, r.peer.Stats(), r.from.Stats().Transports[transport])
	})
}

func sendSomehow(ctx context.Context, to *p2p.Peer, way int, tag p2p.Tag, from device.Span) error {
	switch way {
	case 0:
		return to.Send(ctx, tag, from)
	case 1:
		sending, err := to.PostSend(tag, from, p2p.SendOptions{Report: p2p.Report{Lazy: true}})
		if err != nil {
			return err
		}
		return sending.Wait(ctx)
	default:
		return to.Inject(ctx, tag, from)
	}
}

func TestABlockingReceiveTakesNothingThatIsNotItsOwn(t *testing.T) {
	onPolledLanes(t, func(t *testing.T, s setup) {
		r, ctx := newRig(t, s), testContext(t)
		sender, first, second := r.fetched(t), r.to.alloc(8), r.to.alloc(8)
		inject := func(tag p2p.Tag, seed byte, size int) {
			require.NoError(t, r.peer.Inject(ctx, tag, r.from.span(random(seed, size))))
		}
		earlier := r.to.expect(nil, p2p.Tagged(1), first)
		inject(p2p.Tagged(1), 1, 8)
		inject(p2p.Tagged(1), 2, 8)
		testutil.Must(r.to.Recv(ctx, sender, p2p.Tagged(1), second))(t)
		require.NoError(t, earlier.Wait(ctx))
		holds(t, first, random(1, 8))
		holds(t, second, random(2, 8))

		r.fetched(t)
		inject(p2p.Untagged(), 3, 8)
		inject(p2p.Tagged(0), 4, 9)
		require.ErrorIs(t, testutil.Failure(r.to.Recv(ctx, sender, p2p.Tagged(0), first)), p2p.ErrTruncated)
		testutil.Must(r.to.Recv(ctx, sender, p2p.Untagged(), second))(t)
		holds(t, first, random(4, 9)[:8])
		holds(t, second, random(3, 8))
	})
}

func TestInjectedMessagesOutlastTheirEngine(t *testing.T) {
	onPolledLanes(t, func(t *testing.T, s setup) {
		const count = 50
		r, ctx := newRig(t, s), testContext(t)
		sender, data := r.fetched(t), r.from.span(random(1, 20*kib))
		for range count {
			require.NoError(t, r.peer.Inject(ctx, p2p.Untagged(), data))
		}
		require.NoError(t, r.from.Close())
		for range count {
			assert.Equal(t, data.Len(), testutil.Must(r.to.Recv(ctx, sender, p2p.Untagged(), r.to.alloc(data.Len())))(t).Len)
		}
	})
}

func TestInjectGoesOnWhenAnIdleReceiversRingIsFull(t *testing.T) {
	const count = 10_000
	r, ctx := newRig(t, rings), testContext(t)
	sender, span := r.fetched(t), r.from.alloc(8)
	for tag := range uint64(count) {
		require.NoError(t, r.peer.Inject(ctx, p2p.Tagged(tag), span))
	}
	testutil.Must(r.to.Recv(ctx, sender, p2p.Tagged(count-1), span))(t)
}

func TestInjectWaitsForAFullSocketAndCutsNoMessage(t *testing.T) {
	r, ctx := newRig(t, sockets), testContext(t)
	sender, span := r.fetched(t), r.from.alloc(61)
	resume := p2p.Stall(t, r.to.Engine)
	sent := uint64(0)
	for ; ; sent++ {
		brief, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
		err := r.peer.Inject(brief, p2p.Tagged(sent), span)
		cancel()
		if err != nil {
			require.ErrorIs(t, err, context.DeadlineExceeded)
			break
		}
	}
	resume()
	require.NoError(t, r.peer.Inject(ctx, p2p.Untagged(), span))
	for tag := range sent {
		testutil.Must(r.to.Recv(ctx, sender, p2p.Tagged(tag), span))(t)
	}
	testutil.Must(r.to.Recv(ctx, sender, p2p.Untagged(), span))(t)
}

func TestAShortMessageAllocatesNothing(t *testing.T) {
	onPolledLanes(t, func(t *testing.T, s setup) {
		r, ctx := newRig(t, s), testContext(t)
		sender, span := r.fetched(t), r.to.alloc(8)
		assert.Zero(t, testing.AllocsPerRun(1000, func() {
			if err := cmp.Or(r.peer.Inject(ctx, p2p.Tagged(1), span), testutil.Failure(r.to.Recv(ctx, sender, p2p.Tagged(1), span))); err != nil {
				t.Fatal(err)
			}
		}))
	})
}

func TestARepostCopiesAgainAndSeesARevocation(t *testing.T) {
	each(t, []setup{mapped, sameProcess}, func(t *testing.T, s setup) {
		r, ctx := newRig(t, s), testContext(t)
		initiator := r.to.add(r.from)
		for _, revoked := range []string{"data", "signal", "source"} {
			span := r.to.alloc(8)
			source, target, word := r.from.zeros(8), r.to.zeros(8), r.to.register(span, p2p.ReadWrite)
			transfer := testutil.Must(r.peer.Prepare(p2p.Write, []p2p.Piece{whole(source, target.Key())}))(t)
			again := func(add uint64) error {
				if err := transfer.Post(p2p.PostOptions{Signal: p2p.Signal{Key: word.Key(), Add: add}}); err != nil {
					return err
				}
				return transfer.Wait(ctx)
			}
			total := uint64(0)
			for round, add := range []uint64{1, 1, 1, 2, 2} {
				require.NoError(t, copySpan(source.Span(), device.SpanOf(random(byte(round), 8))))
				require.NoError(t, again(add))
				total += add
				require.NoError(t, initiator.WaitValue(ctx, word, 0, total))
				holds(t, word.Span(), binary.LittleEndian.AppendUint64(nil, total))
				holds(t, target.Span(), random(byte(round), 8))
			}
			require.NoError(t, map[string]*p2p.Region{"data": target, "signal": word, "source": source}[revoked].Close())
			require.Error(t, again(2), "with the %s closed", revoked)
			holds(t, span, binary.LittleEndian.AppendUint64(nil, total))
		}
	})
}

func TestThreadsThatPollShareAnAttachedTransfer(t *testing.T) {
	const size = 24 * mib
	r, content := newRig(t, attached), random(1, size)
	target := r.to.zeros(size)
	pieces := scattered(r.from.holding(content), target.Key(), size/(96*kib), 96*kib)
	transfer := post(t, r.peer, p2p.Write, p2p.PostOptions{}, pieces...)
	testutil.All(t, 3, func(int) error {
		for {
			if done, err := transfer.Done(); done {
				return err
			}
		}
	})
	holds(t, target.Span(), written(pieces, content))
}
