// Loads and stores as a device makes them, with its rights checked.
#include <sys/mman.h>
#include <unistd.h>

#include "sim.h"

// The lock is released between pieces of this size, so that long work holds up no call.
enum { PIECE = 64 << 10 };

// MADV_POPULATE_READ and MADV_POPULATE_WRITE, which older C libraries lack.
enum { POPULATE_READ = 22, POPULATE_WRITE = 23 };

bool host_accessible(address_t address, size_t size, bool write) {
	size_t skew = address % getpagesize();
	void *page = (void *)(address - skew);
	if (!address || !fits(address, size, SIZE_MAX)) return false;
	if (!madvise(page, size + skew, write ? POPULATE_WRITE : POPULATE_READ)) return true;
	bool kernel_can_tell = !madvise(page, 0, POPULATE_READ);
	return !kernel_can_tell && !msync(page, size + skew, MS_ASYNC);
}

bool is_multicast(const struct region *region) { return region->backing && region->backing->shared->team_size; }

// reach finds the region at an address, and shortens size to what lies within it.
static int reach(struct region **out, struct device *device, address_t address, size_t *size, bool write) {
	struct region *region = *out = region_at(address, MEMORY);
	RULE(region, ILLEGAL_ADDRESS, "no device memory is at %#llx", address);
	bool allowed = (write ? region->writers : region->readers) & BIT(device->ordinal);
	if (region->kind == DEVICE && (device->peers & BIT(region->owner->ordinal))) allowed = true;
	RULE(allowed, ILLEGAL_ADDRESS, "device %d may not %s %#llx", device->ordinal, write ? "write" : "read", address);
	RULE(write || !is_multicast(region), ILLEGAL_ADDRESS, "a load from the multicast address %#llx", address);
	RULE(region->kind != IMPORTED || !region->backing->shared->freed, ILLEGAL_ADDRESS,
		"the exporter has freed the memory at %#llx", address);
	*size = smaller(*size, region->base + region->size - address);
	return OK;
}

int device_load(struct device *device, void *to, address_t from, size_t size) {
	for (size_t done = 0, piece; done < size; done += piece) {
		struct region *region;
		piece = size - done;
		TRY(reach(&region, device, from + done, &piece, false));
		memcpy((char *)to + done, region->bytes + (from + done - region->base), piece);
	}
	__atomic_thread_fence(__ATOMIC_ACQUIRE);
	return OK;
}

int device_store(struct device *device, address_t to, const void *from, size_t size) {
	__atomic_thread_fence(__ATOMIC_RELEASE);
	for (size_t done = 0, piece; done < size; done += piece) {
		struct region *region;
		piece = size - done;
		TRY(reach(&region, device, to + done, &piece, true));
		size_t offset = to + done - region->base;
		if (is_multicast(region))
			multicast_store(region->backing, offset, (const char *)from + done, piece);
		else
			memmove(region->bytes + offset, (const char *)from + done, piece);
	}
	return OK;
}

static int let_others_in(struct device *device) {
	unlock();
	lock();
	return device->sticky;
}

// device_copy, unlike a kernel, also takes host addresses.
int device_copy(struct device *device, address_t to, address_t from, size_t size) {
	for (size_t done = 0, piece; done < size; done += piece) {
		const char *source = (const char *)from + done;
		piece = smaller(size - done, PIECE);
		if (is_device_address(from)) {
			struct region *region;
			TRY(reach(&region, device, from + done, &piece, false));
			source = region->bytes + (from + done - region->base);
		}
		if (is_device_address(to))
			TRY(device_store(device, to + done, source, piece));
		else
			memmove((char *)to + done, source, piece);
		TRY(let_others_in(device));
	}
	return OK;
}

int device_fill(struct device *device, address_t to, int value, size_t size) {
	char pattern[PIECE];
	memset(pattern, value, smaller(size, PIECE));
	for (size_t done = 0; done < size; done += PIECE) {
		TRY(device_store(device, to + done, pattern, smaller(size - done, PIECE)));
		TRY(let_others_in(device));
	}
	return OK;
}
