//go:build cgo && (gpu || maca)

package maca

import (
	"cmp"
	"os"
	"path/filepath"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/internal/binding/dl"
	"github.com/halyard/halyard/internal/binding/gpu"
	"github.com/halyard/halyard/internal/binding/shim"
)

// How the driver's version maps to releases of the SDK is not known, so none is refused.
var backend = gpu.New(gpu.Vendor{
	Name: Name, System: system, Library: library, Shim: shimSpec, Symbols: symbols, Errors: codes, Constants: constants,
	VisibleDevices: "MACA_VISIBLE_DEVICES",
})

var shimSpec = shim.Spec{
	Vendor: "MetaX", Variable: "HALYARD_MACA_SHIM", File: "libhalyard_maca.so",
	Prefix: "halyard_maca_", Version: 1, Build: "make maca-shim",
}

// library is global because the shim, like MCCL, calls into the runtime.
func library() dl.Search {
	sdk := cmp.Or(input.Clean(os.Getenv("MACA_PATH")), input.Clean(os.Getenv("MACA_HOME")), "/opt/maca")
	folders := []string{filepath.Join(sdk, "lib"), filepath.Join(sdk, "lib64")}
	return dl.Search{Variable: "HALYARD_MACA_LIBRARY", File: "libmcruntime.so", Folders: folders, Global: true}
}

// constants guesses no number: what needs one that the shim does not give stays off.
func constants() gpu.Constants {
	c := gpu.Constants{
		Off: map[driver.Capability]string{
			driver.CapFabric:           "the size and rules of MACA's fabric handles are not public",
			driver.CapKernels:          "Halyard loads no MACA kernels",
			driver.CapRemoteWriteFlush: "MACA's wait has no flush, and no attribute says that remote writes are ordered",
		},
		Attributes: map[driver.Capability][]int{},
		Overrides:  map[string]uintptr{},
	}
	numbers := shimSpec.Open()
	override := func(slots ...string) {
		for _, slot := range slots {
			c.Overrides[slot] = numbers.Function(slot)
		}
	}
	for capability, read := range map[driver.Capability]func(*shim.Shim){
		driver.CapManagedMemory: func(s *shim.Shim) { c.ManagedFlags = s.Number("attach_global") },
		driver.CapIPC:           func(s *shim.Shim) { c.IPCFlags = s.Number("ipc_lazy_peer_access") },
		driver.CapStreamValues: func(s *shim.Shim) {
			c.WaitFlags, c.WriteFlags = s.Number("wait_at_least"), s.Number("write_default")
			override("wait_value", "write_value")
			c.Attributes[driver.CapStreamValues] = []int{s.Number("attribute_stream_values")}
		},
		driver.CapGraphs: func(*shim.Shim) {
			override("exchange_capture_mode", "capture_info", "begin_capture", "instantiate", "create_user_object", "retain_user_object")
		},
		driver.CapMulticast: func(s *shim.Shim) {
			c.Attributes[driver.CapMulticast] = []int{s.Number("attribute_multicast")}
			c.MulticastGranularityOption = s.Number("multicast_granularity")
			c.Team = gpu.TeamLayout{
				Bytes: s.Number("team_bytes"), DevicesAt: s.Number("team_devices_at"),
				SizeAt: s.Number("team_size_at"), HandleTypesAt: s.Number("team_handle_types_at"),
			}
		},
	} {
		if off := numbers.Read(read); off != "" {
			c.Off[capability] = off
		}
	}
	return c
}

// symbols lists the names that are MACA's own. Of the two calls that export a range,
// only the Ext one says where in the DMA-buf the range begins.
var symbols = gpu.Prefixed("mc", gpu.Symbols{
	gpu.Required: {
		"device_count":        "GetDeviceCount",
		"device_uuid":         "DeviceGetUuid",
		"device_memory":       "DeviceTotalMem",
		"get_device":          "GetDevice",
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
	driver.CapGraphs: {
		"capture_info":        "StreamGetCaptureInfo_v2",
		"begin_capture":       "StreamBeginCapture",
		"instantiate":         "GraphInstantiate",
		"create_user_object":  "UserObjectCreate",
		"retain_user_object":  "GraphRetainUserObject",
		"end_capture":         "StreamEndCapture",
		"destroy_graph":       "GraphDestroy",
		"launch_graph":        "GraphLaunch",
		"destroy_executable":  "GraphExecDestroy",
		"release_user_object": "UserObjectRelease",
	},
	driver.CapIPC:        {"open_ipc_128": "IpcOpenMemHandle"},
	driver.CapPeerAccess: {"enable_peer_device": "DeviceEnablePeerAccess"},
})
