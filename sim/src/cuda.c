// libcuda.so.1: NVIDIA's names, flags and layouts over the core.
#include "export.h"

const struct vendor vendor = {
	.name = "cuda",
	.device_name = "NVIDIA GPU (simulated)",
	.visible_variable = "CUDA_VISIBLE_DEVICES",
	.queues_variable = "CUDA_DEVICE_MAX_CONNECTIONS",
	.pci_domain = 0x5C01,
	.driver_version = 13020,
	.granularity = 2 << 20,
	.recommended_granules = 4,
	.counts_contexts = true,
	.vmm_dmabuf_refusal = NOT_SUPPORTED,
};

typedef int result_t;
typedef unsigned long long flags_t;

enum { HANDLE_DESCRIPTOR = BY_DESCRIPTOR, HANDLE_FABRIC = BY_FABRIC };
enum { ALLOCATION_PINNED = 1, MINIMUM = 0, RECOMMENDED = 1 };
enum { HOST_PORTABLE = 1, HOST_DEVICE_MAP = 2, HOST_WRITE_COMBINED = 4, HOST_READ_ONLY = 8 };
enum { EVENT_BLOCKING_SYNC = 1, EVENT_NO_TIMING = 2, STREAM_NON_BLOCKING = 1, STREAM_LEGACY = 1 };
enum { ATTACH_GLOBAL = 1, RANGE_DMABUF = 1, RANGE_PCIE = 1, IPC_LAZY_PEER_ACCESS = 1, WAIT_GEQ = 0, WRITE_NO_BARRIER = 1 };
enum { WAIT_FLUSH = 1 << 30, FLUSH_BY_STREAM = 2 };
enum { SOURCE_IN_STREAM_ORDER = 1, SOURCE_IN_ANY_ORDER = 3, COPY_PREFER_OVERLAP = 1 };
enum { LAUNCH_BUFFER = 1, LAUNCH_BUFFER_SIZE = 2, MAX_SHARED_MEMORY = 48 << 10 };

struct allocation_properties {
	int type, handle_types, location_type, ordinal;
	void *win32;
	unsigned char compression, rdma, unused[6];
};

struct multicast_properties {
	unsigned team_size;
	size_t size;
	flags_t handle_types, flags;
};

struct copy_attributes {
	int source_order, location_hints[4];
	unsigned flags;
};

struct ipc_token {
	char bytes[64];
};

static void *stream_of(void *handle) { return (uintptr_t)handle == STREAM_LEGACY ? NULL : handle; }

static int attribute(int *value, int number, int ordinal) {
	static const struct {
		int number, since;
		const char *capability; // empty if every device has it
	} attributes[] = {
		{19, 0, ""},                  // can map host memory
		{41, 0, ""},                  // unified addressing
		{83, 0, "managed_memory"},
		{89, 0, "concurrent_managed"}, // the CPU may use it while a kernel runs
		{98, 0, "flush"},             // of remote writes, by a wait
		{99, 0, "host_register"},
		{102, 0, "vmm"},
		{103, 0, "vmm"},              // descriptors as handles
		{110, 0, "rdma"},             // with virtual memory
		{113, 0, "host_register"},    // of read-only pages
		{116, 0, "rdma"},
		{122, 12000, "stream_values"},
		{124, 11070, "dmabuf"},
		{128, 12030, "fabric"},       // even where they are then refused
		{132, 12010, "multicast"},
		{143, 12080, "host_fabric"},  // host memory, between machines
		{146, 13000, "dmabuf"},       // of pinned host memory
	};
	enum { COMPUTE_MAJOR = 75, HOST_POINTERS = 91, FLUSH_OPTIONS = 117, WRITES_ORDERING = 118, HOST_NODE = 134 };
	TRY(device_check(ordinal));
	if (number == COMPUTE_MAJOR) return *value = settings.compute_major, OK;
	if (number == HOST_POINTERS) return *value = 0, OK; // registered memory has an address of its own
	if (number == HOST_NODE) return *value = -1, OK;    // as on a machine without NUMA
	if (number == FLUSH_OPTIONS) return *value = offered("flush") ? FLUSH_BY_STREAM : 0, OK;
	if (number == WRITES_ORDERING) return *value = settings.writes_ordering, OK;
	for (size_t i = 0; i < COUNT(attributes); i++) {
		if (attributes[i].number != number) continue;
		if (attributes[i].since > settings.driver_version) return INVALID_VALUE;
		*value = offered(attributes[i].capability);
		return OK;
	}
	return violation(INVALID_VALUE, "attribute %d is not simulated", number);
}

static int handle_types_check(flags_t types) {
	return GIVEN(!(types & ~(HANDLE_DESCRIPTOR | HANDLE_FABRIC)), types & HANDLE_FABRIC ? fabric_check() : OK);
}

static int properties_check(const struct allocation_properties *p) {
	static const unsigned char zeros[sizeof p->unused];
	RULE(p && p->type == ALLOCATION_PINNED && (p->location_type == LOCATION_DEVICE || p->location_type == LOCATION_HOST_NUMA), INVALID_VALUE,
		"the properties do not describe pinned memory of a device or NUMA node");
	RULE(p->location_type == LOCATION_DEVICE || (!p->ordinal && !p->rdma), INVALID_VALUE, "host memory is on node 0, and not for RDMA");
	RULE(!p->win32 && !p->compression && !memcmp(p->unused, zeros, sizeof zeros), INVALID_VALUE,
		"unused properties are not zero");
	return OK;
}

static int create(handle_t *out, size_t size, const struct allocation_properties *p) {
	TRY(properties_check(p));
	TRY(handle_types_check(p->handle_types));
	if (p->location_type == LOCATION_HOST_NUMA) return offered("host_fabric") ? vmm_create_on_host(out, size, p->handle_types) : NOT_SUPPORTED;
	RULE(!p->rdma || offered("rdma"), INVALID_DEVICE, "the device does not offer RDMA");
	return vmm_create(out, size, p->ordinal, p->handle_types, p->rdma);
}

static int export_range(int *fd, address_t address, size_t size, flags_t flags) {
	if (flags == RANGE_PCIE && settings.driver_version >= 12080) return NOT_SUPPORTED;
	return GIVEN(flags == 0, dmabuf_export(fd, NULL, address, size, settings.driver_version >= 13000));
}

static int batch_attributes_check(size_t count, const struct copy_attributes *attributes, const size_t *starts, size_t runs) {
	RULE(attributes && starts && runs && starts[0] == 0, INVALID_VALUE, "every copy needs attributes");
	for (size_t i = 0; i < runs; i++) {
		RULE(starts[i] < count && (!i || starts[i] > starts[i - 1]), INVALID_VALUE, "attribute index %zu is out of order", i);
		int order = attributes[i].source_order;
		RULE(order == SOURCE_IN_STREAM_ORDER || order == SOURCE_IN_ANY_ORDER, INVALID_VALUE,
			"source access order %d is not simulated", order);
		RULE(attributes[i].flags <= COPY_PREFER_OVERLAP, INVALID_VALUE, "unknown copy flags");
	}
	return OK;
}

static int copy_batch(const address_t *to, const address_t *from, const size_t *sizes, size_t count,
	const struct copy_attributes *attributes, const size_t *starts, size_t runs, size_t *failed, void *stream) {
	if (failed) *failed = SIZE_MAX;
	RULE(stream_of(stream), INVALID_VALUE, "a batch cannot go to the default stream");
	TRY(refuse_capture(stream, "a batch cannot be captured"));
	RULE(to && from && sizes && count, INVALID_VALUE, "the batch is empty");
	TRY(batch_attributes_check(count, attributes, starts, runs));
	for (size_t i = 0; i < count; i++) {
		int code = GIVEN(sizes[i] > 0, copy_check(to[i], from[i], sizes[i]));
		if (code && failed) *failed = i;
		TRY(code);
	}
	bool pageable = false;
	// Backwards, because a batch promises no order.
	while (count--) {
		if (count < starts[runs - 1]) runs--;
		bool in_order = attributes[runs - 1].source_order == SOURCE_IN_STREAM_ORDER;
		TRY(enqueue_batched_copy(stream, to[count], from[count], sizes[count], in_order));
		pageable |= is_pageable(to[count]) || is_pageable(from[count]);
	}
	return pageable ? stream_synchronize(stream) : OK;
}

static int launch(void *kernel, struct shape shape, void *stream, void **arguments, void **extra) {
	const void *packed = NULL;
	size_t size = 0;
	for (; extra && extra[0]; extra += 2) {
		uintptr_t key = (uintptr_t)extra[0];
		RULE((key == LAUNCH_BUFFER || key == LAUNCH_BUFFER_SIZE) && extra[1], INVALID_VALUE, "a bad extra option");
		if (key == LAUNCH_BUFFER)
			packed = extra[1];
		else
			size = *(size_t *)extra[1];
	}
	return kernel_launch(kernel, shape, stream_of(stream), arguments, packed, size);
}

API(cuInit, 0, NOTHING, (unsigned flags), driver_init(flags))
API(cuDriverGetVersion, 0, NOTHING, (int *version), ANSWER(version, settings.driver_version))
API(cuDeviceGetCount, 0, DRIVER, (int *count), ANSWER(count, device_count))
API(cuDeviceGet, 0, DRIVER, (int *device, int ordinal), device_get(device, ordinal))
API(cuDeviceGetName, 0, DRIVER, (char *name, int length, int device), device_name(name, length, device))
API(cuDeviceGetUuid_v2, 11040, DRIVER, (void *uuid, int device), device_uuid(uuid, device))
API(cuDeviceGetPCIBusId, 0, DRIVER, (char *id, int length, int device), device_bus_id(id, length, device))
API(cuDeviceTotalMem_v2, 0, DRIVER, (size_t *size, int device), device_total_memory(size, device))
API(cuDeviceGetAttribute, 0, DRIVER, (int *value, int number, int device), attribute(value, number, device))
API(cuDeviceCanAccessPeer, 0, DRIVER, (int *can, int device, int peer), device_can_access_peer(can, device, peer))
API(cuDevicePrimaryCtxRetain, 0, DRIVER, (void **context, int device), context_retain(context, device))
API(cuDevicePrimaryCtxRelease_v2, 11000, DRIVER, (int device), context_release(device))
API(cuCtxGetCurrent, 0, DRIVER | UNCOUNTED, (void **context), ANSWER(context, current))
API(cuCtxSetCurrent, 0, DRIVER | UNCOUNTED, (void *context), context_set(context))
API(cuCtxEnablePeerAccess, 0, CONTEXT, (void *peer, unsigned flags), GIVEN(flags == 0, context_enable_peer(peer)))

API(cuMemGetInfo_v2, 0, CONTEXT, (size_t *available, size_t *total), memory_info(available, total))
API(cuMemAlloc_v2, 0, CONTEXT, (address_t *out, size_t size), memory_allocate(out, size, DEVICE))
API(cuMemAllocManaged, 0, CONTEXT, (address_t *out, size_t size, unsigned flags),
	GIVEN(flags == ATTACH_GLOBAL, memory_allocate(out, size, MANAGED)))
API(cuMemFree_v2, 0, CONTEXT | WAITS_AFTER, (address_t address), memory_free(address, DEVICE | MANAGED))
API(cuMemHostAlloc, 0, CONTEXT | WAITS_BEFORE, (void **out, size_t size, unsigned flags),
	GIVEN(!(flags & ~(HOST_PORTABLE | HOST_DEVICE_MAP | HOST_WRITE_COMBINED)), memory_allocate(out, size, PINNED)))
API(cuMemFreeHost, 0, CONTEXT | WAITS_AFTER, (void *host), memory_free((address_t)host, PINNED))
API(cuMemGetAddressRange_v2, 0, CONTEXT, (address_t *base, size_t *size, address_t address),
	memory_range(base, size, address))
API(cuMemHostRegister_v2, 0, CONTEXT, (void *host, size_t size, unsigned flags),
	GIVEN(!(flags & ~(HOST_PORTABLE | HOST_DEVICE_MAP | HOST_READ_ONLY)),
		host_register(host, size, flags & HOST_PORTABLE, flags & HOST_DEVICE_MAP, flags & HOST_READ_ONLY)))
API(cuMemHostUnregister, 0, CONTEXT | WAITS_AFTER, (void *host), host_unregister(host))
API(cuMemHostGetDevicePointer_v2, 0, CONTEXT, (address_t *out, void *host, unsigned flags),
	GIVEN(flags == 0, host_device_pointer(out, host)))
API(cuMemGetHandleForAddressRange, 11070, CONTEXT, (void *fd, address_t address, size_t size, int type, flags_t flags),
	GIVEN(type == RANGE_DMABUF, export_range(fd, address, size, flags)))
API(cuIpcGetMemHandle, 0, CONTEXT, (struct ipc_token *token, address_t address), ipc_export(token, sizeof *token, address))
API(cuIpcOpenMemHandle_v2, 11010, CONTEXT, (address_t *out, struct ipc_token token, unsigned flags),
	GIVEN(flags == IPC_LAZY_PEER_ACCESS, ipc_open(out, &token, sizeof token)))
API(cuIpcCloseMemHandle, 0, CONTEXT | WAITS_AFTER, (address_t address), ipc_close(address))

API(cuStreamCreate, 0, CONTEXT, (void **out, unsigned flags), GIVEN(flags <= STREAM_NON_BLOCKING, stream_create(out, !flags)))
// Priorities change no order here. Only raised ones in range are simulated: the real driver takes any, which would hide a mistake.
enum { LEAST_PRIORITY = 0, GREATEST_PRIORITY = -5 };
API(cuCtxGetStreamPriorityRange, 0, CONTEXT, (int *least, int *greatest),
	GIVEN(least && greatest, (*least = LEAST_PRIORITY, *greatest = GREATEST_PRIORITY, OK)))
API(cuStreamCreateWithPriority, 0, CONTEXT, (void **out, unsigned flags, int priority),
	GIVEN(flags <= STREAM_NON_BLOCKING && priority >= GREATEST_PRIORITY && priority < LEAST_PRIORITY, stream_create(out, !flags)))
API(cuStreamDestroy_v2, 0, CONTEXT, (void *stream), stream_destroy(stream_of(stream)))
API(cuStreamSynchronize, 0, CONTEXT, (void *stream), stream_synchronize(stream_of(stream)))
API(cuStreamWaitEvent, 0, CONTEXT | SAFE, (void *stream, void *event, unsigned flags),
	GIVEN(flags == 0, event_await(stream_of(stream), event)))
API(cuStreamWriteValue64_v2, 11070, CONTEXT | SAFE, (void *stream, address_t address, uint64_t value, unsigned flags),
	GIVEN(flags <= WRITE_NO_BARRIER, enqueue_write_value(stream_of(stream), address, value)))
API(cuStreamWaitValue64_v2, 11070, CONTEXT | SAFE, (void *stream, address_t address, uint64_t value, unsigned flags),
	GIVEN((flags & ~WAIT_FLUSH) == WAIT_GEQ, enqueue_wait_value(stream_of(stream), address, value, flags & WAIT_FLUSH)))
API(cuLaunchHostFunc, 0, CONTEXT | SAFE, (void *stream, void (*function)(void *), void *argument),
	enqueue_host_function(stream_of(stream), function, argument))
API(cuMemcpyAsync, 0, CONTEXT | SAFE, (address_t to, address_t from, size_t size, void *stream),
	copy_check(to, from, size) ?: enqueue_plain_copy(stream_of(stream), to, from, size))
API(cuMemsetD8Async, 0, CONTEXT | SAFE, (address_t to, unsigned char value, size_t size, void *stream),
	enqueue_fill(stream_of(stream), to, value, size))
API(cuMemcpyBatchAsync, 12080, CONTEXT,
	(address_t *to, address_t *from, size_t *sizes, size_t count, struct copy_attributes *attributes, size_t *starts,
		size_t runs, size_t *failed, void *stream),
	copy_batch(to, from, sizes, count, attributes, starts, runs, failed, stream))
API(cuMemcpyBatchAsync_v2, 13000, CONTEXT,
	(address_t *to, address_t *from, size_t *sizes, size_t count, struct copy_attributes *attributes, size_t *starts,
		size_t runs, void *stream),
	copy_batch(to, from, sizes, count, attributes, starts, runs, NULL, stream))
API(cuEventCreate, 0, CONTEXT | SAFE, (void **out, unsigned flags),
	GIVEN(!(flags & ~(EVENT_BLOCKING_SYNC | EVENT_NO_TIMING)), event_create(out, !(flags & EVENT_NO_TIMING))))
API(cuEventDestroy_v2, 0, CONTEXT | SAFE, (void *event), event_destroy(event))
API(cuEventRecord, 0, CONTEXT | SAFE, (void *event, void *stream), event_record(event, stream_of(stream)))
API(cuEventQuery, 0, CONTEXT, (void *event), event_query(event))
API(cuEventElapsedTime, 0, CONTEXT, (float *milliseconds, void *start, void *end), event_elapsed(milliseconds, start, end))

API(cuMemGetAllocationGranularity, 10020, CONTEXT, (size_t *out, const struct allocation_properties *p, unsigned option),
	GIVEN(option <= RECOMMENDED, properties_check(p) ?: vmm_granularity(out, p->ordinal)))
API(cuMemCreate, 10020, CONTEXT, (handle_t *out, size_t size, const struct allocation_properties *p, flags_t flags),
	GIVEN(flags == 0, create(out, size, p)))
API(cuMemRelease, 10020, CONTEXT, (handle_t handle), vmm_release(handle))
API(cuMemRetainAllocationHandle, 11000, CONTEXT, (handle_t *out, void *address), vmm_retain(out, (address_t)address))
API(cuMemExportToShareableHandle, 10020, CONTEXT, (void *out, handle_t handle, int type, flags_t flags),
	GIVEN(out && flags == 0, type == HANDLE_FABRIC ? fabric_export(out, handle) : GIVEN(type == HANDLE_DESCRIPTOR, vmm_export(out, handle))))
API(cuMemImportFromShareableHandle, 10020, CONTEXT, (handle_t *out, void *from, int type),
	type == HANDLE_FABRIC ? fabric_check() ?: fabric_import(out, from) : GIVEN(type == HANDLE_DESCRIPTOR, vmm_import(out, (intptr_t)from)))
API(cuMemAddressReserve, 10020, CONTEXT, (address_t *out, size_t size, size_t alignment, address_t hint, flags_t flags),
	GIVEN(flags == 0, vmm_reserve(out, size, alignment, hint)))
API(cuMemAddressFree, 10020, CONTEXT, (address_t address, size_t size), vmm_free(address, size))
API(cuMemMap, 10020, CONTEXT, (address_t address, size_t size, size_t offset, handle_t handle, flags_t flags),
	GIVEN(offset == 0 && flags == 0, vmm_map(address, size, handle)))
API(cuMemUnmap, 10020, CONTEXT | WAITS_AFTER, (address_t address, size_t size), vmm_unmap(address, size))
API(cuMemSetAccess, 10020, CONTEXT | WAITS_BEFORE, (address_t address, size_t size, const struct access *access, size_t count),
	vmm_set_access(address, size, access, count))

API(cuMulticastGetGranularity, 12010, CONTEXT, (size_t *out, const struct multicast_properties *p, unsigned option),
	GIVEN(p && p->team_size && option <= RECOMMENDED, multicast_granularity(out, option == RECOMMENDED)))
API(cuMulticastCreate, 12010, CONTEXT, (handle_t *out, const struct multicast_properties *p),
	GIVEN(p && p->flags == 0,
		handle_types_check(p->handle_types) ?: multicast_create(out, p->team_size, p->size, p->handle_types)))
API(cuMulticastAddDevice, 12010, CONTEXT, (handle_t object, int device), multicast_add(object, device))
API(cuMulticastBindMem, 12010, CONTEXT,
	(handle_t object, size_t offset, handle_t memory, size_t memory_offset, size_t size, flags_t flags),
	GIVEN(flags == 0, multicast_bind(object, offset, memory, memory_offset, size)))
API(cuMulticastUnbind, 12010, CONTEXT, (handle_t object, int device, size_t offset, size_t size),
	multicast_unbind(object, device, offset, size))

API(cuModuleLoadData, 0, CONTEXT | WAITS_BEFORE, (void **out, const void *image), module_load(out, image))
API(cuModuleUnload, 0, CONTEXT, (void *module), module_unload(module))
API(cuModuleGetFunction, 0, CONTEXT, (void **out, void *module, const char *name), module_kernel(out, module, name))
API(cuFuncGetParamInfo, 12040, CONTEXT, (void *kernel, size_t index, size_t *offset, size_t *size),
	kernel_parameter(kernel, index, offset, size))
API(cuLaunchKernel, 0, CONTEXT | SAFE,
	(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z,
		unsigned shared_memory, void *stream, void **arguments, void **extra),
	GIVEN(shared_memory <= MAX_SHARED_MEMORY,
		launch(kernel, (struct shape){{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}}, stream, arguments, extra)))

enum { NO_DESTRUCTOR_SYNC = 1, MOVE_REFERENCES = 1 };
API(cuThreadExchangeStreamCaptureMode, 10010, CONTEXT | SAFE | UNCOUNTED, (int *mode), capture_mode_exchange(mode))
API(cuStreamBeginCapture_v2, 10010, CONTEXT | SAFE, (void *stream, int mode), capture_begin(stream_of(stream), mode))
API(cuStreamEndCapture, 10000, CONTEXT | SAFE, (void *stream, void **graph), capture_end(stream_of(stream), graph))
API(cuStreamGetCaptureInfo_v2, 11030, CONTEXT | SAFE, (void *stream, int *status, uint64_t *id, void **graph, void *nodes, size_t *count),
	GIVEN(!nodes && !count, capture_describe(stream_of(stream), status, id, graph)))
API(cuGraphInstantiateWithFlags, 11040, CONTEXT, (void **out, void *graph, flags_t flags), GIVEN(out && flags == 0, graph_instantiate(out, graph)))
API(cuGraphLaunch, 10000, CONTEXT | SAFE, (void *executable, void *stream), executable_launch(executable, stream_of(stream)))
API(cuGraphExecDestroy, 10000, CONTEXT, (void *executable), executable_destroy(executable))
API(cuGraphDestroy, 10000, CONTEXT, (void *graph), graph_destroy(graph))
API(cuUserObjectCreate, 11030, CONTEXT | SAFE, (void **out, void *argument, void (*destroy)(void *), unsigned references, unsigned flags),
	GIVEN(references == 1 && flags == NO_DESTRUCTOR_SYNC, user_object_create(out, argument, destroy)))
API(cuUserObjectRelease, 11030, CONTEXT | SAFE, (void *object, unsigned references), GIVEN(references == 1, user_object_release(object)))
API(cuGraphRetainUserObject, 11030, CONTEXT | SAFE, (void *graph, void *object, unsigned references, unsigned flags),
	GIVEN(references == 1 && flags == MOVE_REFERENCES, user_object_move(graph, object)))

// A driver exports these too, with another ABI than their namesakes above.
#define WRONG_ABI(name, since) \
	API(name, since, NOTHING, (void), violation(NOT_SUPPORTED, "this name has another ABI than the one simulated"))

WRONG_ABI(cuDeviceGetUuid, 0)
WRONG_ABI(cuDeviceTotalMem, 0)
WRONG_ABI(cuDevicePrimaryCtxRelease, 0)
WRONG_ABI(cuMemGetInfo, 0)
WRONG_ABI(cuMemAlloc, 0)
WRONG_ABI(cuMemFree, 0)
WRONG_ABI(cuMemGetAddressRange, 0)
WRONG_ABI(cuMemHostRegister, 0)
WRONG_ABI(cuMemHostGetDevicePointer, 0)
WRONG_ABI(cuIpcOpenMemHandle, 0)
WRONG_ABI(cuStreamDestroy, 0)
WRONG_ABI(cuStreamWriteValue64, 0)
WRONG_ABI(cuStreamWaitValue64, 0)
WRONG_ABI(cuEventDestroy, 0)
WRONG_ABI(cuStreamBeginCapture, 10000)
WRONG_ABI(cuStreamGetCaptureInfo, 10010)
WRONG_ABI(cuGraphInstantiate, 10000)
WRONG_ABI(cuMulticastBindMem_v2, 13010)
WRONG_ABI(cuLaunchHostFunc_v2, 13010)
