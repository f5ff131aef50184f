// Memory that a collective library knows: its own allocations, registrations and windows.
#include "ccl.h"

enum { WINDOW_SYMMETRIC = 1 };
enum { WINDOW_ALIGNMENT = 4096, OLD_WINDOW_ALIGNMENT = 2 << 20, FREER_WINDOWS_SINCE = 22800, UNEQUAL_WINDOWS_SINCE = 23000 };
enum { ABORT_FREES_WINDOWS_SINCE = 22907 };

struct allocation {
	struct allocation *next;
	struct device *device;
	address_t base;
	size_t size;
	handle_t handle; // 0 for plain memory
};

// A record is a registration or a window.
struct record {
	struct record *next;
	void *id; // never reused
	const struct comm *comm; // NULL once it has leaked
	bool window, symmetric;
	bool used; // by an operation
	address_t base;
	size_t size;
};

static struct allocation *allocations;
static struct record *records;

static int allocate_virtual(struct allocation *a) {
	a->size = round_up(a->size, settings.granularity);
	TRY(vmm_create(&a->handle, a->size, current->ordinal, BY_DESCRIPTOR | (fabric_check() ? 0 : BY_FABRIC), offered("rdma")));
	int code = vmm_reserve(&a->base, a->size, 0, 0);
	if (code) return vmm_release(a->handle), code;
	vmm_map(a->base, a->size, a->handle);
	for (int ordinal = 0; ordinal < device_count; ordinal++)
		vmm_set_access(a->base, a->size, &(struct access){LOCATION_DEVICE, ordinal, ACCESS_READ_WRITE}, 1); // where it is a peer
	return OK;
}

int library_allocate(const struct library *library, void **out, size_t size) {
	RULE(out && size, INVALID_ARGUMENT, "there is nothing to allocate");
	if (size > DEVICE_MEMORY) return DRIVER_ERROR;
	DRIVER_TRY(device_drain(current)); // it sets access
	struct allocation made = {.device = current, .size = size};
	bool virtual = offered("vmm") && offered("ccl_vmm") && library->version >= library->virtual_since;
	DRIVER_TRY(virtual ? allocate_virtual(&made) : memory_allocate(&made.base, size, DEVICE));
	struct allocation *allocation = memcpy(zeroed(sizeof made), &made, sizeof made);
	PUSH(allocations, allocation);
	*out = (void *)made.base;
	return OK;
}

int library_free(void *memory) {
	if (!memory) return OK;
	struct allocation *a = NULL;
	EACH(known, allocations)
		if (known->base == (address_t)memory) a = known;
	RULE(a, INVALID_ARGUMENT, "%p was not allocated by this library", memory);
	RULE(a->device == current, INVALID_USAGE, "the memory belongs to device %d", a->device->ordinal);
	EACH(record, records)
		RULE(!record->comm || !overlap(a->base, a->size, record->base, record->size), INVALID_USAGE, "the memory is still registered");
	if (a->handle)
		DRIVER_TRY(vmm_unmap(a->base, a->size) ?: vmm_free(a->base, a->size) ?: vmm_release(a->handle));
	else
		DRIVER_TRY(memory_free(a->base, DEVICE));
	UNLINK(allocations, a);
	free(a);
	return OK;
}

static bool is_covered(address_t base, size_t size, int kinds) {
	for (address_t at = base; at - base < size;) {
		const struct region *region = region_at(at, kinds);
		if (!region) return false;
		at = region->base + region->size;
	}
	return true;
}

static void record_add(const struct comm *comm, const struct request *request, bool window) {
	static uintptr_t last = 0x5700000000000000;
	void *id = NULL;
	if (offered(window ? "window" : "register")) {
		struct record *record = zeroed(sizeof *record);
		id = (void *)(last += 16);
		*record = (struct record){.id = id, .comm = comm, .window = window, .symmetric = window && (request->flags & WINDOW_SYMMETRIC),
			.base = (address_t)request->memory, .size = request->size};
		PUSH(records, record);
	}
	STORE(*(void **)request->out, id);
}

// The first windows take their whole mapping, and the first to close unmaps it under the others.
static int mapping_check(const struct comm *comm, address_t base) {
	const struct region *mapping = region_at(base, MAPPING);
	if (!mapping || comm->library->version >= FREER_WINDOWS_SINCE) return OK;
	EACH(other, records)
		RULE(other->comm != comm || !other->window || !overlap(mapping->base, mapping->size, other->base, other->size), INVALID_USAGE,
			"in this version a window has its mapping to itself");
	return OK;
}

int registration_open(struct comm *comm, const struct request *request) {
	RULE(request->out && request->size && is_covered((address_t)request->memory, request->size, MEMORY), INVALID_ARGUMENT,
		"%p+%zu is not memory that devices know", request->memory, request->size);
	// Memory from a stream-ordered pool, which the driver here lacks, fails as managed memory does.
	if (comm->library->version >= comm->library->retains_since && region_at((address_t)request->memory, MANAGED)) return DRIVER_ERROR;
	TRY(mapping_check(comm, (address_t)request->memory));
	record_add(comm, request, false);
	return OK;
}

int window_check(const struct comm *comm, const struct request *request) {
	address_t base = (address_t)request->memory;
	RULE(request->out, INVALID_ARGUMENT, "there is nowhere to answer");
	RULE(!(request->flags & ~comm->library->window_flags), INVALID_ARGUMENT, "%#x are not flags of a window", request->flags);
	RULE(request->size && is_covered(base, request->size, MAPPING), INVALID_ARGUMENT, "%#llx+%zu is not virtual memory", base, request->size);
	const struct region *mapping = region_at(base, MAPPING);
	RULE(mapping->backing->shared->shareable && mapping->backing->shared->physical == current->physical, INVALID_ARGUMENT,
		"the memory cannot be exported, or is not on the communicator's device");
	// NCCL changes to fabric handles for the whole process once any communicator has spanned machines.
	RULE(fabric_check() || mapping->backing->shared->imex, DRIVER_ERROR, "the memory has no fabric handle");
	RULE((base - mapping->base) % WINDOW_ALIGNMENT == 0, INVALID_ARGUMENT, "%#llx is not at a multiple of 4096 bytes", base);
	RULE(comm->library->version >= FREER_WINDOWS_SINCE ||
			(fits(base - mapping->base, request->size, mapping->size) && (mapping->base | mapping->size) % OLD_WINDOW_ALIGNMENT == 0),
		INVALID_ARGUMENT, "this version wants one mapping, aligned to 2 MiB");
	EACH(other, records)
		RULE(other->comm != comm || !other->window || !overlap(base, request->size, other->base, other->size), INVALID_USAGE,
			"%#llx+%zu overlaps a window", base, request->size);
	return mapping_check(comm, base);
}

// window_open writes the handle only once every rank has come as far.
int window_open(struct comm *comm, const struct request *request) {
	unsigned number = comm->windows + 1;
	STORE(own_state(comm)->window_sizes[number % 2], request->size);
	STORE(own_state(comm)->windows, number);
	EACH_RANK(rank, comm)
		if (LOAD(comm->team->states[rank].windows) < number) return IN_PROGRESS;
	comm->windows = number;
	EACH_RANK(rank, comm)
		RULE(comm->library->version >= UNEQUAL_WINDOWS_SINCE || LOAD(comm->team->states[rank].window_sizes[number % 2]) == request->size,
			INVALID_USAGE, "the window of rank %d has another size", rank);
	record_add(comm, request, true);
	return OK;
}

bool in_symmetric_window(const struct comm *comm, const void *memory) {
	EACH(record, records)
		if (record->comm == comm && record->symmetric && (address_t)memory - record->base < record->size) return true;
	return false;
}

bool is_registered(const struct comm *comm, address_t base, size_t size) {
	EACH(record, records)
		if (record->comm == comm && fits(base - record->base, size, record->size)) return true;
	return false;
}

// registrations_map says whether the operations are the first to use a registration, which peers then map.
bool registrations_map(const struct comm *comm, const struct batch *operations) {
	bool first = false;
	EACH(record, records) {
		if (record->comm != comm || record->window || record->used || comm->ranks == 1) continue;
		EACH_REQUEST(operation, operations)
			record->used |= (address_t)operation->send - record->base < record->size || (address_t)operation->receive - record->base < record->size;
		first |= record->used;
	}
	return first && offered("lazy_connect");
}

static void record_remove(struct record *record) {
	if (!is_covered(record->base, record->size, MEMORY)) violation(OK, "%#llx was freed while registered", record->base);
	UNLINK(records, record);
	free(record);
}

int record_close(struct comm *comm, void *handle, bool window) {
	if (!handle) return OK;
	EACH(record, records)
		if (record->id == handle && record->comm == comm && record->window == window) return record_remove(record), OK;
	return violation(INVALID_ARGUMENT, "%p is not a %s of this communicator", handle, window ? "window" : "registration");
}

// records_drop returns how many the communicator had.
int records_drop(const struct comm *comm) {
	int count = 0;
	for (struct record *record = records, *next; record; record = next) {
		next = record->next;
		if (record->comm == comm) record_remove(record), count++;
	}
	return count;
}

// windows_leak leaves them live for good, in a release whose abort forgets them.
void windows_leak(const struct comm *comm) {
	EACH(record, records)
		if (record->comm == comm && record->window && comm->library->version < ABORT_FREES_WINDOWS_SINCE) record->comm = NULL;
}

int records_live(bool windows) {
	int count = 0;
	EACH(record, records) count += record->window == windows;
	return count;
}
