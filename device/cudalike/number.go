package cudalike

import "github.com/halyard/halyard/device/driver"

// Number is a flag, code, offset or device attribute of a driver.
type Number string

// None is the value of a number that the vendor lacks, or that is not known. A capability that needs it is off.
const None = -1

// The result codes that the backend acts on. Their defaults are CUDA's.
const (
	InvalidValue       Number = "InvalidValue"
	InvalidPointer     Number = "InvalidPointer"
	StubLibrary        Number = "StubLibrary"
	NoDevice           Number = "NoDevice"
	InvalidDevice      Number = "InvalidDevice"
	NotReady           Number = "NotReady"
	PeerAlreadyEnabled Number = "PeerAlreadyEnabled"
	NotPermitted       Number = "NotPermitted"
	NotSupported       Number = "NotSupported"
	CaptureImplicit    Number = "CaptureImplicit"
)

// The flags and options. Their defaults are CUDA's.
const (
	NonBlockingStream   Number = "NonBlockingStream"
	TimedEvent          Number = "TimedEvent"
	UntimedEvent        Number = "UntimedEvent"
	PinnedFlags         Number = "PinnedFlags"   // portable, and mapped for the device
	RegisterFlags       Number = "RegisterFlags" // the same
	ManagedFlags        Number = "ManagedFlags"  // attached to all streams
	IPCFlags            Number = "IPCFlags"      // enable peer access as needed
	DMABufRange         Number = "DMABufRange"
	HostToDevice        Number = "HostToDevice"
	DeviceToHost        Number = "DeviceToHost"
	DeviceToDevice      Number = "DeviceToDevice"
	SourceInStreamOrder Number = "SourceInStreamOrder"
	WaitFlags           Number = "WaitFlags"  // at least
	WriteFlags          Number = "WriteFlags" // with a barrier before
	FlushFlag           Number = "FlushFlag"  // of a wait
	OrderedWrites       Number = "OrderedWrites"

	PinnedAllocation   Number = "PinnedAllocation"
	DeviceLocation     Number = "DeviceLocation"
	HostLocation       Number = "HostLocation"
	ReadWriteAccess    Number = "ReadWriteAccess"
	DescriptorHandle   Number = "DescriptorHandle"
	FabricHandle       Number = "FabricHandle"
	MinimumGranularity Number = "MinimumGranularity"
	// MulticastGranularityOption is the minimum: every shareable buffer is rounded to it, and the recommended one may be huge.
	MulticastGranularityOption Number = "MulticastGranularityOption"
	// These are the size of a multicast object's properties, and the offsets in them.
	TeamBytes         Number = "TeamBytes"
	TeamDevicesAt     Number = "TeamDevicesAt"
	TeamSizeAt        Number = "TeamSizeAt"
	TeamHandleTypesAt Number = "TeamHandleTypesAt"

	RelaxedCapture     Number = "RelaxedCapture"
	CaptureActive      Number = "CaptureActive"
	CaptureInvalidated Number = "CaptureInvalidated"
	NoDestructorSync   Number = "NoDestructorSync"
	MoveReferences     Number = "MoveReferences"
)

// The device attributes have no defaults. Of these, each that a table gives must be set before its capability is tried.
const (
	ManagedAttribute Number = "ManagedAttribute"
	// ConcurrentManagedAttribute is unset where the CPU faults on managed memory while any kernel runs, as on WSL.
	ConcurrentManagedAttribute Number = "ConcurrentManagedAttribute"
	HostRegisterAttribute      Number = "HostRegisterAttribute"
	VMMAttribute               Number = "VMMAttribute"
	DescriptorAttribute        Number = "DescriptorAttribute"
	StreamValuesAttribute      Number = "StreamValuesAttribute"
	DMABufAttribute            Number = "DMABufAttribute"
	MulticastAttribute         Number = "MulticastAttribute"
	FabricAttribute            Number = "FabricAttribute"
)

// Each of these attributes that a table leaves out counts as unset.
const (
	RDMAAttribute         Number = "RDMAAttribute" // on shareable memory
	PinnedDMABufAttribute Number = "PinnedDMABufAttribute"
	HostPointerAttribute  Number = "HostPointerAttribute" // the device can use the host's address of registered memory
	HostNodeAttribute     Number = "HostNodeAttribute"    // the nearest NUMA node
	HostFabricAttribute   Number = "HostFabricAttribute"  // other machines can map that node's memory
	OrderingAttribute     Number = "OrderingAttribute"    // from OrderedWrites up, remote writes need no flush
	FlushAttribute        Number = "FlushAttribute"
	MajorAttribute        Number = "MajorAttribute" // of the compute capability
	MinorAttribute        Number = "MinorAttribute"
)

// constant is a number's default, and its name, in which @ stands for the prefix.
type constant struct {
	value int
	name  spelling
}

// constants has the numbers that a capability cannot do without.
var constants = map[driver.Capability]map[Number]constant{
	required: {
		NonBlockingStream: {1, spelling{"@_STREAM_NON_BLOCKING", "@StreamNonBlocking"}},
		TimedEvent:        {0, spelling{"@_EVENT_DEFAULT", "@EventDefault"}},
		UntimedEvent:      {2, spelling{"@_EVENT_DISABLE_TIMING", "@EventDisableTiming"}},
		PinnedFlags:       {3, spelling{"@_MEMHOSTALLOC_PORTABLE | @_MEMHOSTALLOC_DEVICEMAP", "@HostAllocPortable | @HostAllocMapped"}},
		HostToDevice:      {1, spelling{runtime: "@MemcpyHostToDevice"}},
		DeviceToHost:      {2, spelling{runtime: "@MemcpyDeviceToHost"}},
		DeviceToDevice:    {3, spelling{runtime: "@MemcpyDeviceToDevice"}},
	},
	optional: {SourceInStreamOrder: {1, spelling{"@_MEMCPY_SRC_ACCESS_ORDER_STREAM", "@MemcpySrcAccessOrderStream"}}},
	driver.CapHostRegister: {
		RegisterFlags: {3, spelling{"@_MEMHOSTREGISTER_PORTABLE | @_MEMHOSTREGISTER_DEVICEMAP", "@HostRegisterPortable | @HostRegisterMapped"}},
	},
	driver.CapManagedMemory: {ManagedFlags: {1, spelling{"@_MEM_ATTACH_GLOBAL", "@MemAttachGlobal"}}},
	driver.CapIPC:           {IPCFlags: {1, spelling{"@_IPC_MEM_LAZY_ENABLE_PEER_ACCESS", "@IpcMemLazyEnablePeerAccess"}}},
	driver.CapDMABuf:        {DMABufRange: {1, spelling{"@_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD", "@MemRangeHandleTypeDmaBufFd"}}},
	driver.CapStreamValues: {
		WaitFlags:  {0, spelling{"@_STREAM_WAIT_VALUE_GEQ", "@StreamWaitValueGte"}},
		WriteFlags: {0, spelling{driver: "@_STREAM_WRITE_VALUE_DEFAULT"}},
	},
	driver.CapRemoteWriteFlush: {
		FlushFlag:     {1 << 30, spelling{"@_STREAM_WAIT_VALUE_FLUSH", "@StreamWaitValueFlush"}},
		OrderedWrites: {100, spelling{"@_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER", "@GPUDirectRDMAWritesOrderingOwner"}},
	},
	driver.CapVMM: {
		PinnedAllocation:   {1, spelling{"@_MEM_ALLOCATION_TYPE_PINNED", "@MemAllocationTypePinned"}},
		DeviceLocation:     {1, spelling{"@_MEM_LOCATION_TYPE_DEVICE", "@MemLocationTypeDevice"}},
		ReadWriteAccess:    {3, spelling{"@_MEM_ACCESS_FLAGS_PROT_READWRITE", "@MemAccessFlagsProtReadWrite"}},
		DescriptorHandle:   {1, spelling{"@_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR", "@MemHandleTypePosixFileDescriptor"}},
		MinimumGranularity: {0, spelling{"@_MEM_ALLOC_GRANULARITY_MINIMUM", "@MemAllocationGranularityMinimum"}},
	},
	driver.CapFabric: {
		FabricHandle: {8, spelling{"@_MEM_HANDLE_TYPE_FABRIC", "@MemHandleTypeFabric"}},
		HostLocation: {3, spelling{"@_MEM_LOCATION_TYPE_HOST_NUMA", "@MemLocationTypeHostNuma"}},
	},
	driver.CapMulticast: {
		MulticastGranularityOption: {0, spelling{"@_MULTICAST_GRANULARITY_MINIMUM", "@MulticastGranularityMinimum"}},
		TeamBytes:                  {32, spelling{"sizeof(@multicastObjectProp)", "sizeof(@MulticastObjectProp)"}},
		TeamDevicesAt:              {0, spelling{"OFFSET(uint32_t, @multicastObjectProp, numDevices)", "OFFSET(uint32_t, @MulticastObjectProp, numDevices)"}},
		TeamSizeAt:                 {8, spelling{"OFFSET(uint64_t, @multicastObjectProp, size)", "OFFSET(uint64_t, @MulticastObjectProp, size)"}},
		TeamHandleTypesAt:          {16, spelling{"offsetof(@multicastObjectProp, handleTypes)", "offsetof(@MulticastObjectProp, handleTypes)"}},
	},
	driver.CapGraphs: {
		RelaxedCapture:     {2, spelling{"@_STREAM_CAPTURE_MODE_RELAXED", "@StreamCaptureModeRelaxed"}},
		CaptureActive:      {1, spelling{"@_STREAM_CAPTURE_STATUS_ACTIVE", "@StreamCaptureStatusActive"}},
		CaptureInvalidated: {2, spelling{"@_STREAM_CAPTURE_STATUS_INVALIDATED", "@StreamCaptureStatusInvalidated"}},
		NoDestructorSync:   {1, spelling{"@_USER_OBJECT_NO_DESTRUCTOR_SYNC", "@UserObjectNoDestructorSync"}},
		MoveReferences:     {1, spelling{"@_GRAPH_USER_OBJECT_MOVE", "@GraphUserObjectMove"}},
	},
}

// attributes has each one's name after @_DEVICE_ATTRIBUTE_ or @DeviceAttribute, and the capability that needs it set, if any.
var attributes = map[Number]struct {
	name  spelling
	gates driver.Capability
}{
	ManagedAttribute:           {spelling{"MANAGED_MEMORY", "ManagedMemory"}, driver.CapManagedMemory},
	ConcurrentManagedAttribute: {spelling{"CONCURRENT_MANAGED_ACCESS", "ConcurrentManagedAccess"}, driver.CapManagedMemory},
	HostRegisterAttribute:      {spelling{"HOST_REGISTER_SUPPORTED", "HostRegisterSupported"}, driver.CapHostRegister},
	VMMAttribute:               {spelling{"VIRTUAL_MEMORY_MANAGEMENT_SUPPORTED", "VirtualMemoryManagementSupported"}, driver.CapVMM},
	DescriptorAttribute:        {spelling{"HANDLE_TYPE_POSIX_FILE_DESCRIPTOR_SUPPORTED", "HandleTypePosixFileDescriptorSupported"}, driver.CapVMM},
	StreamValuesAttribute:      {spelling{"CAN_USE_64_BIT_STREAM_MEM_OPS", "CanUseStreamWaitValue"}, driver.CapStreamValues},
	DMABufAttribute:            {spelling{"DMA_BUF_SUPPORTED", "DmaBufSupported"}, driver.CapDMABuf},
	MulticastAttribute:         {spelling{"MULTICAST_SUPPORTED", "MulticastSupported"}, driver.CapMulticast},
	FabricAttribute:            {spelling{"HANDLE_TYPE_FABRIC_SUPPORTED", "HandleTypeFabricSupported"}, driver.CapFabric},

	RDMAAttribute:         {name: spelling{"GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED", "GPUDirectRDMAWithVMMSupported"}},
	PinnedDMABufAttribute: {name: spelling{"HOST_ALLOC_DMA_BUF_SUPPORTED", "HostAllocDmaBufSupported"}},
	HostPointerAttribute:  {name: spelling{"CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM", "CanUseHostPointerForRegisteredMem"}},
	HostNodeAttribute:     {name: spelling{"HOST_NUMA_ID", "HostNumaId"}},
	HostFabricAttribute:   {name: spelling{"HOST_NUMA_MULTINODE_IPC_SUPPORTED", "HostNumaMultinodeIpcSupported"}},
	OrderingAttribute:     {name: spelling{"GPU_DIRECT_RDMA_WRITES_ORDERING", "GPUDirectRDMAWritesOrdering"}},
	FlushAttribute:        {name: spelling{"CAN_FLUSH_REMOTE_WRITES", "CanFlushRemoteWrites"}},
	MajorAttribute:        {name: spelling{"COMPUTE_CAPABILITY_MAJOR", "ComputeCapabilityMajor"}},
	MinorAttribute:        {name: spelling{"COMPUTE_CAPABILITY_MINOR", "ComputeCapabilityMinor"}},
}
