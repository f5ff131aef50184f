//go:build cgo && (gpu || cuda)

package cuda

import (
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/dl"
	"github.com/halyard/halyard/internal/binding/gpu"
)

var backend = gpu.New(gpu.Vendor{
	Name: Name, System: system, Library: library, Symbols: symbols, Errors: codes, Constants: constants,
	MinVersion: 12000, VisibleDevices: "CUDA_VISIBLE_DEVICES", KernelFormat: "ptx",
})

// library adds the folders in which some container platforms and WSL put the driver.
func library() dl.Search {
	return dl.Search{Variable: "HALYARD_CUDA_LIBRARY", File: "libcuda.so.1", Folders: []string{"/usr/local/nvidia/lib64", "/usr/lib/wsl/lib"}}
}

// The device attributes.
const (
	managedMemory     = 83
	concurrentManaged = 89 // without it, as on WSL, the CPU faults on managed memory while any kernel runs
	hostPointers      = 91
	canFlushWrites    = 98
	hostRegister      = 99
	virtualMemory     = 102
	descriptorHandles = 103
	rdmaWithVMM       = 110
	writesOrdering    = 118
	streamValues64    = 122
	dmaBuf            = 124
	fabricHandles     = 128
	multicast         = 132
	hostNode          = 134
	hostFabric        = 143
	pinnedDMABuf      = 146
)

func constants() gpu.Constants {
	return gpu.Constants{
		Attributes: map[driver.Capability][]int{
			driver.CapManagedMemory: {managedMemory, concurrentManaged}, driver.CapHostRegister: {hostRegister},
			driver.CapVMM: {virtualMemory, descriptorHandles}, driver.CapStreamValues: {streamValues64},
			driver.CapDMABuf: {dmaBuf}, driver.CapMulticast: {multicast}, driver.CapFabric: {fabricHandles},
		},
		RDMAAttribute: rdmaWithVMM, PinnedDMABufAttribute: pinnedDMABuf, HostPointerAttribute: hostPointers,
		HostNodeAttribute: hostNode, HostFabricAttribute: hostFabric,
		RemoteWrites: gpu.RemoteWrites{OrderingAttribute: writesOrdering, Ordered: 100, FlushAttribute: canFlushWrites, FlushFlag: 1 << 30},

		PinnedFlags:  3, // portable, and mapped for the device
		ManagedFlags: 1, // attached to all streams
		IPCFlags:     1, // enable peer access as needed
		WaitFlags:    0, // at least
		WriteFlags:   0, // with a barrier before

		// The minimum; every shareable buffer is rounded to it, and the recommended one may be huge.
		MulticastGranularityOption: 0,
		Team:                       gpu.TeamLayout{Bytes: 32, DevicesAt: 0, SizeAt: 8, HandleTypesAt: 16},
	}
}

// symbols lists the names that are CUDA's own. A bare name and its _v2 are different
// ABIs, and in CUDA 13 some _v2 take an argument more.
var symbols = gpu.Prefixed("cu", gpu.Symbols{
	gpu.Required: {
		"device_count":        "DeviceGetCount",
		"device_uuid":         "DeviceGetUuid_v2",
		"device_memory":       "DeviceTotalMem_v2",
		"get_context":         "CtxGetCurrent",
		"set_context":         "CtxSetCurrent",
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
		"copy_batch":             "MemcpyBatchAsync_v2",
		"copy_batch_indexed":     "MemcpyBatchAsync",
		"parameter_info":         "FuncGetParamInfo",
		"priority_range":         "CtxGetStreamPriorityRange",
		"create_priority_stream": "StreamCreateWithPriority",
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
	driver.CapFabric:     {"import_fabric": "MemImportFromShareableHandle"},
	driver.CapIPC:        {"open_ipc_64": "IpcOpenMemHandle_v2"},
	driver.CapPeerAccess: {"enable_peer_context": "CtxEnablePeerAccess"},
	driver.CapGraphs: {
		"exchange_capture_mode": "ThreadExchangeStreamCaptureMode",
		"capture_info":          "StreamGetCaptureInfo_v2",
		"begin_capture":         "StreamBeginCapture_v2",
		"end_capture":           "StreamEndCapture",
		"destroy_graph":         "GraphDestroy",
		"instantiate":           "GraphInstantiateWithFlags",
		"launch_graph":          "GraphLaunch",
		"destroy_executable":    "GraphExecDestroy",
		"create_user_object":    "UserObjectCreate",
		"release_user_object":   "UserObjectRelease",
		"retain_user_object":    "GraphRetainUserObject",
	},
	driver.CapKernels: {
		"load_module":   "ModuleLoadData",
		"unload_module": "ModuleUnload",
		"find_kernel":   "ModuleGetFunction",
		"launch":        "LaunchKernel",
	},
})
