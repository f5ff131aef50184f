// Virtual memory: handles, reservations, mappings and access.
#include <sys/mman.h>
#include <unistd.h>

#include "sim.h"

// A handle outlives its last release while it is mapped, as it can be retained again.
struct handle {
	struct handle *next;
	handle_t id;
	int references, mappings;
	bool by_fabric; // imported so, and perhaps from another machine
	struct backing *backing;
};

static struct handle *handles;

// handle_new takes over a reference to the backing. Ids are never reused, and need all 64 bits.
int handle_new(handle_t *out, struct backing *backing) {
	static handle_t last = 0x4800000000000000;
	struct handle *handle = zeroed(sizeof *handle);
	*handle = (struct handle){.id = *out = ++last, .references = 1, .backing = backing};
	PUSH(handles, handle);
	return OK;
}

int handle_imported(handle_t *out, struct backing *backing) {
	handle_new(out, backing);
	handles->by_fabric = true;
	return OK;
}

static bool retain_counts(void) { return settings.driver_version >= vendor.retain_counts_since; }

static int handle_find(struct handle **out, handle_t id) {
	*out = NULL;
	EACH(handle, handles)
		if (handle->id == id && (handle->references || !retain_counts())) *out = handle;
	RULE(*out, INVALID_VALUE, "%#llx is not a live handle", id);
	return OK;
}

int handle_backing(struct backing **out, handle_t id) {
	struct handle *handle;
	TRY(handle_find(&handle, id));
	*out = handle->backing;
	return OK;
}

static void handle_collect(struct handle *handle) {
	if (handle->references || handle->mappings) return;
	UNLINK(handles, handle);
	backing_drop(handle->backing);
	free(handle);
}

int handles_live(void) {
	int count = 0;
	EACH(handle, handles) count += handle->references;
	return count;
}

int vmm_granularity(size_t *granularity, int ordinal) {
	if (!offered("vmm")) return NOT_SUPPORTED;
	TRY(device_check(ordinal));
	*granularity = settings.granularity;
	return OK;
}

static int create(handle_t *out, size_t size, int physical, unsigned sharing, bool rdma) {
	size_t granularity;
	TRY(vmm_granularity(&granularity, current->ordinal));
	RULE(size && size % granularity == 0, INVALID_VALUE, "%zu is not a multiple of the granularity", size);
	struct backing *backing;
	TRY(backing_create(&backing, size, physical));
	backing_poison(backing);
	sharing_set(backing, sharing);
	backing->shared->on_host = physical < 0;
	backing->shared->rdma = rdma;
	return handle_new(out, backing);
}

int vmm_create(handle_t *out, size_t size, int ordinal, unsigned sharing, bool rdma) {
	RULE(ordinal == current->ordinal, INVALID_DEVICE, "device %d is not the current one", ordinal);
	return create(out, size, current->physical, sharing, rdma);
}

int vmm_create_on_host(handle_t *out, size_t size, unsigned sharing) { return create(out, size, -1, sharing, false); }

int vmm_release(handle_t id) {
	struct handle *handle;
	TRY(handle_find(&handle, id));
	RULE(handle->references, INVALID_VALUE, "the reference belongs to the mapping: in this version, retaining adds none");
	handle->references--;
	handle_collect(handle);
	return OK;
}

int vmm_retain(handle_t *out, address_t address) {
	struct region *mapping = region_at(address, MAPPING);
	if (!mapping) return INVALID_VALUE; // the usual way to ask whether memory is virtual
	mapping->handle->references += retain_counts();
	*out = mapping->handle->id;
	return OK;
}

int vmm_export(int *fd, handle_t id) {
	struct backing *backing;
	TRY(handle_backing(&backing, id));
	RULE(backing->shared->shareable, INVALID_VALUE, "the handle was not created as exportable");
	return backing_export(fd, backing);
}

int vmm_import(handle_t *out, intptr_t fd) {
	if (!offered("vmm")) return NOT_SUPPORTED;
	struct backing *backing = fd == (int)fd ? backing_import(fd) : NULL;
	if (backing && backing->shared->shareable) return handle_new(out, backing);
	backing_drop(backing);
	return violation(INVALID_VALUE, "%jd is not a descriptor that this driver exported", (intmax_t)fd);
}

int vmm_reserve(void *out, size_t size, size_t alignment, address_t hint) {
	if (!offered("vmm")) return NOT_SUPPORTED;
	RULE(size && (size | hint) % getpagesize() == 0, INVALID_VALUE, "size and hint must be whole pages");
	RULE(!(alignment & (alignment - 1)), INVALID_VALUE, "the alignment %zu is not a power of two", alignment);
	address_t base = addresses_pick(size, alignment > settings.granularity ? alignment : settings.granularity);
	if (!base) return OUT_OF_MEMORY;
	region_add(RESERVATION, base, size, NULL);
	memcpy(out, &base, sizeof base);
	return OK;
}

static int find_exactly(struct region **out, address_t address, size_t size, enum kind kind) {
	*out = region_at(address, kind);
	RULE(*out && (*out)->base == address && (*out)->size == size, INVALID_VALUE, "%#llx+%zu is not exactly one %s",
		address, size, kind == MAPPING ? "mapping" : "reservation");
	return OK;
}

int vmm_free(address_t address, size_t size) {
	struct region *reservation;
	TRY(find_exactly(&reservation, address, size, RESERVATION));
	RULE(!region_overlapping(address, size, MAPPING), INVALID_VALUE, "the reservation is still mapped");
	region_remove(reservation);
	return OK;
}

int vmm_map(address_t address, size_t size, handle_t id) {
	struct handle *handle;
	TRY(handle_find(&handle, id));
	RULE(size && (address | size) % settings.granularity == 0, INVALID_VALUE,
		"%#llx+%zu is not aligned to the granularity", address, size);
	RULE(size <= handle->backing->shared->size, INVALID_VALUE, "the mapping is larger than the memory");
	if (handle->backing->shared->team_size) {
		TRY(multicast_await_team(handle->backing));
		TRY(handle_find(&handle, id)); // it may have been released during the wait
	}
	struct region *reservation = region_at(address, RESERVATION);
	RULE(reservation && fits(address - reservation->base, size, reservation->size), INVALID_VALUE,
		"%#llx+%zu is not inside a reservation", address, size);
	RULE(!region_overlapping(address, size, MAPPING), INVALID_VALUE, "%#llx+%zu is already mapped", address, size);
	region_add(MAPPING, address, size, backing_hold(handle->backing))->handle = handle;
	handle->mappings++;
	return OK;
}

int vmm_unmap(address_t address, size_t size) {
	struct region *mapping;
	TRY(find_exactly(&mapping, address, size, MAPPING));
	if (mapping->on_cpu && mmap((void *)address, size, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0) == MAP_FAILED)
		return OPERATING_SYSTEM;
	mapping->handle->mappings--;
	handle_collect(mapping->handle);
	region_remove(mapping);
	return OK;
}

static int host_access_check(struct region *mapping, struct access access) {
	RULE(mapping->backing->shared->on_host, INVALID_VALUE, "the CPU can be given access only to host memory");
	RULE(!mapping->handle->by_fabric, NOT_SUPPORTED, "the CPU cannot reach memory that may be another machine's");
	RULE(access.flags == ACCESS_READ_WRITE, INVALID_VALUE, "only full access is simulated for the CPU");
	return OK;
}

static int host_access_grant(struct region *mapping) {
	void *at = mmap((void *)mapping->base, mapping->size, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_SHARED, mapping->backing->locator.fd, 0);
	if (at == MAP_FAILED) return OPERATING_SYSTEM;
	mapping->on_cpu = true;
	return OK;
}

static int access_check(struct region *mapping, struct access access) {
	if (access.location_type == LOCATION_HOST_NUMA) return host_access_check(mapping, access);
	RULE(access.location_type == LOCATION_DEVICE, INVALID_VALUE, "the location is not a device");
	TRY(device_check(access.ordinal));
	RULE(access.flags == ACCESS_NONE || access.flags == ACCESS_READ || access.flags == ACCESS_READ_WRITE, INVALID_VALUE,
		"%d is not a kind of access", access.flags);
	const struct trailer *memory = mapping->backing->shared;
	int physical = devices[access.ordinal].physical;
	if (!memory->team_size) return memory->physical == physical || memory->on_host || offered("peer_access") ? OK : INVALID_DEVICE;
	RULE(memory->added & BIT(physical), INVALID_DEVICE, "device %d is not in the multicast team", access.ordinal);
	return OK;
}

static int access_grant(struct region *mapping, struct access access) {
	if (access.location_type == LOCATION_HOST_NUMA) return host_access_grant(mapping);
	unsigned device = BIT(access.ordinal);
	if (vendor.ignores_read_only && access.flags == ACCESS_READ && (mapping->writers & device)) return OK;
	mapping->readers = (mapping->readers & ~device) | (access.flags != ACCESS_NONE ? device : 0);
	mapping->writers = (mapping->writers & ~device) | (access.flags == ACCESS_READ_WRITE ? device : 0);
	return OK;
}

static int for_each_access(address_t address, size_t size, const char *list, size_t count,
	int (*visit)(struct region *, struct access)) {
	for (size_t done = 0; done < size;) {
		struct region *mapping = region_at(address + done, MAPPING);
		RULE(mapping && mapping->base == address + done && mapping->size <= size - done, INVALID_VALUE,
			"%#llx+%zu is not whole mappings", address, size);
		for (size_t i = 0; i < count; i++) {
			struct access access;
			memcpy(&access, list + i * sizeof access, sizeof access);
			TRY(visit(mapping, access));
		}
		done += mapping->size;
	}
	return OK;
}

int vmm_set_access(address_t address, size_t size, const void *access, size_t count) {
	RULE(size && access && count, INVALID_VALUE, "there is nothing to set");
	TRY(for_each_access(address, size, access, count, access_check));
	return for_each_access(address, size, access, count, access_grant);
}
