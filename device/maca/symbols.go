//go:build cgo && maca

package maca

import (
	"slices"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/gpu"
)

// symbols has each function under its one exact name. Of the two calls that export a
// range, only the Ext one says where in the DMA-buf the range begins.
var symbols = slices.Concat(
	gpu.Serving(gpu.Required, map[string]string{
		"init":                "mcInit",
		"driver_version":      "mcDriverGetVersion",
		"device_count":        "mcGetDeviceCount",
		"device_at":           "mcDeviceGet",
		"device_name":         "mcDeviceGetName",
		"device_uuid":         "mcDeviceGetUuid",
		"device_bus_id":       "mcDeviceGetPCIBusId",
		"device_memory":       "mcDeviceTotalMem",
		"attribute":           "mcDeviceGetAttribute",
		"set_device":          "mcSetDevice",
		"get_context":         "mcCtxGetCurrent",
		"set_context":         "mcCtxSetCurrent",
		"clear_error":         "mcGetLastError",
		"memory_info":         "mcMemGetInfo",
		"alloc":               "mcMalloc",
		"free":                "mcFree",
		"alloc_host":          "mcMallocHost",
		"free_host":           "mcFreeHost",
		"host_device_pointer": "mcHostGetDevicePointer",
		"address_range":       "mcMemGetAddressRange",
		"copy_by_kind":        "mcMemcpyAsync",
		"fill_int":            "mcMemsetAsync",
		"create_stream":       "mcStreamCreateWithFlags",
		"destroy_stream":      "mcStreamDestroy",
		"synchronize_stream":  "mcStreamSynchronize",
		"host_function":       "mcLaunchHostFunc",
		"create_event":        "mcEventCreateWithFlags",
		"create_timed_event":  "mcEventCreate",
		"destroy_event":       "mcEventDestroy",
		"record_event":        "mcEventRecord",
		"wait_event":          "mcStreamWaitEvent",
		"query_event":         "mcEventQuery",
		"elapsed":             "mcEventElapsedTime",
	}),
	gpu.Serving(driver.CapManagedMemory, map[string]string{
		"alloc_managed": "mcMallocManaged",
	}),
	gpu.Serving(driver.CapHostRegister, map[string]string{
		"register_host":   "mcHostRegister",
		"unregister_host": "mcHostUnregister",
	}),
	gpu.Serving(driver.CapDMABuf, map[string]string{
		"export_range_offset": "mcMemGetHandleForAddressRangeExt",
	}),
	gpu.Serving(driver.CapStreamValues, map[string]string{
		"write_value": "mcStreamWriteValue64",
		"wait_value":  "mcStreamWaitValue64",
	}),
	gpu.Serving(driver.CapVMM, map[string]string{
		"granularity":      "mcMemGetAllocationGranularity",
		"create_physical":  "mcMemCreate",
		"retain_physical":  "mcMemRetainAllocationHandle",
		"release_physical": "mcMemRelease",
		"export_physical":  "mcMemExportToShareableHandle",
		"import_physical":  "mcMemImportFromShareableHandle",
		"reserve":          "mcMemAddressReserve",
		"unreserve":        "mcMemAddressFree",
		"map":              "mcMemMap",
		"unmap":            "mcMemUnmap",
		"set_access":       "mcMemSetAccess",
	}),
	gpu.Serving(driver.CapMulticast, map[string]string{
		"multicast_granularity": "mcMulticastGetGranularity",
		"create_multicast":      "mcMulticastCreate",
		"add_to_multicast":      "mcMulticastAddDevice",
		"bind_multicast":        "mcMulticastBindMem",
		"unbind_multicast":      "mcMulticastUnbind",
	}),
	gpu.Serving(driver.CapIPC, map[string]string{
		"export_ipc":   "mcIpcGetMemHandle",
		"open_ipc_128": "mcIpcOpenMemHandle",
		"close_ipc":    "mcIpcCloseMemHandle",
	}),
	gpu.Serving(driver.CapPeerAccess, map[string]string{
		"can_access_peer":    "mcDeviceCanAccessPeer",
		"enable_peer_device": "mcDeviceEnablePeerAccess",
	}),
)
