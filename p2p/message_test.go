package p2p_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

// A short message travels at once, and a long one when it has matched.
const short, long = 100, 100 * kib

func send(tb testing.TB, to *p2p.Peer, tag p2p.Tag, from device.Span) *p2p.Sending {
	tb.Helper()
	return testutil.Must(to.PostSend(tag, from, p2p.SendOptions{}))(tb)
}

func (s *side) expect(from *p2p.Peer, tag p2p.Tag, into device.Span) *p2p.Receiving {
	s.tb.Helper()
	return testutil.Must(s.PostRecv(from, tag, into, p2p.Report{}))(s.tb)
}

func (s *side) arrived(tag p2p.Tag) p2p.Envelope {
	s.tb.Helper()
	return testutil.Must(s.WaitProbe(testContext(s.tb), nil, tag))(s.tb)
}

func (s *side) hasNoMessage() {
	s.tb.Helper()
	for _, tag := range []p2p.Tag{p2p.Untagged(), p2p.Tagged(0).Ignoring(^uint64(0))} {
		found, ok := s.Probe(nil, tag)
		require.False(s.tb, ok, "%+v is parked", found)
	}
}

func TestMessagesExpectedAndUnexpected(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		sender := r.to.add(r.from)
		for i, size := range []int{0, 1, 32 * kib, 32*kib + 1, 4*mib + 1} {
			content, tag := random(byte(i), size), []p2p.Tag{p2p.Untagged(), p2p.Tagged(1 << 63)}[i%2]
			from, early, late := r.from.span(content), r.to.alloc(size+1), r.to.alloc(size+1)
			receive := r.to.expect(nil, tag, early)
			require.NoError(t, r.peer.Send(testContext(t), tag, from))
			require.NoError(t, receive.Wait(testContext(t)))
			assert.Equal(t, p2p.Envelope{sender, tag, size}, receive.Envelope())

			sending := send(t, r.peer, tag, from)
			assert.Equal(t, receive.Envelope(), r.to.arrived(tag))
			assert.Equal(t, receive.Envelope(), testutil.Must(r.to.Recv(testContext(t), sender, tag, late))(t))
			require.NoError(t, sending.Wait(testContext(t)))
			holds(t, early, append(content, 0))
			holds(t, late, append(content, 0))
		}
	})
}

// bothLengths runs a test on a message that has arrived unmatched, under tag 7.
func bothLengths(t *testing.T, test func(t *testing.T, r *rig, content []byte, sending *p2p.Sending)) {
	everywhere(t, func(t *testing.T, r *rig) {
		for _, size := range []int{short, long} {
			content := random(1, size)
			sending := send(t, r.peer, p2p.Tagged(7), r.from.span(content))
			r.to.arrived(p2p.Tagged(7))
			test(t, r, content, sending)
			r.to.hasNoMessage()
		}
	})
}

// libfabric's f077d787d: the completion has the message's length and tag, not the receive's.
func TestTruncationIsReported(t *testing.T) {
	bothLengths(t, func(t *testing.T, r *rig, content []byte, sending *p2p.Sending) {
		into := r.to.alloc(20)
		testutil.Must(r.to.PostRecv(nil, p2p.Tagged(4).Ignoring(3), into.Slice(0, 10), p2p.Report{Queue: true, ID: 5}))(t)
		got := testutil.Must(r.to.Completions().Wait(testContext(t)))(t)
		require.ErrorIs(t, got.Err, p2p.ErrTruncated)
		assert.Equal(t, p2p.Completion{ID: 5, Op: p2p.Recv, Peer: r.to.add(r.from), Tag: p2p.Tagged(7), Len: len(content), Err: got.Err}, got)
		holds(t, into, append(content[:10:10], make([]byte, 10)...))
		require.NoError(t, sending.Wait(testContext(t)))
	})
}

// libfabric's f02e49ffa, first half.
func TestAClaimedMessageMatchesNothingElse(t *testing.T) {
	bothLengths(t, func(t *testing.T, r *rig, content []byte, sending *p2p.Sending) {
		message, ok := r.to.Claim(nil, p2p.Tagged(7))
		require.True(t, ok)
		r.to.hasNoMessage()
		into := r.to.alloc(message.Len)
		other := r.to.expect(nil, p2p.Tagged(7), into)
		require.True(t, other.Cancel())
		require.Error(t, message.Recv(testContext(t), into.Slice(-1, 1)))
		require.NoError(t, message.Recv(testContext(t), into))
		holds(t, into, content)
		require.NoError(t, sending.Wait(testContext(t)))
		testutil.Refused(t, message.Recv(testContext(t), into), errs.ErrInvalidArgument, "already")
		testutil.Refused(t, message.Discard(), errs.ErrInvalidArgument, "already")
	})
}

// libfabric's f02e49ffa, second half.
func TestDiscardReleasesTheSender(t *testing.T) {
	bothLengths(t, func(t *testing.T, r *rig, content []byte, sending *p2p.Sending) {
		if len(content) == long {
			pending(t, sending)
		}
		message, _ := r.to.Claim(nil, p2p.Tagged(7))
		require.NoError(t, message.Discard())
		require.NoError(t, sending.Wait(testContext(t)))
		empty(t, r.to.Completions())
	})
}

// libfabric's 2b51e426a: a cancel says whether the buffer is free.
func TestOnlyAnUnmatchedReceiveIsCancelled(t *testing.T) {
	bothLengths(t, func(t *testing.T, r *rig, content []byte, sending *p2p.Sending) {
		into := r.to.alloc(len(content))
		unmatched, matched := r.to.expect(nil, p2p.Tagged(8), into), r.to.expect(nil, p2p.Tagged(7), into)
		assert.False(t, matched.Cancel())
		assert.True(t, unmatched.Cancel())
		assert.False(t, unmatched.Cancel())
		require.ErrorIs(t, unmatched.Wait(testContext(t)), p2p.ErrCancelled)
		require.NoError(t, errors.Join(matched.Wait(testContext(t)), sending.Wait(testContext(t))))
		holds(t, into, content)
	})
}

func TestACancelledSendIsWithdrawn(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		from, into := r.from.span(random(1, long)), r.to.alloc(long)
		sending := send(t, r.peer, p2p.Untagged(), from)
		r.to.arrived(p2p.Untagged())
		sending.Cancel()
		require.ErrorIs(t, sending.Wait(testContext(t)), p2p.ErrCancelled)
		r.to.hasNoMessage()

		sending = send(t, r.peer, p2p.Untagged(), from)
		r.to.arrived(p2p.Untagged())
		claimed, _ := r.to.Claim(nil, p2p.Untagged())
		sending.Cancel()
		testutil.Refused(t, claimed.Recv(testContext(t), into), p2p.ErrCancelled, "at the sender")
		require.ErrorIs(t, sending.Wait(testContext(t)), p2p.ErrCancelled)
		holds(t, into, make([]byte, long))
	})
}

func TestBlockingCallsEndWithTheirContext(t *testing.T) {
	r, buffer := newRig(t, sockets), device.SpanOf(make([]byte, long))
	require.ErrorIs(t, testutil.Failure(r.to.Recv(testutil.Soon(t), nil, p2p.Untagged(), buffer)), context.DeadlineExceeded)
	require.ErrorIs(t, testutil.Failure(r.to.WaitProbe(testutil.Soon(t), nil, p2p.Untagged())), context.DeadlineExceeded)
	require.ErrorIs(t, r.peer.Send(testutil.Soon(t), p2p.Tagged(1), buffer), context.DeadlineExceeded)
	// The withdrawal comes before this, and the abandoned receive must not take it.
	require.NoError(t, r.peer.Send(testContext(t), p2p.Untagged(), device.Span{}))
	testutil.Must(r.to.Recv(testContext(t), nil, p2p.Untagged(), buffer))(t)
	r.to.hasNoMessage()
}

func TestBadMessagesAreRefused(t *testing.T) {
	r, bad := newRig(t, sockets), device.SpanOf([]byte{1}).Slice(0, 2)
	testutil.Refused(t, r.peer.Send(testContext(t), p2p.Tagged(1).Ignoring(1), device.Span{}), errs.ErrInvalidArgument, "only a receive")
	testutil.Refused(t, r.peer.Send(testContext(t), p2p.Untagged(), bad), errs.ErrInvalidArgument, "outside a span")
	testutil.Refused(t, testutil.Failure(r.to.Recv(testContext(t), nil, p2p.Untagged(), bad)), errs.ErrInvalidArgument, "outside a span")
	testutil.Refused(t, testutil.Failure(r.to.Recv(testContext(t), r.peer, p2p.Untagged(), device.Span{})), errs.ErrInvalidArgument, "another engine")
	testutil.Refused(t, testutil.Failure(r.to.PostRecv(nil, p2p.Untagged(), device.Span{}, p2p.Report{Counter: r.from.NewCounter()})), errs.ErrInvalidArgument, "counter")
}

func TestASendFollowsAnEventAndKeepsItsPlace(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		r, data := newRig(t, s), []byte{0, 2, 3}
		event, release := heldEvent(t)
		first := testutil.Must(r.peer.PostSend(p2p.Untagged(), device.SpanOf(data[:1]), p2p.SendOptions{After: event}))(t)
		cancelled, last := send(t, r.peer, p2p.Untagged(), device.SpanOf(data[1:2])), send(t, r.peer, p2p.Untagged(), device.SpanOf(data[2:]))
		pending(t, last)
		cancelled.Cancel()
		require.ErrorIs(t, cancelled.Wait(testContext(t)), p2p.ErrCancelled)
		data[0] = 1
		release(nil)
		got := make([]byte, 2)
		for i := range got {
			testutil.Must(r.to.Recv(testContext(t), nil, p2p.Untagged(), device.SpanOf(got[i:i+1])))(t)
		}
		assert.Equal(t, []byte{1, 3}, got)
		require.NoError(t, errors.Join(first.Wait(testContext(t)), last.Wait(testContext(t))))

		event, release = heldEvent(t)
		spoiled := testutil.Must(r.peer.PostSend(p2p.Untagged(), device.SpanOf(data), p2p.SendOptions{After: event}))(t)
		release(errors.New("the kernel failed"))
		require.ErrorContains(t, spoiled.Wait(testContext(t)), "the kernel failed")
	})
}

// libfabric's PR 8903: a receive that is posted just as its message arrives.
func TestAReceiveRacesItsMessage(t *testing.T) {
	const rounds = 2000
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		r, ctx := newRig(t, s), testContext(t)
		engines, peers := [2]*side{r.from, r.to}, [2]*p2p.Peer{r.peer, r.to.add(r.from)}
		testutil.All(t, 2, func(i int) (err error) {
			for round := uint64(0); round < rounds && err == nil; round++ {
				_, err = peers[i].PostSend(p2p.Tagged(round), device.Span{}, p2p.SendOptions{})
				if err == nil {
					_, err = engines[i].Recv(ctx, peers[i], p2p.Tagged(round), device.Span{})
				}
			}
			return err
		})
	})
}

// libfabric's PR 11917 and 6f7cc401e: first sends from many goroutines, while both ends
// add each other and dial.
func TestConcurrentFirstSendsKeepOneRecordAndTheirOrder(t *testing.T) {
	const senders, count = 4, 20
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		for range 10 {
			sides, ctx := [2]*side{newSide(t, s.options, goSlice), newSide(t, s.options, goSlice)}, testContext(t)
			testutil.All(t, 2*senders, func(i int) error {
				here, mask := sides[i%2], uint64(1<<32-1)
				peer, err := here.AddPeer(sides[1-i%2].Metadata())
				for n := uint64(0); n < count && err == nil; n++ {
					_, err = peer.PostSend(p2p.Tagged(uint64(i/2)<<32|n), device.Span{}, p2p.SendOptions{})
				}
				for n := uint64(0); n < count && err == nil; n++ {
					var got p2p.Envelope
					got, err = here.Recv(ctx, peer, p2p.Tagged(uint64(i/2)<<32).Ignoring(mask), device.Span{})
					assert.Equal(t, p2p.Tagged(uint64(i/2)<<32|n), got.Tag)
				}
				return err
			})
			assert.Len(t, sides[0].Peers(), 1)
			assert.Len(t, sides[1].Peers(), 1)
		}
	})
}

// libfabric's e60d9a5f6 and a7f7e35a8: messages that came before their senders were added.
func TestMessagesFromUnknownPeersAreFoundOnceTheyAreAdded(t *testing.T) {
	testutil.NoLeaks(t)
	here := newSide(t, p2p.Options{}, goSlice)
	senders := []*side{newSide(t, overTCP, goSlice), newSide(t, overRings, goSlice)}
	for i, sender := range senders {
		require.NoError(t, sender.add(here).Send(testContext(t), p2p.Untagged(), device.SpanOf([]byte{byte(i)})))
	}
	for i, sender := range slices.Backward(senders) {
		got := []byte{9}
		testutil.Must(here.Recv(testContext(t), here.add(sender), p2p.Untagged(), device.SpanOf(got)))(t)
		assert.Equal(t, []byte{byte(i)}, got)
	}
}

// libfabric's PR 11105 and b5c81f12a: a sender goes while its messages are being matched.
func TestASenderLeavesWhileItsMessagesAreMatched(t *testing.T) {
	const count = 200
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		r, data := newRig(t, s), device.SpanOf(make([]byte, long))
		sent, received := r.from.NewCounter(), r.to.NewCounter()
		for i := range uint64(count) {
			testutil.Must(r.peer.PostSend(p2p.Tagged(i), data, p2p.SendOptions{Report: p2p.Report{Counter: sent}}))(t)
		}
		sender, into := r.to.arrived(p2p.Tagged(count-1)).From, r.to.alloc(count*long/2)
		testutil.All(t, 2, func(i int) (err error) {
			if i == 0 {
				return r.from.Close()
			}
			for n := 0; n < count/2 && err == nil; n++ {
				_, err = r.to.PostRecv(sender, p2p.Tagged(uint64(n)), into.Slice(n*long, long), p2p.Report{Counter: received})
			}
			return err
		})
		assert.Equal(t, uint64(count), sent.Successes()+sent.Failures())
		eventually(t, "each receive has finished", func() bool { return received.Successes()+received.Failures() == count/2 })
		for testutil.Must(r.to.Events().Wait(testContext(t)))(t).Err == nil {
			continue
		}
		r.to.hasNoMessage()
	})
}

func TestALostSenderFailsOnlyWhatNeedsIt(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		r, into := newRig(t, s), device.SpanOf(make([]byte, long))
		sender := r.to.add(r.from)
		require.NoError(t, r.peer.Send(testContext(t), p2p.Tagged(1), device.SpanOf([]byte{1})))
		send(t, r.peer, p2p.Tagged(2), device.SpanOf(make([]byte, long)))
		r.to.arrived(p2p.Tagged(2))
		claimed, _ := r.to.Claim(sender, p2p.Tagged(2))
		directed, wildcard := r.to.expect(sender, p2p.Tagged(3), into), r.to.expect(nil, p2p.Tagged(3), into)
		require.NoError(t, r.from.Close())

		require.ErrorIs(t, directed.Wait(testContext(t)), errs.ErrPeerLost)
		require.ErrorIs(t, claimed.Recv(testContext(t), into), errs.ErrPeerLost)
		require.ErrorIs(t, testutil.Failure(r.to.WaitProbe(testContext(t), sender, p2p.Tagged(3))), errs.ErrPeerLost)
		require.ErrorIs(t, testutil.Failure(r.to.Recv(testContext(t), sender, p2p.Tagged(3), into)), errs.ErrPeerLost)
		assert.Equal(t, 1, testutil.Must(r.to.Recv(testContext(t), sender, p2p.Tagged(1), into))(t).Len, "a message that was acknowledged is kept")
		require.NoError(t, newSide(t, s.options, goSlice).add(r.to).Send(testContext(t), p2p.Tagged(3), device.Span{}))
		require.NoError(t, wildcard.Wait(testContext(t)))
	})
}
