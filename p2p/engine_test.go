package p2p_test

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"os"
	"path/filepath"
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

// One cycle in ten closes with work in flight, and one in the middle of connecting.
func TestAThousandOpensAndClosesLeakNothing(t *testing.T) {
	testutil.NoLeaks(t)
	steady := newSide(t, p2p.Options{}, shareable)
	target, data := steady.zeros(kib), device.SpanOf(make([]byte, kib))
	for cycle := range 1000 {
		engine := testutil.Must(p2p.Open([]p2p.Options{overTCP, asIfApart, {}}[cycle%3]))(t)
		if cycle%5 == 0 {
			peer, region := testutil.Must(engine.AddPeer(steady.Metadata()))(t), testutil.Must(engine.Register(data, p2p.RegionOptions{}))(t)
			if cycle%10 == 0 {
				require.NoError(t, peer.Connect(t.Context()))
			}
			post(t, peer, p2p.Write, p2p.PostOptions{}, whole(region, target.Key()))
		}
		require.NoError(t, errors.Join(engine.Close(), engine.Close()))
	}
	eventually(t, "the steady engine has dropped them all", func() bool { return len(steady.Peers()) == 0 })
}

func TestCloseEndsEverything(t *testing.T) {
	each(t, []setup{sockets, mapped}, func(t *testing.T, s setup) {
		r, ctx := newRig(t, s), testContext(t)
		local, counter := r.from.zeros(kib), r.from.NewCounter()
		transfer := post(t, r.peer, p2p.Write, p2p.PostOptions{}, whole(local, r.to.zeros(kib).Key()))
		require.NoError(t, transfer.Wait(ctx))
		receive := testutil.Must(r.from.PostRecv(nil, p2p.Untagged(), device.Span{}, p2p.Report{Queue: true}))(t)
		waits := []func() error{
			func() error { return receive.Wait(ctx) },
			func() error { return r.peer.Send(ctx, p2p.Untagged(), device.SpanOf(make([]byte, long))) },
			func() error { return testutil.Failure(r.from.Notifications().Wait(ctx)) },
			func() error { return testutil.Failure(r.from.WaitProbe(ctx, nil, p2p.Untagged())) },
			func() error { return r.peer.WaitValue(ctx, local, 0, 1) },
			func() error { return counter.Wait(ctx, 1) },
			func() error {
				r.to.arrived(p2p.Untagged())
				assert.NoError(t, r.from.Close())
				return r.peer.Err()
			},
		}
		for i, err := range append(testutil.Each(len(waits), func(i int) error { return waits[i]() }),
			testutil.Must(r.from.Completions().Wait(ctx))(t).Err,
			testutil.Failure(r.from.Completions().Wait(ctx)),
			transfer.Post(p2p.PostOptions{}),
			r.peer.Connect(ctx),
			testutil.Failure(r.from.AddPeer(r.to.Metadata())),
			testutil.Failure(r.from.Dial(ctx, r.to.Address(), r.to.Secret())),
			testutil.Failure(r.from.Register(device.SpanOf([]byte{1}), p2p.RegionOptions{})),
			testutil.Failure(r.from.Recv(ctx, nil, p2p.Untagged(), device.Span{})),
			testutil.Failure(r.from.MetadataFor(local)),
		) {
			assert.ErrorIs(t, err, errs.ErrClosed, "call %d", i)
		}
		assert.ErrorIs(t, r.to.nextLoss().Err, errs.ErrPeerLost)
	})
}

func TestEightEnginesShareABufferAndOneCloses(t *testing.T) {
	const count, size = 8, 256 * kib
	each(t, []setup{sockets, mapped, sameProcess}, func(t *testing.T, s setup) {
		shared, ctx := s.remote.allocator(t)(2*count*size), testContext(t)
		require.NoError(t, copySpan(shared.Slice(0, count*size), device.SpanOf(random(1, count*size))))
		var engines [count]*p2p.Engine
		var regions [count]*p2p.Region
		testutil.All(t, count, func(i int) (err error) {
			engines[i], err = p2p.Open(s.options)
			if err == nil {
				regions[i], err = testutil.Closing(t, engines[i]).Register(shared, p2p.RegionOptions{Access: p2p.ReadWrite})
			}
			return err
		})
		results := testutil.Each(count, func(i int) error {
			next := (i + 1) % count
			peer, err := engines[i].AddPeer(engines[next].Metadata())
			var transfer *p2p.Transfer
			if err == nil {
				transfer, err = peer.Prepare(p2p.Write, []p2p.Piece{{regions[i], i * size, regions[next].Key(), (count + i) * size, size}})
			}
			for round := 0; round < 10 && err == nil; round++ {
				err = transfer.Post(p2p.PostOptions{Notification: []byte{byte(i)}})
				if i == 0 && round == 3 {
					return errors.Join(err, engines[0].Close())
				}
				err = errors.Join(err, transfer.Wait(ctx))
			}
			return err
		})
		require.NoError(t, errors.Join(results[:count-1]...))
		holds(t, shared.Slice((count+1)*size, (count-2)*size), random(1, count*size)[size:][:(count-2)*size])
		for i := 2; i < count; i++ {
			for range 10 {
				note, _ := engines[i].Notifications().Poll()
				require.Equal(t, []byte{byte(i - 1)}, note.Data)
			}
			empty(t, engines[i].Notifications())
		}
	})
}

func TestSocketsStayFlatOver100000Transfers(t *testing.T) {
	testutil.Long(t)
	const batch = 200
	testutil.NoLeaks(t)
	r := newRig(t, sockets)
	counter, piece := r.from.NewCounter(), whole(r.from.zeros(8), r.to.zeros(8).Key())
	require.NoError(t, r.peer.Write(testContext(t), piece))
	transfers := make([]*p2p.Transfer, batch)
	for i := range transfers {
		transfers[i] = testutil.Must(r.peer.Prepare(p2p.Write, []p2p.Piece{piece}))(t)
	}
	before := socketsOf(t)
	for done := uint64(batch); done <= 100_000; done += batch {
		for _, transfer := range transfers {
			require.NoError(t, transfer.Post(p2p.PostOptions{Report: p2p.Report{Counter: counter}}))
		}
		require.NoError(t, counter.Wait(t.Context(), done))
	}
	// A new link looks up its peer's process through a socket that it closes at once.
	eventually(t, "no socket is new", func() bool {
		return !slices.ContainsFunc(socketsOf(t), func(name string) bool { return !slices.Contains(before, name) })
	})
}

// socketsOf names the process's sockets by inode, which a new one would not have.
func socketsOf(t *testing.T) (names []string) {
	for _, fd := range testutil.Must(filepath.Glob("/proc/self/fd/*"))(t) {
		if name, _ := os.Readlink(fd); strings.HasPrefix(name, "socket:") {
			names = append(names, name)
		}
	}
	require.NotEmpty(t, names)
	return names
}

// The suite also runs on IPv6.
func TestAddresses(t *testing.T) {
	for _, c := range []struct{ listen, advertise, want string }{
		{"", "", `^127\.0\.0\.1:[1-9]`},
		{"::1", "", `^\[::1\]:[1-9]`},
		{"[::1]", "", `^\[::1\]:[1-9]`},
		{"[::1]:0", "2001:db8::1", `^\[2001:db8::1\]:[1-9]`},
		{"localhost", "prefill-0.example:7000", `^prefill-0\.example:7000$`},
		{"127.0.0.1", ":7000", `^127\.0\.0\.1:7000$`},
	} {
		assert.Regexp(t, c.want, open(t, p2p.Options{Listen: c.listen, Advertise: c.advertise}).Address())
	}
}

func TestBadOptionsAreRefused(t *testing.T) {
	testutil.NoLeaks(t)
	for text, options := range map[string]p2p.Options{
		"HALYARD_LISTEN":         {Listen: "127.0.0.1:port"},
		"address already in use": {Listen: open(t, p2p.Options{}).Address()},
		"HALYARD_ADVERTISE":      {Advertise: "0.0.0.0"},
		`transport "rdma" is`:    {Transport: "rdma"},
		"HALYARD_SOCKET_DIR":     {SocketDir: filepath.Join(t.TempDir(), "absent")},
		"can be forbidden":       {Forbid: []p2p.Path{p2p.Rings}},
		"negative":               {PeerTimeout: -1},
		"over the limit of 255":  {Name: strings.Repeat("x", 256)},
	} {
		assert.ErrorContains(t, testutil.Failure(p2p.Open(options)), text)
	}
}

func TestUnsetOptionsComeFromTheEnvironment(t *testing.T) {
	t.Setenv("HALYARD_LISTEN", "::1")
	t.Setenv("HALYARD_ADVERTISE", ":7000")
	t.Setenv("HALYARD_TRANSPORT", "tcp")
	endpoints := func(options p2p.Options) []wire.Endpoint {
		return testutil.Must(wire.ParseMetadata(open(t, options).Metadata()))(t).Endpoints
	}
	assert.Equal(t, []wire.Endpoint{{Transport: "tcp", Address: "[::1]:7000"}}, endpoints(p2p.Options{}))
	assert.Equal(t, "127.0.0.1:1", endpoints(p2p.Options{Listen: "127.0.0.1", Advertise: ":1", Transport: p2p.Auto})[1].Address)
}

func TestSettingsAreReadAsPeopleTypeThem(t *testing.T) {
	t.Setenv("HALYARD_LISTEN", "\ufeffLOCALHOST\r\n")
	t.Setenv("HALYARD_TRANSPORT", " TCP\r")
	t.Setenv("HALYARD_SOCKET_DIR", " ")
	near := open(t, p2p.Options{Transport: "Shm "})
	connectedBy(t, testutil.Must(near.AddPeer(near.Metadata()))(t), p2p.SHM)
	here := open(t, p2p.Options{})
	spellings := []string{"sesame", "sesame\n", "\ufeffsesame\r\n"}
	for _, secret := range spellings {
		there := open(t, p2p.Options{Secret: secret})
		for _, typed := range spellings {
			connectedBy(t, testutil.Must(here.Dial(testContext(t), there.Address()+"\n", typed))(t), p2p.TCP)
		}
		require.ErrorContains(t, testutil.Failure(here.Dial(testContext(t), there.Address(), "\n")), "the secret is wrong")
	}
}

func TestAnErrorQuotesLittleOfALongSetting(t *testing.T) {
	huge := strings.Repeat("x", 100*kib)
	for _, err := range []error{
		testutil.Failure(p2p.Open(p2p.Options{Listen: huge})), testutil.Failure(p2p.Open(p2p.Options{Advertise: huge})),
		testutil.Failure(p2p.Open(p2p.Options{Transport: p2p.Transport(huge)})), testutil.Failure(p2p.Open(p2p.Options{SocketDir: huge})),
		testutil.Failure(p2p.Open(p2p.Options{Forbid: []p2p.Path{p2p.Path(huge)}})),
		testutil.Failure(open(t, p2p.Options{}).Dial(testContext(t), huge, huge)), testutil.Failure(newRig(t, sockets).peer.Key(huge)),
	} {
		require.Error(t, err)
		assert.Less(t, len(err.Error()), 400, "%.80s", err)
	}
}

func TestMetadataWholeAndInPart(t *testing.T) {
	r := newRig(t, sockets)
	register := func(name string) *p2p.Region {
		return testutil.Must(r.to.Register(r.to.alloc(8), p2p.RegionOptions{Name: name, Access: p2p.ReadOnly}))(t)
	}
	load := func(metadata []byte) map[string]p2p.Key {
		require.Same(t, r.peer, testutil.Must(r.from.AddPeer(metadata))(t))
		return r.peer.Keys()
	}
	k, v, unnamed := register("k"), register("v"), register("")
	assert.Empty(t, load(testutil.Must(r.to.MetadataFor())(t)))
	assert.Equal(t, map[string]p2p.Key{"v": v.Key()}, load(testutil.Must(r.to.MetadataFor(v))(t)))
	testutil.Refused(t, testutil.Failure(r.peer.Key("k")), errs.ErrInvalidArgument, `no region "k"`)
	require.NoError(t, v.Close())
	renewed := register("v")
	assert.Equal(t, map[string]p2p.Key{"k": k.Key(), "v": renewed.Key()}, load(r.to.Metadata()))
	testutil.Refused(t, testutil.Failure(r.to.MetadataFor(k, unnamed)), errs.ErrInvalidArgument, "region 1: it has no name")
	testutil.Refused(t, testutil.Failure(r.from.AddPeer([]byte("hello"))), errs.ErrInvalidArgument, "not an engine's metadata")
}

func edited(t *testing.T, metadata []byte, edit func(*wire.Metadata)) []byte {
	m := testutil.Must(wire.ParseMetadata(metadata))(t)
	edit(m)
	return m.Encode()
}

func TestALoopbackPeerOfAnotherNamespaceIsRefused(t *testing.T) {
	testutil.NoLeaks(t)
	elsewhere := func(m *wire.Metadata) { m.Network++ }
	shared := p2p.Options{SocketDir: shortTempDir(t)}
	foreign := edited(t, open(t, shared).Metadata(), elsewhere)
	testutil.Refused(t, testutil.Failure(open(t, p2p.Options{}).AddPeer(foreign)), errs.ErrInvalidArgument, "HALYARD_LISTEN")
	testutil.Refused(t, testutil.Failure(open(t, p2p.Options{SocketDir: shortTempDir(t)}).AddPeer(foreign)), errs.ErrInvalidArgument, "HALYARD_LISTEN")

	peer := testutil.Must(open(t, shared).AddPeer(foreign))(t)
	require.NoError(t, peer.Connect(testContext(t)))
	name, _ := peer.Transport()
	assert.Equal(t, p2p.SHM, name)
}

// shortTempDir leaves room for a socket's name.
func shortTempDir(t *testing.T) string {
	dir := testutil.Must(os.MkdirTemp("", ""))(t) //nolint:usetesting // that puts the test's name in the path
	t.Cleanup(func() { assert.NoError(t, os.Remove(dir), "a socket is left behind") })
	return dir
}

func TestTheSocketOfAKilledEngineIsSwept(t *testing.T) {
	dir := shortTempDir(t)
	count := func() int { return len(testutil.Must(os.ReadDir(dir))(t)) }
	here := newSide(t, p2p.Options{SocketDir: dir}, goSlice)
	here.startWorker(workerConfig{Size: 1, Env: []string{"HALYARD_SOCKET_DIR=" + dir}}).kill()
	require.Equal(t, 2, count())
	require.NoError(t, open(t, p2p.Options{SocketDir: dir}).Close())
	assert.Equal(t, 1, count())
}

func TestARequiredTransportNeverFallsBack(t *testing.T) {
	testutil.NoLeaks(t)
	onlySHM, onlyTCP, auto := open(t, overRings), open(t, overTCP), open(t, p2p.Options{})
	testutil.Refused(t, testutil.Failure(onlySHM.AddPeer(onlyTCP.Metadata())), errs.ErrNotSupported, `transport is "shm", and`)
	testutil.Refused(t, testutil.Failure(onlyTCP.Dial(testContext(t), onlySHM.Address(), onlySHM.Secret())), errs.ErrNotSupported, `transport is "tcp", and`)
	offerTCP := edited(t, onlySHM.Metadata(), func(m *wire.Metadata) { m.Endpoints[0] = wire.Endpoint{Transport: "tcp", Address: onlySHM.Address()} })
	testutil.Refused(t, testutil.Must(onlyTCP.AddPeer(offerTCP))(t).Connect(testContext(t)), errs.ErrPeerLost, "the peer requires shm")

	noSHM := edited(t, auto.Metadata(), func(m *wire.Metadata) { m.Endpoints[0].Address = "halyard-p2p-" + rand.Text() + ".sock" })
	testutil.Refused(t, testutil.Must(onlySHM.AddPeer(noSHM))(t).Connect(testContext(t)), errs.ErrPeerLost, "cannot connect on shm")
	peer := testutil.Must(open(t, p2p.Options{}).AddPeer(noSHM))(t)
	require.NoError(t, peer.Connect(testContext(t)))
	name, reason := peer.Transport()
	assert.Equal(t, p2p.TCP, name)
	assert.Contains(t, reason, "HALYARD_SOCKET_DIR")
}

func TestDialByAddressAndSecret(t *testing.T) {
	each(t, []setup{sockets, mapped}, func(t *testing.T, s setup) {
		here := newSide(t, s.options, s.local)
		s.options.Name, s.options.Secret = "decode", "open sesame"
		there := newSide(t, s.options, s.remote)
		pool := testutil.Must(there.Register(there.alloc(kib), p2p.RegionOptions{Name: "kv", Access: p2p.ReadWrite}))(t)
		testutil.Refused(t, testutil.Failure(here.Dial(testContext(t), there.Address(), "open barley")), errs.ErrInvalidArgument, "the secret is wrong")
		testutil.Refused(t, testutil.Failure(here.Dial(testContext(t), "127.0.0.1", "")), errs.ErrInvalidArgument, "has no port")
		assert.Empty(t, there.Peers())

		peer := testutil.Must(here.Dial(testContext(t), there.Address(), "open sesame"))(t)
		name, _ := peer.Transport()
		assert.Equal(t, []string{"decode", string(s.options.Transport)}, []string{peer.Name(), string(name)})
		require.NoError(t, peer.Write(testContext(t), whole(here.holding(random(1, kib)), testutil.Must(peer.Key("kv"))(t))))
		holds(t, pool.Span(), random(1, kib))
		caller := testutil.Must(there.Events().Wait(testContext(t)))(t)
		require.NoError(t, caller.Err)
		require.NoError(t, caller.Peer.Notify(testContext(t), nil), "the one that was dialled needs no metadata")
	})
}

func TestTLSRefusesAnUntrustedPeer(t *testing.T) {
	testutil.NoLeaks(t)
	sealed := open(t, p2p.Options{Transport: p2p.TCP, TLS: newTLSConfig()})
	for text, config := range map[string]*tls.Config{"certificate": newTLSConfig(), "connect timeout": nil} {
		untrusted := open(t, p2p.Options{TLS: config, ConnectTimeout: 500 * time.Millisecond})
		testutil.Refused(t, testutil.Must(untrusted.AddPeer(sealed.Metadata()))(t).Connect(testContext(t)), errs.ErrPeerLost, text)
	}
}

func TestAClosedPeerIsAddedAgainAtOnce(t *testing.T) {
	each(t, []setup{sockets, mapped}, func(t *testing.T, s setup) {
		r := newRig(t, s)
		piece := whole(r.from.zeros(kib), r.to.zeros(kib).Key())
		for range 30 {
			peer := r.from.add(r.to)
			require.NoError(t, peer.Write(testContext(t), piece))
			require.NoError(t, errors.Join(peer.Close(), peer.Close()))
			require.ErrorIs(t, peer.Write(testContext(t), piece), errs.ErrClosed)
		}
	})
}

func TestAnIdleEngineUsesNoCPU(t *testing.T) {
	each(t, []setup{sockets, mapped}, func(t *testing.T, s setup) {
		here, w := withTarget(t, s, mib)
		require.NoError(t, w.peer.Write(testContext(t), whole(here.zeros(mib), w.pool)))
		eventually(t, "the worker is not scheduled for a while", func() bool {
			before := w.threads("schedstat")
			time.Sleep(200 * time.Millisecond)
			return slices.Equal(before, w.threads("schedstat"))
		})
	})
}

func TestCompletionsCountersAndStats(t *testing.T) {
	each(t, []setup{sockets, mapped}, func(t *testing.T, s setup) {
		s.options.QueueSize = 3
		r, ctx := newRig(t, s), testContext(t)
		local, target, gone := r.from.zeros(kib), r.to.zeros(kib), r.to.zeros(kib)
		require.NoError(t, gone.Close())
		counter := r.from.NewCounter()
		report := func(id uint64) p2p.Report { return p2p.Report{Queue: true, ID: id, Counter: counter} }

		post(t, r.peer, p2p.Write, p2p.PostOptions{Report: report(1)}, whole(local, target.Key()))
		require.NoError(t, counter.Wait(ctx, 1))
		testutil.Must(r.peer.PostSend(p2p.Tagged(9), r.from.alloc(10), p2p.SendOptions{Report: report(2)}))(t)
		require.NoError(t, counter.Wait(ctx, 2))
		failed := post(t, r.peer, p2p.Read, p2p.PostOptions{Report: report(3)}, whole(local, gone.Key()))
		stale := failed.Wait(ctx)
		require.ErrorIs(t, counter.Wait(ctx, 3), errs.ErrStaleKey, "a failure before the wait ends it too")
		require.ErrorIs(t, counter.Wait(testutil.Soon(t), 3), context.DeadlineExceeded, "but only once")

		testutil.Refused(t, failed.Post(p2p.PostOptions{Report: report(4)}), errs.ErrBusy, "completion queue")
		for _, want := range []p2p.Completion{
			{ID: 1, Op: p2p.Write, Peer: r.peer, Len: kib},
			{ID: 2, Op: p2p.Send, Peer: r.peer, Tag: p2p.Tagged(9), Len: 10},
			{ID: 3, Op: p2p.Read, Peer: r.peer, Len: kib, Err: stale},
		} {
			got, _ := r.from.Completions().Poll()
			assert.Equal(t, want, got)
		}
		empty(t, r.from.Completions())
		require.NoError(t, post(t, r.peer, p2p.Read, p2p.PostOptions{Report: report(5)}, p2p.Piece{Local: local, Remote: target.Key(), Len: 7}).Wait(ctx))
		assert.Equal(t, []uint64{3, 1}, []uint64{counter.Successes(), counter.Failures()})

		want := p2p.Totals{Transfers: 3, Errors: 1, BytesOut: kib + 10, BytesIn: 7}
		assert.Equal(t, map[*p2p.Peer]p2p.Totals{r.peer: want}, r.from.Stats().Peers)
		require.NoError(t, r.peer.Close())
		assert.Equal(t, want, r.from.Stats().Transports[s.options.Transport])
	})
}
