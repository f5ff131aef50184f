package p2p_test

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"crypto/x509"
	"log"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/p2p"
)

// prepareBackends is replaced where the GPU backends are built.
var prepareBackends = func() error { return nil }

var programs = testutil.Programs{"worker": runWorker, "sink": runSink, "last message": runLastMessage}

func TestMain(m *testing.M) {
	if err := prepareBackends(); err != nil {
		log.Fatal(err)
	}
	testutil.Main(m, programs)
}

const (
	kib = 1 << 10
	mib = 1 << 20
)

// memory is a sort of memory. With no backend it is a Go slice.
type memory struct {
	Backend string
	Kind    device.MemoryKind
}

var (
	goSlice   = memory{}
	shareable = memory{host.Name, device.ShareableMemory}
)

// allocator hands out zeroed memory of one sort, on one open device.
func (m memory) allocator(tb testing.TB) func(size int) device.Span {
	tb.Helper()
	if m.Backend == "" {
		return func(size int) device.Span { return device.SpanOf(make([]byte, size)) }
	}
	dev := testutil.Made(device.Open(m.Backend, 0, device.Options{}))(tb)
	return func(size int) device.Span {
		span := testutil.Made(dev.Alloc(m.Kind, size))(tb).Span()
		require.NoError(tb, dev.Fill(span, 0))
		return span
	}
}

// setup is a way for an initiator to reach a target.
type setup struct {
	name          string
	options       p2p.Options // of both
	local, remote memory
	path          p2p.Path
}

func (s setup) direct() bool {
	return s.path != p2p.Sockets && s.path != p2p.Rings && s.path != p2p.Messages
}

// passive reports whether a target that is suspended can still be read and written.
func (s setup) passive() bool { return s.direct() && (s.path != p2p.RDMA || nicServes) }

// These are replaced where the suite runs on libfabric too.
var (
	withOFI   = func(_ *testing.T, of []setup) []setup { return of }
	nicServes bool
)

var (
	overTCP = p2p.Options{Transport: p2p.TCP}
	// asIfApart makes two engines of one process use the paths that two processes would.
	asIfApart = p2p.Options{Transport: p2p.SHM, Forbid: []p2p.Path{p2p.SameProcess}}
	overRings = p2p.Options{Transport: p2p.SHM, Forbid: []p2p.Path{p2p.SameProcess, p2p.Mapped, p2p.IPC, p2p.Attached}}

	sockets     = setup{"tcp", overTCP, goSlice, goSlice, p2p.Sockets}
	rings       = setup{"rings", overRings, goSlice, shareable, p2p.Rings}
	mapped      = setup{"mapped", asIfApart, goSlice, shareable, p2p.Mapped}
	attached    = setup{"attached", asIfApart, shareable, goSlice, p2p.Attached}
	sameProcess = setup{"same process", p2p.Options{}, goSlice, goSlice, p2p.SameProcess}

	// apartSetups are those that can join two processes.
	apartSetups = []setup{sockets, rings, mapped, attached}
	setups      = append([]setup{
		{"tcp on IPv6", p2p.Options{Transport: p2p.TCP, Listen: "::1"}, shareable, shareable, p2p.Sockets},
		{"tls", p2p.Options{Transport: p2p.TCP, TLS: newTLSConfig()}, goSlice, goSlice, p2p.Sockets},
		sameProcess,
	}, apartSetups...)
)

// newTLSConfig trusts only its own certificate, at both ends.
func newTLSConfig() *tls.Config {
	public, private, _ := ed25519.GenerateKey(nil)
	template := &x509.Certificate{NotAfter: time.Now().Add(time.Hour), IPAddresses: []net.IP{net.IPv4(127, 0, 0, 1)}}
	der, err := x509.CreateCertificate(rand.NewChaCha8([32]byte{}), template, template, public, private)
	if err != nil {
		panic(err)
	}
	certificate, _ := x509.ParseCertificate(der)
	roots := x509.NewCertPool()
	roots.AddCert(certificate)
	return &tls.Config{
		Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}},
		RootCAs:      roots, ClientCAs: roots, ClientAuth: tls.RequireAndVerifyClientCert,
	}
}

// watchBackends is replaced where there are simulators to watch.
var watchBackends = func(*testing.T) {}

func each(t *testing.T, of []setup, test func(t *testing.T, s setup)) {
	for _, s := range withOFI(t, of) {
		t.Run(s.name, func(t *testing.T) {
			watchBackends(t)
			testutil.NoLeaks(t)
			test(t, s)
		})
	}
}

// side is an engine and its memory.
type side struct {
	*p2p.Engine
	tb    testing.TB
	alloc func(size int) device.Span
}

func open(tb testing.TB, options p2p.Options) *p2p.Engine {
	tb.Helper()
	return testutil.Made(p2p.Open(options))(tb)
}

func newSide(tb testing.TB, options p2p.Options, of memory) *side {
	tb.Helper()
	alloc := of.allocator(tb)
	return &side{open(tb, options), tb, alloc}
}

func (s *side) register(span device.Span, access p2p.Access) *p2p.Region {
	s.tb.Helper()
	return testutil.Made(s.Register(span, p2p.RegionOptions{Access: access}))(s.tb)
}

func (s *side) zeros(size int) *p2p.Region { return s.register(s.alloc(size), p2p.ReadWrite) }

func (s *side) span(content []byte) device.Span {
	if len(content) == 0 {
		return device.Span{}
	}
	span := s.alloc(len(content))
	require.NoError(s.tb, copySpan(span, device.SpanOf(content)))
	return span
}

func (s *side) holding(content []byte) *p2p.Region { return s.register(s.span(content), p2p.ReadWrite) }

func (s *side) add(other *side) *p2p.Peer {
	s.tb.Helper()
	return testutil.Must(s.AddPeer(other.Metadata()))(s.tb)
}

// rig is an initiator and a target in this process.
type rig struct {
	setup
	from, to *side
	peer     *p2p.Peer // the target, as the initiator knows it
}

func newRig(tb testing.TB, s setup) *rig {
	tb.Helper()
	r := &rig{setup: s, from: newSide(tb, s.options, s.local), to: newSide(tb, s.options, s.remote)}
	r.peer = r.from.add(r.to)
	return r
}

// everywhere is the suite: it runs a test on every transport, path and sort of memory.
func everywhere(t *testing.T, test func(t *testing.T, r *rig)) {
	each(t, setups, func(t *testing.T, s setup) { test(t, newRig(t, s)) })
}

// testContext is for a wait that should succeed, and turns a hang into a failure.
func testContext(tb testing.TB) context.Context {
	tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	tb.Cleanup(cancel)
	return ctx
}

func eventually(tb testing.TB, what string, done func() bool) {
	tb.Helper()
	for ctx := testContext(tb); !done(); time.Sleep(time.Millisecond) {
		require.NoError(tb, ctx.Err(), "waiting until %s", what)
	}
}

func random(seed byte, size int) []byte {
	content := make([]byte, size)
	block := content[:min(size, 64*kib+1)] // an odd length, so that a shifted copy differs
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(block)
	for at := len(block); at < size; at *= 2 {
		copy(content[at:], content[:at])
	}
	return content
}

func copySpan(dst, src device.Span) error {
	for _, span := range []device.Span{dst, src} {
		if span.UnsafePointer() == nil && span.Len() > 0 {
			return span.Device().Copy(dst, src)
		}
	}
	to, err := device.UnsafeSlice[byte](dst)
	from, _ := device.UnsafeSlice[byte](src)
	copy(to, from)
	return err
}

func contentOf(tb testing.TB, span device.Span) []byte {
	tb.Helper()
	content := make([]byte, span.Len())
	require.NoError(tb, copySpan(device.SpanOf(content), span))
	return content
}

// holds names the first wrong byte, where a diff of megabytes would drown it.
func holds(tb testing.TB, span device.Span, want []byte) {
	tb.Helper()
	got := contentOf(tb, span)
	require.Len(tb, got, len(want))
	if !bytes.Equal(got, want) {
		at := 0
		for got[at] == want[at] {
			at++
		}
		tb.Fatalf("byte %d of %d is %#x, not %#x", at, len(want), got[at], want[at])
	}
}

func whole(local *p2p.Region, remote p2p.Key) p2p.Piece {
	return p2p.Piece{Local: local, Remote: remote, Len: local.Span().Len()}
}

// scattered pairs each page of one region with a random page of the other.
func scattered(local *p2p.Region, remote p2p.Key, count, size int) []p2p.Piece {
	order := rand.New(rand.NewPCG(1, 2))
	from, to := order.Perm(count), order.Perm(count)
	pieces := make([]p2p.Piece, count)
	for i := range pieces {
		pieces[i] = p2p.Piece{Local: local, LocalOffset: from[i] * size, Remote: remote, RemoteOffset: to[i] * size, Len: size}
	}
	return pieces
}

// written returns what the pieces make of zeros at the target.
func written(pieces []p2p.Piece, source []byte) []byte {
	want := make([]byte, pieces[0].Remote.Len())
	for _, p := range pieces {
		copy(want[p.RemoteOffset:], source[p.LocalOffset:][:p.Len])
	}
	return want
}

func post(tb testing.TB, peer *p2p.Peer, op p2p.Op, options p2p.PostOptions, pieces ...p2p.Piece) *p2p.Transfer {
	tb.Helper()
	transfer := testutil.Must(peer.Prepare(op, pieces))(tb)
	require.NoError(tb, transfer.Post(options))
	return transfer
}

// pending requires that an operation does not finish for a while.
func pending(tb testing.TB, operation interface{ Wait(context.Context) error }) {
	tb.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 30*time.Millisecond)
	defer cancel()
	require.ErrorIs(tb, operation.Wait(ctx), context.DeadlineExceeded)
}

func empty[T any](tb testing.TB, queue *p2p.Queue[T]) {
	tb.Helper()
	item, ok := queue.Poll()
	require.False(tb, ok, "the queue has %+v", item)
}

// heldEvent returns an event that is not reached until release is called. The work before
// it then ends with the error that release is given.
func heldEvent(t *testing.T) (event *device.Event, release func(error)) {
	dev := testutil.Open(t, host.Driver(), 0)
	stream, event := testutil.Made(dev.NewStream())(t), testutil.Made(dev.NewEvent(device.EventOptions{}))(t)
	outcome := make(chan error, 2)
	require.NoError(t, stream.HostFunc(func(context.Context) error { return <-outcome }))
	require.NoError(t, stream.Record(event))
	t.Cleanup(func() { outcome <- nil })
	return event, func(err error) { outcome <- err }
}
