//go:build cgo && gpu

package vendors

import (
	"encoding/binary"
	"errors"
	"math"
	"os"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/ccl"
	ccldriver "github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/rccl"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

// onHIP runs the test in a process of its own, and fails it for a leak or a broken rule.
func onHIP(t *testing.T, name string, settings []string, test func(*testing.T, *device.Device)) {
	t.Run(name, func(t *testing.T) {
		if testutil.Apart(t, append(only("hip"), settings...)...) {
			sim.WatchBackend(t, "hip")
			test(t, testutil.Made(device.Open("hip", 0, device.Options{}))(t))
		}
	})
}

func inReleases(t *testing.T, test func(*testing.T, *device.Device), versions ...string) {
	for _, version := range versions {
		onHIP(t, version, []string{"HALYARD_SIM_HIP_VERSION=" + version, "HALYARD_SIM_TRAPS=set_access"}, test)
	}
}

func TestHIPSharesMemoryInEveryRelease(t *testing.T) {
	inReleases(t, func(t *testing.T, dev *device.Device) {
		other := testutil.Made(device.Open("hip", 1, device.Options{}))(t)
		var handles []device.Handle
		for i := 1; i <= 2; i++ {
			span := testutil.Made(dev.Alloc(device.ShareableMemory, i*dev.Granularity()))(t).Span()
			require.NoError(t, errors.Join(dev.Fill(span, byte(i)), testutil.Must(dev.SymPhysAlloc(span))(t).Close()))
			handle := testutil.Made(dev.SymPhysAlloc(span))(t).Handle()
			handles = append(handles, device.Handle{Kind: handle.Kind, Bytes: handle.Bytes, File: handle.File})
		}
		joined := testutil.Made(other.MapJoined(handles))(t).Span()
		assert.Equal(t, []byte{1, 2}, testutil.Read(t, other, joined.Slice(dev.Granularity()-1, 2)))
		require.NoError(t, other.Fill(joined.Slice(dev.Granularity()-1, 2), 9))
		assert.Equal(t, []byte{1, 9, 9, 2}, testutil.Read(t, other, joined.Slice(dev.Granularity()-2, 4)))

		plain := testutil.Made(dev.Alloc(device.DeviceMemory, dev.Granularity()))(t).Span()
		misnamed := testutil.Made(dev.WrapPointer(device.ShareableMemory, plain.UnsafeAddress(), plain.Len()))(t)
		require.ErrorIs(t, testutil.Failure(dev.SymPhysAlloc(misnamed.Span())), errs.ErrInvalidArgument)
	}, "60241134", "70051831", "70152802", "71200000")
}

func TestHIPExportsPlainMemoryAsADMABufWithItsOffset(t *testing.T) {
	inReleases(t, func(t *testing.T, dev *device.Device) {
		inner := testutil.Made(dev.Alloc(device.DeviceMemory, 1<<20))(t).Span().Slice(1<<17, 2)
		require.NoError(t, dev.Fill(inner, 7))
		export, found := testutil.Made(dev.ExportDMABuf(inner))(t), make([]byte, 2)
		testutil.Must(export.File().ReadAt(found, int64(export.Offset())))(t)
		assert.Equal(t, []byte{7, 7}, found)
		require.ErrorIs(t, testutil.Failure(dev.ExportDMABuf(testutil.Made(dev.Alloc(device.ShareableMemory, 1))(t).Span())), errs.ErrNotSupported)
	}, "60342134", "70152802", "71400000")
}

func TestHIPRegistersNothingThatIsPinnedAlready(t *testing.T) {
	inReleases(t, func(t *testing.T, dev *device.Device) {
		pinned := testutil.Made(dev.Alloc(device.PinnedMemory, 64))(t).Span()
		slice := device.SpanOf(unsafe.Slice((*byte)(pinned.UnsafePointer()), pinned.Len()))
		testutil.Refused(t, testutil.Failure(dev.HostRegister(slice)), errs.ErrBusy, "pinned or registered already")
	}, "70152802")
}

func TestHIPRefusesValuesThatItWouldGetWrong(t *testing.T) {
	inReleases(t, func(t *testing.T, dev *device.Device) {
		word, stream := testutil.Made(dev.Alloc(device.PinnedMemory, 8))(t).Span(), testutil.Made(dev.NewStream())(t)
		require.NoError(t, errors.Join(stream.WriteValue(word, math.MaxInt64), stream.WaitValue(word, math.MaxInt64), stream.Wait(t.Context())))
		testutil.Refused(t, stream.WaitValue(word, math.MaxInt64+1), errs.ErrNotSupported, "do not wrap around")
		require.NoError(t, stream.BeginCapture())
		testutil.Refused(t, stream.WriteValue(word, 1), errs.ErrNotSupported, "runs stream values at once")
		testutil.Made(stream.EndCapture())(t)
	}, "70152802")
}

func TestHIPLaunchesKernelsAndRefusesABundleThatIsCutShort(t *testing.T) {
	inReleases(t, func(t *testing.T, dev *device.Device) {
		code := testutil.Must(os.ReadFile("../../internal/binding/gpu/testdata/ramp.ptx"))(t) // the simulator takes it for a code object
		kernel := testutil.Must(testutil.Made(dev.LoadModule(code))(t).Kernel("ramp"))(t)
		out, stream := testutil.Made(dev.Alloc(device.DeviceMemory, 8))(t).Span(), testutil.Made(dev.NewStream())(t)
		grid := device.Grid{Blocks: [3]int{1}, Threads: [3]int{2}}
		require.NoError(t, errors.Join(stream.Launch(kernel, grid, device.SpanArg(out), device.ScalarArg(uint32(7))), stream.Wait(t.Context())))
		assert.Equal(t, []byte{7, 0, 0, 0, 8, 0, 0, 0}, testutil.Read(t, dev, out))

		bundle := testutil.Must(binary.Append([]byte("__CLANG_OFFLOAD_BUNDLE__"), binary.LittleEndian, []uint64{1, 64, 8, 8, 0, 0}))(t)
		for length := 24; length < len(bundle); length++ {
			testutil.Refused(t, testutil.Failure(dev.LoadModule(bundle[:length])), errs.ErrInvalidArgument, "cut short")
		}
	}, "70152802")
}

func TestRCCLReducesFP8OnlyInTheUsualEncoding(t *testing.T) {
	for architecture, on := range map[[2]string]bool{{"9", "0"}: false, {"9", "4"}: false, {"9", "5"}: true, {"11", "0"}: false, {"12", "0"}: true} {
		settings := []string{"HALYARD_SIM_COMPUTE_MAJOR=" + architecture[0], "HALYARD_SIM_COMPUTE_MINOR=" + architecture[1]}
		onHIP(t, architecture[0]+"."+architecture[1], settings, func(t *testing.T, dev *device.Device) {
			limits := testutil.Must(rccl.Driver().(ccldriver.Limiter).Limits(dev))(t)
			assert.Equal(t, on, limits[ccl.CapFP8] == "", limits)
			assert.Equal(t, architecture[0] != "12", dev.Supports(device.CapVMM).Supported)
		})
	}
}

func TestHIPNamesItsVersionAndItsCards(t *testing.T) {
	hip := func(settings ...string) finding { return surveyOf(t, only("hip"), settings...).Backends["hip"] }
	assert.Regexp(t, "^GPU-[0-9a-f]{16}$", hip().UUIDs[0])
	nameless := hip("HALYARD_SIM_OFF=uuid").UUIDs
	assert.Len(t, slices.Compact(slices.Sorted(slices.Values(nameless))), 8)
	assert.Regexp(t, "^GPU-5c03:", nameless[0])
	assert.Equal(t, "the driver is version 6.1; update it to 6.2 or later", hip("HALYARD_SIM_HIP_VERSION=60140091").Off["vmm"])
	old := hip("HALYARD_SIM_HIP_VERSION=50731921")
	assert.Contains(t, old.Reason, "is version 5.7; update it to 6.0 or later")
	assert.True(t, old.Broken)
	assert.Contains(t, hip("ROCR_VISIBLE_DEVICES=99").Reason, `no device with ROCR_VISIBLE_DEVICES="99"`)
}
