// The work that streams do, kernels apart. Device addresses are looked up when the work
// runs, so memory that is freed or unmapped too early fails the device.
#include "sim.h"

static int enqueue(void *id, struct work work) {
	struct stream *stream;
	TRY(stream_find(&stream, id));
	stream_submit(stream, work);
	return OK;
}

static int check_host_ends(address_t to, address_t from, size_t size, int code) {
	RULE(is_device_address(to) || host_accessible(to, size, true), code, "%#llx+%zu cannot be written", to, size);
	RULE(is_device_address(from) || host_accessible(from, size, false), code, "%#llx+%zu cannot be read", from, size);
	return OK;
}

static int run_copy(struct device *device, struct work *work) {
	TRY(check_host_ends(work->to, work->from, work->size, ILLEGAL_ADDRESS));
	return device_copy(device, work->to, work->from, work->size);
}

static int check_registration_edges(address_t host, size_t size) {
	struct region *region = is_device_address(host) ? NULL : registration_over((void *)host, size);
	RULE(!region || (host >= (address_t)region->bytes && fits(host - (address_t)region->bytes, size, region->size)), INVALID_VALUE,
		"%#llx+%zu crosses the edge of a registration", host, size);
	return OK;
}

int copy_check(address_t to, address_t from, size_t size) {
	if (!size) return OK;
	return check_host_ends(to, from, size, INVALID_VALUE) ?: check_registration_edges(to, size) ?: check_registration_edges(from, size);
}

static int run_untranslated_copy(__attribute__((unused)) struct device *device, __attribute__((unused)) struct work *work) {
	return violation(ILLEGAL_ADDRESS, "a batch was given the host's address of registered memory, which the device cannot use");
}

// enqueue_batched_copy leaves addresses as they are, where a single copy translates those of registered memory.
int enqueue_batched_copy(void *stream, address_t to, address_t from, size_t size, bool in_order) {
	if (registration_over((void *)to, 1) || registration_over((void *)from, 1)) return enqueue(stream, (struct work){.run = run_untranslated_copy});
	return (in_order ? enqueue_copy : enqueue_eager_copy)(stream, to, from, size);
}

// enqueue_copy expects copy_check to have passed.
int enqueue_copy(void *stream, address_t to, address_t from, size_t size) {
	return enqueue(stream, (struct work){.run = size ? run_copy : NULL, .to = to, .from = from, .size = size});
}

bool is_pageable(address_t address) {
	return !is_device_address(address) && !region_at(address, MEMORY) && !registration_over((void *)address, 1);
}

static void finish_staged(struct work *work) { free((void *)work->from); }

// enqueue_eager_copy reads pageable memory at once, whatever the stream has yet to write there.
int enqueue_eager_copy(void *id, address_t to, address_t from, size_t size) {
	if (!size || !is_pageable(from)) return enqueue_copy(id, to, from, size);
	struct stream *stream;
	TRY(stream_find(&stream, id));
	void *staged = memcpy(zeroed(size), (void *)from, size);
	stream_submit(stream, (struct work){.run = run_copy, .finish = finish_staged, .to = to, .from = (address_t)staged, .size = size});
	return OK;
}

// refuse_capture is for work that may block its caller.
int refuse_capture(void *id, const char *rule) {
	struct stream *stream;
	return stream_find(&stream, id) ?: capture_forbid(stream, rule) ?: capture_check_unsafe();
}

// enqueue_plain_copy blocks its caller for pageable memory, unless that is a source short enough to be staged.
int enqueue_plain_copy(void *id, address_t to, address_t from, size_t size) {
	enum { STAGED_BYTES = 64 << 10 };
	if (is_pageable(to) || is_pageable(from)) TRY(refuse_capture(id, "a copy of pageable memory cannot be captured"));
	TRY(enqueue_eager_copy(id, to, from, size));
	return size && (is_pageable(to) || (size > STAGED_BYTES && is_pageable(from))) ? stream_synchronize(id) : OK;
}

// Only copies and kernels are known to work there.
static int check_not_multicast(address_t address) {
	struct region *region = region_at(address, MAPPING);
	RULE(!region || !is_multicast(region), ILLEGAL_ADDRESS, "a fill or a value at the multicast address %#llx", address);
	return OK;
}

static int run_fill(struct device *device, struct work *work) {
	TRY(check_not_multicast(work->to));
	return device_fill(device, work->to, work->value, work->size);
}

int enqueue_fill(void *stream, address_t to, int value, size_t size) {
	RULE(!size || is_device_address(to) || region_at(to, MEMORY), INVALID_VALUE, "%#llx is not a device address", to);
	return enqueue(stream, (struct work){.run = run_fill, .to = to, .value = (unsigned char)value, .size = size});
}

// Host functions run one at a time, whatever their devices.
static int run_host_function(struct device *device, struct work *work) {
	static bool running;
	static pthread_cond_t returned = PTHREAD_COND_INITIALIZER;
	while (running) await(&returned);
	if (!device->sticky) {
		running = in_host_function = true;
		unlock();
		work->function(work->argument);
		lock();
		running = in_host_function = false;
	}
	pthread_cond_signal(&returned);
	return device->sticky;
}

int enqueue_host_function(void *stream, void (*function)(void *), void *argument) {
	RULE(function, INVALID_VALUE, "there is no function");
	return enqueue(stream, (struct work){.run = run_host_function, .function = function, .argument = argument});
}

static int check_value_address(address_t address) {
	if (!offered("stream_values")) return NOT_SUPPORTED;
	RULE(address % sizeof(uint64_t) == 0, INVALID_VALUE, "%#llx is not aligned to 8 bytes", address);
	RULE(region_at(address, MEMORY & ~MANAGED), INVALID_VALUE, "%#llx is managed memory or no device address", address);
	if (region_at(address, PINNED) && !offered("pinned_values")) return NOT_SUPPORTED;
	if (region_at(address, REGISTERED) && !offered("registered_values")) return NOT_SUPPORTED;
	return OK;
}

static int run_write_value(struct device *device, struct work *work) {
	return check_not_multicast(work->to) ?: device_store(device, work->to, &work->value, sizeof work->value);
}

int enqueue_write_value(void *stream, address_t address, uint64_t value) {
	TRY(check_value_address(address));
	return enqueue(stream, (struct work){.run = run_write_value, .to = address, .value = value});
}

static int run_wait_value(struct device *device, struct work *work) {
	for (unsigned attempts = 0; !device->sticky; back_off(&attempts)) {
		uint64_t seen;
		TRY(device_load(device, &seen, work->from, sizeof seen));
		if (vendor.plain_waits ? seen >= work->value : (int64_t)(seen - work->value) >= 0) break;
	}
	return device->sticky;
}

static bool is_wait_value(const struct work *work) { return work->run == run_wait_value; }

bool has_value_waits(const struct device *device) { return any_work(device, is_wait_value); }

static int flushes;

int enqueue_wait_value(void *stream, address_t address, uint64_t value, bool flush) {
	TRY(check_value_address(address));
	RULE(!flush || offered("flush"), NOT_SUPPORTED, "the device cannot flush remote writes");
	TRY(enqueue(stream, (struct work){.run = run_wait_value, .from = address, .value = value}));
	flushes += flush;
	return OK;
}

int flushes_queued(void) { return flushes; }
