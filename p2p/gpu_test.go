//go:build cgo && gpu

package p2p_test

import (
	"fmt"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	_ "github.com/halyard/halyard/device/cuda"
	_ "github.com/halyard/halyard/device/maca"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
	"github.com/halyard/halyard/p2p"
)

var (
	cuda, cudaVMM = memory{"cuda", device.DeviceMemory}, memory{"cuda", device.ShareableMemory}
	maca, macaVMM = memory{"maca", device.DeviceMemory}, memory{"maca", device.ShareableMemory}

	cudaOverTCP   = setup{"cuda on tcp", overTCP, cuda, cuda, p2p.Sockets}
	cudaOverRings = setup{"cuda on rings", overRings, cuda, cudaVMM, p2p.Rings}
	cudaOverIPC   = setup{"cuda by ipc", asIfApart, cuda, cuda, p2p.IPC}
	cudaMapped    = setup{"cuda mapped", asIfApart, cuda, cudaVMM, p2p.Mapped}
)

// The host faults on a simulated device's addresses, so all of the suite tests it.
func init() {
	prepareBackends, watchBackends = func() error { return sim.Install() }, sim.Watch
	apart := []setup{
		cudaOverTCP, cudaOverIPC, cudaMapped,
		{"maca by ipc", asIfApart, macaVMM, maca, p2p.IPC},
		{"cuda to maca on shm", asIfApart, cuda, macaVMM, p2p.Rings},
	}
	apartSetups = append(apartSetups, apart...)
	setups = append(append(setups, apart...), cudaOverRings,
		setup{"maca on tcp", overTCP, maca, macaVMM, p2p.Sockets},
		setup{"maca mapped", asIfApart, maca, macaVMM, p2p.Mapped},
		setup{"cuda to maca on tcp", overTCP, cuda, maca, p2p.Sockets},
		setup{"host to cuda in one process", p2p.Options{}, goSlice, cuda, p2p.SameProcess},
		setup{"maca to host mapped", asIfApart, maca, shareable, p2p.Mapped},
	)
}

// Both engines are in this process, so the count has the crossings of both.
func TestAKVCacheCostsAtMost200Crossings(t *testing.T) {
	testutil.Long(t)
	content := random(1, kvPieces*kib)
	each(t, []setup{cudaOverTCP, cudaOverRings, cudaOverIPC, cudaMapped}, func(t *testing.T, s setup) {
		r := newRig(t, s)
		source, target := r.from.holding(content), r.to.zeros(len(content))
		pieces := scattered(source, target.Key(), kvPieces, kib)
		for _, op := range []p2p.Op{p2p.Write, p2p.Read} {
			before := runtime.NumCgoCall()
			repost(t, testutil.Must(r.peer.Prepare(op, pieces))(t))()
			crossings := runtime.NumCgoCall() - before
			t.Logf("%v: %d crossings", op, crossings)
			assert.Positive(t, crossings)
			assert.LessOrEqual(t, crossings, int64(200))
			if op == p2p.Write {
				require.NoError(t, source.Span().Device().Fill(source.Span(), 0))
			}
		}
		holds(t, source.Span(), content)
	})
}

// wrapped returns memory as a caller gets it from PyTorch: a bare pointer, of no known kind.
func wrapped(t *testing.T, span device.Span, offset, size int) device.Span {
	return testutil.Made(span.Device().WrapPointer(device.DeviceMemory, span.UnsafeAddress()+uintptr(offset), size))(t).Span()
}

func TestForeignPointersAreClassified(t *testing.T) {
	each(t, []setup{{"cuda", asIfApart, cuda, cudaVMM, ""}, {"maca", asIfApart, maca, macaVMM, ""}}, func(t *testing.T, s setup) {
		here, w := withInitiator(t, s, 3*mib)
		dev := here.alloc(1).Device()
		granule := dev.Granularity()
		var handles []device.Handle
		for _, granules := range []int{1, 2, 1, 1} {
			allocation := testutil.Made(dev.Alloc(device.ShareableMemory, granules*granule))(t)
			handles = append(handles, testutil.Made(dev.SymPhysAlloc(allocation.Span()))(t).Handle())
		}
		segments, plain := testutil.Made(dev.MapJoined(handles))(t).Span(), testutil.Made(dev.Alloc(device.DeviceMemory, 8*mib))(t).Span()
		for route, c := range map[string]struct {
			in           device.Span
			offset, size int
		}{
			"shm, ipc: ":                    {plain, mib + 512, 3 * mib},
			`shm, mapped: .*\(handles: 3\)`: {segments, granule - mib, 2*granule + 3*mib - 512},
		} {
			around := c.in.Slice(c.offset-1, 3*mib+2)
			require.NoError(t, dev.Fill(around, 0))
			region := here.register(wrapped(t, c.in, c.offset, c.size), p2p.ReadWrite)
			assert.Regexp(t, route, w.ask("route", region.Key()))
			require.Equal(t, "<nil>", w.ask("write", region.Key()))
			holds(t, around, slices.Concat([]byte{0}, slices.Repeat([]byte{poolByte}, 3*mib), []byte{0}))
			require.NoError(t, region.Close())
		}
	})
}

// Each driver call of a first transfer is failed in turn. It may then take another path or
// fail, but it must not lie, hang, leak or spoil the next.
func TestEveryDriverCallOfATransferMayFail(t *testing.T) {
	const size = 100 * kib
	each(t, []setup{cudaOverTCP, cudaOverIPC, cudaMapped}, func(t *testing.T, s setup) {
		simulator := testutil.Must(sim.Control("cuda"))(t)
		for _, op := range []p2p.Op{p2p.Write, p2p.Read} {
			for call, fired := 0, true; fired; call++ {
				fired = false // and stays so if the subtest fails
				t.Run(fmt.Sprint(op, call), func(t *testing.T) {
					r := newRig(t, s)
					local, remote := r.from.holding(random(1, size)), r.to.span(random(2, size))
					simulator.FailAt(1, call)
					piece := whole(local, r.to.register(remote, p2p.ReadWrite).Key())
					transfer := post(t, r.peer, op, p2p.PostOptions{Notification: []byte{1}}, piece)
					err := transfer.Wait(testContext(t))
					failed := simulator.Fired()
					simulator.Trace()
					_, notified := r.to.Notifications().Poll()
					require.Equal(t, err == nil, notified)
					if err != nil {
						require.NotEmpty(t, failed)
						repost(t, transfer)()
					}
					holds(t, local.Span(), random(byte(op), size))
					holds(t, remote, random(byte(op), size))
					fired = len(failed) > 0
				})
			}
		}
	})
}
