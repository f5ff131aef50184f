// The calls that have one name and signature in both dialects.

#define PART "base"
API(Init, 0, NOTHING, (unsigned flags), driver_init(flags))
API(DriverGetVersion, 0, NOTHING, (int *version), ANSWER(version, settings.driver_version))
API(DeviceGet, 0, DRIVER, (int *device, int ordinal), device_get(device, ordinal))
API(DeviceGetName, 0, DRIVER, (char *name, int length, int device), device_name(name, length, device))
API(DeviceGetPCIBusId, 0, DRIVER, (char *id, int length, int device), device_bus_id(id, length, device))
API(DeviceGetAttribute, 0, DRIVER, (int *value, int number, int device), attribute(value, number, device))
API(DeviceCanAccessPeer, 0, DRIVER, (int *can, int device, int peer), device_can_access_peer(can, device, peer))
API(CtxGetCurrent, 0, DRIVER | UNCOUNTED, (void **context), ANSWER(context, thread_device()))
API(StreamSynchronize, 0, CONTEXT, (void *stream), stream_synchronize(entered(stream)))
API(StreamWaitEvent, 0, CONTEXT | SAFE, (void *stream, void *event, unsigned flags), GIVEN(flags == 0, event_await(entered(stream), event)))
API(LaunchHostFunc, 0, CONTEXT | SAFE, (void *stream, void (*function)(void *), void *argument),
	enqueue_host_function(entered(stream), function, argument))
API(MemsetD8Async, 0, CONTEXT | SAFE, (address_t to, unsigned char value, size_t size, void *stream),
	enqueue_fill(entered(stream), to, value, size))
API(EventRecord, 0, CONTEXT | SAFE, (void *event, void *stream), event_record(event, entered(stream)))
API(EventQuery, 0, CONTEXT, (void *event), event_query(event))
API(EventElapsedTime, 0, CONTEXT, (float *milliseconds, void *start, void *end), event_elapsed(milliseconds, start, end))

#undef PART
#define PART "priorities"
// Priorities change no order here. Only raised ones in range are simulated: a real driver takes any, which would hide a mistake.
API(StreamCreateWithPriority, 0, CONTEXT, (void **out, unsigned flags, int priority),
	GIVEN(priority >= numbers.greatest_priority && priority < 0, create_stream(out, flags)))

#undef PART
#define PART "batches"
API(MemcpyBatchAsync, 12080, CONTEXT,
	(address_t *to, address_t *from, size_t *sizes, size_t count, struct copy_attributes *attributes, size_t *starts,
		size_t runs, size_t *failed, void *stream),
	copy_batch(to, from, sizes, count, attributes, starts, runs, failed, entered(stream)))

#undef PART
#define PART "dmabuf"
API(MemGetHandleForAddressRange, 11070, CONTEXT, (void *fd, address_t address, size_t size, int type, flags_t flags),
	GIVEN(is(type, numbers.range_dmabuf), export_range(fd, address, size, flags)))

#undef PART
#define PART "ipc"
API(IpcGetMemHandle, 0, CONTEXT, (struct ipc_token *token, address_t address), ipc_export(token, sizeof *token, address))
API(IpcCloseMemHandle, 0, CONTEXT | WAITS_AFTER, (address_t address), ipc_close(address))

#undef PART
#define PART "vmm"
API(MemGetAllocationGranularity, 10020, CONTEXT, (size_t *out, const struct allocation_properties *p, int option),
	GIVEN(is(option, numbers.granularity_minimum) || is(option, numbers.granularity_recommended),
		properties_check(p) ?: vmm_granularity(out, p->ordinal)))
API(MemCreate, 10020, CONTEXT, (handle_t *out, size_t size, const struct allocation_properties *p, flags_t flags),
	GIVEN(flags == 0, create_physical(out, size, p)))
API(MemRelease, 10020, CONTEXT, (handle_t handle), vmm_release(handle))
API(MemRetainAllocationHandle, 11000, CONTEXT, (handle_t *out, address_t address), retain_physical(out, address))
API(MemExportToShareableHandle, 10020, CONTEXT, (void *out, handle_t handle, unsigned type, flags_t flags),
	GIVEN(out && flags == 0, export_physical(out, handle, type)))
API(MemImportFromShareableHandle, 10020, CONTEXT, (handle_t *out, void *from, unsigned type), import_physical(out, from, type))
API(MemAddressReserve, 10020, CONTEXT, (address_t *out, size_t size, size_t alignment, address_t hint, flags_t flags),
	GIVEN(flags == 0, vmm_reserve(out, size, alignment, hint)))
API(MemAddressFree, 10020, CONTEXT, (address_t address, size_t size), vmm_free(address, size))
API(MemMap, 10020, CONTEXT, (address_t address, size_t size, size_t offset, handle_t handle, flags_t flags),
	GIVEN(offset == 0 && flags == 0, map(address, size, handle)))
API(MemUnmap, 10020, CONTEXT | WAITS_AFTER, (address_t address, size_t size), vmm_unmap(address, size))
API(MemSetAccess, 10020, CONTEXT | WAITS_BEFORE, (address_t address, size_t size, const struct access *access, size_t count),
	set_access(address, size, access, count))

#undef PART
#define PART "multicast"
API(MulticastGetGranularity, 12010, CONTEXT, (size_t *out, const struct multicast_properties *p, int option),
	GIVEN(p && p->team_size && (is(option, numbers.multicast_minimum) || is(option, numbers.multicast_recommended)),
		multicast_granularity(out, is(option, numbers.multicast_recommended))))
API(MulticastCreate, 12010, CONTEXT, (handle_t *out, const struct multicast_properties *p), create_multicast(out, p))
API(MulticastAddDevice, 12010, CONTEXT, (handle_t object, int device), multicast_add(object, device))
API(MulticastBindMem, 12010, CONTEXT,
	(handle_t object, size_t offset, handle_t memory, size_t memory_offset, size_t size, flags_t flags),
	GIVEN(flags == 0, multicast_bind(object, offset, memory, memory_offset, size)))
API(MulticastUnbind, 12010, CONTEXT, (handle_t object, int device, size_t offset, size_t size),
	multicast_unbind(object, device, offset, size))

#undef PART
#define PART "kernels"
API(ModuleLoadData, 0, CONTEXT | WAITS_BEFORE, (void **out, const void *image), module_load(out, image))
API(ModuleUnload, 0, CONTEXT, (void *module), module_unload(module))
API(ModuleGetFunction, 0, CONTEXT, (void **out, void *module, const char *name), module_kernel(out, module, name))

#undef PART
#define PART "graphs"
API(ThreadExchangeStreamCaptureMode, 10010, CONTEXT | SAFE | UNCOUNTED, (int *mode), exchange_capture_mode(mode))
API(StreamEndCapture, 10000, CONTEXT | SAFE, (void *stream, void **graph), capture_end(stream_id(stream), graph))
API(StreamGetCaptureInfo_v2, 11030, CONTEXT | SAFE, (void *stream, int *status, uint64_t *id, void **graph, void *nodes, size_t *count),
	GIVEN(!nodes && !count, describe_capture(stream_id(stream), status, id, graph)))
API(GraphInstantiateWithFlags, 11040, CONTEXT, (void **out, void *graph, flags_t flags), GIVEN(out && flags == 0, graph_instantiate(out, graph)))
API(GraphLaunch, 10000, CONTEXT | SAFE, (void *executable, void *stream), executable_launch(executable, entered(stream)))
API(GraphExecDestroy, 10000, CONTEXT, (void *executable), executable_destroy(executable))
API(GraphDestroy, 10000, CONTEXT, (void *graph), graph_destroy(graph))
API(UserObjectCreate, 11030, CONTEXT | SAFE, (void **out, void *argument, void (*destroy)(void *), unsigned references, unsigned flags),
	GIVEN(references == 1 && is(flags, numbers.no_destructor_sync), user_object_create(out, argument, destroy)))
API(UserObjectRelease, 11030, CONTEXT | SAFE, (void *object, unsigned references), GIVEN(references == 1, user_object_release(object)))
API(GraphRetainUserObject, 11030, CONTEXT | SAFE, (void *graph, void *object, unsigned references, unsigned flags),
	GIVEN(references == 1 && is(flags, numbers.move_references), user_object_move(graph, object)))
