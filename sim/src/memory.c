// Allocations and registered host memory.
#include "sim.h"

int memory_info(size_t *available, size_t *total) {
	*available = memory_available(current->physical);
	*total = DEVICE_MEMORY;
	return OK;
}

int memory_allocate(void *out, size_t size, enum kind kind) {
	RULE(size, INVALID_VALUE, "the size is 0");
	if (kind == MANAGED && !offered("managed_memory")) return NOT_SUPPORTED;
	struct backing *backing;
	TRY(backing_create(&backing, size, kind == DEVICE ? current->physical : -1));
	address_t base = kind == DEVICE ? addresses_pick(size, settings.page_size) : (address_t)backing->bytes;
	if (!base) {
		backing_drop(backing);
		return OUT_OF_MEMORY;
	}
	backing_poison(backing);
	struct region *region = region_add(kind, base, size, backing);
	region->readers = region->writers = kind == DEVICE ? BIT(current->ordinal) : ~0u;
	memcpy(out, &base, sizeof base);
	return OK;
}

int memory_free(address_t address, int kinds) {
	if (!address) return OK;
	struct region *region = region_at(address, kinds);
	RULE(region && region->base == address, INVALID_VALUE, "%#llx is not the start of an allocation of this kind", address);
	RULE(region->owner == current, INVALID_CONTEXT, "the memory belongs to device %d", region->owner->ordinal);
	region->backing->shared->freed = true;
	region_remove(region);
	return OK;
}

int memory_range(void *base, size_t *size, address_t address) {
	struct region *region = region_at(address, MEMORY);
	if (!region) return NOT_FOUND;
	if (base) memcpy(base, &region->base, sizeof region->base);
	if (size) *size = region->size;
	return OK;
}

struct region *registration_over(void *host, size_t size) {
	EACH(region, regions)
		if (region->kind == REGISTERED && overlap((address_t)host, size, (address_t)region->bytes, region->size))
			return region;
	return NULL;
}

int host_register(void *host, size_t size, bool portable, bool mapped, bool read_only) {
	if (!offered("host_register")) return NOT_SUPPORTED;
	address_t address = (address_t)host;
	RULE(size && !is_device_address(address) && host_accessible(address, size, !read_only), INVALID_VALUE,
		"%p+%zu is not %s host memory", host, size, read_only ? "readable" : "writable");
	RULE(!registration_over(host, size) && !region_overlapping(address, size, ALLOCATION), ALREADY_REGISTERED,
		"%p+%zu overlaps memory that the driver has pinned", host, size);
	size_t skew = address % settings.page_size;
	address_t base = addresses_pick(skew + size, settings.page_size);
	if (!base) return OUT_OF_MEMORY;
	struct region *region = region_add(REGISTERED, base + skew, size, NULL);
	region->bytes = host;
	if (mapped) region->readers = portable ? ~0u : BIT(current->ordinal);
	if (!read_only) region->writers = region->readers;
	return OK;
}

int host_unregister(void *host) {
	RULE(!region_at((address_t)host, ALLOCATION), INVALID_VALUE, "%p was allocated, not registered", host);
	struct region *region = registration_over(host, 1);
	RULE(region, NOT_REGISTERED, "%p is not registered", host);
	RULE(region->bytes == host, INVALID_VALUE, "%p is not the start of its registration", host);
	if (!host_accessible((address_t)host, 1, false)) violation(OK, "%p was unmapped while registered", host);
	region_remove(region);
	return OK;
}

int host_device_pointer(void *out, void *host) {
	struct region *region = region_at((address_t)host, PINNED);
	if (!region) region = registration_over(host, 1);
	if (!region) return INVALID_VALUE; // the usual way to ask whether memory is pinned
	RULE(region->readers & BIT(current->ordinal), INVALID_VALUE, "%p is not mapped for this device", host);
	address_t address = region->base + ((char *)host - region->bytes);
	memcpy(out, &address, sizeof address);
	return OK;
}
