package device_test

import (
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
)

// recorder notes the range that it is asked to export, and places it at an offset
// of its own, as some drivers do.
type recorder struct {
	driver.Device
	driver.HostRegistrar
	page, size int
	address    driver.Address
}

const recordedOffset = 1 << 20

func (*recorder) Name() string { return "recorder" }

func (*recorder) Devices() ([]driver.Info, error) { return make([]driver.Info, 1), nil }

func (r *recorder) Open(int) (driver.Device, error) {
	inner, err := host.Driver().Open(0)
	r.Device, r.HostRegistrar = inner, inner.(driver.HostRegistrar)
	return r, err
}

func (*recorder) Supports(c driver.Capability) driver.Support {
	return driver.Support{Supported: c == driver.CapDMABuf || c == driver.CapHostRegister || c == driver.CapManagedMemory}
}

func (r *recorder) PageSize() int { return r.page }

func (r *recorder) ExportRange(address driver.Address, size int) (*os.File, int, error) {
	r.address, r.size = address, size
	file, err := os.Open(os.DevNull)
	return file, recordedOffset, err
}

func TestExportRoundsToPagesAndGivesTheOffset(t *testing.T) {
	testutil.NoLeaks(t)
	for _, page := range []int{4 << 10, 64 << 10} {
		r := &recorder{page: page}
		dev := testutil.Open(t, r, 0)
		const base = 1 << 30
		span := testutil.Made(dev.WrapPointer(device.DeviceMemory, base, 4*page))(t).Span()

		buf := testutil.Made(dev.ExportDMABuf(span.Slice(2*page-3, 8)))(t)
		assert.Equal(t, []int{base + page, 2 * page}, []int{int(r.address), r.size})
		assert.Equal(t, []int{recordedOffset + page - 3, 8}, []int{buf.Offset(), buf.Len()})

		buf = testutil.Made(dev.HandleForAddressRange(span.Slice(page, 2*page)))(t)
		assert.Equal(t, []int{recordedOffset, 2 * page}, []int{buf.Offset(), r.size})
		for _, unaligned := range []device.Span{span.Slice(8, page), span.Slice(8, page-8), span.Slice(0, 8)} {
			testutil.Refused(t, testutil.Failure(dev.HandleForAddressRange(unaligned)), errs.ErrInvalidArgument, "not whole pages")
		}
	}
}

func TestOnlyMemoryThatTheDeviceAllocatedIsExported(t *testing.T) {
	watched := watch(t, &recorder{page: 4096})
	dev := testutil.Open(t, watched, 0)
	registered := testutil.Made(dev.HostRegister(device.SpanOf(make([]byte, 64))))(t).Span()
	for _, span := range []device.Span{alloc(t, dev, device.ManagedMemory, 64), registered, testutil.Made(dev.Borrow(registered))(t).Span()} {
		testutil.Refused(t, testutil.Failure(dev.ExportDMABuf(span)), errs.ErrInvalidArgument, "that the device allocated")
	}

	buffer := testutil.Made(dev.Alloc(device.PinnedMemory, 64))(t)
	testutil.Made(dev.ExportDMABuf(buffer.Span()))(t)
	require.NoError(t, buffer.Close())
	assert.Equal(t, 2, watched.Live()["allocation"], "an export keeps its buffer")
}
