// Streams, events, and the work that is queued.

enum { WITHIN_HOST, TO_DEVICE, FROM_DEVICE, WITHIN_DEVICES };
enum { EVENT_SYNC = 1, EVENT_PROGRESS = 2, EVENT_TIME_LINE = 8 };

// An event's flags ride in the low bits of its handle, which the core leaves clear.
enum { EVENT_FLAGS = 15 };

static bool stops_on_failure[MAX_DEVICES];

static bool is_remote_ipc(address_t address) {
	struct region *region = region_at(address, IMPORTED);
	return region && region->backing->shared->physical != current->physical;
}

static int check_copy(address_t to, size_t room, address_t from, size_t size, int kind) {
	RULE(size <= room, INVALID_VALUE, "%zu bytes are over the destination's limit of %zu", size, room);
	RULE(kind != WITHIN_HOST, NOT_SUPPORTED, "a copy within the host cannot be queued");
	RULE(kind == (is_device_address(to) ? TO_DEVICE : 0) + (is_device_address(from) ? FROM_DEVICE : 0), INVALID_DIRECTION,
		"kind %d does not match the pointers", kind);
	RULE(!region_at(to, REGISTERED) && !region_at(from, REGISTERED), INVALID_VALUE, "a copy takes no device address of host memory");
	RULE(kind == WITHIN_DEVICES || !(is_remote_ipc(to) || is_remote_ipc(from)), NOT_SUPPORTED,
		"another device's IPC memory cannot be copied to or from the host");
	return copy_check(to, from, size);
}

// With pageable memory, a copy returns only when it is done.
static int queue_copy(address_t to, address_t from, size_t size, void *stream) {
	TRY(enqueue_copy(stream, to, from, size));
	return is_pageable(to) || is_pageable(from) ? stream_synchronize(stream) : OK;
}

struct batch_sides {
	struct location to, from;
	uint8_t reserved[16];
};

static int copy_batch(address_t *to, size_t *room, address_t *from, size_t *sizes, size_t count, struct batch_sides *sides, void *stream) {
	if (!offered("batches")) return NOT_SUPPORTED;
	RULE((is_here(sides->to) && sides->from.type == ON_HOST) || (is_here(sides->from) && sides->to.type == ON_HOST), INVALID_VALUE,
		"a batch goes from the host to this device, or back");
	for (size_t i = 0; i < count; i++) TRY(check_copy(to[i], room[i], from[i], sizes[i], is_here(sides->to) ? TO_DEVICE : FROM_DEVICE));
	for (size_t i = count; i--;) {
		struct region *region = region_at(is_here(sides->to) ? to[i] : from[i], DEVICE | IMPORTED | MAPPING);
		if (region && region->backing->shared->physical != current->physical) return INVALID_VALUE; // a caller cannot always tell
		TRY(queue_copy(to[i], from[i], sizes[i], stream));
	}
	return OK;
}

static int check_word(address_t address) {
	RULE(is_device_address(address), INVALID_VALUE, "%#llx is not a device address", address);
	return OK;
}

static int set_failure_mode(void *id, uint64_t mode) {
	struct stream *stream;
	TRY(stream_lookup(&stream, id));
	stops_on_failure[current->ordinal] |= mode;
	return OK;
}

static int create_event(uintptr_t *out, uint32_t flags) {
	RULE(flags && !(flags & ~(EVENT_SYNC | EVENT_PROGRESS | EVENT_TIME_LINE)), INVALID_VALUE, "%#x are not an event's flags", flags);
	TRY(event_create(out, flags & EVENT_TIME_LINE));
	*out |= flags;
	return OK;
}

static void *event_id(uintptr_t event) { return (void *)(event & ~(uintptr_t)EVENT_FLAGS); }

// Unless its context stops on failure, an event behind failed work is simply reached.
static int query_event(uintptr_t event, int *status) {
	RULE(current, INVALID_CONTEXT, "no context is current on this thread");
	if (current->sticky && stops_on_failure[current->ordinal]) return current->sticky;
	int code = event_query(event_id(event));
	return code == OK || code == NOT_READY ? ANSWER(status, code == OK) : code;
}

static int await_event(void *stream, uintptr_t event) {
	RULE(event & EVENT_SYNC, INVALID_VALUE, "the event was not made for streams to wait for");
	int code = event_query(event_id(event)); // which refuses another device's
	return code == OK || code == NOT_READY ? event_await(stream, event_id(event)) : code;
}

API(rtCreateStream, CONTEXT, (void **out), stream_create(out, false))
API(rtSetStreamFailureMode, CONTEXT, (void *stream, uint64_t mode), GIVEN(mode <= 1, set_failure_mode(stream, mode)))
API(rtCtxGetCurrentDefaultStream, CONTEXT, (void **out), ANSWER(out, DEFAULT_STREAM_HANDLE))
API(rtSynchronizeStream, CONTEXT, (void *stream), stream_synchronize(stream))
API(rtDestroyStream, CONTEXT, (void *stream), stream_synchronize(stream) ?: stream_destroy(stream))
API(rtLaunchHostFunc, CONTEXT | SAFE, (void *stream, void (*function)(void *), void *argument), enqueue_host_function(stream, function, argument))
API(rtMemcpyAsync, CONTEXT | SAFE, (address_t to, size_t room, address_t from, size_t size, int kind, void *stream),
	check_copy(to, room, from, size, kind) ?: queue_copy(to, from, size, stream))
API(rtMemcpyBatchAsync, CONTEXT, (address_t *to, size_t *room, address_t *from, size_t *sizes, size_t count, struct batch_sides *sides,
	size_t *starts, size_t kinds, size_t *failed, void *stream),
	GIVEN(count && kinds == 1 && starts[0] == 0 && failed, copy_batch(to, room, from, sizes, count, sides, stream)))
API(rtMemsetAsync, CONTEXT | SAFE, (address_t to, size_t room, int value, size_t size, void *stream),
	GIVEN(size && size <= room && !region_at(to, REGISTERED), enqueue_fill(stream, to, value, size)))
API(rtValueWrite, CONTEXT | SAFE, (address_t address, uint64_t value, uint32_t flags, void *stream),
	GIVEN(flags == 0, check_word(address) ?: enqueue_write_value(stream, address, value)))
API(rtValueWait, CONTEXT | SAFE, (address_t address, uint64_t value, uint32_t flags, void *stream),
	GIVEN(flags == 0, check_word(address) ?: enqueue_wait_value(stream, address, value, false)))

API(rtCreateEventExWithFlag, CONTEXT | SAFE, (uintptr_t *out, uint32_t flags), create_event(out, flags))
API(rtDestroyEvent, CONTEXT | SAFE, (uintptr_t event), event_destroy(event_id(event)))
API(rtRecordEvent, CONTEXT | SAFE, (uintptr_t event, void *stream), event_record(event_id(event), stream))
API(rtStreamWaitEvent, CONTEXT | SAFE, (void *stream, uintptr_t event), await_event(stream, event))
API(rtQueryEventStatus, DRIVER, (uintptr_t event, int *status), query_event(event, status))
API(rtEventElapsedTime, CONTEXT, (float *milliseconds, uintptr_t start, uintptr_t end), event_elapsed(milliseconds, event_id(start), event_id(end)))
