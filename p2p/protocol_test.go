package p2p_test

import (
	"context"
	"encoding/binary"
	"io"
	"log/slog"
	"math"
	"net"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/p2p/internal/shm"
	"github.com/halyard/halyard/p2p/internal/tcp"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// rawPeer knows the secret and writes its frames by hand, with none of an initiator's checks.
type rawPeer struct {
	t    *testing.T
	conn transport.Conn
	transport.Blocking
}

func dialRaw(t *testing.T, to *side) *rawPeer {
	p, welcome := greetRaw(t, to, wire.Hello{Engine: wire.Random(), Name: "raw", Epoch: 1})
	require.Nil(t, welcome.Refusal)
	return p
}

func greetRaw(t *testing.T, to *side, hello wire.Hello) (*rawPeer, wire.Welcome) {
	m, config := testutil.Must(wire.ParseMetadata(to.Metadata()))(t), transport.Config{Identity: wire.Identity{Engine: hello.Engine}, Logger: slog.New(slog.DiscardHandler)}
	var dialler transport.Transport
	if m.Endpoints[0].Transport == "tcp" {
		dialler = testutil.Made(tcp.Open(config, tcp.Options{}))(t)
	} else {
		dialler = testutil.Made(shm.Open(config, shm.Options{}))(t)
	}
	conn := testutil.Must(dialler.Dial(testContext(t), m.Endpoints[0].Address, m.Identity))(t)
	hung := time.AfterFunc(time.Minute, conn.Interrupt)
	t.Cleanup(func() { hung.Stop(); conn.Close() })
	p := &rawPeer{t, conn, transport.Blocking{Stream: conn.Lane(transport.Express)}}
	require.NoError(t, netconn.WriteRecord(p, hello))
	return p, testutil.Must(netconn.ReadRecord[wire.Welcome](p, wire.MaxRecord))(t)
}

func (p *rawPeer) next() *wire.Frame { return testutil.Must(new(wire.Decoder).Next(p))(p.t) }

func (p *rawPeer) ask(f wire.Frame) error {
	testutil.Must(p.Write(append(f.Append(nil), slices.Repeat([]byte{1}, f.Payload)...)))(p.t)
	return p.next().Failure()
}

func idOf(t *testing.T, key p2p.Key) uint64 {
	return testutil.Must(wire.ParseKey(testutil.Must(key.MarshalBinary())(t)))(t).ID
}

// besideAnHonestPeer requires that whatever the test does changes no byte and harms nobody else.
func besideAnHonestPeer(t *testing.T, test func(t *testing.T, to *side, target *p2p.Region)) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		s.options.ConnectTimeout = time.Second
		r := newRig(t, s)
		require.NoError(t, r.peer.Connect(testContext(t)))
		pool, back := r.to.span(random(1, 3*kib)), r.from.zeros(kib)
		target := r.to.register(pool.Slice(kib, kib), p2p.ReadWrite)
		test(t, r.to, target)
		holds(t, pool, random(1, 3*kib))
		empty(t, r.to.Notifications())
		require.NoError(t, r.peer.Read(testContext(t), whole(back, target.Key())))
		holds(t, back.Span(), random(1, 3*kib)[kib:2*kib])
	})
}

func TestBadRangesAreRefusedWholeAndTheLinkGoesOn(t *testing.T) {
	besideAnHonestPeer(t, func(t *testing.T, to *side, target *p2p.Region) {
		raw, key, readOnly := dialRaw(t, to), idOf(t, target.Key()), idOf(t, to.register(target.Span(), p2p.ReadOnly).Key())
		sound := wire.Range{Key: key, Len: 8}
		for _, c := range []struct {
			bad   wire.Range
			class error
		}{
			{wire.Range{Key: key + 1, Len: 8}, errs.ErrStaleKey},
			{wire.Range{Len: 8}, errs.ErrStaleKey},
			{wire.Range{Key: key, Offset: kib - 7, Len: 8}, errs.ErrInvalidArgument},
			{wire.Range{Key: key, Offset: math.MaxUint64 - 3, Len: 8}, errs.ErrInvalidArgument},
			{wire.Range{Key: key, Offset: 1 << 32, Len: 8}, errs.ErrInvalidArgument},
			{wire.Range{Key: readOnly, Len: 8}, errs.ErrInvalidArgument},
		} {
			assert.ErrorIs(t, raw.ask(wire.Frame{Kind: wire.Write, Flags: wire.Notifies, Ranges: []wire.Range{sound, c.bad}, Payload: 16}), c.class)
			assert.ErrorIs(t, raw.ask(wire.Frame{Kind: wire.Write, Flags: wire.Signals, Ranges: []wire.Range{sound}, Signal: c.bad, Payload: 8}), c.class)
			if c.bad.Key != readOnly {
				assert.ErrorIs(t, raw.ask(wire.Frame{Kind: wire.Read, Ranges: []wire.Range{sound, c.bad}}), c.class)
			}
		}
		for _, kind := range []wire.Kind{wire.Release, wire.Withdraw, wire.Recall, wire.Unmap, wire.Borrow, wire.Borrow} {
			assert.NoError(t, raw.ask(wire.Frame{Kind: kind, Word: key}))
		}
	})
}

func TestAPeerThatBreaksTheProtocolIsDropped(t *testing.T) {
	besideAnHonestPeer(t, func(t *testing.T, to *side, target *p2p.Region) {
		encode := func(f wire.Frame) []byte { return f.Append(nil) }
		key := idOf(t, target.Key())
		hugeNote := encode(wire.Frame{Kind: wire.Write})
		binary.LittleEndian.PutUint32(hugeNote[8:], math.MaxUint32)
		for text, input := range map[string][]byte{
			"no frame of kind":         []byte("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"),
			"a note of 4294967295":     hugeNote,
			"a payload of 4194305":     encode(wire.Frame{Kind: wire.Write, Payload: wire.MaxPayload + 1}),
			"longer than any memory":   append(encode(wire.Frame{Kind: wire.Write, Ranges: []wire.Range{{Key: key, Len: 9}, {Key: key, Len: math.MaxUint64}}, Payload: 8}), "8 bytes."...),
			"a range of 9 bytes for 8": encode(wire.Frame{Kind: wire.Inline, Flags: wire.Quiet, Ranges: []wire.Range{{Key: key, Len: 9}}, Note: make([]byte, 8)}),
			"is not quiet":             encode(wire.Frame{Kind: wire.Inline}),
			"a note of 4097":           encode(wire.Frame{Kind: wire.Inline, Flags: wire.Quiet, Note: make([]byte, wire.MaxInline+1)}),
			"inline write was refused": encode(wire.Frame{Kind: wire.Inline, Flags: wire.Quiet, Ranges: []wire.Range{{Key: key, Offset: math.MaxUint64 - 3, Len: 8}}, Note: make([]byte, 8)}),
			"answers no request":       encode(wire.Frame{Kind: wire.Reply}),
			"more credit":              encode(wire.Frame{Kind: wire.Credit, Word: 1}),
			"than it has credit for":   slices.Repeat(encode(wire.Frame{Kind: wire.Message, Note: make([]byte, wire.MaxEager)}), 128),
			"requests unanswered":      slices.Repeat(encode(wire.Frame{Kind: wire.Read, Ranges: []wire.Range{{Key: idOf(t, to.zeros(mib).Key()), Len: mib}}}), 4*wire.MaxRequests),
		} {
			_, _ = dialRaw(t, to).Write(input) // it may be dropped before it has finished
			loss := to.nextLoss()
			assert.Equal(t, "raw", loss.Peer.Name())
			assert.ErrorContains(t, loss.Err, text)
		}
	})
}

func TestAReplyOfTheWrongLengthIsNotTaken(t *testing.T) {
	besideAnHonestPeer(t, func(t *testing.T, to *side, target *p2p.Region) {
		raw := dialRaw(t, to)
		require.NoError(t, raw.ask(wire.Frame{Kind: wire.Message, Ranges: []wire.Range{{Key: 1, Len: kib}}}))
		receive := to.expect(nil, p2p.Untagged(), target.Span())
		reply := wire.Frame{Kind: wire.Reply, ID: raw.next().ID, Payload: kib + 1}
		testutil.Must(raw.Write(append(reply.Append(nil), make([]byte, kib+1)...)))(t)
		testutil.Refused(t, receive.Wait(testContext(t)), errs.ErrPeerLost, "1025 bytes, not 1024")
	})
}

// The peer stalls exactly in the middle of a frame.
func TestRevocationInTheMiddleOfAFrame(t *testing.T) {
	each(t, []setup{sockets, rings}, func(t *testing.T, s setup) {
		const size = wire.MaxPayload
		to := newSide(t, s.options, shareable)
		raw, pool := dialRaw(t, to), to.register(to.alloc(size), p2p.Private)
		holder := testutil.Must(to.Events().Wait(testContext(t)))(t).Peer
		grant := testutil.Must(pool.Grant(holder, 0, size, p2p.ReadWrite))(t)
		write := wire.Frame{Kind: wire.Write, Flags: wire.Notifies, Ranges: []wire.Range{{Key: idOf(t, grant.Key()), Len: size}}, Payload: size}
		half := slices.Repeat([]byte{1}, size/2)
		testutil.Must(raw.Write(append(write.Append(nil), half...)))(t)
		eventually(t, "half has landed", func() bool { return contentOf(t, pool.Span().Slice(size/2-1, 1))[0] == 1 })
		require.NoError(t, grant.Revoke(testContext(t)))
		testutil.Must(raw.Write(half))(t)
		require.ErrorIs(t, raw.next().Failure(), errs.ErrStaleKey)
		holds(t, pool.Span(), append(half, make([]byte, size/2)...))
		empty(t, to.Notifications())

		// A reader that stalls gets what was there before the revocation, or a refusal.
		const reads = 8
		grant, before := testutil.Must(pool.Grant(holder, 0, size, p2p.ReadOnly))(t), contentOf(t, pool.Span())
		read := wire.Frame{Kind: wire.Read, Ranges: []wire.Range{{Key: idOf(t, grant.Key()), Len: size}}}
		testutil.Must(raw.Write(slices.Repeat(read.Append(nil), reads)))(t)
		got, refusals := make([]byte, size), 0
		for i := range reads {
			reply := raw.next()
			if i == 0 {
				require.NoError(t, grant.Revoke(testContext(t)))
				require.NoError(t, copySpan(pool.Span(), device.SpanOf(random(1, size))))
			}
			if reply.Failure() != nil {
				refusals++
				continue
			}
			testutil.Must(io.ReadFull(raw, got))(t)
			holds(t, device.SpanOf(got), before)
		}
		assert.Positive(t, refusals)
	})
}

func TestUnauthenticatedPeersAreRefused(t *testing.T) {
	besideAnHonestPeer(t, func(t *testing.T, to *side, _ *p2p.Region) {
		guess := edited(t, to.Metadata(), func(m *wire.Metadata) { m.Token[0]++ })
		testutil.Refused(t, testutil.Must(open(t, p2p.Options{}).AddPeer(guess))(t).Connect(testContext(t)), errs.ErrInvalidArgument, "the secret is wrong")

		network, address := "tcp", to.Address()
		if at := testutil.Must(wire.ParseMetadata(guess))(t).Endpoints[0]; at.Transport == "shm" {
			network, address = "unix", "@"+at.Address
		}
		var unauthenticated []net.Conn
		for _, input := range [][]byte{nil, nil, nil, []byte("HYPP"), slices.Repeat([]byte{255}, 29)} {
			conn := testutil.Made(net.Dial(network, address))(t)
			testutil.Must(conn.Write(input))(t)
			unauthenticated = append(unauthenticated, conn)
		}
		require.NoError(t, newSide(t, p2p.Options{}, goSlice).add(to).Connect(testContext(t)), "silent connections hold up no other")
		for _, conn := range unauthenticated {
			require.NoError(t, conn.SetDeadline(time.Now().Add(time.Minute)))
			assert.Len(t, testutil.Must(io.ReadAll(conn))(t), 29, "only the challenge comes before the end")
		}
		assert.Len(t, to.Peers(), 2)
	})
}

func TestASilentListenerFailsTheDial(t *testing.T) {
	testutil.NoLeaks(t)
	silent := testutil.Made(net.Listen("tcp", "127.0.0.1:0"))(t).Addr().String()
	err := testutil.Failure(open(t, p2p.Options{ConnectTimeout: 100 * time.Millisecond}).Dial(testContext(t), silent, ""))
	testutil.Refused(t, err, context.DeadlineExceeded, "connect timeout")
}
