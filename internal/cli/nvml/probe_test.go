//go:build cgo && nvml

package nvml_test

import (
	"errors"
	"strings"
	"testing"

	gonvml "github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/cli/nvml"
	"github.com/halyard/halyard/internal/testutil/nvmlmock"
	"github.com/halyard/halyard/topo"
)

func probe(libraries ...gonvml.Interface) nvml.Report {
	return nvml.ProbeFirst(func(nvml.Report) {}, libraries...)
}

// refusing panics on every call but Init.
func refusing(code gonvml.Return) gonvml.Interface {
	return &mock.Interface{InitFunc: func() gonvml.Return { return code }}
}

func TestNothingFollowsAFailedInit(t *testing.T) {
	dgx, _ := nvmlmock.DGX()
	assert.Contains(t, probe(refusing(gonvml.ERROR_LIBRARY_NOT_FOUND)).Reason, "tried the loader's path, /usr/local/nvidia/lib64")
	assert.Len(t, probe(refusing(gonvml.ERROR_LIBRARY_NOT_FOUND), dgx).GPUs, 8)
	for code, want := range map[gonvml.Return]string{
		gonvml.ERROR_DRIVER_NOT_LOADED: "modprobe", gonvml.ERROR_NO_PERMISSION: "no permission",
		gonvml.ERROR_LIB_RM_VERSION_MISMATCH: "different versions", gonvml.ERROR_UNKNOWN: "code 999",
	} {
		report := probe(refusing(code), dgx)
		assert.False(t, report.Available)
		assert.Contains(t, report.Reason, want)
	}
	assert.Len(t, dgx.ShutdownCalls(), 1)
}

func TestDetails(t *testing.T) {
	dgx, gpus := nvmlmock.DGX()
	gpus[7].PciBusID, gpus[7].Links = "10000:01:00.0", []string{gpus[6].PciBusID, nvmlmock.Down, gpus[6].PciBusID}
	gpus[7].Fabric.Status = uint32(gonvml.ERROR_TIMEOUT)
	gpus[7].Partition("3g.40gb")
	gpus[6].Fabric.State, gpus[6].Links[0] = gonvml.GPU_FABRIC_STATE_NOT_STARTED, nvmlmock.Down
	gpus[5].Fabric.State = gonvml.GPU_FABRIC_STATE_NOT_SUPPORTED
	report := probe(dgx)
	require.Empty(t, report.Failures)
	assert.Equal(t, "550.54.15", report.DriverVersion)
	assert.Equal(t, nvml.GPU{
		Name: "NVIDIA H100 80GB HBM3", UUID: gpus[7].UUID, BusID: device.BusID{Domain: 0x10000, Bus: 1}, Memory: 80 << 30,
		LinksUp: 2, LinksDown: 1, Peers: map[device.BusID]int{{Domain: 0x5c01, Bus: 0xa6}: 2},
		Fabric: nvml.FabricFailed, FabricError: "ERROR_TIMEOUT", MIG: true, Instances: []string{"NVIDIA H100 80GB HBM3 MIG 3g.40gb"},
		Health: new(topo.Health), PCIeGeneration: 5,
	}, report.GPUs[0])
	for i, want := range []nvml.Fabric{nvml.FabricNotStarted, "", nvml.FabricReady} {
		assert.Equal(t, want, report.GPUs[i+1].Fabric)
	}
	for pair, want := range map[[2]int]int{{0, 1}: 2, {1, 0}: 2, {0, 2}: 0, {1, 2}: 17, {2, 3}: 18} {
		assert.Equal(t, want, nvml.LinksBetween(report.GPUs[pair[0]], report.GPUs[pair[1]]), pair)
	}
}

func TestALostGPUDoesNotHideTheOthers(t *testing.T) {
	dgx, gpus := nvmlmock.DGX()
	dgx.DeviceGetHandleByIndexFunc = func(index int) (gonvml.Device, gonvml.Return) {
		if index == 0 {
			return nil, gonvml.ERROR_GPU_IS_LOST
		}
		return dgx.Devices[index], gonvml.SUCCESS
	}
	gpus[0].GetNvLinkStateFunc = func(int) (gonvml.EnableState, gonvml.Return) { return 0, gonvml.ERROR_UNKNOWN }
	report := probe(dgx)
	assert.Len(t, report.GPUs, 7)
	assert.Equal(t, []string{
		"nvidia-smi's GPU 0: no handle: ERROR_GPU_IS_LOST", "nvidia-smi's GPU 7: no state of its NVLinks: ERROR_UNKNOWN",
	}, report.Failures)
}

func TestWhatAnOldLibraryLacksIsNotCalled(t *testing.T) {
	dgx, gpus := nvmlmock.DGX()
	dgx.LookupSymbolFunc = func(string) error { return errors.New("undefined symbol") }
	for _, gpu := range gpus {
		gpu.GetGpuFabricInfoFunc = nil
		gpu.GetMigModeFunc = nil
		gpu.GetRemappedRowsFunc, gpu.GetCurrentClocksEventReasonsFunc, gpu.GetFieldValuesFunc = nil, nil, nil
		gpu.GetNvLinkRemoteDeviceTypeFunc = nil // a call panics
	}
	report := probe(dgx)
	require.Len(t, report.GPUs, 8)
	assert.Equal(t, 18, report.GPUs[0].LinksUp)
	assert.Empty(t, report.GPUs[0].Fabric)
}

func TestOnlyFaultsCountAsThrottling(t *testing.T) {
	dgx, gpus := nvmlmock.DGX()
	const slowdown = gonvml.ClocksThrottleReasonHwSlowdown
	want := []string{"", "", "a hardware slowdown", "heat", "heat", "the power supply's brake"}
	for i, reasons := range [][]uint64{
		{gonvml.ClocksEventReasonSwPowerCap | gonvml.ClocksEventReasonApplicationsClocksSetting | gonvml.ClocksEventReasonSyncBoost},
		{slowdown, 0},
		{slowdown},
		{gonvml.ClocksEventReasonSwThermalSlowdown},
		{slowdown | gonvml.ClocksThrottleReasonHwThermalSlowdown},
		{slowdown | gonvml.ClocksThrottleReasonHwPowerBrakeSlowdown},
	} {
		gpus[7-i].ClockReasons = reasons
	}
	report := probe(dgx)
	for i := range want {
		assert.Equal(t, want[i], strings.Join(report.GPUs[i].Health.Throttled, ","), i)
	}
}

func TestHealthOfOlderAndPartitionedGPUs(t *testing.T) {
	dgx, gpus := nvmlmock.DGX()
	gpus[7].RetirePending, gpus[7].Recovery = true, gonvml.GPU_RECOVERY_ACTION_NODE_REBOOT
	gpus[6].GetRemappedRowsFunc = func() (int, int, bool, bool, gonvml.Return) { return 0, 0, true, true, gonvml.ERROR_NO_PERMISSION }
	report := probe(dgx)
	assert.Empty(t, report.Failures)
	assert.True(t, report.GPUs[0].Health.RemapPending)
	assert.Equal(t, "a reboot", report.GPUs[0].Recovery)
	assert.Equal(t, new(topo.Health), report.GPUs[1].Health)
}
