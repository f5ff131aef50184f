//go:build cgo && nvml

package nvmlmock

import (
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/dgxh100"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock/server"

	"github.com/halyard/halyard/internal/testutil/sysfs"
)

// The far ends of a link that are no bus id.
const (
	Switch = "switch"
	Down   = "down"
)

// GPU is a mock whose answers follow its fields.
type GPU struct {
	*server.Device
	Links     []string // the far end of each
	Fabric    nvml.GpuFabricInfo
	Instances []string

	Uncorrected                              uint64
	RemapPending, RemapFailed, RetirePending bool
	ClockReasons                             []uint64 // each answer takes the first, until one is left
	Recovery                                 nvml.DeviceGpuRecoveryAction
	Xids                                     []uint64 // are sent to whoever subscribes
	Load                                     uint32   // in per cent
	Generation                               int      // of its PCIe link
}

// DGX returns eight GPUs on NVSwitches, in the CUDA simulator's order and at its bus
// ids. The mock lists them backwards, so that a join by index goes wrong.
func DGX() (*server.Server, []*GPU) {
	dgx := dgxh100.New()
	gpus := make([]*GPU, len(dgx.Devices))
	var events []nvml.EventData
	for i := range gpus {
		gpus[i] = &GPU{
			Device: dgx.Devices[len(gpus)-1-i].(*server.Device),
			Links:  strings.Fields(strings.Repeat(Switch+" ", 18)),
			Fabric: nvml.GpuFabricInfo{State: nvml.GPU_FABRIC_STATE_COMPLETED},
		}
		gpus[i].PciBusID = sysfs.SimulatedCUDA(i)
		gpus[i].complete()
		gpus[i].completeHealth(&events)
	}
	dgx.EventSetCreateFunc = func() (nvml.EventSet, nvml.Return) { return eventSet(&events), nvml.SUCCESS }
	return dgx, gpus
}

// Partition turns MIG on, with an instance of each profile.
func (g *GPU) Partition(profiles ...string) {
	g.MigMode, g.Instances = nvml.DEVICE_MIG_ENABLE, profiles
}

func (g *GPU) complete() {
	g.GetPciInfoFunc = func() (nvml.PciInfo, nvml.Return) { return pciInfo(g.PciBusID), nvml.SUCCESS }
	g.GetGpuFabricInfoFunc = func() (nvml.GpuFabricInfo, nvml.Return) { return g.Fabric, nvml.SUCCESS }
	g.GetNvLinkStateFunc = func(link int) (nvml.EnableState, nvml.Return) {
		switch {
		case link >= len(g.Links):
			return 0, nvml.ERROR_INVALID_ARGUMENT
		case g.Links[link] == Down:
			return nvml.FEATURE_DISABLED, nvml.SUCCESS
		default:
			return nvml.FEATURE_ENABLED, nvml.SUCCESS
		}
	}
	g.GetNvLinkRemoteDeviceTypeFunc = func(link int) (nvml.IntNvLinkDeviceType, nvml.Return) {
		if g.Links[link] == Switch {
			return nvml.NVLINK_DEVICE_TYPE_SWITCH, nvml.SUCCESS
		}
		return nvml.NVLINK_DEVICE_TYPE_GPU, nvml.SUCCESS
	}
	g.GetNvLinkRemotePciInfoFunc = func(link int) (nvml.PciInfo, nvml.Return) { return pciInfo(g.Links[link]), nvml.SUCCESS }
	g.GetMaxMigDeviceCountFunc = func() (int, nvml.Return) { return 7, nvml.SUCCESS }
	g.GetMigDeviceHandleByIndexFunc = func(index int) (nvml.Device, nvml.Return) {
		if index >= len(g.Instances) {
			return nil, nvml.ERROR_NOT_FOUND
		}
		return &mock.Device{
			IsMigDeviceHandleFunc: func() (bool, nvml.Return) { return true, nvml.SUCCESS },
			GetNameFunc:           func() (string, nvml.Return) { return g.Config.Name + " MIG " + g.Instances[index], nvml.SUCCESS },
		}, nvml.SUCCESS
	}
}

// pciInfo spells a bus id as NVML does: in capitals, with a domain of eight digits.
func pciInfo(busID string) (info nvml.PciInfo) {
	for i, c := range []byte(strings.Repeat("0", len("00000000:00:00.0")-len(busID)) + strings.ToUpper(busID)) {
		info.BusId[i] = int8(c)
	}
	return info
}
