// The address space of the devices.
#include <sys/mman.h>

#include "sim.h"

struct region *regions;

// Device addresses come from an arena that faults when the host touches it.
static address_t arena, cursor;
static size_t arena_size;

static bool arena_open(void) {
	for (size_t size = (size_t)1 << 40; !arena && size >= (size_t)1 << 30; size /= 2) {
		void *base = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
		if (base == MAP_FAILED) continue;
		arena = cursor = (address_t)base;
		arena_size = size;
	}
	return arena;
}

bool is_device_address(address_t address) { return address - arena < arena_size; }

// addresses_pick returns 0 if there is no room. It reuses addresses as late as it can, and
// leaves gaps, so that a stale or overrunning access finds nothing.
address_t addresses_pick(size_t size, size_t alignment) {
	if (!arena_open() || size >= arena_size || alignment >= arena_size) return 0;
	size += settings.page_size;
	for (int laps = 0; laps < 2;) {
		address_t base = round_up(cursor, alignment);
		if (!fits(base - arena, size, arena_size)) {
			cursor = arena;
			laps++;
			continue;
		}
		struct region *taken = region_overlapping(base, size, MEMORY | RESERVATION);
		cursor = taken ? taken->base + taken->size + settings.page_size : base + size;
		if (!taken) return base;
	}
	return 0;
}

// region_add takes over a reference to the backing, if there is one.
struct region *region_add(enum kind kind, address_t base, size_t size, struct backing *backing) {
	struct region *region = zeroed(sizeof *region);
	*region = (struct region){.kind = kind, .base = base, .size = size, .backing = backing, .owner = current, .opens = 1};
	if (backing) region->bytes = backing->bytes;
	PUSH(regions, region);
	return region;
}

struct region *region_overlapping(address_t address, size_t size, int kinds) {
	EACH(region, regions)
		if ((region->kind & kinds) && overlap(address, size, region->base, region->size)) return region;
	return NULL;
}

struct region *region_at(address_t address, int kinds) { return region_overlapping(address, 1, kinds); }

void region_remove(struct region *region) {
	UNLINK(regions, region);
	backing_drop(region->backing);
	free(region);
}

int regions_live(int kinds, const struct device *owner) {
	int count = 0;
	EACH(region, regions)
		if ((region->kind & kinds) && (!owner || region->owner == owner)) count += region->opens;
	return count;
}
