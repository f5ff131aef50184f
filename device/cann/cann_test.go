//go:build cgo && gpu

package cann_test

import (
	"bytes"
	"context"
	"errors"
	"go/build"
	"log"
	"os"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/conformance/conformancetest"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cann"
	"github.com/halyard/halyard/device/driverkit"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/testutil"
	"github.com/halyard/halyard/internal/testutil/sim"
)

func TestMain(m *testing.M) {
	if err := sim.Install(cann.Name); err != nil {
		log.Fatal(err)
	}
	testutil.Main(m, testutil.Programs{"transfer": transfer, "put": put})
}

const internalError, dmaError = 507000, 507013

func open(t *testing.T, index int) *device.Device { return testutil.Open(t, cann.Driver(), index) }

func alloc(t *testing.T, dev *device.Device, kind device.MemoryKind, size int) device.Span {
	return testutil.Made(dev.Alloc(kind, size))(t).Span()
}

// conform fails on a broken rule too, though the call's failure may have been tolerated.
func conform(t *testing.T, options conformancetest.Options) {
	violations := t.TempDir() + "/violations"
	require.NoError(t, os.WriteFile(violations, nil, 0o644))
	t.Setenv("HALYARD_SIM_LOG", violations)
	conformancetest.Run(t, cann.Driver(), options)
	assert.Empty(t, string(testutil.Must(os.ReadFile(violations))(t)))
}

func TestConformance(t *testing.T) {
	conform(t, conformancetest.Options{
		Pattern: "^(memory|copy|value|peer|ipc|vmm)/|event/wait|symmem/(one-process|stream-signals)",
		Require: []device.Capability{device.CapStreamValues, device.CapBatchCopy, device.CapPeerAccess, device.CapIPC, device.CapVMM},
	})
}

// No document promises stream values in host memory, and older drivers lack the other two.
func TestConformanceWithLess(t *testing.T) {
	testutil.Long(t)
	t.Setenv("HALYARD_SIM_OFF", "registered_values,batches")
	t.Setenv("HALYARD_SIM_HIDE", "aclrtMemRetainAllocationHandle,aclmdlRICaptureThreadExchangeMode")
	conform(t, conformancetest.Options{Pattern: "^(copy|vmm|symmem|faults|hybrid|rma|p2p)/", Require: []device.Capability{device.CapVMM}})
}

func TestItUsesOnlyPublicPackages(t *testing.T) {
	tagged := build.Default
	tagged.BuildTags, tagged.CgoEnabled = []string{"gpu"}, true
	imports := testutil.Must(tagged.ImportDir(".", 0))(t).Imports
	require.Contains(t, imports, "C")
	assert.NotContains(t, strings.Join(imports, " "), "/internal/")
}

func TestWhatAReleaseOrACardLacksIsOffWithItsReason(t *testing.T) {
	for setting, off := range map[string]map[device.Capability]string{
		"HIDE=aclrtValueWait,aclrtIpcMemSetImportPid":  {device.CapStreamValues: "lacks aclrtValueWait", device.CapIPC: "lacks aclrtIpcMemSetImportPid"},
		"HIDE=aclrtDeviceGetBareTgid":                  {device.CapIPC: "lacks aclrtDeviceGetBareTgid", device.CapVMM: "lacks aclrtDeviceGetBareTgid"},
		"REFUSE=aclrtDeviceGetBareTgid":                {device.CapIPC: "aclrtDeviceGetBareTgid failed", device.CapVMM: "aclrtDeviceGetBareTgid failed"},
		"HIDE=aclrtMemcpyBatchAsync,aclrtMemSetAccess": {device.CapBatchCopy: "lacks aclrtMemcpyBatchAsync"},
		"OFF=registered_values,batches":                {device.CapStreamValues: "in pinned memory, aclrtValueWrite failed", device.CapBatchCopy: "FEATURE_NOT_SUPPORT"},
		"OFF=vmm":                                      {device.CapVMM: "aclrtMemGetAllocationGranularity failed"},
		"DEVICES=1":                                    {device.CapPeerAccess: "only one device"},
	} {
		t.Run(setting, func(t *testing.T) {
			if !testutil.Apart(t, "HALYARD_SIM_"+setting) {
				return
			}
			sim.WatchBackend(t, cann.Name)
			dev := open(t, 0)
			for _, c := range []device.Capability{device.CapStreamValues, device.CapBatchCopy, device.CapPeerAccess, device.CapIPC, device.CapVMM} {
				assert.Equal(t, off[c] == "", dev.Supports(c).Supported, "%s: %s", c, dev.Supports(c).Reason)
				assert.Contains(t, dev.Supports(c).Reason, off[c])
			}
			require.NoError(t, exercise(t.Context(), dev))
		})
	}
}

func TestAReleaseThatCannotNameItsCardsStillWorks(t *testing.T) {
	if testutil.Apart(t, "HALYARD_SIM_HIDE=aclrtDeviceGetUuid,aclrtDeviceGetPCIBusId,aclrtGetDeviceInfo,aclrtGetSocName") {
		infos := testutil.Must(device.List(cann.Name))(t)
		assert.NotEqual(t, infos[0].UUID, infos[1].UUID)
		assert.Equal(t, "Ascend", infos[0].Name)
		assert.True(t, infos[0].BusID.IsZero())
		require.NoError(t, exercise(t.Context(), open(t, 1)))
	}
}

func TestALibraryThatCannotServeSaysWhy(t *testing.T) {
	for setting, want := range map[string]struct {
		class error
		text  string
	}{
		"HALYARD_SIM_HIDE=aclrtLaunchHostFunc": {errs.ErrInvalidArgument, "lacks aclrtLaunchHostFunc; install a later release"},
		"ASCEND_RT_VISIBLE_DEVICES=1,0":        {errs.ErrNotSupported, "ACL_ERROR_RT_NO_DEVICE"},
	} {
		t.Run(setting, func(t *testing.T) {
			if testutil.Apart(t, setting) {
				testutil.Refused(t, testutil.Failure(device.List(cann.Name)), want.class, want.text)
			}
		})
	}
}

func TestACLMayBeInitializedAlready(t *testing.T) {
	if testutil.Apart(t, "HALYARD_SIM_FAIL=aclrtGetDeviceCount") {
		require.Error(t, testutil.Failure(device.List(cann.Name))) // after aclInit
		require.NoError(t, testutil.Failure(device.List(cann.Name)))
	}
}

func TestAThreadKeepsItsContext(t *testing.T) {
	s := sim.WatchBackend(t, cann.Name)
	open(t, 3)
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	s.SetCurrent(3)
	theirs := s.CurrentContext()
	require.NoError(t, exercise(t.Context(), open(t, 1)))
	assert.Equal(t, theirs, s.CurrentContext())
}

// exercise makes and closes one of everything. It tries a failed Close once more.
func exercise(ctx context.Context, dev *device.Device) (err error) {
	closing := func(object interface{ Close() error }) {
		if first := object.Close(); first != nil {
			err = errors.Join(err, first, object.Close())
		}
	}
	stream, err := dev.NewStream()
	if err != nil {
		return err
	}
	defer closing(stream)
	for _, kind := range []device.MemoryKind{device.DeviceMemory, device.PinnedMemory, device.ShareableMemory} {
		if kind == device.ShareableMemory && !dev.Supports(device.CapVMM).Supported {
			continue
		}
		buffer, err := dev.Alloc(kind, 100)
		if err != nil {
			return err
		}
		defer closing(buffer)
		got := make([]byte, 100)
		if err := errors.Join(stream.Fill(buffer.Span(), 7), stream.Wait(ctx), dev.Copy(device.SpanOf(got), buffer.Span())); err != nil {
			return err
		}
		if !bytes.Equal(got, bytes.Repeat([]byte{7}, 100)) {
			panic("success with wrong data")
		}
		if kind == device.DeviceMemory && dev.Supports(device.CapIPC).Supported {
			export, err := dev.ExportIPC(buffer.Span())
			if err != nil {
				return err
			}
			defer closing(export)
		}
	}
	return nil
}

func TestAnyCallOfACLMayFail(t *testing.T) {
	testutil.Long(t)
	s := sim.WatchBackend(t, cann.Name)
	before := s.Live()
	defer s.Trace()
	sweep := func(run func() error, failed func(call string, err error)) {
		s.Trace()
		require.NoError(t, run())
		for index, call := range s.Calls() {
			s.FailAt(internalError, index)
			if err := run(); len(s.Fired()) > 0 {
				failed(call, err)
			}
			require.Equal(t, before, s.Live(), "after %s, call %d", call, index)
		}
	}
	sweep(func() error {
		dev, err := device.Open(cann.Name, 0, device.Options{})
		if err == nil && dev.Close() != nil {
			err = dev.Close()
		}
		return err
	}, func(string, error) {}) // a failed trial only turns its capability off
	s.Trace()
	dev := open(t, 0)
	before = s.Live()
	sweep(func() error { return exercise(t.Context(), dev) }, func(call string, err error) { assert.ErrorContains(t, err, "507000", call) })
}

// ACL shows an asynchronous failure to a query only if its context stops on failure.
func TestFailedWorkIsNeverTakenForDone(t *testing.T) {
	if !testutil.Apart(t) {
		return
	}
	dev := open(t, 0)
	stream, memory := testutil.Made(dev.NewStream())(t), alloc(t, dev, device.DeviceMemory, 4096)
	beyond := testutil.Made(dev.WrapPointer(device.DeviceMemory, memory.UnsafeAddress(), 8192))(t)
	require.NoError(t, stream.Fill(beyond.Span(), 1))
	err := stream.Wait(t.Context())
	require.ErrorIs(t, err, errs.ErrDeviceLost)
	cause, _ := errors.AsType[*errs.Error](err)
	assert.Equal(t, dmaError, cause.Code)
}

func TestHostMemoryIsMappedForOneDevice(t *testing.T) {
	sim.WatchBackend(t, cann.Name)
	first, second := open(t, 0), open(t, 1)
	word, stream := alloc(t, first, device.PinnedMemory, 8), testutil.Made(second.NewStream())(t)
	testutil.Refused(t, stream.WriteValue(word, 1), errs.ErrInvalidArgument, "cannot reach the word")
	require.NoError(t, second.Copy(alloc(t, second, device.DeviceMemory, 8), word))
	if !driverkit.LinuxIsAfter(5, 10) {
		assert.Contains(t, first.Supports(device.CapHostRegister).Reason, "after 5.10")
		return
	}
	pages := device.SpanOf(make([]byte, 1<<20)) // Go gives a large slice pages of its own
	testutil.Made(first.HostRegister(pages))(t)
	testutil.Refused(t, testutil.Failure(second.HostRegister(pages)), errs.ErrNotSupported, "registered on device 0")
}

func TestABatchTakesAPeersMemory(t *testing.T) {
	sim.WatchBackend(t, cann.Name)
	dev, peer := open(t, 0), open(t, 1)
	require.NoError(t, dev.EnablePeerAccess(peer))
	here, there := alloc(t, dev, device.DeviceMemory, 3), alloc(t, peer, device.DeviceMemory, 3)
	var batch device.Batch
	batch.Add(dev, there, device.SpanOf([]byte("far")))
	batch.Add(dev, here, device.SpanOf([]byte("own")))
	require.NoError(t, batch.Run())
	assert.Equal(t, "far own", string(testutil.Read(t, peer, there))+" "+string(testutil.Read(t, dev, here)))
}

func TestMemoryCanBeExportedAgainWhileAnythingKeepsIt(t *testing.T) {
	sim.WatchBackend(t, cann.Name)
	dev := open(t, 0)
	buffer := testutil.Made(dev.Alloc(device.ShareableMemory, 1))(t)
	first := testutil.Made(dev.SymPhysAlloc(buffer.Span()))(t)
	mapping := testutil.Made(dev.SymFlatMap([]device.Handle{first.Handle()}))(t)
	require.NoError(t, errors.Join(first.Close(), buffer.Close()))
	second := testutil.Made(dev.SymPhysAlloc(mapping.Span()))(t)
	assert.Equal(t, first.Handle().Bytes, second.Handle().Bytes)

	require.NoError(t, second.Admit(dev.ProcessID()))
	assert.ErrorIs(t, second.Admit(0), errs.ErrInvalidArgument)
	assert.ErrorIs(t, first.Admit(1), errs.ErrClosed)
	damaged := device.Handle{Kind: device.MemoryHandle, Bytes: append(second.Handle().Bytes, 0)}
	testutil.Refused(t, testutil.Failure(dev.SymFlatMap([]device.Handle{damaged})), errs.ErrInvalidArgument, "no token")
}

func TestQueueingAllocatesNothing(t *testing.T) {
	dev := open(t, 0)
	stream, event := testutil.Made(dev.NewStream())(t), testutil.Made(dev.NewEvent(device.EventOptions{}))(t)
	here, there := alloc(t, dev, device.PinnedMemory, 8), alloc(t, dev, device.DeviceMemory, 8)
	ctx, nothing := t.Context(), func(context.Context) error { return nil }
	assert.Zero(t, testing.AllocsPerRun(50, func() {
		if errors.Join(stream.Copy(there, here), stream.WriteValue(here, 1), stream.HostFunc(nothing), stream.Record(event), stream.Wait(ctx)) != nil {
			t.Fail()
		}
	}))
}

func TestCheckPointerRefusesOnlyWhatACLDoesNotKnow(t *testing.T) {
	const notSupported = 207000
	simulator := sim.WatchBackend(t, cann.Name)
	dev := testutil.Made(device.Open(cann.Name, 0, device.Options{}))(t)
	for _, kind := range []device.MemoryKind{device.DeviceMemory, device.ShareableMemory} {
		require.NoError(t, dev.CheckPointer(testutil.Made(dev.Alloc(kind, 64))(t).Span().UnsafeAddress()+8))
	}
	testutil.Refused(t, dev.CheckPointer(0x1000), errs.ErrInvalidArgument, "knows no memory at 0x1000")
	simulator.FailOnce(notSupported, "aclrtMemGetAddressRange")
	require.NoError(t, dev.CheckPointer(0x1000), "it cannot tell")
}
