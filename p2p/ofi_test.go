//go:build cgo && ofi && integration

package p2p_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"os"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sysfs"
	"github.com/halyard/halyard/p2p"
	"github.com/halyard/halyard/p2p/internal/ofi/libfabric"
)

// Here the suite gains libfabric, in subtests whose names begin with "ofi". The package
// integration runs those on each library and provider, which it names in the environment.

var (
	// inGuest is Soft-RoCE under emulation, and onStandIn is testdata/standin.c.
	inGuest   = os.Getenv("HALYARD_NIC") == "rxe0"
	onStandIn = os.Getenv("STANDIN_PROVIDER") != ""

	overOFI      = p2p.Options{Transport: p2p.OFI, ConnectTimeout: time.Minute, CloseTimeout: time.Minute}
	overMessages = p2p.Options{Transport: p2p.OFI, ConnectTimeout: time.Minute, CloseTimeout: time.Minute, Forbid: []p2p.Path{p2p.RDMA}}

	rdma     = setup{"ofi rdma", overOFI, goSlice, shareable, p2p.RDMA}
	messages = setup{"ofi messages", overMessages, shareable, goSlice, p2p.Messages}
)

// notForOFI lists the tests of another transport's own workings.
var notForOFI = map[string]string{
	"TestADeadPeersMemoryIsUnmappedWhileIdle":       "nothing is mapped",
	"TestSilenceIsNotDeath":                         "nothing is mapped",
	"TestBadRangesAreRefusedWholeAndTheLinkGoesOn":  "its hand-written peer dials only tcp and shm",
	"TestAPeerThatBreaksTheProtocolIsDropped":       "its hand-written peer dials only tcp and shm",
	"TestAReplyOfTheWrongLengthIsNotTaken":          "its hand-written peer dials only tcp and shm",
	"TestRevocationInTheMiddleOfAFrame":             "its hand-written peer dials only tcp and shm",
	"TestCloseSendsTheReleasesThatWaitForTheWindow": "its hand-written peer dials only tcp and shm",
	"TestUnauthenticatedPeersAreRefused":            "its hand-written peer dials only tcp and shm",
	"TestCloseSendsWithheldAcknowledgements":        "its hand-written peer dials only tcp and shm",
	"TestALazyAcknowledgementIsWithheld":            "its hand-written peer dials only tcp and shm",
	"TestWaitAsksForALazyAcknowledgement":           "its hand-written peer dials only tcp and shm",
	"TestALongMessageAsksForNoPromptReplies":        "its hand-written peer dials only tcp and shm",
	"TestAKVCacheCostsAtMost200Crossings":           "it counts every call of C as the GPU driver's",
	"TestForeignPointersAreClassified":              "nothing is mapped",
}

// above16MiB lists the tests that are too large for emulation.
var above16MiB = []string{
	"TestCancelRacesATransfer", "TestCancelCloseAndForgetRaceAStalledTransfer", "TestCancelTakesMemoryBackFromAStalledPeer",
	"TestAWriteAcrossThe4GiBMark", "TestOnePieceLongerThan4GiB",
}

func init() {
	if os.Getenv("HALYARD_NIC") == "" && !onStandIn {
		_ = os.Setenv("HALYARD_NIC", "lo") // a real NIC would carry the tests off the machine
	}
	withOFI, nicServes = addOFI, inGuest
	grantSetups = append(grantSetups, rdma)
}

// loadOFI keeps what the library holds for good from being taken for a leak.
var loadOFI = sync.OnceValue(func() error {
	engine, err := p2p.Open(overOFI)
	if err != nil {
		return err
	}
	self, err := engine.AddPeer(engine.Metadata())
	if err == nil {
		err = self.Connect(context.Background())
	}
	return errors.Join(err, engine.Close())
})

// addOFI runs what is tested on a socket over messages too, and what is tested on a mapping over RDMA.
func addOFI(t *testing.T, of []setup) []setup {
	var added []setup
	for _, s := range of {
		switch s.name {
		case sockets.name:
			added = append(added, messages)
		case mapped.name:
			added = append(added, rdma)
		case attached.name:
			if !slices.ContainsFunc(of, func(s setup) bool { return s.name == mapped.name }) {
				added = append(added, rdma)
			}
		case "cuda on tcp":
			options := overOFI // a real provider refuses the memory by itself
			if onStandIn {
				options = overMessages
			}
			added = append(added, setup{"ofi cuda staged", options, s.local, s.remote, p2p.Messages})
		case "cuda mapped":
			if onStandIn {
				added = append(added, setup{"ofi cuda rdma", overOFI, s.local, s.remote, p2p.RDMA})
			}
		}
	}
	if reason := notForOFI[t.Name()]; reason != "" {
		t.Logf("left out on ofi: %s: %s", t.Name(), reason)
		return of
	}
	if inGuest && slices.Contains(above16MiB, t.Name()) {
		t.Logf("left out on ofi: %s: it moves over 16 MiB", t.Name())
		return of
	}
	if t.Name() == "TestOnePieceLongerThan4GiB" {
		t.Logf("left out on ofi: %s: only as messages, which are slow and are cut into frames as on tcp", t.Name())
		added = []setup{rdma}
	}
	require.NoError(t, loadOFI())
	return slices.Concat(of, added)
}

// onRDMA runs a test of this transport alone.
func onRDMA(t *testing.T, test func(t *testing.T, s setup)) { each(t, []setup{rdma}, test) }

func TestOFITakesTheNICThatIsNamed(t *testing.T) {
	onRDMA(t, func(t *testing.T, s setup) {
		want := "lo (tcp"
		if inGuest {
			want = "rxe0 (verbs;ofi_rxm)"
		} else if onStandIn {
			s.options.NIC, want = "mlx9_9, MLX5_5", "mlx5_5 ("+os.Getenv("STANDIN_PROVIDER")
		}
		r := newRig(t, s)
		assert.Contains(t, testutil.Must(r.peer.Route(testContext(t), r.from.zeros(kib), r.to.zeros(kib).Key()))(t).Reason, want)
		s.options.NIC = "mlx9_9"
		testutil.Refused(t, testutil.Failure(p2p.Open(s.options)), errs.ErrNotSupported, `no working NIC "mlx9_9" (HALYARD_NIC); it offers ["`)
	})
}

func TestAutoPassesOverOFIWithoutARealNIC(t *testing.T) {
	onRDMA(t, func(t *testing.T, s setup) {
		auto := newSide(t, p2p.Options{}, goSlice)
		connectedBy(t, auto.fromAfar(open(t, p2p.Options{}).Metadata()), p2p.TCP)
		testutil.Refused(t, testutil.Failure(auto.AddPeer(open(t, s.options).Metadata())), errs.ErrNotSupported, `transport is "auto", and the peer offers only`)
	})
}

func TestLibfabricLeavesTheProcessAsItWas(t *testing.T) {
	onRDMA(t, func(t *testing.T, _ setup) {
		var nowhere *int
		assert.Panics(t, func() { *nowhere = 1 }, "Go's handler of SIGSEGV")
		for _, name := range []string{"IPATH_NO_BACKTRACE", "FI_MR_CACHE_MONITOR", "FI_OFI_RXM_USE_SRX", "FI_OFI_RXM_MSG_RX_SIZE"} {
			assert.Empty(t, os.Getenv(name)+libfabric.Getenv(name), name)
		}
	})
}

// The library's cache of registrations would give the second buffer the pages of the first.
func TestNewPagesAtAnOldAddressAreRegisteredAfresh(t *testing.T) {
	onRDMA(t, func(t *testing.T, s setup) {
		r, dev := newRig(t, s), testutil.Open(t, host.Driver(), 0)
		source, addresses := r.from.holding(random(1, mib)), map[uintptr]bool{}
		for repeated := false; !repeated; {
			buffer := testutil.Must(dev.Alloc(device.PinnedMemory, mib))(t)
			target := r.to.register(buffer.Span(), p2p.ReadWrite)
			require.NoError(t, r.peer.Write(testContext(t), whole(source, target.Key())))
			holds(t, target.Span(), random(1, mib))
			repeated, addresses[buffer.Span().UnsafeAddress()] = addresses[buffer.Span().UnsafeAddress()], true
			require.NoError(t, errors.Join(target.Close(), buffer.Close()))
		}
	})
}

func TestARevocationWaitsForItsHolder(t *testing.T) {
	onRDMA(t, func(t *testing.T, s setup) {
		here, w := withInitiator(t, s, mib)
		first, second := here.zeros(mib), here.zeros(mib)
		require.Equal(t, "<nil><nil>", w.ask("write", first.Key())+w.ask("write", second.Key()))
		w.suspend()
		testutil.Refused(t, first.Drain(testutil.Soon(t)), errs.ErrBusy, `peer "worker"`)
		w.resume()
		require.NoError(t, first.Close())
		require.Contains(t, w.ask("write", first.Key()), "revoked")
		require.Equal(t, "<nil>", w.ask("write", second.Key()), "the stale key broke no connection")

		w.tell("write until refused", second.Key())
		w.kill()
		require.NoError(t, second.Drain(testContext(t)))
		refill := random(1, mib)
		require.NoError(t, copySpan(second.Span(), device.SpanOf(refill)))
		time.Sleep(100 * time.Millisecond)
		holds(t, second.Span(), refill)
	})
}

func TestAPeerThatTakesNoMessagesIsLost(t *testing.T) {
	each(t, []setup{messages}, func(t *testing.T, s setup) {
		s.options.PeerTimeout = 2 * time.Second
		here, w := withTarget(t, s, 4*mib)
		local := here.zeros(4 * mib)
		testutil.Must(w.peer.Route(testContext(t), local, w.pool))(t)
		w.suspend()
		testutil.Refused(t, w.peer.Write(testContext(t), whole(local, w.pool)), errs.ErrPeerLost, "timed out")
	})
}

// Where the provider needs the peer's process, only closing the endpoint takes the memory back.
func TestMemoryComesBackFromStalledRMA(t *testing.T) {
	if inGuest || os.Getenv("STANDIN_PROVIDER") == "cxi" {
		t.Skipf("left out on ofi: %s: this NIC does not stall with its process", t.Name())
	}
	onRDMA(t, func(t *testing.T, s setup) {
		const before, after = 1, 2
		p2p.SetStuckTimeout(t, time.Second)
		s.options.PeerTimeout = 2 * time.Second
		for _, ending := range []error{errs.ErrPeerLost, errs.ErrClosed} {
			here, w := withTarget(t, s, beyondBuffers)
			data := bytes.Repeat([]byte{before}, beyondBuffers)
			local, other := here.register(device.SpanOf(data), p2p.Private), newSide(t, s.options, s.remote)
			aside, bystander := whole(here.zeros(kib), other.zeros(kib).Key()), here.add(other)
			testutil.Must(w.peer.Route(testContext(t), local, w.pool))(t)
			w.suspend()
			transfer := post(t, w.peer, p2p.Write, p2p.PostOptions{}, whole(local, w.pool))
			require.NoError(t, bystander.Write(testContext(t), aside), "a stalled peer holds up no other")
			if errors.Is(ending, errs.ErrClosed) {
				require.NoError(t, w.peer.Close())
			}
			require.ErrorIs(t, transfer.Wait(testContext(t)), ending)
			copy(data, bytes.Repeat([]byte{after}, beyondBuffers))

			if err := bystander.Write(testContext(t), aside); onStandIn { // whose connections share an endpoint
				testutil.Refused(t, err, errs.ErrPeerLost, "was reset")
			} else {
				require.NoError(t, err)
			}
			require.NoError(t, here.add(other).Write(testContext(t), aside))
			w.resume()
			back := here.zeros(beyondBuffers)
			require.NoError(t, testutil.Must(here.AddPeer(w.metadata))(t).Read(testContext(t), whole(back, w.pool)))
			assert.Equal(t, -1, bytes.IndexByte(contentOf(t, back.Span()), after))
		}
	})
}

func TestOnlyALongMessageIsRegisteredByItself(t *testing.T) {
	onRDMA(t, func(t *testing.T, s setup) {
		for size, path := range map[int]p2p.Path{mib - 1: p2p.Messages, mib: p2p.RDMA} {
			r := newRig(t, s)
			for i, registered := range []string{"neither", "source", "destination", "private source"} {
				from, into := r.to.span(random(1, size)), r.from.alloc(size)
				switch registered {
				case "source":
					r.to.register(from, p2p.ReadOnly)
				case "private source":
					r.to.register(from, p2p.Private)
					fallthrough
				case "destination":
					r.from.register(into, p2p.Private)
				}
				r.carry(t, from, into)
				assert.Equal(t, carried(path, i+1, size), r.from.Stats().Messages, registered)
			}
		}
	})
}

func needStandIn(t *testing.T) {
	if !onStandIn {
		t.Skip("it needs the stand-in for libfabric, testdata/standin.c, on which package integration runs it")
	}
}

// onlyOnStandIn is onRDMA for a test that steers the stand-in, or reads its record.
func onlyOnStandIn(t *testing.T, test func(t *testing.T, record func() []string)) {
	needStandIn(t)
	onRDMA(t, func(t *testing.T, _ setup) {
		path := t.TempDir() + "/record"
		t.Setenv("STANDIN_LOG", path)
		test(t, func() []string {
			defer os.Remove(path) //nolint:errcheck // there is none if nothing was recorded
			text, _ := os.ReadFile(path)
			return strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
		})
	})
}

func TestAutoTakesOFIBetweenMachinesWithNICs(t *testing.T) {
	onlyOnStandIn(t, func(t *testing.T, record func() []string) {
		without := newSide(t, p2p.Options{}, goSlice)
		onAServer(t)
		with := func() *side { return newSide(t, p2p.Options{}, goSlice) }
		connectedBy(t, with().add(with()), p2p.SHM)
		assert.Contains(t, connectedBy(t, with().fromAfar(without.Metadata()), p2p.TCP), "the peer does not offer ofi")
		assert.Contains(t, connectedBy(t, without.fromAfar(with().Metadata()), p2p.TCP), "no RDMA NIC")
		assert.Empty(t, record(), "no endpoint is opened before it is needed")

		here := with()
		for range 3 {
			connectedBy(t, here.fromAfar(with().Metadata()), p2p.OFI)
		}
		assert.Len(t, record(), 4, "each engine has one endpoint")

		t.Setenv("STANDIN_FAIL", "fi_enable")
		assert.Contains(t, connectedBy(t, here.fromAfar(with().Metadata()), p2p.TCP), "cannot connect on ofi: cannot open mlx5_0")
	})
}

func TestEndsWithDifferentProvidersAreRefused(t *testing.T) {
	onlyOnStandIn(t, func(t *testing.T, _ func() []string) {
		other := map[string]string{"verbs": "cxi", "cxi": "verbs"}[os.Getenv("STANDIN_PROVIDER")]
		w := newSide(t, overOFI, goSlice).startWorker(workerConfig{Options: overOFI, Size: 1, Env: []string{"STANDIN_PROVIDER=" + other}})
		testutil.Refused(t, w.peer.Connect(testContext(t)), errs.ErrPeerLost, "the same kind of NIC and library")
	})
}

// withNIC gives the test a machine that has one NIC.
func withNIC(t *testing.T, name, linkLayer string) {
	tree := &sysfs.Tree{Root: t.TempDir()}
	tree.NIC("pci0000:00/0000:00:06.0", name, 0, sysfs.Active, 100)
	tree.Write("class/infiniband/"+name+"/ports/1/link_layer", linkLayer)
	require.NoError(t, tree.Err())
	p2p.InventMachine(t, tree.Root)
}

// The stand-in would connect them, so only the introduction can have refused.
func TestEndsOnDifferentLinkLayersAreRefusedAtOnce(t *testing.T) {
	onlyOnStandIn(t, func(t *testing.T, _ func() []string) {
		on := func(linkLayer string, options p2p.Options) *side {
			withNIC(t, "mlx5_0", linkLayer)
			return newSide(t, options, goSlice)
		}
		err := on("InfiniBand", overOFI).add(on("Ethernet", overOFI)).Connect(testContext(t))
		if os.Getenv("STANDIN_PROVIDER") != "verbs" {
			require.NoError(t, err, "the link layers are those of verbs")
			return
		}
		testutil.Refused(t, err, errs.ErrPeerLost, `one end's NIC is on "Ethernet", and the other's on "InfiniBand"`)
		assert.Contains(t, connectedBy(t, on("InfiniBand", p2p.Options{}).fromAfar(on("Ethernet", p2p.Options{}).Metadata()), p2p.TCP), "one link layer")

		// An end that knows none says what one of the first release says.
		connectedBy(t, on("InfiniBand", overOFI).add(on("", overOFI)), p2p.OFI)
		connectedBy(t, on("", overOFI).add(on("Ethernet", overOFI)), p2p.OFI)
	})
}

func TestANICThatIsNotOfferedIsWarnedOfWithoutALogger(t *testing.T) {
	onlyOnStandIn(t, func(t *testing.T, _ func() []string) {
		other, path := newSide(t, overOFI, goSlice), t.TempDir()+"/log"
		defer slog.SetDefault(slog.Default())
		slog.SetDefault(slog.New(slog.NewTextHandler(testutil.Made(os.Create(path))(t), nil)))
		withNIC(t, "mlx5_9", "InfiniBand")
		connectedBy(t, newSide(t, overOFI, goSlice).add(other), p2p.OFI)
		assert.Regexp(t, "^[^\n]*not among libfabric's offers: mlx5_9 has no IP address[^\n]*\n$", string(testutil.Must(os.ReadFile(path))(t)))

		auto := newSide(t, p2p.Options{}, goSlice)
		onAServer(t)
		assert.Contains(t, connectedBy(t, auto.fromAfar(open(t, p2p.Options{}).Metadata()), p2p.TCP), "mlx5_9 has no IP address")
	})
}

func TestEveryCallOfLibfabricMayFail(t *testing.T) {
	onlyOnStandIn(t, func(t *testing.T, _ func() []string) {
		t.Setenv("STANDIN_FAIL", "fi_getinfo")
		assert.ErrorContains(t, testutil.Failure(p2p.Open(overOFI)), "fi_getinfo")
		calls := []string{
			"fi_fabric", "fi_domain", "fi_av_open", "fi_cq_open", "fi_endpoint", "fi_enable", "fi_av_insert",
			"fi_recv", "fi_sendmsg", "fi_cq_read", "fi_writemsg", "fi_readmsg",
		}
		if os.Getenv("STANDIN_PROVIDER") == "verbs" { // which registers the buffers of messages
			calls = append(calls, "fi_mr_regattr")
		}
		for _, call := range calls {
			t.Setenv("STANDIN_FAIL", "")
			r := newRig(t, rdma)
			source, target, back := r.from.holding(random(1, mib)), r.to.zeros(mib), r.from.zeros(mib)
			roundTrip := func(peer *p2p.Peer) error {
				return errors.Join(peer.Write(testContext(t), whole(source, target.Key())), peer.Read(testContext(t), whole(back, target.Key())))
			}
			t.Setenv("STANDIN_FAIL", call)
			err := roundTrip(r.peer)
			if call == "fi_mr_regattr" { // it fails for lack of memory, which is no fault of the peer's
				require.ErrorIs(t, err, errs.ErrOutOfMemory)
				require.NotErrorIs(t, err, errs.ErrPeerLost)
			} else {
				require.ErrorIs(t, err, errs.ErrPeerLost, call)
			}
			if call != "fi_recv" && call != "fi_cq_read" { // either end may meet these first
				require.ErrorContains(t, err, call+": ")
			}
			t.Setenv("STANDIN_FAIL", "")
			// The other end may not have come to its own failure yet.
			eventually(t, "a new connection works after "+call, func() bool { return roundTrip(r.from.add(r.to)) == nil })
			holds(t, back.Span(), random(1, mib))
		}
	})
}

func TestAProviderWithNothingToSleepOnIsPolled(t *testing.T) {
	onlyOnStandIn(t, func(t *testing.T, _ func() []string) {
		t.Setenv("STANDIN_FAIL", "FI_WAIT_FD")
		r := newRig(t, rdma)
		source, target := r.from.holding(random(1, mib)), r.to.zeros(mib)
		require.NoError(t, r.peer.Connect(testContext(t)))
		time.Sleep(200 * time.Millisecond)
		require.NoError(t, r.peer.Write(testContext(t), whole(source, target.Key())))
		holds(t, target.Span(), random(1, mib))
	})
}

func TestMemoryThatCannotBeRegisteredGoesAsMessages(t *testing.T) {
	onlyOnStandIn(t, func(t *testing.T, _ func() []string) {
		r := newRig(t, rdma)
		local, remote := r.from.holding(random(1, kib)), r.to.zeros(kib)
		require.NoError(t, r.peer.Write(testContext(t), whole(local, remote.Key())))
		call := map[string]string{"verbs": "fi_mr_regattr", "cxi": "fi_mr_enable"}[os.Getenv("STANDIN_PROVIDER")]
		t.Setenv("STANDIN_FAIL", call)
		for end, regions := range map[string][2]*p2p.Region{"at this end": {r.from.holding(random(2, kib)), remote}, "at the peer": {local, r.to.zeros(kib)}} {
			require.NoError(t, r.peer.Write(testContext(t), whole(regions[0], regions[1].Key())))
			holds(t, regions[1].Span(), contentOf(t, regions[0].Span()))
			assert.Regexp(t, "^ofi, messages: "+end+", .*ulimit -l", testutil.Must(r.peer.Route(testContext(t), regions[0], regions[1].Key()))(t))
		}
	})
}
