//go:build cgo && gpu

package gpu_test

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

// off returns the capabilities that a device lacks, in order, and their reasons.
func off(dev *device.Device) (names, reasons string) {
	all := dev.Capabilities()
	for _, c := range slices.Sorted(maps.Keys(all)) {
		if !all[c].Supported {
			names, reasons = names+" "+string(c), reasons+all[c].Reason+"\n"
		}
	}
	return strings.TrimSpace(names), reasons
}

// The simulator fails every name whose ABI is not the one that we declare.
func TestWhatADriverLacksTurnsOffThatAlone(t *testing.T) {
	for name, c := range map[string]struct{ backend, settings, off, reason string }{
		"CUDA 13.2":            {"cuda", "", "", ""},
		"CUDA 12.8":            {"cuda", "HALYARD_SIM_DRIVER_VERSION=12080", "", ""},
		"CUDA 12.0":            {"cuda", "HALYARD_SIM_DRIVER_VERSION=12000", "fabric multicast", "the driver has no cuMulticast"},
		"no symbol":            {"cuda", "HALYARD_SIM_HIDE=cuMemGetHandleForAddressRange", "dmabuf", "has no cuMemGetHandleForAddressRange"},
		"no attribute":         {"cuda", "HALYARD_SIM_OFF=stream_values,rdma", "remote_write_flush stream_values", "attribute 122"},
		"as on WSL":            {"cuda", "HALYARD_SIM_OFF=concurrent_managed", "managed_memory", "attribute 89"},
		"one device":           {"cuda", "CUDA_VISIBLE_DEVICES=5", "peer_access", "only one device"},
		"no IMEX":              {"cuda", "HALYARD_SIM_IMEX=0", "fabric", "no IMEX channel"},
		"no IMEX daemon":       {"cuda", "HALYARD_SIM_REFUSE=cuMemImportFromShareableHandle=400", "fabric", "nvidia-imex-ctl"},
		"no pinned values":     {"cuda", "HALYARD_SIM_OFF=pinned_values", "remote_write_flush stream_values", "in pinned memory"},
		"no registered values": {"maca", "HALYARD_SIM_OFF=registered_values", "fabric kernels remote_write_flush stream_values", "in registered memory"},
		"no map":               {"cuda", "HALYARD_SIM_REFUSE=cuMemMap", "fabric multicast vmm", "cuMemMap failed"},
		"no access":            {"cuda", "HALYARD_SIM_REFUSE=cuMemSetAccess", "fabric multicast vmm", "cuMemSetAccess failed"},
		"no measure":           {"cuda", "HALYARD_SIM_REFUSE=cuMemGetAddressRange_v2", "fabric ipc multicast vmm", "cuMemGetAddressRange_v2 failed"},
		"no retain":            {"maca", "HALYARD_SIM_REFUSE=mcMemRetainAllocationHandle", "fabric kernels multicast remote_write_flush vmm", "mcMemRetainAllocationHandle failed"},
		"no switch":            {"cuda", "HALYARD_SIM_REFUSE=cuMulticastAddDevice=401", "multicast", "fabric manager"},
		"refused": {
			"cuda", "HALYARD_SIM_REFUSE=cuMemHostRegister_v2=801,cuIpcGetMemHandle=801,cuStreamWaitValue64_v2=801,cuMemcpyBatchAsync_v2=801",
			"host_register ipc remote_write_flush stream_values", "the driver refuses it: cuIpcGetMemHandle failed",
		},
		"MACA":         {"maca", "", "fabric kernels remote_write_flush", "no MACA kernels"},
		"MACA no shim": {"maca", "HALYARD_MACA_SHIM=", "fabric graphs ipc kernels managed_memory multicast remote_write_flush stream_values", "run make maca-shim"},
	} {
		t.Run(name, func(t *testing.T) {
			if !testutil.Apart(t, strings.Fields(withIMEX+" "+c.settings)...) {
				return
			}
			r := newRig(t, c.backend)
			dev := r.open(0)
			names, reasons := off(dev)
			assert.Equal(t, c.off, names, reasons)
			assert.Contains(t, reasons, c.reason)
			requireBatches(t, r, dev)
		})
	}
}

// requireBatches copies pieces in every direction, by whichever call the driver has.
func requireBatches(t *testing.T, r *rig, dev *device.Device) {
	first, second, pinned := r.alloc(dev, device.DeviceMemory, 4), r.alloc(dev, device.DeviceMemory, 4), r.alloc(dev, device.PinnedMemory, 4)
	got := make([]byte, 8)
	out := device.SpanOf(got)
	require.NoError(t, errors.Join(dev.Fill(first, 1), dev.Fill(pinned, 2)))
	for _, stream := range []*device.Stream{testutil.Made(dev.NewStream())(t), testutil.Made(dev.WrapStream(0))(t)} {
		clear(got)
		require.NoError(t, errors.Join(
			stream.Fill(second, 0),
			stream.CopyBatch([]device.Piece{{Dst: second.Slice(0, 2), Src: first.Slice(0, 2)}, {}, {Dst: second.Slice(3, 1), Src: pinned.Slice(0, 1)}}),
			stream.CopyBatch([]device.Piece{{Dst: out.Slice(0, 4), Src: second}, {Dst: out.Slice(4, 4), Src: pinned}}),
			stream.Wait(t.Context())))
		assert.Equal(t, []byte{1, 1, 0, 2, 2, 2, 2, 2}, got)
	}
}

func TestABatchIsOneCallOfTheDriver(t *testing.T) {
	r := newRig(t, "cuda")
	dev := r.open(0)
	span, stream := r.alloc(dev, device.DeviceMemory, 2000), testutil.Made(dev.NewStream())(t)
	pieces := make([]device.Piece, 1000)
	for i := range pieces {
		pieces[i] = device.Piece{Dst: span.Slice(i, 1), Src: span.Slice(1999-i, 1)}
	}
	r.Trace()
	require.NoError(t, stream.CopyBatch(pieces))
	pieces[999].Src = span
	testutil.Refused(t, stream.CopyBatch(pieces), errs.ErrInvalidArgument, "piece 999")
	assert.Equal(t, []string{"cuMemcpyBatchAsync_v2"}, r.Calls())
}

// Only ErrNotSupported lets Init fall back to the CPU.
func TestADriverThatCannotBeUsedSaysWhy(t *testing.T) {
	for name, c := range map[string]struct {
		backend, settings, text string
		fallsBack               bool
	}{
		"missing":       {"maca", "HALYARD_MACA_LIBRARY= MACA_PATH=/nowhere", "tried the loader's path, /nowhere/lib, /nowhere/lib64", true},
		"hidden":        {"cuda", "CUDA_VISIBLE_DEVICES=", `no device with CUDA_VISIBLE_DEVICES=""`, true},
		"hidden MACA":   {"maca", "MACA_VISIBLE_DEVICES=", "no device with MACA_VISIBLE_DEVICES", true},
		"stub":          {"cuda", "HALYARD_SIM_REFUSE=cuInit=34", "the toolkit's stub", true},
		"named badly":   {"cuda", "HALYARD_CUDA_LIBRARY=/nowhere.so", "HALYARD_CUDA_LIBRARY names a library that cannot be loaded", false},
		"not a driver":  {"cuda", "HALYARD_CUDA_LIBRARY=libc.so.6", "not a cuda driver", false},
		"old":           {"cuda", "HALYARD_SIM_DRIVER_VERSION=11080", "is version 11.8; update it to 12.0", false},
		"mismatched":    {"cuda", "HALYARD_SIM_REFUSE=cuInit=803", "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", false},
		"compat":        {"cuda", "HALYARD_SIM_REFUSE=cuInit=804", "compat folder", false},
		"no uvm":        {"cuda", "HALYARD_SIM_REFUSE=cuInit=999", "/dev/nvidia-uvm", false},
		"not permitted": {"cuda", "HALYARD_SIM_REFUSE=cuDeviceGetName=800", "device 0: cuDeviceGetName failed", false},
		"no access":     {"maca", "HALYARD_SIM_REFUSE=mcInit=3", "/dev/mxcd", false},
	} {
		t.Run(name, func(t *testing.T) {
			if testutil.Apart(t, strings.Fields(c.settings)...) {
				_, err := device.List(c.backend)
				require.ErrorContains(t, err, c.text)
				assert.Equal(t, c.fallsBack, errors.Is(err, errs.ErrNotSupported))
			}
		})
	}
}

func TestEveryFaultInOpeningADeviceLeavesNothingOrIsReported(t *testing.T) {
	forVendors(t, func(t *testing.T, r *rig) {
		r.open(0)
		live := r.Live()
		for index, fired := 0, true; fired; index++ {
			r.FailAt(illegalState, index)
			dev, err := device.Open(r.backend, 0, device.Options{})
			fired = len(r.Fired()) > 0
			r.FailAt(illegalState)
			if err == nil {
				require.NoError(t, dev.Close())
			}
			require.Equal(t, live, r.Live(), "call %d: %v", index, err)
		}
	})
}

func TestAStickyErrorLosesTheDeviceAndAllCanStillBeClosed(t *testing.T) {
	for _, backend := range vendors {
		t.Run(backend, func(t *testing.T) {
			if !testutil.Apart(t) {
				return
			}
			open := func(index int) *device.Device { return testutil.Made(device.Open(backend, index, device.Options{}))(t) }
			dev, other := open(0), open(1)
			stream, sound := testutil.Made(dev.NewStream())(t), testutil.Made(dev.Alloc(device.ShareableMemory, 8))(t)
			elsewhere := testutil.Made(other.Alloc(device.ShareableMemory, 8))(t).Span().UnsafeAddress()
			wild := testutil.Made(dev.WrapPointer(device.DeviceMemory, elsewhere, 8))(t)
			err := stream.Copy(sound.Span(), wild.Span())
			if err == nil {
				err = stream.Wait(t.Context())
			}
			var cause *errs.Error
			require.ErrorAs(t, err, &cause)
			assert.Equal(t, illegalAddress, cause.Code)
			for _, err := range []error{err, dev.Err(), testutil.Failure(dev.NewStream()), dev.Fill(sound.Span(), 1), stream.Wait(t.Context())} {
				require.ErrorIs(t, err, errs.ErrDeviceLost)
			}
			require.NoError(t, other.Err())
			testutil.Made(other.Alloc(device.DeviceMemory, 8))(t)
		})
	}
}
