//go:build cgo && ofi && integration && gpu

package p2p_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/hip"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/p2p"
)

// MACA exports a whole allocation and CUDA only the pages asked for, so their offsets differ.
func TestTheNICIsGivenTheDMABufsDescriptorOffsetAndLength(t *testing.T) {
	onlyOnStandIn(t, func(t *testing.T, record func() []string) {
		const size, mark, system, nvidia = 20_001, 77, 0, 1
		for _, c := range []struct {
			memory
			offset, iface int
		}{{cuda, 123, nvidia}, {cudaVMM, 0, nvidia}, {maca, 3*os.Getpagesize() + 123, system}} {
			r := newRig(t, setup{"", overOFI, goSlice, c.memory, ""})
			pool := r.to.alloc(mib)
			span := pool.Slice(c.offset, size)
			require.NoError(t, span.Device().Fill(span, mark))
			source, target := r.from.holding(random(1, size)), r.to.register(span, p2p.ReadWrite)
			require.NoError(t, r.peer.Connect(testContext(t)))
			record()
			route := testutil.Must(r.peer.Route(testContext(t), source, target.Key()))(t)
			if c.iface == system && os.Getenv("STANDIN_PROVIDER") != "verbs" {
				assert.Regexp(t, "^ofi, messages: .* does not know the memory of maca", route)
				assert.Empty(t, record())
			} else {
				assert.Equal(t, p2p.RDMA, route.Path, route)
				want := fmt.Sprintf("dmabuf address %#x offset %d length %d interface %d device 0 first byte %d", span.UnsafeAddress(), c.offset, size, c.iface, mark)
				assert.Equal(t, []string{want}, record())
			}
			require.NoError(t, r.peer.Write(testContext(t), whole(source, target.Key())))
			want := make([]byte, mib)
			copy(want[c.offset:], random(1, size))
			holds(t, pool, want)
		}
	})
}

func TestTheKindOfMemoryComesFromTheBackendsSystem(t *testing.T) {
	needStandIn(t)
	t.Run("ofi rocr", func(t *testing.T) {
		path := t.TempDir() + "/record"
		if !testutil.Apart(t) {
			return
		}
		require.NoError(t, sim.Install(hip.Name))
		t.Setenv("STANDIN_LOG", path)
		dev := testutil.Made(device.Open(hip.Name, 1, device.Options{}))(t)
		for fail, want := range map[string]string{"": "interface 2 device 1 ", "hmem": "interface 0 device 0 "} {
			t.Setenv("STANDIN_FAIL", fail)
			require.NoError(t, os.WriteFile(path, nil, 0o600))
			span := testutil.Made(dev.Alloc(device.DeviceMemory, 2*mib))(t).Span().Slice(123, mib) // from a later page, the simulator exports a copy
			r := newRig(t, rdma)
			source, target := r.from.holding(random(1, mib)), r.to.register(span, p2p.ReadWrite)
			route := testutil.Must(r.peer.Route(testContext(t), source, target.Key()))(t)
			if fail != "" && os.Getenv("STANDIN_PROVIDER") != "verbs" {
				assert.Regexp(t, "^ofi, messages: .*not implemented", route)
			} else {
				assert.Equal(t, p2p.RDMA, route.Path, route)
				assert.Contains(t, string(testutil.Must(os.ReadFile(path))(t)), want)
			}
			require.NoError(t, r.peer.Write(testContext(t), whole(source, target.Key())))
			holds(t, span, random(1, mib))
		}
	})
}

// The stand-in holds back what RMA puts into device memory until it is flushed.
func TestRMAIntoDeviceMemoryIsFlushedBeforeItIsDone(t *testing.T) {
	onlyOnStandIn(t, func(t *testing.T, _ func() []string) {
		const size, pieces = 64 * kib, 8
		for _, s := range []setup{{local: goSlice, remote: goSlice}, {local: goSlice, remote: cuda}, {local: cuda, remote: goSlice}, {local: cudaVMM, remote: cuda}} {
			for _, op := range []p2p.Op{p2p.Write, p2p.Read} {
				s.options = overOFI
				r, reads := newRig(t, s), t.TempDir()+"/reads"
				var all []p2p.Piece
				var destinations []device.Span
				for range 2 {
					local, remote := r.from.register(r.from.span(random(byte(p2p.Write), size)), p2p.Private), r.to.holding(random(byte(p2p.Read), size))
					for at := size - size/pieces; at >= 0; at -= size / pieces {
						all = append(all, p2p.Piece{Local: local, LocalOffset: at, Remote: remote.Key(), RemoteOffset: at, Len: size / pieces})
					}
					destinations = append(destinations, map[p2p.Op]*p2p.Region{p2p.Write: remote, p2p.Read: local}[op].Span())
					require.Equal(t, p2p.RDMA, testutil.Must(r.peer.Route(testContext(t), local, remote.Key()))(t).Path)
				}
				require.NoError(t, os.WriteFile(reads, nil, 0o600))
				t.Setenv("STANDIN_READS", reads)
				transfer := post(t, r.peer, op, p2p.PostOptions{Notification: []byte{}}, all...)
				testutil.Must(r.to.Notifications().Wait(testContext(t)))(t)
				for _, span := range destinations {
					holds(t, span, random(byte(op), size))
				}
				require.NoError(t, transfer.Wait(testContext(t)))
				flushes := slices.DeleteFunc(strings.Fields(string(testutil.Must(os.ReadFile(reads))(t))), func(length string) bool { return length != "1" })
				if destinations[0].UnsafePointer() != nil {
					assert.Empty(t, flushes, "host memory needs none")
				} else {
					assert.Len(t, flushes, len(destinations), "one for each region")
				}
			}
		}
	})
}

func TestAMessageOutsideRegionsIsRegisteredOnlyWhileItIsRead(t *testing.T) {
	onlyOnStandIn(t, func(t *testing.T, record func() []string) {
		for size, want := range map[int]struct {
			path          p2p.Path
			registrations int
		}{4*mib - 1: {p2p.Messages, 0}, 4 * mib: {p2p.RDMA, 2}} {
			r := newRig(t, setup{"", overOFI, cuda, cuda, ""})
			require.NoError(t, r.peer.Connect(testContext(t)))
			from, into := r.to.span(random(1, size)), r.from.alloc(size)
			record()
			for range 2 {
				r.carry(t, from, into)
				assert.Len(t, record(), want.registrations)
			}
			assert.Equal(t, carried(want.path, 2, size), r.from.Stats().Messages)

			r.to.register(from, p2p.ReadOnly)
			r.from.register(into, p2p.Private)
			for range 3 {
				r.carry(t, from.Slice(kib, long), into.Slice(1, long))
			}
			assert.Len(t, record(), 2, "each region is registered once")
		}
	})
}

func TestAWriteWhoseFlushFailsIsNotDone(t *testing.T) {
	onlyOnStandIn(t, func(t *testing.T, _ func() []string) {
		r := newRig(t, setup{"", overOFI, goSlice, cuda, ""})
		t.Setenv("STANDIN_FAIL", "fi_readmsg")
		transfer := post(t, r.peer, p2p.Write, p2p.PostOptions{Notification: []byte{}}, whole(r.from.zeros(kib), r.to.zeros(kib).Key()))
		testutil.Refused(t, transfer.Wait(testContext(t)), errs.ErrPeerLost, "fi_readmsg")
		empty(t, r.to.Notifications())
	})
}

// The stand-in aborts at a piece that verbs would have the CPU copy.
func TestShortPiecesOfAnUnknownVendorAreStaged(t *testing.T) {
	onlyOnStandIn(t, func(t *testing.T, _ func() []string) {
		r := newRig(t, setup{"", overOFI, maca, goSlice, ""})
		for _, size := range []int{1, 256, 4*kib - 1, 4 * kib, 12_001, mib} {
			source, target := r.from.holding(random(1, size)), r.to.zeros(size)
			require.NoError(t, r.peer.Write(testContext(t), whole(source, target.Key())))
			holds(t, target.Span(), random(1, size))
		}
		// One long piece is cut into short ones.
		ranges, pool := []p2p.Range{{16 * kib, 8 * kib}, {0, 1}, {4 * kib, 8*kib - 1}}, r.to.zeros(32*kib)
		key := testutil.Must(pool.GrantRanges(r.to.add(r.from), ranges, p2p.ReadWrite))(t).Key()
		require.NoError(t, r.peer.Write(testContext(t), whole(r.from.holding(random(1, 16*kib)), key)))
		holds(t, pool.Span(), spread(random(1, 16*kib), ranges, 32*kib))
	})
}

func TestARefusedDMABufIsStaged(t *testing.T) {
	onlyOnStandIn(t, func(t *testing.T, _ func() []string) {
		t.Setenv("STANDIN_FAIL", "dmabuf")
		isStaged(t, "fi_mr_regattr: Operation not supported")
	})
}

func isStaged(t *testing.T, because string) {
	r := newRig(t, setup{"", overOFI, cuda, cuda, ""})
	source, target := r.from.holding(random(1, mib)), r.to.zeros(mib)
	assert.Regexp(t, "^ofi, messages: .*"+because, testutil.Must(r.peer.Route(testContext(t), source, target.Key()))(t))
	require.NoError(t, r.peer.Write(testContext(t), whole(source, target.Key())))
	holds(t, target.Span(), random(1, mib))
}

func TestOlderLibrariesAreGated(t *testing.T) {
	needStandIn(t)
	t.Run("ofi 1.19", func(t *testing.T) {
		if testutil.Apart(t, "STANDIN_MINOR=19") {
			isStaged(t, "libfabric 1.19 takes no DMA-buf; install 1.20")
		}
	})
	t.Run("ofi 1.16", func(t *testing.T) {
		if testutil.Apart(t, "STANDIN_MINOR=16") {
			testutil.Refused(t, testutil.Failure(p2p.Open(overOFI)), errs.ErrNotSupported, "is libfabric 1.16; install 1.17")
		}
	})
}

func TestTheNICIsTheOneNearestToTheGPU(t *testing.T) {
	onlyOnStandIn(t, func(t *testing.T, record func() []string) {
		onAServer(t)
		for index, info := range testutil.Must(device.List("cuda"))(t) {
			buffer := testutil.Made(testutil.Made(device.Open("cuda", index, device.Options{}))(t).Alloc(device.DeviceMemory, kib))(t)
			options := overOFI
			byRegion := newSide(t, options, goSlice)
			byRegion.zeros(kib)
			byRegion.register(buffer.Span(), p2p.Private)
			options.Near = info.BusID
			require.NoError(t, byRegion.add(newSide(t, options, goSlice)).Connect(testContext(t)))
			want := fmt.Sprint("endpoint on mlx5_", index)
			assert.Equal(t, []string{want, want}, record())
		}
	})
}
