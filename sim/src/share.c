// Memory that leaves the driver as a DMA-buf, or the process as an IPC handle.
#include <unistd.h>

#include "sim.h"

static int check_exportable(const struct region *region, const struct region *first) {
	RULE(region, INVALID_VALUE, "the range is not wholly memory of a kind that can be exported");
	const struct trailer *memory = region->backing->shared;
	RULE(region == first || (region->kind == MAPPING && first->kind == MAPPING), INVALID_VALUE,
		"the range spans several allocations");
	RULE(memory->physical == current->physical || region->kind == PINNED, INVALID_VALUE,
		"the memory is not on the current device");
	if (region->kind != MAPPING) return OK;
	if (!offered("vmm_dmabuf")) return vendor.vmm_dmabuf_refusal;
	RULE(memory->rdma, INVALID_VALUE, "the memory was created without asking for RDMA");
	return OK;
}

// extent is what can be exported from an address on: an allocation owns its last page whole.
static size_t extent(const struct region *region, address_t address) {
	return round_up(region->size, settings.page_size) - (address - region->base);
}

static int export_snapshot(int *fd, address_t address, size_t size, int kinds) {
	struct backing *snapshot;
	TRY(backing_create(&snapshot, size, -1));
	for (size_t done = 0, piece; done < size; done += piece) {
		struct region *region = region_at(address + done, kinds);
		piece = smaller(size - done, extent(region, address + done));
		memcpy(snapshot->bytes + done, region->bytes + (address + done - region->base), piece);
	}
	int code = backing_export(fd, snapshot);
	backing_drop(snapshot);
	return code;
}

// dmabuf_export puts the range at the start of the file unless it may report an offset.
int dmabuf_export(int *fd, uint64_t *offset, address_t address, size_t size, bool pinned_too) {
	if (!offered("dmabuf")) return NOT_SUPPORTED;
	RULE(size && (address | size) % settings.page_size == 0, INVALID_VALUE,
		"%#llx+%zu is not whole pages of %zu bytes", address, size, settings.page_size);
	int kinds = DEVICE | MAPPING | (pinned_too ? PINNED : 0);
	struct region *first = region_at(address, kinds);
	for (size_t done = 0; done < size;) {
		struct region *region = region_at(address + done, kinds);
		TRY(check_exportable(region, first));
		done += extent(region, address + done);
	}
	bool aliased = size <= extent(first, address) && (offset || address == first->base);
	if (offset) *offset = aliased ? address - first->base : 0;
	return aliased ? backing_export(fd, first->backing) : export_snapshot(fd, address, size, kinds);
}

// The locator ends the token, so a caller that cuts the token short is found out.
int ipc_export(void *token, size_t token_size, address_t address) {
	struct region *region = region_at(address, DEVICE);
	RULE(region, INVALID_VALUE, "%#llx is not in a plain device allocation", address);
	RULE(region->owner == current, INVALID_CONTEXT, "the memory belongs to device %d", region->owner->ordinal);
	memset(token, 0, token_size);
	memcpy((char *)token + token_size - sizeof(struct locator), &region->backing->locator, sizeof(struct locator));
	return OK;
}

static int ipc_map(struct region **out, struct backing *backing) {
	if (backing->shared->freed || backing->shared->virtual) return INVALID_HANDLE;
	if (backing->shared->physical != current->physical && !offered("peer_access")) return PEER_ACCESS_UNSUPPORTED;
	EACH(region, regions) {
		if (region->kind != IMPORTED || region->backing != backing || region->owner != current) continue;
		region->opens++;
		*out = region;
		return OK;
	}
	address_t base = addresses_pick(backing->shared->size, settings.page_size);
	if (!base) return OUT_OF_MEMORY;
	*out = region_add(IMPORTED, base, backing->shared->size, backing_hold(backing));
	(*out)->readers = (*out)->writers = BIT(current->ordinal);
	return OK;
}

// A dying process loses this link before it loses its descriptors.
bool process_is_running(int pid) {
	char path[32], target;
	snprintf(path, sizeof path, "/proc/%d/exe", pid);
	return readlink(path, &target, 1) > 0;
}

int ipc_open(void *out, const void *token, size_t token_size) {
	struct locator locator;
	memcpy(&locator, (const char *)token + token_size - sizeof locator, sizeof locator);
	RULE(locator.pid != getpid(), INVALID_CONTEXT, "the handle was exported by this process");
	struct backing *backing = backing_locate(locator);
	if (vendor.hangs_on_freed_ipc && (backing ? backing->shared->freed : process_is_running(locator.pid))) {
		backing_drop(backing);
		return violation(INVALID_HANDLE, "the exporter has freed the memory, so the call can hang");
	}
	if (!backing) return INVALID_HANDLE;
	struct region *region;
	int code = ipc_map(&region, backing);
	backing_drop(backing);
	if (!code) memcpy(out, &region->base, sizeof region->base);
	return code;
}

int ipc_close(address_t address) {
	struct region *region = region_at(address, IMPORTED);
	RULE(region && region->base == address, INVALID_VALUE, "%#llx did not come from an IPC handle", address);
	RULE(region->owner == current, INVALID_CONTEXT, "the mapping belongs to device %d", region->owner->ordinal);
	if (!--region->opens) region_remove(region);
	return OK;
}
