package cudalike

import "github.com/halyard/halyard/device/driver"

// Call is one job of a driver. Its signature is that of the dialect's function.
type Call string

// Function is a vendor's function for a [Call].
type Function struct {
	Name    string  // in full; the default is the dialect's
	Variant Variant // the default is the signature of the driver API
	// Else is for a library that lacks this one.
	Else *Function
}

// The calls that every driver must have, as far as its dialect does.
const (
	Init              Call = "init"
	DriverVersion     Call = "driver_version"
	DeviceCount       Call = "device_count"
	DeviceAt          Call = "device_at"
	DeviceName        Call = "device_name"
	DeviceUUID        Call = "device_uuid"
	DeviceBusID       Call = "device_bus_id"
	DeviceMemory      Call = "device_memory"
	Attribute         Call = "attribute"
	GetContext        Call = "get_context"
	SetContext        Call = "set_context"
	RetainContext     Call = "retain_context"
	ReleaseContext    Call = "release_context"
	GetDevice         Call = "get_device"
	SetDevice         Call = "set_device"
	ClearError        Call = "clear_error"
	MemoryInfo        Call = "memory_info"
	Alloc             Call = "alloc"
	Free              Call = "free"
	AllocHost         Call = "alloc_host"
	FreeHost          Call = "free_host"
	HostDevicePointer Call = "host_device_pointer"
	AddressRange      Call = "address_range"
	Copy              Call = "copy"
	Fill              Call = "fill"
	CreateStream      Call = "create_stream"
	DestroyStream     Call = "destroy_stream"
	SynchronizeStream Call = "synchronize_stream"
	HostFunction      Call = "host_function"
	CreateEvent       Call = "create_event"
	DestroyEvent      Call = "destroy_event"
	RecordEvent       Call = "record_event"
	WaitEvent         Call = "wait_event"
	QueryEvent        Call = "query_event"
	Elapsed           Call = "elapsed"
)

// The optional calls. Each is used only if the table lists it, and the library has it.
const (
	CreateTimedEvent     Call = "create_timed_event" // it takes no flags
	CopyBatch            Call = "copy_batch"
	ParameterInfo        Call = "parameter_info"
	PriorityRange        Call = "priority_range"
	CreatePriorityStream Call = "create_priority_stream"
	// GetAccess tells shareable memory from other, for a driver whose RetainPhysical must be given no other.
	GetAccess Call = "get_access"
)

// The calls of the capabilities.
const (
	AllocManaged         Call = "alloc_managed"
	RegisterHost         Call = "register_host"
	UnregisterHost       Call = "unregister_host"
	ExportRange          Call = "export_range"
	WriteValue           Call = "write_value"
	WaitValue            Call = "wait_value"
	CanAccessPeer        Call = "can_access_peer"
	EnablePeer           Call = "enable_peer_context"
	ExportIPC            Call = "export_ipc"
	OpenIPC              Call = "open_ipc_64"
	CloseIPC             Call = "close_ipc"
	Granularity          Call = "granularity"
	CreatePhysical       Call = "create_physical"
	RetainPhysical       Call = "retain_physical"
	ReleasePhysical      Call = "release_physical"
	ExportPhysical       Call = "export_physical"
	ImportPhysical       Call = "import_physical"
	Reserve              Call = "reserve"
	Unreserve            Call = "unreserve"
	Map                  Call = "map"
	Unmap                Call = "unmap"
	SetAccess            Call = "set_access"
	MulticastGranularity Call = "multicast_granularity"
	CreateMulticast      Call = "create_multicast"
	AddToMulticast       Call = "add_to_multicast"
	BindMulticast        Call = "bind_multicast"
	UnbindMulticast      Call = "unbind_multicast"
	ExchangeCaptureMode  Call = "exchange_capture_mode"
	CaptureInfo          Call = "capture_info"
	BeginCapture         Call = "begin_capture"
	EndCapture           Call = "end_capture"
	DestroyGraph         Call = "destroy_graph"
	Instantiate          Call = "instantiate"
	LaunchGraph          Call = "launch_graph"
	DestroyExecutable    Call = "destroy_executable"
	CreateUserObject     Call = "create_user_object"
	ReleaseUserObject    Call = "release_user_object"
	RetainUserObject     Call = "retain_user_object"
	LoadModule           Call = "load_module"
	UnloadModule         Call = "unload_module"
	FindKernel           Call = "find_kernel"
	Launch               Call = "launch"
)

// Variant is another signature of a [Call].
type Variant string

// The variants. The runtime API has the first three unless the table lists their calls.
const (
	ByKind     Variant = "copy_by_kind"        // a Copy that is told its direction
	WithInt    Variant = "fill_int"            // a Fill that takes an int
	ByDevice   Variant = "enable_peer_device"  // an EnablePeer that takes the device's number
	WithMask   Variant = "wait_value_masked"   // a WaitValue with a mask after the flags
	WithOffset Variant = "export_range_offset" // an ExportRange that also returns the range's offset
	AsInHSA    Variant = "export_range_hsa"    // an ExportRange like hsa_amd_portable_export_dmabuf
	LongHandle Variant = "open_ipc_128"        // an OpenIPC whose handle has 128 bytes
	WithIndex  Variant = "copy_batch_indexed"  // a CopyBatch that says which copy failed
)

var variants = map[Variant]Call{
	ByKind: Copy, WithInt: Fill, ByDevice: EnablePeer, WithMask: WaitValue,
	WithOffset: ExportRange, AsInHSA: ExportRange, LongHandle: OpenIPC, WithIndex: CopyBatch,
}

var runtimeVariants = map[Call]Variant{Copy: ByKind, Fill: WithInt, EnablePeer: ByDevice}

// What serves no one capability.
const (
	required driver.Capability = ""
	optional driver.Capability = "optional"
)

// spelling is a name in the driver API and in the runtime API, or "" in one that has no such thing.
type spelling struct{ driver, runtime string }

func both(name string) spelling { return spelling{name, name} }

func (s spelling) in(d Dialect) string {
	if d == DriverAPI {
		return s.driver
	}
	return s.runtime
}

// stems has each call's name after the prefix. A bare name and its _v2 are different
// ABIs, and in CUDA 13 some _v2 take an argument more.
var stems = map[driver.Capability]map[Call]spelling{
	required: {
		Init:              both("Init"),
		DriverVersion:     both("DriverGetVersion"),
		DeviceCount:       {"DeviceGetCount", "GetDeviceCount"},
		DeviceAt:          both("DeviceGet"),
		DeviceName:        both("DeviceGetName"),
		DeviceUUID:        {"DeviceGetUuid_v2", "DeviceGetUuid"},
		DeviceBusID:       both("DeviceGetPCIBusId"),
		DeviceMemory:      {"DeviceTotalMem_v2", "DeviceTotalMem"},
		Attribute:         both("DeviceGetAttribute"),
		GetContext:        {driver: "CtxGetCurrent"},
		SetContext:        {driver: "CtxSetCurrent"},
		RetainContext:     {driver: "DevicePrimaryCtxRetain"},
		ReleaseContext:    {driver: "DevicePrimaryCtxRelease_v2"},
		GetDevice:         {runtime: "GetDevice"},
		SetDevice:         {runtime: "SetDevice"},
		ClearError:        {runtime: "GetLastError"},
		MemoryInfo:        {"MemGetInfo_v2", "MemGetInfo"},
		Alloc:             {"MemAlloc_v2", "Malloc"},
		Free:              {"MemFree_v2", "Free"},
		AllocHost:         {"MemHostAlloc", "HostAlloc"},
		FreeHost:          {"MemFreeHost", "FreeHost"},
		HostDevicePointer: {"MemHostGetDevicePointer_v2", "HostGetDevicePointer"},
		AddressRange:      {"MemGetAddressRange_v2", "MemGetAddressRange"},
		Copy:              both("MemcpyAsync"),
		Fill:              {"MemsetD8Async", "MemsetAsync"},
		CreateStream:      {"StreamCreate", "StreamCreateWithFlags"},
		DestroyStream:     {"StreamDestroy_v2", "StreamDestroy"},
		SynchronizeStream: both("StreamSynchronize"),
		HostFunction:      both("LaunchHostFunc"),
		CreateEvent:       {"EventCreate", "EventCreateWithFlags"},
		DestroyEvent:      {"EventDestroy_v2", "EventDestroy"},
		RecordEvent:       both("EventRecord"),
		WaitEvent:         both("StreamWaitEvent"),
		QueryEvent:        both("EventQuery"),
		Elapsed:           both("EventElapsedTime"),
	},
	optional: {
		CreateTimedEvent:     {runtime: "EventCreate"},
		CopyBatch:            {"MemcpyBatchAsync_v2", "MemcpyBatchAsync"},
		ParameterInfo:        both("FuncGetParamInfo"),
		PriorityRange:        {"CtxGetStreamPriorityRange", "DeviceGetStreamPriorityRange"},
		CreatePriorityStream: both("StreamCreateWithPriority"),
		GetAccess:            both("MemGetAccess"),
	},
	driver.CapManagedMemory: {AllocManaged: {"MemAllocManaged", "MallocManaged"}},
	driver.CapHostRegister: {
		RegisterHost:   {"MemHostRegister_v2", "HostRegister"},
		UnregisterHost: {"MemHostUnregister", "HostUnregister"},
	},
	driver.CapDMABuf: {ExportRange: both("MemGetHandleForAddressRange")},
	driver.CapStreamValues: {
		WriteValue: {"StreamWriteValue64_v2", "StreamWriteValue64"},
		WaitValue:  {"StreamWaitValue64_v2", "StreamWaitValue64"},
	},
	driver.CapRemoteWriteFlush: {},
	driver.CapPeerAccess: {
		CanAccessPeer: both("DeviceCanAccessPeer"),
		EnablePeer:    {"CtxEnablePeerAccess", "DeviceEnablePeerAccess"},
	},
	driver.CapIPC: {
		ExportIPC: both("IpcGetMemHandle"),
		OpenIPC:   {"IpcOpenMemHandle_v2", "IpcOpenMemHandle"},
		CloseIPC:  both("IpcCloseMemHandle"),
	},
	driver.CapVMM: {
		Granularity:     both("MemGetAllocationGranularity"),
		CreatePhysical:  both("MemCreate"),
		RetainPhysical:  both("MemRetainAllocationHandle"),
		ReleasePhysical: both("MemRelease"),
		ExportPhysical:  both("MemExportToShareableHandle"),
		ImportPhysical:  both("MemImportFromShareableHandle"),
		Reserve:         both("MemAddressReserve"),
		Unreserve:       both("MemAddressFree"),
		Map:             both("MemMap"),
		Unmap:           both("MemUnmap"),
		SetAccess:       both("MemSetAccess"),
	},
	driver.CapFabric: {},
	driver.CapMulticast: {
		MulticastGranularity: both("MulticastGetGranularity"),
		CreateMulticast:      both("MulticastCreate"),
		AddToMulticast:       both("MulticastAddDevice"),
		BindMulticast:        both("MulticastBindMem"),
		UnbindMulticast:      both("MulticastUnbind"),
	},
	driver.CapGraphs: {
		ExchangeCaptureMode: both("ThreadExchangeStreamCaptureMode"),
		CaptureInfo:         both("StreamGetCaptureInfo_v2"),
		BeginCapture:        {"StreamBeginCapture_v2", "StreamBeginCapture"},
		EndCapture:          both("StreamEndCapture"),
		DestroyGraph:        both("GraphDestroy"),
		Instantiate:         both("GraphInstantiateWithFlags"),
		LaunchGraph:         both("GraphLaunch"),
		DestroyExecutable:   both("GraphExecDestroy"),
		CreateUserObject:    both("UserObjectCreate"),
		ReleaseUserObject:   both("UserObjectRelease"),
		RetainUserObject:    both("GraphRetainUserObject"),
	},
	driver.CapKernels: {
		LoadModule:   both("ModuleLoadData"),
		UnloadModule: both("ModuleUnload"),
		FindKernel:   both("ModuleGetFunction"),
		Launch:       {"LaunchKernel", "ModuleLaunchKernel"},
	},
}
