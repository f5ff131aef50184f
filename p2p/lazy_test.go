package p2p_test

import (
	"slices"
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

var lazily = p2p.Report{Lazy: true}

func TestLazyOperationsFinishThoughNobodyWaitsOrAnswers(t *testing.T) {
	everywhere(t, func(t *testing.T, r *rig) {
		const rounds = wire.MaxRequests + 1
		content, target := random(1, rounds*short), r.to.zeros(rounds*short)
		source, report := r.from.holding(content), p2p.Report{Lazy: true, Counter: r.from.NewCounter()}
		for round := range rounds {
			testutil.Must(r.peer.PostSend(p2p.Untagged(), device.SpanOf(content[:short]), p2p.SendOptions{Report: report}))(t)
			piece := p2p.Piece{Local: source, LocalOffset: round * short, Remote: target.Key(), RemoteOffset: round * short, Len: short}
			post(t, r.peer, p2p.Write, p2p.PostOptions{Report: report}, piece)
		}
		eventually(t, "all are acknowledged", func() bool { return report.Counter.Successes() == 2*rounds })
		holds(t, target.Span(), content)
	})
}

func TestALazyWriteStillReportsItsRefusal(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		r := newRig(t, s)
		target := r.to.zeros(short)
		piece := whole(r.from.zeros(short), target.Key())
		require.NoError(t, target.Close())
		assert.ErrorIs(t, post(t, r.peer, p2p.Write, p2p.PostOptions{Report: lazily}, piece).Wait(testContext(t)), errs.ErrStaleKey)
	})
}

func TestALazyAcknowledgementIsWithheld(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		raw := dialRaw(t, newSide(t, s.options, goSlice))
		require.NoError(t, raw.ask(wire.Frame{Kind: wire.Credit}))
		began := time.Now()
		testutil.Must(raw.Write((&wire.Frame{Kind: wire.Message, Flags: wire.Lazy, ID: 7}).Append(nil)))(t)
		assert.EqualValues(t, 7, raw.next().ID)
		assert.GreaterOrEqual(t, time.Since(began), time.Millisecond)
	})
}

func TestWaitAsksForALazyAcknowledgement(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		from := newSide(t, s.options, goSlice)
		raw := dialRaw(t, from)
		require.NoError(t, raw.ask(wire.Frame{Kind: wire.Credit}))
		sending := testutil.Must(from.Peers()[0].PostSend(p2p.Untagged(), from.alloc(short), p2p.SendOptions{Report: lazily}))(t)
		message := raw.next()
		require.Equal(t, wire.Lazy, message.Flags)
		pending(t, sending)
		reminder := raw.next()
		require.Equal(t, wire.Credit, reminder.Kind)
		testutil.Must(raw.Write(slices.Concat((&wire.Frame{Kind: wire.Reply, ID: message.ID}).Append(nil), (&wire.Frame{Kind: wire.Reply, ID: reminder.ID}).Append(nil))))(t)
		assert.NoError(t, sending.Wait(testContext(t)))
	})
}

func TestALongMessageAsksForNoPromptReplies(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		here := newSide(t, s.options, goSlice)
		raw := dialRaw(t, here)
		require.NoError(t, raw.ask(wire.Frame{Kind: wire.Message, Ranges: []wire.Range{{Key: 1, Len: long}}}))
		send(t, here.Peers()[0], p2p.Untagged(), here.alloc(long))
		message, _ := here.Claim(nil, p2p.Untagged())
		require.NoError(t, message.Discard())
		for _, kind := range []wire.Kind{wire.Message, wire.Release} {
			frame := raw.next()
			assert.Equal(t, kind, frame.Kind)
			assert.Equal(t, wire.Lazy, frame.Flags)
		}
	})
}

func TestCloseSendsWithheldAcknowledgements(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		to := newSide(t, s.options, goSlice)
		raw := dialRaw(t, to)
		testutil.Must(raw.Write((&wire.Frame{Kind: wire.Message, Flags: wire.Lazy, ID: 7}).Append(nil)))(t)
		testutil.Must(to.Recv(testContext(t), nil, p2p.Untagged(), device.Span{}))(t)
		require.NoError(t, to.Close())
		reply := raw.next()
		assert.Equal(t, wire.Reply, reply.Kind)
		assert.EqualValues(t, 7, reply.ID)
	})
}
