//go:build cgo && gpu

package gpu_test

import (
	"encoding/binary"
	"errors"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

func TestAKernelTakesSpansAndScalarsThatFitIt(t *testing.T) {
	r := newRig(t, "cuda")
	dev := r.open(0)
	image, err := os.ReadFile("testdata/ramp.ptx")
	require.NoError(t, err)
	module, stream := testutil.Made(dev.LoadModule(image))(t), testutil.Made(dev.NewStream())(t)
	kernel, err := module.Kernel("ramp")
	require.NoError(t, err)

	got := make([]uint32, 6)
	out, start := device.SpanArg(testutil.Made(dev.HostRegister(device.SpanOf(got)))(t).Span()), device.ScalarArg(uint32(10))
	grid := device.Grid{Blocks: [3]int{2}, Threads: [3]int{3}}
	require.NoError(t, errors.Join(stream.Launch(kernel, grid, out, start), stream.Wait(t.Context())))
	assert.Equal(t, []uint32{10, 11, 12, 13, 14, 15}, got)

	for text, err := range map[string]error{
		"ramp takes 2 arguments, not 1":          stream.Launch(kernel, grid, out),
		"argument 1 of ramp has 4 bytes, not 8":  stream.Launch(kernel, grid, out, device.ScalarArg(int64(1))),
		"argument 0: the device cannot reach":    stream.Launch(kernel, grid, device.SpanArg(device.SpanOf(make([]byte, 24))), start),
		"call EnablePeerAccess first":            stream.Launch(kernel, grid, device.SpanArg(r.alloc(r.open(1), device.DeviceMemory, 24)), start),
		"are not a grid":                         stream.Launch(kernel, device.Grid{}, out, start),
		"the kernel is nil":                      stream.Launch(nil, grid),
		`finding "nothing": cuModuleGetFunction`: testutil.Failure(module.Kernel("nothing")),
		"the image is empty":                     testutil.Failure(dev.LoadModule(nil)),
	} {
		testutil.Refused(t, err, errs.ErrInvalidArgument, text)
	}
	require.NoError(t, module.Close())
	testutil.Refused(t, stream.Launch(kernel, grid, out, start), errs.ErrClosed, "the module is closed")
}

// The driver is given no length, and would read past the end.
func TestACubinThatIsCutShortNeverReachesTheDriver(t *testing.T) {
	r := newRig(t, "cuda")
	dev := r.open(0)
	image, err := os.ReadFile("/proc/self/exe") // any ELF file has the same tables
	require.NoError(t, err)
	header := binary.LittleEndian
	end := int(header.Uint64(image[40:])) + int(header.Uint16(image[58:]))*int(header.Uint16(image[60:]))
	r.Trace()
	for _, length := range []int{4, 63, 64, end - 1} {
		testutil.Refused(t, testutil.Failure(dev.LoadModule(image[:length])), errs.ErrInvalidArgument, "cut short")
	}
	assert.Empty(t, r.Calls())

	r.FailAt(illegalState, 0) // the simulator takes no cubin
	require.ErrorContains(t, testutil.Failure(dev.LoadModule(image)), "cuModuleLoadData failed")
}
