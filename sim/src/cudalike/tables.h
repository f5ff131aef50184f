// Everything that a vendor's header can say. Each table begins as CUDA's, and the header's entries come last and win.

#ifndef DEVICES
#define DEVICES
#endif
#ifndef NUMBERS
#define NUMBERS
#endif
#ifndef TRAITS
#define TRAITS
#endif
#ifndef ATTRIBUTES
#define ATTRIBUTES
#endif
#ifndef CODES
#define CODES
#endif
#ifndef CALLS
#define CALLS
#endif
#ifndef IPC_HANDLE_SIZE
#define IPC_HANDLE_SIZE 64
#endif
#ifndef ALLOCATION_FIELDS
#define ALLOCATION_FIELDS int type, handle_types, location_type, ordinal; void *win32; unsigned char compression, rdma, unused[6];
#endif
#ifndef MULTICAST_FIELDS
#define MULTICAST_FIELDS unsigned team_size; size_t size; flags_t handle_types, flags;
#endif

typedef unsigned long long flags_t;

struct allocation_properties {
	ALLOCATION_FIELDS
};

struct multicast_properties {
	MULTICAST_FIELDS
};

struct copy_attributes {
	int source_order, location_hints[4];
	unsigned flags;
};

struct ipc_token {
	char bytes[IPC_HANDLE_SIZE];
};

const struct vendor vendor = {
	.name = BACKEND,
	.device_name = BACKEND " (simulated)",
	.pci_domain = 0x5D00,
	.lacks = "",
	.works_since = "",
	.queues = 8,
	.compute_major = 9,
	.granularity = 2 << 20,
	.recommended_granules = 4,
	.counts_contexts = DIALECT == DRIVER_API,
	.vmm_dmabuf_refusal = NOT_SUPPORTED,
	DEVICES
};

// A bit that a vendor lacks is 0, and a value NONE.
static const struct {
	unsigned stream_non_blocking, event_blocking_sync, event_no_timing, wait_flush;
	unsigned pinned_flags; // all that an allocation may have
	unsigned register_portable, register_mapped, register_read_only;
	unsigned handle_descriptor, handle_fabric;
	long stream_legacy, attach_global, ipc_lazy_peer_access, wait_at_least, write_default, write_no_barrier;
	long host_to_host, host_to_device, device_to_host, device_to_device, any_direction;
	long source_in_stream_order, source_in_any_order, range_dmabuf, range_pcie;
	long allocation_pinned, location_device, location_host_numa, access_read, access_read_write;
	long granularity_minimum, granularity_recommended, multicast_minimum, multicast_recommended;
	long capture_global, not_capturing; // the other modes and states follow these
	long no_destructor_sync, move_references;
	long least_priority, greatest_priority, launch_buffer, launch_buffer_size, launch_end;
} numbers = {
	.stream_non_blocking = 1, .event_blocking_sync = 1, .event_no_timing = 2, .wait_flush = 1 << 30,
	.pinned_flags = 7, .register_portable = 1, .register_mapped = 2, .register_read_only = 8,
	.handle_descriptor = 1, .handle_fabric = 8,
	.stream_legacy = 1, .attach_global = 1, .ipc_lazy_peer_access = 1, .write_no_barrier = 1,
	.host_to_device = 1, .device_to_host = 2, .device_to_device = 3, .any_direction = 4,
	.source_in_stream_order = 1, .source_in_any_order = 3, .range_dmabuf = 1, .range_pcie = 1,
	.allocation_pinned = 1, .location_device = 1, .location_host_numa = 3, .access_read = 1, .access_read_write = 3,
	.granularity_recommended = 1, .multicast_recommended = 1,
	.no_destructor_sync = 1, .move_references = 1,
	.greatest_priority = -5, .launch_buffer = 1, .launch_buffer_size = 2,
	NUMBERS
};

static const struct {
	const char *since;  // "STEM=VERSION,PART=VERSION,..."
	bool cuda_versions; // calls and attributes came when CUDA's did
	bool older_names;   // those that CUDA has replaced since 10.2 work
	bool only_own_attributes, only_untimed_events;
	bool first_device;  // a thread that asks for its device and has none is given the first
	bool fixed_context; // setting a context does not change the thread's device
	bool uncaptured_values, plain_batches;
	bool rdma_always, rdma_reserved; // memory need not ask for RDMA; and may not
	bool drops_offsets;              // a DMA-buf is the whole allocation, whatever range was asked for
	int fabric_refusal;
	// The versions in which traps end.
	int null_outputs_since, import_by_value_since, retain_checks_since, vmm_dmabuf_since, map_without_stream_since, long_fills_since;
} traits = {.since = "", TRAITS};

enum attribute {
	COMPUTE_MAJOR, COMPUTE_MINOR, HOST_NODE, WRITES_ORDERING, FLUSH_OPTIONS, HAS_HOST_POINTERS,
	HAS_HOST_MAPPING, HAS_UNIFIED_ADDRESSING, HAS_MANAGED_MEMORY, HAS_CONCURRENT_MANAGED, HAS_FLUSH,
	HAS_HOST_REGISTER, HAS_READ_ONLY_REGISTER, HAS_VMM, HAS_DESCRIPTOR_HANDLES, HAS_RDMA, HAS_VMM_RDMA,
	HAS_STREAM_VALUES, HAS_DMABUF, HAS_PINNED_DMABUF, HAS_FABRIC, HAS_HOST_FABRIC, HAS_MULTICAST,
	ATTRIBUTE_COUNT,
};

static const struct {
	int number, since;
	const char *capability; // NULL if every device has it, or it is no capability
} cuda_attributes[ATTRIBUTE_COUNT] = {
	[COMPUTE_MAJOR] = {75},
	[COMPUTE_MINOR] = {76},
	[HOST_NODE] = {134},
	[WRITES_ORDERING] = {118},
	[FLUSH_OPTIONS] = {117},
	[HAS_HOST_POINTERS] = {91},
	[HAS_HOST_MAPPING] = {19},
	[HAS_UNIFIED_ADDRESSING] = {41},
	[HAS_MANAGED_MEMORY] = {83, 0, "managed_memory"},
	[HAS_CONCURRENT_MANAGED] = {89, 0, "concurrent_managed"}, // the CPU may use it while a kernel runs
	[HAS_FLUSH] = {98, 0, "flush"},                           // of remote writes, by a wait
	[HAS_HOST_REGISTER] = {99, 0, "host_register"},
	[HAS_READ_ONLY_REGISTER] = {113, 0, "host_register"},
	[HAS_VMM] = {102, 0, "vmm"},
	[HAS_DESCRIPTOR_HANDLES] = {103, 0, "vmm"},
	[HAS_RDMA] = {116, 0, "rdma"},
	[HAS_VMM_RDMA] = {110, 0, "rdma"},
	[HAS_STREAM_VALUES] = {122, 12000, "stream_values"},
	[HAS_DMABUF] = {124, 11070, "dmabuf"},
	[HAS_PINNED_DMABUF] = {146, 13000, "dmabuf"},
	[HAS_FABRIC] = {128, 12030, "fabric"},           // even where the handles are then refused
	[HAS_HOST_FABRIC] = {143, 12080, "host_fabric"}, // host memory, between machines
	[HAS_MULTICAST] = {132, 12010, "multicast"},
};

enum { UNSAID = -2 };
static const int own_attributes[ATTRIBUTE_COUNT] = {[0 ... ATTRIBUTE_COUNT - 1] = UNSAID, ATTRIBUTES};

static const struct {
	int ours, theirs;
} codes[] = {{OK, OK}, CODES};
