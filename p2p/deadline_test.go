package p2p_test

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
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

// expiringContext returns a context that has ended, ends by its deadline, or is cancelled.
func expiringContext(chance *rand.Rand) (context.Context, context.CancelFunc) {
	delay := time.Duration(chance.IntN(500)>>chance.IntN(10)) * time.Microsecond
	if chance.IntN(2) == 0 {
		return context.WithTimeout(context.Background(), delay)
	}
	ctx, cancel := context.WithCancel(context.Background())
	time.AfterFunc(delay, cancel)
	return ctx, cancel
}

func numbered(number int) []byte {
	content := random(byte(number), []int{8, 33 * kib, 64 * kib, 300 * kib}[number%4])
	binary.LittleEndian.PutUint64(content, uint64(number))
	return content
}

// receiveImpatiently makes one try, in one of the three ways to receive. It returns nil if it got nothing.
func receiveImpatiently(chance *rand.Rand, to *side, into device.Span) (content device.Span, err error) {
	ctx, cancel := expiringContext(chance)
	defer cancel()
	var got p2p.Envelope
	switch chance.IntN(4) {
	case 0:
		receiving := to.expect(nil, p2p.Untagged(), into)
		_ = receiving.Wait(ctx)
		receiving.Cancel()
		err, got = receiving.Wait(context.Background()), receiving.Envelope()
	case 1:
		claimed, ok := to.Claim(nil, p2p.Untagged())
		for err = context.Canceled; ok && (errors.Is(err, context.Canceled) || errors.Is(err, context.DeadlineExceeded)); {
			err, got = claimed.Recv(ctx, into), claimed.Envelope
		}
	default:
		got, err = to.Recv(ctx, nil, p2p.Untagged(), into)
	}
	if errors.Is(err, p2p.ErrCancelled) || errors.Is(err, context.Canceled) {
		return device.Span{}, nil
	}
	return into.Slice(0, got.Len), err
}

func TestEachMessageArrivesOnceWhateverEndsTheReceives(t *testing.T) {
	const count, receivers = 100, 2
	for seed, grace := range []time.Duration{time.Microsecond, 50 * time.Millisecond} {
		p2p.SetFirstGrace(t, grace)
		each(t, [][]setup{setups, {sockets, rings}}[seed], func(t *testing.T, s setup) {
			r, ctx := newRig(t, s), testContext(t)
			sending, stop := context.WithCancel(ctx)
			var mu sync.Mutex
			arrivals, outcomes := make([]int, count), make([]error, count)
			testutil.All(t, receivers+1, func(i int) error {
				chance := rand.New(rand.NewPCG(uint64(seed), uint64(i)))
				if i == receivers {
					defer stop()
					return sendWithCancels(ctx, chance, r, outcomes)
				}
				into := r.to.alloc(300 * kib)
				for more := true; more; {
					more = sending.Err() == nil
					content, err := receiveImpatiently(chance, r.to, into)
					if err != nil {
						return err
					}
					if content.Len() > 0 {
						number := int(binary.LittleEndian.Uint64(contentOf(t, content)))
						holds(t, content, numbered(number))
						mu.Lock()
						arrivals[number]++
						mu.Unlock()
					}
					_, left := r.to.Probe(nil, p2p.Untagged())
					more = more || left
					runtime.Gosched()
				}
				return nil
			})
			for number, outcome := range outcomes {
				assert.Equal(t, map[bool]int{true: 1}[outcome == nil], arrivals[number], "arrivals of message %d, whose send gave %v", number, outcome)
			}
		})
	}
}

// sendWithCancels requires that only a send that it has cancelled fails.
func sendWithCancels(ctx context.Context, chance *rand.Rand, r *rig, outcomes []error) error {
	for number := range outcomes {
		sending := send(r.from.tb, r.peer, p2p.Untagged(), r.from.span(numbered(number)))
		cancelled := chance.IntN(4) == 0
		if cancelled {
			time.Sleep(time.Duration(chance.IntN(200)) * time.Microsecond)
			sending.Cancel()
		}
		err := sending.Wait(ctx)
		if err != nil && (!cancelled || !errors.Is(err, p2p.ErrCancelled)) {
			return fmt.Errorf("message %d: %w", number, err)
		}
		outcomes[number] = err
	}
	return nil
}

func TestALoopOfShortReceivesGetsALongMessage(t *testing.T) {
	p2p.SetFirstGrace(t, time.Microsecond)
	each(t, []setup{sockets, rings, attached}, func(t *testing.T, s setup) {
		r, content := newRig(t, s), random(1, 12*mib)
		sending, into := send(t, r.peer, p2p.Untagged(), r.from.span(content)), r.to.alloc(len(content))
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		eventually(t, "the message is received", func() bool { return testutil.Failure(r.to.Recv(ended, nil, p2p.Untagged(), into)) == nil })
		require.NoError(t, sending.Wait(testContext(t)))
		holds(t, into, content)
	})
}

func TestAMessageOfAStalledSenderIsLeftInItsPlace(t *testing.T) {
	to := newSide(t, overTCP, goSlice)
	raw, into := dialRaw(t, to), to.alloc(long)
	for key := range uint64(2) {
		require.NoError(t, raw.ask(wire.Frame{Kind: wire.Message, Ranges: []wire.Range{{Key: key + 1, Len: long - key}}}))
	}
	for range 2 {
		got, err := to.Recv(testutil.Soon(t), nil, p2p.Untagged(), into)
		require.ErrorIs(t, err, context.DeadlineExceeded)
		assert.Zero(t, got)
		assert.Equal(t, long, to.arrived(p2p.Untagged()).Len)
	}

	claimed, _ := to.Claim(nil, p2p.Untagged())
	require.ErrorIs(t, claimed.Recv(testutil.Soon(t), into), context.DeadlineExceeded)
	require.NoError(t, claimed.Discard(), "it is still claimed")
	assert.Equal(t, wire.Release, raw.next().Kind)
}

// A loop would take it for a timeout, and go on without the message.
func TestAReceiveThatHasConsumedAMessageNeverBlamesItsContext(t *testing.T) {
	bothLengths(t, func(t *testing.T, r *rig, _ []byte, sending *p2p.Sending) {
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		var err error
		eventually(t, "the message is consumed", func() bool {
			_, err = r.to.Recv(ended, nil, p2p.Tagged(7), r.to.alloc(1))
			return errors.Is(err, p2p.ErrTruncated)
		})
		require.NotErrorIs(t, err, context.Canceled)
		require.NoError(t, sending.Wait(testContext(t)))
	})
}

func TestWorkWithASuspendedPeerEndsAtThePeerTimeout(t *testing.T) {
	each(t, []setup{sockets, mapped}, func(t *testing.T, s setup) {
		here := newSide(t, s.options, s.local)
		w := here.startWorker(workerConfig{Options: s.options, Memory: s.remote, Size: 2 * kib})
		s.options.PeerTimeout = time.Second
		type work func(context.Context, *side, *p2p.Peer) error
		calls := []struct {
			name string
			work
		}{
			{"Write", func(ctx context.Context, s *side, p *p2p.Peer) error {
				return p.Write(ctx, whole(s.zeros(kib), w.pool))
			}},
			{"Read", func(ctx context.Context, s *side, p *p2p.Peer) error {
				return p.Read(ctx, p2p.Piece{Local: s.zeros(kib), Remote: w.pool, RemoteOffset: kib, Len: kib})
			}},
			{"Notify", func(ctx context.Context, _ *side, p *p2p.Peer) error { return p.Notify(ctx, nil) }},
			{"Send", func(ctx context.Context, s *side, p *p2p.Peer) error {
				return p.Send(ctx, p2p.Untagged(), s.alloc(short))
			}},
			{"Recv", func(ctx context.Context, s *side, p *p2p.Peer) error {
				return testutil.Failure(s.Recv(ctx, p, p2p.Untagged(), device.Span{}))
			}},
			{"WaitProbe", func(ctx context.Context, s *side, p *p2p.Peer) error {
				return testutil.Failure(s.WaitProbe(ctx, p, p2p.Untagged()))
			}},
			{"WaitValue", func(ctx context.Context, s *side, p *p2p.Peer) error { return p.WaitValue(ctx, s.zeros(kib), 0, 1) }},
			{"Write", func(ctx context.Context, _ *side, p *p2p.Peer) error {
				transfer := post(t, p, p2p.Write, p2p.PostOptions{Notification: []byte{}})
				transfer.Cancel()
				return transfer.Wait(ctx)
			}},
		}
		connect := func() (*side, *p2p.Peer) {
			from := newSide(t, s.options, s.local)
			peer := testutil.Must(from.AddPeer(w.metadata))(t)
			require.NoError(t, peer.Connect(testContext(t)))
			return from, peer
		}
		sides, peers := make([]*side, len(calls)), make([]*p2p.Peer, len(calls))
		for i := range calls {
			sides[i], peers[i] = connect()
		}
		_, idle := connect()
		sender, offeredTo := connect()
		offered := send(t, offeredTo, p2p.Untagged(), sender.alloc(long))
		require.NoError(t, offeredTo.Notify(testContext(t), nil)) // so the envelope is acknowledged

		w.suspend()
		ctx := testContext(t)
		for i, err := range testutil.Each(len(calls), func(i int) error { return calls[i].work(ctx, sides[i], peers[i]) }) {
			require.ErrorIs(t, err, errs.ErrPeerLost, calls[i].name)
			assert.Regexp(t, "^"+calls[i].name+`: peer "worker" .*timed out`, err.Error())
		}
		testutil.Refused(t, offered.Wait(ctx), errs.ErrPeerLost, "timed out")
		w.resume()
		require.NoError(t, idle.Notify(ctx, nil), "a peer that nothing depends on may be suspended")
	})
}

func TestAPeerThatAnswersIsWaitedForPastThePeerTimeout(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		s.options.PeerTimeout = time.Second
		r := newRig(t, s)
		sending := send(t, r.peer, p2p.Untagged(), r.from.alloc(long))
		time.Sleep(3 * s.options.PeerTimeout / 2)
		testutil.Must(r.to.Recv(testContext(t), nil, p2p.Untagged(), r.to.alloc(long)))(t)
		require.NoError(t, sending.Wait(testContext(t)))
	})
}

func TestAnErrorNamesTheCallAndThePeer(t *testing.T) {
	here := newSide(t, overTCP, goSlice)
	w, local := here.startWorker(workerConfig{Options: overTCP, Size: 2 * kib}), here.zeros(3*kib)
	piece := p2p.Piece{Local: local, Remote: w.pool, Len: kib}
	require.NoError(t, w.peer.Connect(testContext(t)))
	w.suspend()
	for call, err := range map[string]error{
		"Write":     w.peer.Write(testutil.Soon(t), piece),
		"Read":      w.peer.Read(testutil.Soon(t), p2p.Piece{Local: local, Remote: w.pool, RemoteOffset: kib, Len: kib}),
		"Notify":    w.peer.Notify(testutil.Soon(t), nil),
		"Send":      w.peer.Send(testutil.Soon(t), p2p.Untagged(), here.alloc(long)),
		"Recv":      testutil.Failure(here.Recv(testutil.Soon(t), w.peer, p2p.Untagged(), device.Span{})),
		"WaitProbe": testutil.Failure(here.WaitProbe(testutil.Soon(t), w.peer, p2p.Untagged())),
		"WaitValue": w.peer.WaitValue(testutil.Soon(t), local, 0, 1),
		"Wait":      post(t, w.peer, p2p.Write, p2p.PostOptions{}, piece).Wait(testutil.Soon(t)),
		"Prepare":   testutil.Failure(w.peer.Prepare(p2p.Write, []p2p.Piece{whole(local, w.pool)})),
	} {
		assert.Regexp(t, "^"+call+`: peer "worker" `, err)
	}
	assert.Regexp(t, `^Drain: .*in flight, with peer "worker"`, local.Drain(testutil.Soon(t)))
	w.resume()
}

func TestASendThatSaysItWasCancelledNeverArrives(t *testing.T) {
	p2p.SetFirstGrace(t, time.Minute)
	r, chance := newRig(t, sockets), rand.New(rand.NewPCG(1, 2))
	for round := range 200 {
		data := device.SpanOf(numbered(round))
		receiving := r.to.expect(nil, p2p.Untagged(), r.to.alloc(data.Len()))
		ctx, cancel := expiringContext(chance)
		sent := r.peer.Send(ctx, p2p.Untagged(), data)
		cancel()
		require.NoError(t, r.peer.Notify(testContext(t), nil)) // follows the message
		receiving.Cancel()
		require.Equal(t, sent == nil, receiving.Wait(testContext(t)) == nil, "round %d: %v", round, sent)
	}
}

// The engine's own frames, such as those that give credit back, are no work.
func TestAnUnansweredReleaseLosesNoPeer(t *testing.T) {
	const timeout = 400 * time.Millisecond
	to := newSide(t, p2p.Options{Transport: p2p.TCP, PeerTimeout: timeout}, goSlice)
	require.NoError(t, dialRaw(t, to).ask(wire.Frame{Kind: wire.Message, Ranges: []wire.Range{{Key: 1, Len: long}}}))
	message, _ := to.Claim(nil, p2p.Untagged())
	require.NoError(t, message.Discard())
	time.Sleep(3 * timeout)
	assert.NoError(t, message.From.Err())
}
