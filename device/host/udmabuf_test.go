package host_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/internal/testutil"
)

func TestMain(m *testing.M) { testutil.Main(m, nil) }

func TestTheHostHasNoMulticast(t *testing.T) {
	support := testutil.Open(t, host.Driver(), 0).SymMulticastSupported()
	assert.False(t, support.Supported)
	assert.Contains(t, support.Reason, "a CPU has no")
}

func TestADMABufShowsTheSpansBytes(t *testing.T) {
	testutil.NoLeaks(t)
	dev := testutil.Open(t, host.Driver(), 0)
	if err := unix.Access("/dev/udmabuf", unix.R_OK|unix.W_OK); err != nil {
		require.Contains(t, dev.Supports(device.CapDMABuf).Reason, "/dev/udmabuf")
		t.Skipf("/dev/udmabuf: %v", err)
	}
	page := os.Getpagesize()
	spans := map[string]device.Span{}
	for _, kind := range []device.MemoryKind{device.DeviceMemory, device.PinnedMemory, device.ShareableMemory} {
		spans[kind.String()] = testutil.Made(dev.Alloc(kind, 4*page))(t).Span()
	}
	var handles []device.Handle
	for range 2 {
		half := testutil.Made(dev.Alloc(device.ShareableMemory, 2*page))(t).Span()
		handles = append(handles, testutil.Made(dev.SymPhysAlloc(half))(t).Handle())
	}
	spans["across two mappings"] = testutil.Made(dev.SymFlatMap(handles))(t).Span()

	for name, whole := range spans {
		span := whole.Slice(2*page-3, len(name))
		require.NoError(t, dev.Copy(span, device.SpanOf([]byte(name))))
		buf := testutil.Made(dev.ExportDMABuf(span))(t)
		mapped, err := unix.Mmap(int(buf.File().Fd()), 0, 2*page, unix.PROT_READ, unix.MAP_SHARED)
		require.NoError(t, err, name)
		assert.Equal(t, name, string(mapped[buf.Offset():][:buf.Len()]))
		require.NoError(t, unix.Munmap(mapped))
	}
}
