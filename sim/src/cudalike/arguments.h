// Checks a vendor's arguments, and turns them into the core's.

enum { FLUSH_BY_STREAM = 2, COPY_PREFER_OVERLAP = 1, MAX_SHARED_MEMORY = 48 << 10 };

static void *stream_id(void *handle) { return numbers.stream_legacy != NONE && (intptr_t)handle == numbers.stream_legacy ? NULL : handle; }

// entered is stream_id for a call that takes the stream's lock. It releases ours.
static void *entered(void *handle) {
	stream_await_unlocked(stream_id(handle));
	return stream_id(handle);
}

static bool is(long number, long wanted) { return wanted != NONE && number == wanted; }

static struct device *thread_device(void) {
	if (!current && traits.first_device) current = devices;
	return current;
}

static int attribute_find(int number) {
	for (int i = 0; i < ATTRIBUTE_COUNT; i++)
		if (number >= 0 && own_attributes[i] == number) return i;
	for (int i = 0; i < ATTRIBUTE_COUNT && !traits.only_own_attributes; i++)
		if (own_attributes[i] == UNSAID && cuda_attributes[i].number == number) return i;
	return NONE;
}

static int attribute_value(enum attribute which) {
	switch (which) {
	case COMPUTE_MAJOR: return settings.compute_major;
	case COMPUTE_MINOR: return settings.compute_minor;
	case HOST_NODE: return -1;        // as on a machine without NUMA
	case HAS_HOST_POINTERS: return 0; // registered memory has an address of its own
	case WRITES_ORDERING: return settings.writes_ordering;
	case FLUSH_OPTIONS: return offered("flush") ? FLUSH_BY_STREAM : 0;
	default: return !cuda_attributes[which].capability || offered(cuda_attributes[which].capability);
	}
}

static int attribute(int *value, int number, int ordinal) {
	TRY(device_check(ordinal));
	int which = attribute_find(number);
	RULE(which != NONE, INVALID_VALUE, "attribute %d is not simulated", number);
	if (!version_from(as_cuda(cuda_attributes[which].since))) return INVALID_VALUE;
	return ANSWER(value, attribute_value(which));
}

static int allocate_managed(void *out, size_t size, unsigned flags) {
	return GIVEN(is(flags, numbers.attach_global), memory_allocate(out, size, MANAGED));
}

static int allocate_pinned(void *out, size_t size, unsigned flags) {
	return GIVEN(!(flags & ~numbers.pinned_flags), memory_allocate(out, size, PINNED));
}

static int address_range(void *base, size_t *size, address_t address) {
	return GIVEN((base && size) || version_from(traits.null_outputs_since), memory_range(base, size, address));
}

static inline bool leaves_mapping(address_t address, size_t size) {
	const struct region *mapping = region_at(address, MAPPING);
	return mapping && address + size > mapping->base + mapping->size;
}

static int register_host(void *host, size_t size, unsigned flags) {
	return GIVEN(!(flags & ~(numbers.register_portable | numbers.register_mapped | numbers.register_read_only)),
		host_register(host, size, flags & numbers.register_portable, flags & numbers.register_mapped, flags & numbers.register_read_only));
}

static int export_range(int *fd, address_t address, size_t size, flags_t flags) {
	if (is(flags, numbers.range_pcie) && version_from(as_cuda(12080))) return NOT_SUPPORTED;
	RULE(version_from(traits.vmm_dmabuf_since) || !region_overlapping(address, size, MAPPING), NOT_SUPPORTED,
		"this version leaks virtual memory that it has exported");
	uint64_t dropped;
	return GIVEN(flags == 0, dmabuf_export(fd, traits.drops_offsets ? &dropped : NULL, address, size, offered("pinned_dmabuf") && version_from(as_cuda(13000))));
}

static int open_ipc(void *out, const struct ipc_token *token, unsigned flags) {
	return GIVEN(is(flags, numbers.ipc_lazy_peer_access), ipc_open(out, token, sizeof *token));
}

static int create_stream(void *out, unsigned flags) {
	for (unsigned attempts = 0; trap_is_set("stream_create") && has_value_waits(current);) back_off(&attempts);
	return GIVEN(!(flags & ~numbers.stream_non_blocking), stream_create(out, !flags));
}

static int priority_range(int *least, int *greatest) {
	return GIVEN(least && greatest, (*least = numbers.least_priority, *greatest = numbers.greatest_priority, OK));
}

static int create_event(void *out, unsigned flags) {
	RULE(flags || !traits.only_untimed_events, INVALID_VALUE, "the flags of a timed event are not known");
	return GIVEN(!(flags & ~(numbers.event_blocking_sync | numbers.event_no_timing)), event_create(out, !(flags & numbers.event_no_timing)));
}

static int value_capture_check(void *id) {
	struct stream *stream;
	if (!traits.uncaptured_values) return OK;
	return stream_find(&stream, id) ?: capture_forbid(stream, "a stream value is not captured, but runs at once");
}

static int write_value(void *stream, address_t address, uint64_t value, unsigned flags) {
	return GIVEN(is(flags, numbers.write_default) || is(flags, numbers.write_no_barrier),
		value_capture_check(stream) ?: enqueue_write_value(stream, address, value));
}

static int wait_value(void *stream, address_t address, uint64_t value, unsigned flags) {
	return GIVEN(is(flags & ~numbers.wait_flush, numbers.wait_at_least),
		value_capture_check(stream) ?: enqueue_wait_value(stream, address, value, flags & numbers.wait_flush));
}

static int batch_attributes_check(size_t count, const struct copy_attributes *attributes, const size_t *starts, size_t runs) {
	RULE(attributes && starts && runs && starts[0] == 0, INVALID_VALUE, "every copy needs attributes");
	for (size_t i = 0; i < runs; i++) {
		RULE(starts[i] < count && (!i || starts[i] > starts[i - 1]), INVALID_VALUE, "attribute index %zu is out of order", i);
		int order = attributes[i].source_order;
		RULE(is(order, numbers.source_in_stream_order) || is(order, numbers.source_in_any_order), INVALID_VALUE,
			"source access order %d is not simulated", order);
		RULE(attributes[i].flags <= COPY_PREFER_OVERLAP, INVALID_VALUE, "unknown copy flags");
	}
	return OK;
}

static int copy_batch(const address_t *to, const address_t *from, const size_t *sizes, size_t count,
	const struct copy_attributes *attributes, const size_t *starts, size_t runs, size_t *failed, void *stream) {
	if (failed) *failed = SIZE_MAX;
	RULE(stream, INVALID_VALUE, "a batch cannot go to the default stream");
	TRY(refuse_capture(stream, "a batch cannot be captured"));
	RULE(to && from && sizes && count, INVALID_VALUE, "the batch is empty");
	RULE(!traits.plain_batches || !runs, NOT_SUPPORTED, "a batch cannot have attributes");
	if (!traits.plain_batches) TRY(batch_attributes_check(count, attributes, starts, runs));
	for (size_t i = 0; i < count; i++) {
		int code = GIVEN(sizes[i] > 0, copy_check(to[i], from[i], sizes[i]));
		if (code && failed) *failed = i;
		TRY(code);
	}
	bool pageable = false;
	// Backwards, because a batch promises no order.
	while (count--) {
		if (runs && count < starts[runs - 1]) runs--;
		bool in_order = runs && is(attributes[runs - 1].source_order, numbers.source_in_stream_order);
		TRY(enqueue_batched_copy(stream, to[count], from[count], sizes[count], in_order));
		pageable |= is_pageable(to[count]) || is_pageable(from[count]);
	}
	return pageable ? stream_synchronize(stream) : OK;
}

static int sharing_of(unsigned *sharing, flags_t types) {
	*sharing = (types & numbers.handle_descriptor ? BY_DESCRIPTOR : 0) | (types & numbers.handle_fabric ? BY_FABRIC : 0);
	if (*sharing & BY_FABRIC && traits.fabric_refusal) return traits.fabric_refusal;
	return GIVEN(!(types & ~(flags_t)(numbers.handle_descriptor | numbers.handle_fabric)), *sharing & BY_FABRIC ? fabric_check() : OK);
}

static int properties_check(const struct allocation_properties *p) {
	static const unsigned char zeros[sizeof p->unused];
	RULE(p && is(p->type, numbers.allocation_pinned) && (is(p->location_type, numbers.location_device) || is(p->location_type, numbers.location_host_numa)),
		INVALID_VALUE, "the properties do not describe pinned memory of a device or NUMA node");
	RULE(is(p->location_type, numbers.location_device) || (!p->ordinal && !p->rdma), INVALID_VALUE, "host memory is on node 0, and not for RDMA");
	RULE(!p->win32 && !p->compression && !(p->rdma && traits.rdma_reserved) && !memcmp(p->unused, zeros, sizeof zeros), INVALID_VALUE,
		"unused properties are not zero");
	return OK;
}

static int create_physical(handle_t *out, size_t size, const struct allocation_properties *p) {
	unsigned sharing;
	TRY(properties_check(p));
	TRY(sharing_of(&sharing, p->handle_types));
	if (is(p->location_type, numbers.location_host_numa)) return offered("host_fabric") ? vmm_create_on_host(out, size, sharing) : NOT_SUPPORTED;
	RULE(!p->rdma || offered("rdma"), INVALID_DEVICE, "the device does not offer RDMA");
	return vmm_create(out, size, p->ordinal, sharing, p->rdma || traits.rdma_always);
}

static int retain_physical(handle_t *out, address_t address) {
	RULE(version_from(traits.retain_checks_since) || !region_at(address, MEMORY & ~MAPPING), INVALID_VALUE,
		"this version crashes on memory that it knows and that is not virtual");
	return vmm_retain(out, address);
}

static bool is_fabric(unsigned type) { return type && type == numbers.handle_fabric; }

static int export_physical(void *out, handle_t handle, unsigned type) {
	if (!offered("shareable_handles")) return NOT_SUPPORTED;
	if (is_fabric(type) && !traits.fabric_refusal) return fabric_export(out, handle);
	return GIVEN(type == numbers.handle_descriptor, vmm_export(out, handle));
}

static int import_physical(handle_t *out, void *from, unsigned type) {
	if (!offered("shareable_handles")) return NOT_SUPPORTED;
	if (is_fabric(type)) return traits.fabric_refusal ?: fabric_check() ?: fabric_import(out, from);
	RULE(type == numbers.handle_descriptor, INVALID_VALUE, "%u is no type of handle", type);
	if (version_from(traits.import_by_value_since)) return vmm_import(out, (intptr_t)from);
	RULE(host_accessible((address_t)from, sizeof(int), false), INVALID_VALUE, "this version takes a pointer to the descriptor, and crashes on %p", from);
	return vmm_import(out, *(int *)from);
}

static int map(address_t address, size_t size, handle_t handle) {
	if (!version_from(traits.map_without_stream_since)) TRY(stream_synchronize(entered(NULL)));
	return vmm_map(address, size, handle);
}

static bool has_unequal_mappings(address_t address) {
	const struct region *reservation = region_at(address, RESERVATION), *mapping = region_at(address, MAPPING);
	if (!reservation || !mapping) return false;
	EACH(other, regions)
		if (other->kind == MAPPING && other->base - reservation->base < reservation->size && other->size != mapping->size) return true;
	return false;
}

static int set_access(address_t address, size_t size, const struct access *given, size_t count) {
	struct access own[MAX_DEVICES + 1];
	RULE(given && count <= COUNT(own), INVALID_VALUE, "there are no locations, or too many");
	// HIP adds up sizes from the reservation's first mapping, wherever the range begins.
	if (trap_is_set("set_access") && has_unequal_mappings(address) && region_at(address, RESERVATION)->base != address) return INVALID_VALUE;
	for (size_t i = 0; i < count; i++) {
		int place = given[i].location_type, flags = given[i].flags;
		own[i] = (struct access){
			is(place, numbers.location_device) ? LOCATION_DEVICE : is(place, numbers.location_host_numa) ? LOCATION_HOST_NUMA : NONE,
			given[i].ordinal,
			is(flags, numbers.access_read_write) ? ACCESS_READ_WRITE : is(flags, numbers.access_read) ? ACCESS_READ : flags ? NONE : ACCESS_NONE,
		};
	}
	return vmm_set_access(address, size, own, count);
}

static int create_multicast(handle_t *out, const struct multicast_properties *p) {
	unsigned sharing;
	return GIVEN(p && p->flags == 0, sharing_of(&sharing, p->handle_types) ?: multicast_create(out, p->team_size, p->size, sharing));
}

static int launch(void *kernel, struct shape shape, unsigned shared_memory, void *stream, void **arguments, void **extra) {
	const void *packed = NULL;
	size_t size = 0;
	RULE(shared_memory <= MAX_SHARED_MEMORY, INVALID_VALUE, "%u bytes of shared memory are too many", shared_memory);
	for (; extra && !is((intptr_t)extra[0], numbers.launch_end); extra += 2) {
		intptr_t key = (intptr_t)extra[0];
		RULE((is(key, numbers.launch_buffer) || is(key, numbers.launch_buffer_size)) && extra[1], INVALID_VALUE, "a bad extra option");
		if (is(key, numbers.launch_buffer))
			packed = extra[1];
		else
			size = *(size_t *)extra[1];
	}
	return kernel_launch(kernel, shape, stream, arguments, packed, size);
}

// LAUNCH exports the launch of a kernel, which the dialects name differently.
#define LAUNCH(stem) \
	API(stem, 0, CONTEXT | SAFE, \
		(void *kernel, unsigned grid_x, unsigned grid_y, unsigned grid_z, unsigned block_x, unsigned block_y, unsigned block_z, \
			unsigned shared_memory, void *stream, void **arguments, void **extra), \
		launch(kernel, (struct shape){{grid_x, grid_y, grid_z}, {block_x, block_y, block_z}}, shared_memory, entered(stream), arguments, extra))

static int exchange_capture_mode(int *mode) {
	int own = mode ? *mode - numbers.capture_global : NONE;
	TRY(capture_mode_exchange(&own));
	*mode = numbers.capture_global + own;
	return OK;
}

static int describe_capture(void *stream, int *status, uint64_t *id, void **graph) {
	TRY(capture_describe(stream, status, id, graph));
	*status += numbers.not_capturing;
	return OK;
}
