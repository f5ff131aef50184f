package device_test

import (
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/verify/faults"
)

func TestListAndOpen(t *testing.T) {
	assert.Equal(t, []string{"host"}, device.Backends())
	infos, err := device.List("host")
	require.NoError(t, err)
	require.Len(t, infos, 1)
	assert.NotEmpty(t, infos[0].Name)

	dev := testutil.Made(device.Open("host", 0, device.Options{}))(t)
	free, err := dev.FreeMemory()
	require.NoError(t, err)
	assert.Positive(t, free)
	assert.LessOrEqual(t, free, dev.Info().Memory)

	testutil.Refused(t, testutil.Failure(device.Open("tpu", 0, device.Options{})), errs.ErrInvalidArgument, `no backend "tpu"; this program has: host`)
	testutil.Refused(t, testutil.Failure(device.Open("host", 1, device.Options{})), errs.ErrInvalidArgument, "no device 1 among 1")
	testutil.Refused(t, testutil.Failure(device.OpenDriver(nil, 0, device.Options{})), errs.ErrInvalidArgument, "nil")
}

func TestACapabilityThatIsOffHasAReasonAndRefusesItsCalls(t *testing.T) {
	watched := watch(t, host.Driver())
	watched.Off = []device.Capability{device.CapVMM, device.CapHostRegister, device.CapDMABuf, device.CapStreamValues, device.CapManagedMemory, device.CapRemoteWriteFlush}
	dev := testutil.Open(t, watched, 0)
	require.Len(t, dev.Capabilities(), 13)
	for c, support := range dev.Capabilities() {
		assert.False(t, support.Supported, c)
		assert.NotEmpty(t, support.Reason, c)
	}
	span, stream := alloc(t, dev, device.DeviceMemory, 8), testutil.Made(dev.NewStream())(t)
	_, _, hostErr := dev.SymHostAllocFabric(8)
	for _, err := range []error{
		hostErr, testutil.Failure(dev.SymPhysAllocFabric(span)), testutil.Failure(dev.SymMulticastCreateFabric(2, 4096)),
		testutil.Failure(dev.Alloc(device.ShareableMemory, 8)), testutil.Failure(dev.Alloc(device.ManagedMemory, 8)),
		testutil.Failure(dev.SymPhysAlloc(span)), testutil.Failure(dev.SymFlatMap(nil)),
		testutil.Failure(dev.HostRegister(device.SpanOf([]byte{1}))), testutil.Failure(dev.ExportDMABuf(span)),
		testutil.Failure(dev.SymMulticastCreate(2, 4096)), testutil.Failure(dev.SymMulticastImport(device.Handle{})),
		testutil.Failure(dev.SymMulticastBind(t.Context(), nil, nil)), stream.WriteValue(span, 1), stream.WaitValue(span, 1),
	} {
		testutil.Refused(t, err, errors.ErrUnsupported, " is not supported: ")
	}
}

// boaster claims everything and implements only what is required.
type boaster struct{ driver.Driver }

type boastingDevice struct{ driver.Device }

func (b boaster) Open(index int) (driver.Device, error) {
	inner, err := b.Driver.Open(index)
	return boastingDevice{inner}, err
}

func (boastingDevice) Supports(driver.Capability) driver.Support {
	return driver.Support{Supported: true}
}

func TestAClaimThatIsNotKeptTurnsTheCapabilityOff(t *testing.T) {
	assert.Equal(t, device.Support{Reason: "the backend does not implement it"}, testutil.Open(t, boaster{host.Driver()}, 0).Supports(device.CapVMM))

	watched := watch(t, testutil.NewFabric(1))
	watched.FailOnce("Granularity")
	assert.Regexp(t, "needs vmm: .*Granularity failed", testutil.Open(t, watched, 0).SymMulticastSupported().Reason)
}

func TestErrorsCarryOperationBackendAndVendorCode(t *testing.T) {
	dev, watched := openWatched(t)
	watched.FailOnce("Alloc")
	_, err := dev.Alloc(device.DeviceMemory, 1)
	require.EqualError(t, err, "Alloc on host: Alloc failed (INJECTED, code 999)")
	var e *errs.Error
	require.ErrorAs(t, err, &e)
	assert.Equal(t, errs.Error{Op: "Alloc", Backend: "host", Class: errs.ErrOutOfMemory, Code: faults.Code, Name: faults.Name, Err: e.Err}, *e)
}

func TestADeviceIsReleasedWithItsLastChild(t *testing.T) {
	dev, watched := openWatched(t)
	buffer, stream := testutil.Made(dev.Alloc(device.DeviceMemory, 64))(t), testutil.Made(dev.NewStream())(t)
	require.NoError(t, dev.Close())
	testutil.Refused(t, testutil.Failure(dev.Alloc(device.DeviceMemory, 1)), errs.ErrClosed, "the device is closed")
	require.NoError(t, stream.Fill(buffer.Span(), 1))
	require.NoError(t, stream.Close())
	assert.Equal(t, map[string]int{"device": 1, "allocation": 1}, watched.Live())

	watched.FailOnce("Close")
	require.ErrorIs(t, buffer.Close(), errs.ErrOutOfMemory)
	require.NoError(t, buffer.Close())
	assert.Empty(t, watched.Live())
}
