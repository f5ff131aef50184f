//go:build cgo && nvml

package nvml

import (
	nvlib "github.com/NVIDIA/go-nvlib/pkg/nvlib/device"
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/halyard/halyard/device"
)

func (r *reader) readGPU(from nvlib.Device) (gpu GPU) {
	if name, code := from.GetName(); r.answered("name", code) {
		gpu.Name = name
	}
	if uuid, code := from.GetUUID(); r.answered("UUID", code) {
		gpu.UUID = uuid
	}
	if pci, code := from.GetPciInfo(); r.answered("bus id", code) {
		gpu.BusID = busID(pci)
	}
	if memory, code := from.GetMemoryInfo(); r.told("memory size", code) {
		gpu.Memory = int(memory.Total)
	}
	r.readLinks(from, &gpu)
	r.readFabric(from, &gpu)
	r.readMIG(from, &gpu)
	r.readHealth(from, &gpu)
	return gpu
}

// busID is zero where a sandbox leaves the text empty.
func busID(pci nvml.PciInfo) device.BusID {
	var text []byte
	for i := 0; i < len(pci.BusId) && pci.BusId[i] != 0; i++ {
		text = append(text, byte(pci.BusId[i]))
	}
	id, _ := device.ParseBusID(string(text))
	return id
}

func (r *reader) readLinks(from nvlib.Device, gpu *GPU) {
	for link := range nvml.NVLINK_MAX_LINKS {
		state, code := from.GetNvLinkState(link)
		switch {
		case code == nvml.ERROR_INVALID_ARGUMENT || code == nvml.ERROR_NOT_SUPPORTED: // this GPU has no such link
		case !r.answered("state of its NVLinks", code):
			return
		case state != nvml.FEATURE_ENABLED:
			gpu.LinksDown++
		default:
			gpu.LinksUp++
			r.followLink(from, link, gpu)
		}
	}
}

func (r *reader) followLink(from nvlib.Device, link int, gpu *GPU) {
	if r.has("nvmlDeviceGetNvLinkRemoteDeviceType") {
		if kind, code := from.GetNvLinkRemoteDeviceType(link); code == nvml.SUCCESS && kind == nvml.NVLINK_DEVICE_TYPE_SWITCH {
			gpu.SwitchLinks++
			return
		}
	}
	if pci, code := from.GetNvLinkRemotePciInfo(link); r.answered("far end of an NVLink", code) && !busID(pci).IsZero() {
		if gpu.Peers == nil {
			gpu.Peers = map[device.BusID]int{}
		}
		gpu.Peers[busID(pci)]++
	}
}

func (r *reader) readFabric(from nvlib.Device, gpu *GPU) {
	if !r.has("nvmlDeviceGetGpuFabricInfo") {
		return
	}
	info, code := from.GetGpuFabricInfo()
	if !r.answered("fabric state", code) {
		return
	}
	switch status := nvml.Return(info.Status); {
	case info.State == nvml.GPU_FABRIC_STATE_NOT_STARTED:
		gpu.Fabric = FabricNotStarted
	case info.State == nvml.GPU_FABRIC_STATE_IN_PROGRESS:
		gpu.Fabric = FabricInProgress
	case info.State == nvml.GPU_FABRIC_STATE_COMPLETED && status == nvml.SUCCESS:
		gpu.Fabric = FabricReady
	case info.State == nvml.GPU_FABRIC_STATE_COMPLETED && status != nvml.ERROR_NOT_SUPPORTED:
		gpu.Fabric, gpu.FabricError = FabricFailed, status.Error()
	}
}

func (r *reader) readMIG(from nvlib.Device, gpu *GPU) {
	enabled, err := from.IsMigEnabled()
	gpu.MIG = r.succeeded(err) && enabled
	if !gpu.MIG {
		return
	}
	instances, err := from.GetMigDevices()
	r.succeeded(err)
	for _, instance := range instances {
		// The name holds the profile, which only root may ask for directly.
		if name, code := instance.GetName(); r.answered("name of a MIG device", code) {
			gpu.Instances = append(gpu.Instances, name)
		}
	}
}
