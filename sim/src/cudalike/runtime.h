// The calls of the runtime API, in which a thread has a device. Where vendors differ in a name, all are here.

// Pinned and managed memory are at the same address on both sides, and so pass for either.
static bool is_on_side(address_t address, bool device) {
	return is_device_address(address) == device || region_at(address, PINNED | MANAGED);
}

static int copy(address_t to, address_t from, size_t size, int kind, void *stream) {
	bool to_device = is(kind, numbers.host_to_device) || is(kind, numbers.device_to_device);
	bool from_device = is(kind, numbers.device_to_host) || is(kind, numbers.device_to_device);
	RULE(to_device || from_device || is(kind, numbers.host_to_host) || is(kind, numbers.any_direction), INVALID_DIRECTION,
		"%d is not a kind of copy", kind);
	RULE(!size || is(kind, numbers.any_direction) || (is_on_side(to, to_device) && is_on_side(from, from_device)),
		INVALID_DIRECTION, "kind %d does not match the pointers", kind);
	TRY(copy_check(to, from, size));
	return enqueue_plain_copy(stream, to, from, size);
}

// No context takes a thread's device away.
static int set_context(void *context) { return traits.fixed_context ? GIVEN(context, OK) : context ? context_set(context) : OK; }

// This reports an error without being one, so it stays outside the usual wrapping.
static int GetLastError_call(void) { return code_for(take_last_error()); }
EXPORT(PREFIX, GetLastError, !list_code(vendor.lacks, "GetLastError", 1))

#undef PART
#define PART "base"
API(GetDeviceCount, 0, DRIVER, (int *count), ANSWER(count, device_count))
API(DeviceGetUuid, 0, DRIVER, (void *uuid, int device), device_uuid(uuid, device))
API(DeviceTotalMem, 0, DRIVER, (size_t *size, int device), device_total_memory(size, device))
API(DeviceEnablePeerAccess, 0, CONTEXT, (int peer, unsigned flags),
	GIVEN(flags == 0, device_check(peer) ?: context_enable_peer(&devices[peer])))
API(SetDevice, 0, DRIVER | UNCOUNTED, (int device), device_check(device) ?: context_set(&devices[device]))
API(GetDevice, 0, DRIVER | UNCOUNTED, (int *device), ANSWER(device, thread_device() ? current->ordinal : 0))
API(CtxSetCurrent, 0, DRIVER | UNCOUNTED, (void *context), set_context(context))

API(MemGetInfo, 0, CONTEXT, (size_t *available, size_t *total), memory_info(available, total))
API(Malloc, 0, CONTEXT, (void **out, size_t size), memory_allocate(out, size, DEVICE))
API(MallocManaged, 0, CONTEXT, (void **out, size_t size, unsigned flags), allocate_managed(out, size, flags))
API(Free, 0, CONTEXT | WAITS_AFTER, (address_t address), memory_free(address, DEVICE | MANAGED))
API(HostAlloc, 0, CONTEXT | WAITS_BEFORE, (void **out, size_t size, unsigned flags), allocate_pinned(out, size, flags))
API(HostMalloc, 0, CONTEXT | WAITS_BEFORE, (void **out, size_t size, unsigned flags), allocate_pinned(out, size, flags))
API(MallocHost, 0, CONTEXT | WAITS_BEFORE, (void **out, size_t size, unsigned flags), allocate_pinned(out, size, flags))
API(FreeHost, 0, CONTEXT | WAITS_AFTER, (address_t host), memory_free(host, PINNED))
API(HostFree, 0, CONTEXT | WAITS_AFTER, (address_t host), memory_free(host, PINNED))
API(MemGetAddressRange, 0, CONTEXT, (address_t *base, size_t *size, address_t address), address_range(base, size, address))
API(HostRegister, 0, CONTEXT, (void *host, size_t size, unsigned flags), register_host(host, size, flags))
API(HostUnregister, 0, CONTEXT | WAITS_AFTER, (void *host), host_unregister(host))
API(HostGetDevicePointer, 0, CONTEXT, (void **out, void *host, unsigned flags), GIVEN(flags == 0, host_device_pointer(out, host)))

API(StreamCreateWithFlags, 0, CONTEXT, (void **out, unsigned flags), create_stream(out, flags))
API(StreamDestroy, 0, CONTEXT, (void *stream), stream_destroy(entered(stream)))
API(MemcpyAsync, 0, CONTEXT | SAFE, (address_t to, address_t from, size_t size, int kind, void *stream),
	copy(to, from, size, kind, entered(stream)))
API(MemsetAsync, 0, CONTEXT | SAFE, (address_t to, int value, size_t size, void *stream),
	leaves_mapping(to, size) && !version_from(traits.long_fills_since) ? INVALID_VALUE : enqueue_fill(entered(stream), to, value, size))
API(EventCreate, 0, CONTEXT | SAFE, (void **out), event_create(out, true))
API(EventCreateWithFlags, 0, CONTEXT | SAFE, (void **out, unsigned flags), create_event(out, flags))
API(EventDestroy, 0, CONTEXT | SAFE, (void *event), event_destroy(event))

#undef PART
#define PART "stream_values"
API(StreamWriteValue64, 0, CONTEXT | SAFE, (void *stream, address_t address, uint64_t value, unsigned flags),
	write_value(entered(stream), address, value, flags))
#ifdef WAIT_HAS_MASK
API(StreamWaitValue64, 0, CONTEXT | SAFE, (void *stream, address_t address, uint64_t value, unsigned flags, uint64_t mask),
	GIVEN(mask == UINT64_MAX, wait_value(entered(stream), address, value, flags)))
#else
API(StreamWaitValue64, 0, CONTEXT | SAFE, (void *stream, address_t address, uint64_t value, unsigned flags),
	wait_value(entered(stream), address, value, flags))
#endif

#undef PART
#define PART "priorities"
API(DeviceGetStreamPriorityRange, 0, CONTEXT, (int *least, int *greatest), priority_range(least, greatest))

#undef PART
#define PART "ipc"
API(IpcOpenMemHandle, 0, CONTEXT, (void **out, struct ipc_token token, unsigned flags), open_ipc(out, &token, flags))

#undef PART
#define PART "kernels"
LAUNCH(ModuleLaunchKernel)

#undef PART
#define PART "graphs"
API(StreamBeginCapture, 0, CONTEXT | SAFE, (void *stream, int mode), capture_begin(stream_id(stream), mode - numbers.capture_global))
API(GraphInstantiate, 0, CONTEXT, (void **out, void *graph, void **failed, char *log, size_t size),
	GIVEN(out && !failed && !log && !size, graph_instantiate(out, graph)))
