//go:build cgo && cuda

package cuda

import (
	"slices"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/gpu"
)

// symbols has each function under its one exact name. A bare name and its _v2 are
// different ABIs, and in CUDA 13 some _v2 take an argument more.
var symbols = slices.Concat(
	gpu.Serving(gpu.Required, map[string]string{
		"init":                "cuInit",
		"driver_version":      "cuDriverGetVersion",
		"device_count":        "cuDeviceGetCount",
		"device_at":           "cuDeviceGet",
		"device_name":         "cuDeviceGetName",
		"device_uuid":         "cuDeviceGetUuid_v2",
		"device_bus_id":       "cuDeviceGetPCIBusId",
		"device_memory":       "cuDeviceTotalMem_v2",
		"attribute":           "cuDeviceGetAttribute",
		"retain_context":      "cuDevicePrimaryCtxRetain",
		"release_context":     "cuDevicePrimaryCtxRelease_v2",
		"get_context":         "cuCtxGetCurrent",
		"set_context":         "cuCtxSetCurrent",
		"memory_info":         "cuMemGetInfo_v2",
		"alloc":               "cuMemAlloc_v2",
		"free":                "cuMemFree_v2",
		"alloc_host":          "cuMemHostAlloc",
		"free_host":           "cuMemFreeHost",
		"host_device_pointer": "cuMemHostGetDevicePointer_v2",
		"address_range":       "cuMemGetAddressRange_v2",
		"copy":                "cuMemcpyAsync",
		"fill":                "cuMemsetD8Async",
		"create_stream":       "cuStreamCreate",
		"destroy_stream":      "cuStreamDestroy_v2",
		"synchronize_stream":  "cuStreamSynchronize",
		"host_function":       "cuLaunchHostFunc",
		"create_event":        "cuEventCreate",
		"destroy_event":       "cuEventDestroy_v2",
		"record_event":        "cuEventRecord",
		"wait_event":          "cuStreamWaitEvent",
		"query_event":         "cuEventQuery",
		"elapsed":             "cuEventElapsedTime",
	}),
	gpu.Serving(gpu.Optional, map[string]string{
		"copy_batch":         "cuMemcpyBatchAsync_v2",
		"copy_batch_indexed": "cuMemcpyBatchAsync",
		"parameter_info":     "cuFuncGetParamInfo",
	}),
	gpu.Serving(driver.CapManagedMemory, map[string]string{
		"alloc_managed": "cuMemAllocManaged",
	}),
	gpu.Serving(driver.CapHostRegister, map[string]string{
		"register_host":   "cuMemHostRegister_v2",
		"unregister_host": "cuMemHostUnregister",
	}),
	gpu.Serving(driver.CapDMABuf, map[string]string{
		"export_range": "cuMemGetHandleForAddressRange",
	}),
	gpu.Serving(driver.CapStreamValues, map[string]string{
		"write_value": "cuStreamWriteValue64_v2",
		"wait_value":  "cuStreamWaitValue64_v2",
	}),
	gpu.Serving(driver.CapVMM, map[string]string{
		"granularity":      "cuMemGetAllocationGranularity",
		"create_physical":  "cuMemCreate",
		"retain_physical":  "cuMemRetainAllocationHandle",
		"release_physical": "cuMemRelease",
		"export_physical":  "cuMemExportToShareableHandle",
		"import_physical":  "cuMemImportFromShareableHandle",
		"reserve":          "cuMemAddressReserve",
		"unreserve":        "cuMemAddressFree",
		"map":              "cuMemMap",
		"unmap":            "cuMemUnmap",
		"set_access":       "cuMemSetAccess",
	}),
	gpu.Serving(driver.CapMulticast, map[string]string{
		"multicast_granularity": "cuMulticastGetGranularity",
		"create_multicast":      "cuMulticastCreate",
		"add_to_multicast":      "cuMulticastAddDevice",
		"bind_multicast":        "cuMulticastBindMem",
		"unbind_multicast":      "cuMulticastUnbind",
	}),
	gpu.Serving(driver.CapIPC, map[string]string{
		"export_ipc":  "cuIpcGetMemHandle",
		"open_ipc_64": "cuIpcOpenMemHandle_v2",
		"close_ipc":   "cuIpcCloseMemHandle",
	}),
	gpu.Serving(driver.CapPeerAccess, map[string]string{
		"can_access_peer":     "cuDeviceCanAccessPeer",
		"enable_peer_context": "cuCtxEnablePeerAccess",
	}),
	gpu.Serving(driver.CapKernels, map[string]string{
		"load_module":   "cuModuleLoadData",
		"unload_module": "cuModuleUnload",
		"find_kernel":   "cuModuleGetFunction",
		"launch":        "cuLaunchKernel",
	}),
)
