package p2p_test

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/p2p"
)

const anySender = -1

// label is a message's sender and tag or, with a mask, what a receive asks for.
type label struct {
	sender      int
	tagged      bool
	tag, ignore uint64
}

func (l label) fits(message label) bool {
	for bit := range 2 {
		if l.ignore>>bit&1 == 0 && l.tag>>bit&1 != message.tag>>bit&1 {
			return false
		}
	}
	return l.tagged == message.tagged && (l.sender == anySender || l.sender == message.sender)
}

func (l label) asTag() p2p.Tag {
	if !l.tagged {
		return p2p.Untagged()
	}
	return p2p.Tagged(l.tag).Ignoring(l.ignore)
}

type modelMessage struct {
	label
	content []byte
	sending *p2p.Sending
}

type modelReceive struct {
	label
	room      []byte
	receiving *p2p.Receiving
}

// matchModel is two lists that are searched from the front, beside a real receiver with
// one sender on each transport.
type matchModel struct {
	ctx      context.Context
	receiver *p2p.Engine
	to, from []*p2p.Peer
	sent     byte
	parked   []modelMessage
	posted   []modelReceive
}

func drawLabel(t *rapid.T, receive bool) (l label) {
	l.sender = rapid.IntRange(0, 1).Draw(t, "sender")
	l.tagged = rapid.IntRange(0, 3).Draw(t, "tagged") > 0
	if l.tagged {
		l.tag = rapid.Uint64Range(0, 3).Draw(t, "tag")
	}
	if receive && rapid.Bool().Draw(t, "any sender") {
		l.sender = anySender
	}
	if receive && l.tagged {
		l.ignore = rapid.Uint64Range(0, 3).Draw(t, "ignore")
	}
	return l
}

func (m *matchModel) peer(l label) *p2p.Peer {
	if l.sender == anySender {
		return nil
	}
	return m.from[l.sender]
}

func (m *matchModel) envelope(message modelMessage) p2p.Envelope {
	return p2p.Envelope{From: m.peer(message.label), Tag: message.asTag(), Len: len(message.content)}
}

func (m *matchModel) firstParked(want label) int {
	return slices.IndexFunc(m.parked, func(message modelMessage) bool { return want.fits(message.label) })
}

func takeAt[T any](list *[]T, i int) T {
	item := (*list)[i]
	*list = slices.Delete(*list, i, i+1)
	return item
}

func (m *matchModel) verify(t *rapid.T, message modelMessage, receive modelReceive) {
	if err := receive.receiving.Wait(m.ctx); len(message.content) > len(receive.room) {
		require.ErrorIs(t, err, p2p.ErrTruncated)
	} else {
		require.NoError(t, err)
	}
	require.NoError(t, message.sending.Wait(m.ctx))
	require.Same(t, m.peer(message.label), receive.receiving.Envelope().From)
	require.Equal(t, m.envelope(message), receive.receiving.Envelope())
	length := min(len(message.content), len(receive.room))
	require.Equal(t, message.content[:length], receive.room[:length])
}

var drawSize = rapid.SampledFrom([]int{8, 16, 33 * kib})

func (m *matchModel) send(t *rapid.T) {
	m.sent++
	message := modelMessage{label: drawLabel(t, false), content: slices.Repeat([]byte{m.sent}, drawSize.Draw(t, "size"))}
	var err error
	message.sending, err = m.to[message.sender].PostSend(message.asTag(), device.SpanOf(message.content), p2p.SendOptions{})
	require.NoError(t, err)
	// A short notification takes the same lane, so the message has arrived after this.
	require.NoError(t, m.to[message.sender].Notify(m.ctx, nil))
	m.receiver.Notifications().Poll()
	if i := slices.IndexFunc(m.posted, func(r modelReceive) bool { return r.fits(message.label) }); i >= 0 {
		m.verify(t, message, takeAt(&m.posted, i))
	} else {
		m.parked = append(m.parked, message)
	}
}

func (m *matchModel) receive(t *rapid.T) {
	receive := modelReceive{label: drawLabel(t, true), room: make([]byte, drawSize.Draw(t, "room"))}
	var err error
	receive.receiving, err = m.receiver.PostRecv(m.peer(receive.label), receive.asTag(), device.SpanOf(receive.room), p2p.Report{})
	require.NoError(t, err)
	if i := m.firstParked(receive.label); i >= 0 {
		m.verify(t, takeAt(&m.parked, i), receive)
	} else {
		m.posted = append(m.posted, receive)
	}
}

func (m *matchModel) probeAndClaim(t *rapid.T) {
	want := drawLabel(t, true)
	i := m.firstParked(want)
	found, ok := m.receiver.Probe(m.peer(want), want.asTag())
	require.Equal(t, i >= 0, ok)
	require.True(t, !ok || m.envelope(m.parked[i]) == found)
	if !ok || rapid.Bool().Draw(t, "leave it") {
		return
	}
	message := takeAt(&m.parked, i)
	claimed, _ := m.receiver.Claim(m.peer(want), want.asTag())
	if rapid.Bool().Draw(t, "discard") {
		require.NoError(t, claimed.Discard())
		require.NoError(t, message.sending.Wait(m.ctx))
		return
	}
	room := make([]byte, claimed.Len)
	receiving, err := claimed.PostRecv(device.SpanOf(room), p2p.Report{})
	require.NoError(t, err)
	m.verify(t, message, modelReceive{want, room, receiving})
}

func (m *matchModel) cancelReceive(t *rapid.T) {
	if len(m.posted) == 0 {
		t.Skip("no receive is posted")
	}
	require.True(t, takeAt(&m.posted, rapid.IntRange(0, len(m.posted)-1).Draw(t, "receive")).receiving.Cancel())
}

func (m *matchModel) cancelSend(t *rapid.T) {
	if len(m.parked) == 0 {
		t.Skip("no message is parked")
	}
	i := rapid.IntRange(0, len(m.parked)-1).Draw(t, "message")
	sending := m.parked[i].sending
	sending.Cancel()
	if len(m.parked[i].content) <= 32*kib {
		require.NoError(t, sending.Wait(m.ctx), "it has travelled")
		return
	}
	require.ErrorIs(t, sending.Wait(m.ctx), p2p.ErrCancelled)
	takeAt(&m.parked, i)
}

func (m *matchModel) check(t *rapid.T) {
	for _, receive := range m.posted {
		done, _ := receive.receiving.Done()
		require.False(t, done)
	}
}

// It also covers libfabric's PR 10436: no transport parks a message without asking for a match.
func TestMatchingFollowsTheModel(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		open := func(transport p2p.Transport) *p2p.Engine {
			engine, err := p2p.Open(p2p.Options{Transport: transport})
			require.NoError(t, err)
			t.Cleanup(func() { require.NoError(t, engine.Close()) })
			return engine
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		m := &matchModel{ctx: ctx, receiver: open(p2p.Auto)}
		for _, transport := range []p2p.Transport{p2p.SHM, p2p.TCP} {
			sender := open(transport)
			to, toErr := sender.AddPeer(m.receiver.Metadata())
			from, fromErr := m.receiver.AddPeer(sender.Metadata())
			require.NoError(t, errors.Join(toErr, fromErr))
			require.NoError(t, to.Connect(ctx))
			m.to, m.from = append(m.to, to), append(m.from, from)
		}
		t.Repeat(map[string]func(*rapid.T){
			"": m.check, "send": m.send, "send another": m.send, "receive": m.receive, "probe": m.probeAndClaim,
			"cancel a receive": m.cancelReceive, "cancel a send": m.cancelSend,
		})
	})
}
