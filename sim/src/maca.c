// libmcruntime.so: MetaX's names, flags and layouts over the core.
#include <mcr/mc_runtime_api.h>

#include "export.h"

const struct vendor vendor = {
	.name = "maca",
	.device_name = "MetaX GPU (simulated)",
	.visible_variable = "MACA_VISIBLE_DEVICES",
	.pci_domain = 0x5C02,
	.driver_version = 3000,
	.granularity = 64 << 20,
	.recommended_granules = 1,
	.ignores_read_only = true,
	.vmm_dmabuf_refusal = mcErrorInvalidDevicePointer,
};

typedef mcError_t result_t;
typedef unsigned long long flags_t;

_Static_assert(sizeof(mcMemAccessDesc) == sizeof(struct access), "the core reads access descriptions as they are");

static int attribute(int *value, mcDeviceAttribute_t attribute, int ordinal) {
	TRY(device_check(ordinal));
	switch (attribute) {
	case mcDeviceAttributeManagedMemory: return ANSWER(value, offered("managed_memory"));
	case mcDeviceAttributeVirtualMemoryManagementSupported:
	case mcDeviceAttributeHandleTypePosixFileDescriptorSupported: return ANSWER(value, offered("vmm"));
	case mcDeviceAttributeCanUseStreamWaitValue: return ANSWER(value, offered("stream_values"));
	case mcDeviceAttributeMulticastSupported: return ANSWER(value, offered("multicast"));
	}
	return violation(INVALID_VALUE, "%d is not an attribute", attribute);
}

// Pinned and managed memory are at the same address on both sides, and so pass for either.
static bool is_on_side(address_t address, bool device) {
	return is_device_address(address) == device || region_at(address, PINNED | MANAGED);
}

static int copy(address_t to, address_t from, size_t size, mcMemcpyKind kind, mcStream_t stream) {
	bool to_device = kind == mcMemcpyHostToDevice || kind == mcMemcpyDeviceToDevice;
	bool from_device = kind == mcMemcpyDeviceToHost || kind == mcMemcpyDeviceToDevice;
	RULE(to_device || from_device || kind == mcMemcpyHostToHost || kind == mcMemcpyDefault, INVALID_DIRECTION,
		"%d is not a kind of copy", kind);
	RULE(!size || kind == mcMemcpyDefault || (is_on_side(to, to_device) && is_on_side(from, from_device)),
		INVALID_DIRECTION, "kind %d does not match the pointers", kind);
	TRY(copy_check(to, from, size));
	return enqueue_plain_copy(stream, to, from, size);
}

static int handle_types_check(flags_t types) {
	if (types & mcMemHandleTypeFabric) return NOT_PERMITTED;
	return GIVEN(types == 0 || types == mcMemHandleTypePosixFileDescriptor, OK);
}

static int properties_check(const mcMemAllocationProp *p) {
	static const unsigned char zeros[sizeof p->allocFlags];
	RULE(p && p->type == mcMemAllocationTypePinned && p->location.type == mcMemLocationTypeDevice, INVALID_VALUE,
		"the properties do not describe pinned device memory");
	RULE(!p->win32HandleMetaData && !memcmp(&p->allocFlags, zeros, sizeof zeros), INVALID_VALUE,
		"unused properties are not zero");
	return OK;
}

static int create(handle_t *out, size_t size, const mcMemAllocationProp *p) {
	TRY(properties_check(p));
	TRY(handle_types_check(p->requestedHandleTypes));
	return vmm_create(out, size, p->location.id, p->requestedHandleTypes ? BY_DESCRIPTOR : 0, true);
}

static int exchange_capture_mode(mcStreamCaptureMode *mode) {
	int own = mode ? (int)*mode - mcStreamCaptureModeGlobal : -1;
	TRY(capture_mode_exchange(&own));
	*mode = mcStreamCaptureModeGlobal + own;
	return OK;
}

static int describe_capture(mcStream_t stream, mcStreamCaptureStatus *status, flags_t *id, mcGraph_t *graph) {
	int own;
	TRY(capture_describe(stream, &own, (uint64_t *)id, (void **)graph));
	return ANSWER(status, mcStreamCaptureStatusNone + own);
}

// This reports an error without being one, so it stays outside the usual wrapping.
EXPORTED mcError_t mcGetLastError(void) { return take_last_error(); }

API(mcInit, 0, NOTHING, (unsigned flags), driver_init(flags))
API(mcDriverGetVersion, 0, NOTHING, (int *version), ANSWER(version, settings.driver_version))
API(mcGetDeviceCount, 0, DRIVER, (int *count), ANSWER(count, device_count))
API(mcDeviceGet, 0, DRIVER, (MCdevice *device, int ordinal), device_get(device, ordinal))
API(mcDeviceGetName, 0, DRIVER, (char *name, int length, MCdevice device), device_name(name, length, device))
API(mcDeviceGetUuid, 0, DRIVER, (mcUuid_t *uuid, MCdevice device), device_uuid(uuid, device))
API(mcDeviceGetPCIBusId, 0, DRIVER, (char *id, int length, int device), device_bus_id(id, length, device))
API(mcDeviceTotalMem, 0, DRIVER, (size_t *size, MCdevice device), device_total_memory(size, device))
API(mcDeviceGetAttribute, 0, DRIVER, (int *value, mcDeviceAttribute_t which, int device), attribute(value, which, device))
API(mcDeviceCanAccessPeer, 0, DRIVER, (int *can, int device, int peer), device_can_access_peer(can, device, peer))
API(mcDeviceEnablePeerAccess, 0, CONTEXT, (int peer, unsigned flags),
	GIVEN(flags == 0, device_check(peer) ?: context_enable_peer(&devices[peer])))
API(mcSetDevice, 0, DRIVER | UNCOUNTED, (int device), device_check(device) ?: context_set(&devices[device]))
API(mcGetDevice, 0, DRIVER | UNCOUNTED, (int *device), ANSWER(device, current ? current->ordinal : 0))
API(mcCtxGetCurrent, 0, DRIVER | UNCOUNTED, (MCcontext *context), ANSWER(context, (MCcontext)current))
// Nothing public says that this undoes mcSetDevice.
API(mcCtxSetCurrent, 0, DRIVER | UNCOUNTED, (MCcontext context), GIVEN(context, OK))

API(mcMemGetInfo, 0, CONTEXT, (size_t *available, size_t *total), memory_info(available, total))
API(mcMalloc, 0, CONTEXT, (void **out, size_t size), memory_allocate(out, size, DEVICE))
API(mcMallocManaged, 0, CONTEXT, (void **out, size_t size, unsigned flags),
	GIVEN(flags == mcMemAttachGlobal, memory_allocate(out, size, MANAGED)))
API(mcFree, 0, CONTEXT | WAITS_AFTER, (void *address), memory_free((address_t)address, DEVICE | MANAGED))
API(mcMallocHost, 0, CONTEXT | WAITS_BEFORE, (void **out, size_t size, unsigned flags),
	GIVEN(flags == mcMallocHostDefault, memory_allocate(out, size, PINNED)))
API(mcFreeHost, 0, CONTEXT | WAITS_AFTER, (void *host), memory_free((address_t)host, PINNED))
API(mcMemGetAddressRange, 0, CONTEXT, (mcDeviceptr_t *base, size_t *size, mcDeviceptr_t address),
	GIVEN(base && size, memory_range(base, size, (address_t)address)))
API(mcHostRegister, 0, CONTEXT, (void *host, size_t size, unsigned flags),
	GIVEN(!(flags & ~(mcHostRegisterPortable | mcHostRegisterMapped)),
		host_register(host, size, flags & mcHostRegisterPortable, flags & mcHostRegisterMapped, false)))
API(mcHostUnregister, 0, CONTEXT | WAITS_AFTER, (void *host), host_unregister(host))
API(mcHostGetDevicePointer, 0, CONTEXT, (void **out, void *host, unsigned flags),
	GIVEN(flags == 0, host_device_pointer(out, host)))
API(mcMemGetHandleForAddressRangeExt, 0, CONTEXT,
	(void *fd, void *address, size_t size, mcMemAllocationHandleType type, flags_t flags, uint64_t *offset),
	GIVEN(type == mcMemHandleTypePosixFileDescriptor && flags == 0 && offset,
		dmabuf_export(fd, offset, (address_t)address, size, false)))
API(mcIpcGetMemHandle, 0, CONTEXT, (mcIpcMemHandle_t *token, void *address),
	ipc_export(token, sizeof *token, (address_t)address))
API(mcIpcOpenMemHandle, 0, CONTEXT, (void **out, mcIpcMemHandle_t token, unsigned flags),
	GIVEN(flags == mcIpcMemLazyEnablePeerAccess, ipc_open(out, &token, sizeof token)))
API(mcIpcCloseMemHandle, 0, CONTEXT | WAITS_AFTER, (void *address), ipc_close((address_t)address))

API(mcStreamCreateWithFlags, 0, CONTEXT, (mcStream_t *out, unsigned flags),
	GIVEN(flags <= mcStreamNonBlocking, stream_create(out, !flags)))
API(mcStreamDestroy, 0, CONTEXT, (mcStream_t stream), stream_destroy(stream))
API(mcStreamSynchronize, 0, CONTEXT, (mcStream_t stream), stream_synchronize(stream))
API(mcStreamWaitEvent, 0, CONTEXT | SAFE, (mcStream_t stream, mcEvent_t event, unsigned flags),
	GIVEN(flags == 0, event_await(stream, event)))
API(mcStreamWriteValue64, 0, CONTEXT | SAFE, (mcStream_t stream, void *address, uint64_t value, mcStreamWriteValue_flags flags),
	GIVEN(flags == MC_STREAM_WRITE_VALUE_DEFAULT, enqueue_write_value(stream, (address_t)address, value)))
API(mcStreamWaitValue64, 0, CONTEXT | SAFE, (mcStream_t stream, void *address, uint64_t value, mcStreamWaitValue_flags flags),
	GIVEN(flags == MC_STREAM_WAIT_VALUE_GEQ, enqueue_wait_value(stream, (address_t)address, value, false)))
API(mcLaunchHostFunc, 0, CONTEXT | SAFE, (mcStream_t stream, mcHostFn_t function, void *argument),
	enqueue_host_function(stream, function, argument))
API(mcMemcpyAsync, 0, CONTEXT | SAFE, (void *to, const void *from, size_t size, mcMemcpyKind kind, mcStream_t stream),
	copy((address_t)to, (address_t)from, size, kind, stream))
API(mcMemsetAsync, 0, CONTEXT | SAFE, (void *to, int value, size_t size, mcStream_t stream),
	enqueue_fill(stream, (address_t)to, value, size))
API(mcEventCreate, 0, CONTEXT | SAFE, (mcEvent_t *out), event_create(out, true))
API(mcEventCreateWithFlags, 0, CONTEXT | SAFE, (mcEvent_t *out, unsigned flags),
	GIVEN(flags == mcEventDisableTiming, event_create(out, false)))
API(mcEventDestroy, 0, CONTEXT | SAFE, (mcEvent_t event), event_destroy(event))
API(mcEventRecord, 0, CONTEXT | SAFE, (mcEvent_t event, mcStream_t stream), event_record(event, stream))
API(mcEventQuery, 0, CONTEXT, (mcEvent_t event), event_query(event))
API(mcEventElapsedTime, 0, CONTEXT, (float *milliseconds, mcEvent_t start, mcEvent_t end),
	event_elapsed(milliseconds, start, end))

API(mcMemGetAllocationGranularity, 0, CONTEXT,
	(size_t *out, const mcMemAllocationProp *p, mcMemAllocationGranularity_flags option),
	GIVEN(option == MC_MEM_ALLOC_GRANULARITY_MINIMUM, properties_check(p) ?: vmm_granularity(out, p->location.id)))
API(mcMemCreate, 0, CONTEXT, (handle_t *out, size_t size, const mcMemAllocationProp *p, flags_t flags),
	GIVEN(flags == 0, create(out, size, p)))
API(mcMemRelease, 0, CONTEXT, (handle_t handle), vmm_release(handle))
API(mcMemRetainAllocationHandle, 0, CONTEXT, (handle_t *out, void *address), vmm_retain(out, (address_t)address))
API(mcMemExportToShareableHandle, 0, CONTEXT, (void *fd, handle_t handle, mcMemAllocationHandleType type, flags_t flags),
	GIVEN(type == mcMemHandleTypePosixFileDescriptor && flags == 0, vmm_export(fd, handle)))
API(mcMemImportFromShareableHandle, 0, CONTEXT, (handle_t *out, void *fd, mcMemAllocationHandleType type),
	handle_types_check(type) ?: GIVEN(type == mcMemHandleTypePosixFileDescriptor, vmm_import(out, (intptr_t)fd)))
API(mcMemAddressReserve, 0, CONTEXT, (mcDeviceptr_t *out, size_t size, size_t alignment, mcDeviceptr_t hint, flags_t flags),
	GIVEN(flags == 0, vmm_reserve(out, size, alignment, (address_t)hint)))
API(mcMemAddressFree, 0, CONTEXT, (mcDeviceptr_t address, size_t size), vmm_free((address_t)address, size))
API(mcMemMap, 0, CONTEXT, (mcDeviceptr_t address, size_t size, size_t offset, handle_t handle, flags_t flags),
	GIVEN(offset == 0 && flags == 0, vmm_map((address_t)address, size, handle)))
API(mcMemUnmap, 0, CONTEXT | WAITS_AFTER, (mcDeviceptr_t address, size_t size), vmm_unmap((address_t)address, size))
API(mcMemSetAccess, 0, CONTEXT | WAITS_BEFORE, (mcDeviceptr_t address, size_t size, const mcMemAccessDesc *access, size_t count),
	vmm_set_access((address_t)address, size, access, count))

API(mcMulticastGetGranularity, 0, CONTEXT, (size_t *out, const mcMulticastObjectProp *p, mcMulticastGranularity_flags option),
	GIVEN(p && p->numDevices && option == MC_MULTICAST_GRANULARITY_RECOMMENDED, multicast_granularity(out, true)))
API(mcMulticastCreate, 0, CONTEXT, (handle_t *out, const mcMulticastObjectProp *p),
	GIVEN(p && p->flags == 0,
		handle_types_check(p->handleTypes) ?: multicast_create(out, p->numDevices, p->size, p->handleTypes ? BY_DESCRIPTOR : 0)))
API(mcMulticastAddDevice, 0, CONTEXT, (handle_t object, MCdevice device), multicast_add(object, device))
API(mcMulticastBindMem, 0, CONTEXT,
	(handle_t object, size_t offset, handle_t memory, size_t memory_offset, size_t size, flags_t flags),
	GIVEN(flags == 0, multicast_bind(object, offset, memory, memory_offset, size)))
API(mcMulticastUnbind, 0, CONTEXT, (handle_t object, MCdevice device, size_t offset, size_t size),
	multicast_unbind(object, device, offset, size))

API(mcThreadExchangeStreamCaptureMode, 0, CONTEXT | SAFE | UNCOUNTED, (mcStreamCaptureMode *mode), exchange_capture_mode(mode))
API(mcStreamBeginCapture, 0, CONTEXT | SAFE, (mcStream_t stream, mcStreamCaptureMode mode), capture_begin(stream, mode - mcStreamCaptureModeGlobal))
API(mcStreamEndCapture, 0, CONTEXT | SAFE, (mcStream_t stream, mcGraph_t *graph), capture_end(stream, (void **)graph))
API(mcStreamGetCaptureInfo_v2, 0, CONTEXT | SAFE,
	(mcStream_t stream, mcStreamCaptureStatus *status, flags_t *id, mcGraph_t *graph, const mcGraphNode_t **nodes, size_t *count),
	GIVEN(!nodes && !count, describe_capture(stream, status, id, graph)))
API(mcGraphInstantiate, 0, CONTEXT, (mcGraphExec_t *out, mcGraph_t graph, mcGraphNode_t *failed, char *log, size_t size),
	GIVEN(out && !failed && !log && !size, graph_instantiate((void **)out, graph)))
API(mcGraphLaunch, 0, CONTEXT | SAFE, (mcGraphExec_t executable, mcStream_t stream), executable_launch(executable, stream))
API(mcGraphExecDestroy, 0, CONTEXT, (mcGraphExec_t executable), executable_destroy(executable))
API(mcGraphDestroy, 0, CONTEXT, (mcGraph_t graph), graph_destroy(graph))
API(mcUserObjectCreate, 0, CONTEXT | SAFE, (mcUserObject_t *out, void *argument, mcHostFn_t destroy, unsigned references, unsigned flags),
	GIVEN(references == 1 && flags == mcUserObjectNoDestructorSync, user_object_create((void **)out, argument, destroy)))
API(mcUserObjectRelease, 0, CONTEXT | SAFE, (mcUserObject_t object, unsigned references), GIVEN(references == 1, user_object_release(object)))
API(mcGraphRetainUserObject, 0, CONTEXT | SAFE, (mcGraph_t graph, mcUserObject_t object, unsigned references, unsigned flags),
	GIVEN(references == 1 && flags == mcGraphUserObjectMove, user_object_move(graph, object)))
