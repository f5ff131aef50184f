// The calls of the driver API, in which a thread has a context that it must retain.

// RENAMED exports a call that became STEM_v2 after CUDA 10.2, under both names.
#define RENAMED(stem, cuda_since, needs, parameters, body) \
	API(stem##_v2, cuda_since, needs, parameters, body) \
	API(stem, 0, needs, parameters, traits.older_names ? (body) : wrong_abi())

// VERSIONED exports STEM_v2, whose bare name has another ABI.
#define VERSIONED(stem, needs, parameters, body) \
	API(stem##_v2, 0, needs, parameters, body) \
	WRONG_ABI(stem, 0)

static int copy(address_t to, address_t from, size_t size, void *stream) {
	return copy_check(to, from, size) ?: enqueue_plain_copy(stream, to, from, size);
}

#undef PART
#define PART "base"
API(DeviceGetCount, 0, DRIVER, (int *count), ANSWER(count, device_count))
RENAMED(DeviceGetUuid, 11040, DRIVER, (void *uuid, int device), device_uuid(uuid, device))
VERSIONED(DeviceTotalMem, DRIVER, (size_t *size, int device), device_total_memory(size, device))
API(DevicePrimaryCtxRetain, 0, DRIVER, (void **context, int device), context_retain(context, device))
RENAMED(DevicePrimaryCtxRelease, 11000, DRIVER, (int device), context_release(device))
API(CtxSetCurrent, 0, DRIVER | UNCOUNTED, (void *context), context_set(context))
API(CtxEnablePeerAccess, 0, CONTEXT, (void *peer, unsigned flags), GIVEN(flags == 0, context_enable_peer(peer)))

VERSIONED(MemGetInfo, CONTEXT, (size_t *available, size_t *total), memory_info(available, total))
VERSIONED(MemAlloc, CONTEXT, (address_t *out, size_t size), memory_allocate(out, size, DEVICE))
API(MemAllocManaged, 0, CONTEXT, (address_t *out, size_t size, unsigned flags), allocate_managed(out, size, flags))
VERSIONED(MemFree, CONTEXT | WAITS_AFTER, (address_t address), memory_free(address, DEVICE | MANAGED))
API(MemHostAlloc, 0, CONTEXT | WAITS_BEFORE, (void **out, size_t size, unsigned flags), allocate_pinned(out, size, flags))
API(MemFreeHost, 0, CONTEXT | WAITS_AFTER, (address_t host), memory_free(host, PINNED))
VERSIONED(MemGetAddressRange, CONTEXT, (address_t *base, size_t *size, address_t address), address_range(base, size, address))
VERSIONED(MemHostRegister, CONTEXT, (void *host, size_t size, unsigned flags), register_host(host, size, flags))
API(MemHostUnregister, 0, CONTEXT | WAITS_AFTER, (void *host), host_unregister(host))
VERSIONED(MemHostGetDevicePointer, CONTEXT, (address_t *out, void *host, unsigned flags), GIVEN(flags == 0, host_device_pointer(out, host)))

API(StreamCreate, 0, CONTEXT, (void **out, unsigned flags), create_stream(out, flags))
VERSIONED(StreamDestroy, CONTEXT, (void *stream), stream_destroy(entered(stream)))
API(MemcpyAsync, 0, CONTEXT | SAFE, (address_t to, address_t from, size_t size, void *stream), copy(to, from, size, entered(stream)))
API(EventCreate, 0, CONTEXT | SAFE, (void **out, unsigned flags), create_event(out, flags))
VERSIONED(EventDestroy, CONTEXT | SAFE, (void *event), event_destroy(event))
WRONG_ABI(LaunchHostFunc_v2, 13010)

#undef PART
#define PART "stream_values"
RENAMED(StreamWriteValue64, 11070, CONTEXT | SAFE, (void *stream, address_t address, uint64_t value, unsigned flags),
	write_value(entered(stream), address, value, flags))
RENAMED(StreamWaitValue64, 11070, CONTEXT | SAFE, (void *stream, address_t address, uint64_t value, unsigned flags),
	wait_value(entered(stream), address, value, flags))

#undef PART
#define PART "priorities"
API(CtxGetStreamPriorityRange, 0, CONTEXT, (int *least, int *greatest), priority_range(least, greatest))

#undef PART
#define PART "batches"
API(MemcpyBatchAsync_v2, 13000, CONTEXT,
	(address_t *to, address_t *from, size_t *sizes, size_t count, struct copy_attributes *attributes, size_t *starts,
		size_t runs, void *stream),
	copy_batch(to, from, sizes, count, attributes, starts, runs, NULL, entered(stream)))

#undef PART
#define PART "ipc"
RENAMED(IpcOpenMemHandle, 11010, CONTEXT, (address_t *out, struct ipc_token token, unsigned flags), open_ipc(out, &token, flags))

#undef PART
#define PART "multicast"
WRONG_ABI(MulticastBindMem_v2, 13010)

#undef PART
#define PART "kernels"
LAUNCH(LaunchKernel)
API(FuncGetParamInfo, 12040, CONTEXT, (void *kernel, size_t index, size_t *offset, size_t *size),
	kernel_parameter(kernel, index, offset, size))

#undef PART
#define PART "graphs"
API(StreamBeginCapture_v2, 10010, CONTEXT | SAFE, (void *stream, int mode), capture_begin(stream_id(stream), mode - numbers.capture_global))
WRONG_ABI(StreamBeginCapture, 10000)
WRONG_ABI(StreamGetCaptureInfo, 10010)
WRONG_ABI(GraphInstantiate, 10000)
