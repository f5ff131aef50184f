//go:build cgo && nvml

package nvmlmock

import (
	"encoding/binary"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/go-nvml/pkg/nvml/mock"
)

func (g *GPU) completeHealth(events *[]nvml.EventData) {
	g.ClockReasons, g.Generation = []uint64{nvml.ClocksEventReasonGpuIdle}, 5
	g.GetTotalEccErrorsFunc = func(kind nvml.MemoryErrorType, counter nvml.EccCounterType) (uint64, nvml.Return) {
		if kind != nvml.MEMORY_ERROR_TYPE_UNCORRECTED || counter != nvml.VOLATILE_ECC {
			return 7, nvml.SUCCESS // a healthy GPU may have those
		}
		return g.Uncorrected, nvml.SUCCESS
	}
	g.GetRemappedRowsFunc = func() (int, int, bool, bool, nvml.Return) { return 2, 1, g.RemapPending, g.RemapFailed, nvml.SUCCESS }
	g.GetRetiredPagesPendingStatusFunc = func() (nvml.EnableState, nvml.Return) {
		if g.RetirePending {
			return nvml.FEATURE_ENABLED, nvml.SUCCESS
		}
		return 0, nvml.ERROR_NOT_SUPPORTED
	}
	g.GetCurrentClocksEventReasonsFunc = func() (uint64, nvml.Return) {
		reasons := g.ClockReasons[0]
		g.ClockReasons = g.ClockReasons[min(1, len(g.ClockReasons)-1):]
		return reasons, nvml.SUCCESS
	}
	g.GetCurrentClocksThrottleReasonsFunc = g.GetCurrentClocksEventReasonsFunc
	g.GetFieldValuesFunc = func(fields []nvml.FieldValue) nvml.Return {
		if fields[0].FieldId == nvml.FI_DEV_GET_GPU_RECOVERY_ACTION {
			binary.NativeEndian.PutUint32(fields[0].Value[:], uint32(g.Recovery))
		}
		return nvml.SUCCESS
	}
	g.GetUtilizationRatesFunc = func() (nvml.Utilization, nvml.Return) { return nvml.Utilization{Gpu: g.Load}, nvml.SUCCESS }
	g.GetCurrPcieLinkGenerationFunc = func() (int, nvml.Return) { return g.Generation, nvml.SUCCESS }
	g.RegisterEventsFunc = func(kinds uint64, _ nvml.EventSet) nvml.Return {
		for _, xid := range g.Xids {
			*events = append(*events, nvml.EventData{Device: g.Device, EventType: kinds, EventData: xid})
		}
		return nvml.SUCCESS
	}
}

func eventSet(events *[]nvml.EventData) nvml.EventSet {
	return &mock.EventSet{
		FreeFunc: func() nvml.Return { return nvml.SUCCESS },
		WaitFunc: func(uint32) (event nvml.EventData, code nvml.Return) {
			if len(*events) == 0 {
				return event, nvml.ERROR_TIMEOUT
			}
			event, *events = (*events)[0], (*events)[1:]
			return event, nvml.SUCCESS
		},
	}
}
