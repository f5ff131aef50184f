//go:build cgo && maca

package maca

import (
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/gpu"
)

// symbols lists the names that are MACA's own. Of the two calls that export a range,
// only the Ext one says where in the DMA-buf the range begins.
var symbols = gpu.Prefixed("mc", gpu.Symbols{
	gpu.Required: {
		"device_count":        "GetDeviceCount",
		"device_uuid":         "DeviceGetUuid",
		"device_memory":       "DeviceTotalMem",
		"set_device":          "SetDevice",
		"clear_error":         "GetLastError",
		"memory_info":         "MemGetInfo",
		"alloc":               "Malloc",
		"free":                "Free",
		"alloc_host":          "MallocHost",
		"free_host":           "FreeHost",
		"host_device_pointer": "HostGetDevicePointer",
		"address_range":       "MemGetAddressRange",
		"copy_by_kind":        "MemcpyAsync",
		"fill_int":            "MemsetAsync",
		"create_stream":       "StreamCreateWithFlags",
		"destroy_stream":      "StreamDestroy",
		"create_event":        "EventCreateWithFlags",
		"create_timed_event":  "EventCreate",
		"destroy_event":       "EventDestroy",
	},
	driver.CapManagedMemory: {"alloc_managed": "MallocManaged"},
	driver.CapHostRegister: {
		"register_host":   "HostRegister",
		"unregister_host": "HostUnregister",
	},
	driver.CapDMABuf: {"export_range_offset": "MemGetHandleForAddressRangeExt"},
	driver.CapStreamValues: {
		"write_value": "StreamWriteValue64",
		"wait_value":  "StreamWaitValue64",
	},
	driver.CapIPC:        {"open_ipc_128": "IpcOpenMemHandle"},
	driver.CapPeerAccess: {"enable_peer_device": "DeviceEnablePeerAccess"},
})
