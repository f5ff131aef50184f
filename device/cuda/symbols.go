//go:build cgo && cuda

package cuda

import (
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/gpu"
)

// symbols lists the names that are CUDA's own. A bare name and its _v2 are different
// ABIs, and in CUDA 13 some _v2 take an argument more.
var symbols = gpu.Prefixed("cu", gpu.Symbols{
	gpu.Required: {
		"device_count":        "DeviceGetCount",
		"device_uuid":         "DeviceGetUuid_v2",
		"device_memory":       "DeviceTotalMem_v2",
		"retain_context":      "DevicePrimaryCtxRetain",
		"release_context":     "DevicePrimaryCtxRelease_v2",
		"memory_info":         "MemGetInfo_v2",
		"alloc":               "MemAlloc_v2",
		"free":                "MemFree_v2",
		"alloc_host":          "MemHostAlloc",
		"free_host":           "MemFreeHost",
		"host_device_pointer": "MemHostGetDevicePointer_v2",
		"address_range":       "MemGetAddressRange_v2",
		"copy":                "MemcpyAsync",
		"fill":                "MemsetD8Async",
		"create_stream":       "StreamCreate",
		"destroy_stream":      "StreamDestroy_v2",
		"create_event":        "EventCreate",
		"destroy_event":       "EventDestroy_v2",
	},
	gpu.Optional: {
		"copy_batch":         "MemcpyBatchAsync_v2",
		"copy_batch_indexed": "MemcpyBatchAsync",
		"parameter_info":     "FuncGetParamInfo",
	},
	driver.CapManagedMemory: {"alloc_managed": "MemAllocManaged"},
	driver.CapHostRegister: {
		"register_host":   "MemHostRegister_v2",
		"unregister_host": "MemHostUnregister",
	},
	driver.CapDMABuf: {"export_range": "MemGetHandleForAddressRange"},
	driver.CapStreamValues: {
		"write_value": "StreamWriteValue64_v2",
		"wait_value":  "StreamWaitValue64_v2",
	},
	driver.CapIPC:        {"open_ipc_64": "IpcOpenMemHandle_v2"},
	driver.CapPeerAccess: {"enable_peer_context": "CtxEnablePeerAccess"},
	driver.CapKernels: {
		"load_module":   "ModuleLoadData",
		"unload_module": "ModuleUnload",
		"find_kernel":   "ModuleGetFunction",
		"launch":        "LaunchKernel",
	},
})
