//go:build cgo && nvml

package nvml

import (
	"encoding/binary"
	"slices"
	"time"

	nvlib "github.com/NVIDIA/go-nvlib/pkg/nvlib/device"
	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/halyard/halyard/topo"
)

// told is answered for the questions that MIG keeps from all but root.
func (r *reader) told(question string, code nvml.Return) bool {
	return code != nvml.ERROR_NO_PERMISSION && r.answered(question, code)
}

func (r *reader) readHealth(from nvlib.Device, gpu *GPU) {
	h := new(topo.Health)
	gpu.Health = h
	if r.has("nvmlDeviceGetTotalEccErrors") {
		if count, code := from.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC); r.told("count of ECC errors", code) {
			h.UncorrectedErrors = int(count)
		}
	}
	if r.has("nvmlDeviceGetRemappedRows") {
		if _, _, pending, failed, code := from.GetRemappedRows(); r.told("state of row remapping", code) {
			h.RemapPending, h.RemapFailed = pending, failed
		}
	}
	if r.has("nvmlDeviceGetRetiredPagesPendingStatus") { // before Ampere
		if state, code := from.GetRetiredPagesPendingStatus(); r.told("state of page retirement", code) && state == nvml.FEATURE_ENABLED {
			h.RemapPending = true
		}
	}
	h.Throttled = r.readThrottling(from)
	r.readRecovery(from, gpu)
	if r.has("nvmlDeviceGetUtilizationRates") && r.has("nvmlDeviceGetCurrPcieLinkGeneration") {
		if load, code := from.GetUtilizationRates(); code == nvml.SUCCESS {
			h.UnderLoad = load.Gpu >= 50
		}
		if generation, code := from.GetCurrPcieLinkGeneration(); code == nvml.SUCCESS {
			gpu.PCIeGeneration = generation
		}
	}
}

// readThrottling leaves out idling, power caps and clocks that somebody has set.
func (r *reader) readThrottling(from nvlib.Device) (faults []string) {
	ask := from.GetCurrentClocksEventReasons
	if !r.has("nvmlDeviceGetCurrentClocksEventReasons") {
		if !r.has("nvmlDeviceGetCurrentClocksThrottleReasons") {
			return nil
		}
		ask = from.GetCurrentClocksThrottleReasons // its name in older drivers
	}
	reasons, code := ask()
	if !r.told("reasons for its clocks", code) {
		return nil
	}
	if reasons&(nvml.ClocksThrottleReasonHwThermalSlowdown|nvml.ClocksEventReasonSwThermalSlowdown) != 0 {
		faults = append(faults, "heat")
	}
	if reasons&nvml.ClocksThrottleReasonHwPowerBrakeSlowdown != 0 {
		faults = append(faults, "the power supply's brake")
	}
	if faults == nil && reasons&nvml.ClocksThrottleReasonHwSlowdown != 0 {
		time.Sleep(50 * time.Millisecond) // a change of clocks shows this too, for a moment
		if again, code := ask(); code == nvml.SUCCESS && again&nvml.ClocksThrottleReasonHwSlowdown != 0 {
			faults = append(faults, "a hardware slowdown")
		}
	}
	return faults
}

// readRecovery asks what the driver wants done after its last Xid events.
func (r *reader) readRecovery(from nvlib.Device, gpu *GPU) {
	fields := []nvml.FieldValue{{FieldId: nvml.FI_DEV_GET_GPU_RECOVERY_ACTION}}
	if !r.has("nvmlDeviceGetFieldValues") || from.GetFieldValues(fields) != nvml.SUCCESS || nvml.Return(fields[0].NvmlReturn) != nvml.SUCCESS {
		return // older drivers refuse the field in several ways
	}
	switch nvml.DeviceGpuRecoveryAction(binary.NativeEndian.Uint32(fields[0].Value[:])) {
	case nvml.GPU_RECOVERY_ACTION_NONE:
	case nvml.GPU_RECOVERY_ACTION_NODE_REBOOT, nvml.GPU_RECOVERY_ACTION_SYSTEM_REBOOT:
		gpu.Recovery = "a reboot"
	case nvml.GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN:
		gpu.Recovery = "a restart of its IMEX domain"
	default:
		gpu.Recovery = "a reset"
	}
}

// watch subscribes to a GPU's Xid events. NVML keeps no past ones, so this catches only those that recur.
func (r *reader) watch(handle nvml.Device) {
	if r.events == nil && r.has("nvmlEventSetCreate") {
		if events, code := r.library.EventSetCreate(); code == nvml.SUCCESS {
			r.events = events
		}
	}
	if r.events != nil {
		_ = handle.RegisterEvents(nvml.EventTypeXidCriticalError, r.events) // not every GPU or user has them
	}
}

func (r *reader) readEvents() {
	const mostEvents, waitMilliseconds = 32, 20
	if r.events == nil {
		return
	}
	defer r.events.Free() //nolint:errcheck // the process is about to end
	for range mostEvents {
		event, code := r.events.Wait(waitMilliseconds)
		if code != nvml.SUCCESS {
			return
		}
		uuid, _ := event.Device.GetUUID()
		if i := slices.IndexFunc(r.report.GPUs, func(g GPU) bool { return g.UUID == uuid }); i >= 0 {
			r.report.GPUs[i].Xids = append(r.report.GPUs[i].Xids, int(event.EventData))
		}
	}
}
