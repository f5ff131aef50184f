//go:build cgo && gpu

package gpu_test

import (
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/backends"
	"github.com/halyard/halyard/internal/testutil"
)

// waysToCopy returns each call that copies, made to wait for its end.
func waysToCopy(t *testing.T, dev *device.Device) map[string]func(dst, src device.Span) error {
	stream := testutil.Made(dev.NewStream())(t)
	finish := func(err error) error {
		require.NoError(t, err)
		return stream.Wait(t.Context())
	}
	return map[string]func(dst, src device.Span) error{
		"Device.Copy": dev.Copy,
		"Stream.Copy": func(dst, src device.Span) error { return finish(stream.Copy(dst, src)) },
		"CopyBatch": func(dst, src device.Span) error {
			return finish(stream.CopyBatch([]device.Piece{{Dst: dst, Src: src}}))
		},
		"Batch": func(dst, src device.Span) error {
			var batch device.Batch
			batch.Add(dev, dst, src)
			return batch.Run()
		},
	}
}

func TestACopyMayCrossTheEdgesOfRegistrations(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev, slice := r.open(0), make([]byte, 400)
		for _, edges := range [][2]int{{200, 300}, {50, 100}, {100, 101}} {
			testutil.Made(dev.HostRegister(device.SpanOf(slice[edges[0]:edges[1]])))(t)
		}
		onDevice, random := r.alloc(dev, device.DeviceMemory, len(slice)), rand.NewChaCha8([32]byte{})
		for name, move := range waysToCopy(t, dev) {
			for _, edges := range [][2]int{{0, 400}, {49, 51}, {99, 102}, {60, 250}, {200, 301}} {
				host, want := slice[edges[0]:edges[1]], make([]byte, edges[1]-edges[0])
				_, _ = random.Read(want)
				copy(host, want)
				require.NoError(t, move(onDevice.Slice(0, len(host)), device.SpanOf(host)), name)
				clear(slice)
				require.NoError(t, move(device.SpanOf(host), onDevice.Slice(0, len(host))), name)
				assert.Equal(t, want, host, name)
			}
		}
	})
}

// The simulated devices, like those under WSL, cannot use the host's address of it.
func TestABatchReachesRegisteredMemory(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		dev, slice := r.open(0), make([]byte, 64)
		registered, onDevice := testutil.Made(dev.HostRegister(device.SpanOf(slice)))(t).Span(), r.alloc(dev, device.DeviceMemory, 64)
		for name, move := range waysToCopy(t, dev) {
			for _, host := range []device.Span{registered, device.SpanOf(slice)} {
				copy(slice, repeat(7, 64))
				require.NoError(t, move(onDevice, host), name)
				clear(slice)
				require.NoError(t, move(host, onDevice), name)
				assert.Equal(t, repeat(7, 64), slice, name)
			}
		}
	})
}

func TestAMIGInstanceGoesByItsOwnName(t *testing.T) {
	if !testutil.Apart(t, "HALYARD_SIM_MIG=1") {
		return
	}
	infos, err := device.List("cuda")
	require.NoError(t, err)
	assert.Regexp(t, `^MIG-[-0-9a-f]{36}$`, infos[2].UUID)
	for _, prefix := range []string{"MIG-", "mig-", "GPU-", ""} {
		dev := testutil.Made(backends.Selection{Backend: "cuda", Device: prefix + infos[2].UUID[4:]}.Open(0))(t)
		assert.Equal(t, 2, dev.Index())
	}
}
