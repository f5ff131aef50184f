// IPC keys and virtual memory, which only admitted processes import.
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

// The driver's number for a process is not the process's own, as in a container.
enum { PROCESS_SKEW = 1 << 24 };
enum { KEY_SIZE = 65, MAX_ADMITTED = 256 };

// A permit lies in a file of its own, where importers read it. A token or a key locates that file.
struct permit {
	struct locator memory;
	bool by_key, open_to_all, withdrawn;
	int count;
	struct admission {
		int process, opens;
	} admitted[MAX_ADMITTED];
};

// A share is this process's export or import of an IPC key, or its handle of physical memory.
static struct share {
	struct share *next;
	uint64_t token;       // 0 for a handle that has not been exported
	struct backing *file; // of an exporter's permit
	bool imported;
	struct backing *memory; // an exported key's
	address_t base;         // an imported key's
	handle_t handle;
	int references;      // to the handle
	struct device *home; // of the handle
} *shares;

static struct permit *permit_in(const struct backing *file) { return (struct permit *)file->bytes; }

static bool is_exported(const struct backing *memory) {
	EACH(share, shares)
		if (share->memory == memory) return true;
	return false;
}

static struct share *share_add(struct share fields) {
	struct share *share = zeroed(sizeof *share);
	*share = fields;
	PUSH(shares, share);
	return share;
}

static void share_remove(struct share *share) {
	if (share->file) permit_in(share->file)->withdrawn = true;
	backing_drop(share->file);
	UNLINK(shares, share);
	free(share);
}

// share_of returns the oldest, which is the one that closing a key takes.
static struct share *share_of(uint64_t token) {
	struct share *found = NULL;
	EACH(share, shares)
		if (token && share->token == token) found = share;
	return found;
}

static int find_handle(struct share **out, handle_t handle) {
	EACH(share, shares)
		if (handle && share->handle == handle) return *out = share, OK;
	return violation(INVALID_VALUE, "%#llx is not a live handle", handle);
}

static uint64_t token_for(struct locator at) { return (uint64_t)at.pid << 41 | (uint64_t)at.fd << 21 | (at.inode & (BIT(21) - 1)); }

static int permit_create(struct share *share, const struct backing *memory, bool by_key, uint64_t flags) {
	RULE(flags <= 1, INVALID_VALUE, "%#" PRIx64 " are not an export's flags", flags);
	if (flags) violation(OK, "the export is open to every process");
	TRY(backing_create(&share->file, sizeof(struct permit), -1));
	*permit_in(share->file) = (struct permit){.memory = memory->locator, .by_key = by_key, .open_to_all = flags};
	share->token = token_for(share->file->locator);
	return OK;
}

static struct admission *admission_of(struct permit *permit, int process) {
	for (int i = 0; i < permit->count; i++)
		if (permit->admitted[i].process == process) return &permit->admitted[i];
	return NULL;
}

static int admit(uint64_t token, const int *processes, size_t count) {
	struct share *share = share_of(token);
	RULE(share && !share->imported, INVALID_VALUE, "only the exporter admits processes");
	RULE(count, INVALID_VALUE, "the list is empty");
	struct permit *permit = permit_in(share->file);
	for (size_t i = 0; i < count; i++) {
		RULE(processes[i] != getpid() + PROCESS_SKEW, INVALID_VALUE, "the exporter cannot admit itself");
		if (admission_of(permit, processes[i])) continue;
		if (permit->count == MAX_ADMITTED) return OUT_OF_MEMORY;
		permit->admitted[permit->count].process = processes[i];
		__atomic_fetch_add(&permit->count, 1, __ATOMIC_RELEASE);
	}
	return OK;
}

// permit_open returns the permit's file, held. A refusal is no violation, since a correct program can meet it.
static int permit_open(struct backing **out, uint64_t token, bool by_key) {
	struct locator at = {.pid = token >> 41, .fd = (token >> 21) & (BIT(20) - 1)};
	RULE(at.pid != getpid(), INVALID_VALUE, "a process cannot import what it has exported");
	char path[64];
	struct stat file;
	snprintf(path, sizeof path, "/proc/%d/fd/%d", at.pid, at.fd);
	if (stat(path, &file)) return INVALID_HANDLE;
	at.inode = file.st_ino;
	if (token_for(at) != token || !(*out = backing_locate(at))) return INVALID_HANDLE;
	struct permit *permit = permit_in(*out);
	int code = permit->withdrawn || permit->by_key != by_key ? INVALID_HANDLE : OK;
	if (!code && !permit->open_to_all && !admission_of(permit, getpid() + PROCESS_SKEW)) code = NOT_PERMITTED;
	if (code) backing_drop(*out);
	return code;
}

static uint64_t token_in(const char *key) { return strtoull(key, NULL, 16); }

static void count_opens(struct backing *file, int change) {
	struct admission *admission = admission_of(permit_in(file), getpid() + PROCESS_SKEW);
	if (admission) admission->opens += change;
}

static int export_key(address_t address, size_t size, char *key, uint64_t flags) {
	struct region *region = region_at(address, DEVICE);
	RULE(region && region->owner == current, INVALID_VALUE, "%#llx is not in a plain allocation of this device", address);
	RULE(region->base == address && region->size == size, INVALID_VALUE, "only whole allocations are simulated");
	if (size % PAGE) return MISALIGNED_ADDRESS; // it may share a page with another
	struct share share = {.memory = region->backing};
	TRY(permit_create(&share, region->backing, true, flags));
	snprintf(key, KEY_SIZE, "%064" PRIx64, share_add(share)->token);
	return OK;
}

static int import_key(address_t *out, const char *key) {
	struct backing *file;
	TRY(permit_open(&file, token_in(key), true));
	int code = ipc_open(out, &permit_in(file)->memory, sizeof(struct locator));
	if (!code) count_opens(file, 1);
	if (!code) share_add((struct share){.token = token_in(key), .imported = true, .base = *out});
	backing_drop(file);
	return code;
}

static int close_import(struct share *share) {
	struct backing *file;
	TRY(ipc_close(share->base));
	if (!permit_open(&file, share->token, true)) { // unless the exporter is gone
		count_opens(file, -1);
		backing_drop(file);
	}
	share_remove(share);
	return OK;
}

static int close_key(const char *key) {
	struct share *share = share_of(token_in(key));
	RULE(share && !share->handle, INVALID_VALUE, "the key is not open");
	if (share->imported) return close_import(share);
	struct permit *permit = permit_in(share->file);
	for (int i = 0; i < permit->count; i++)
		if (permit->admitted[i].opens && process_is_running(permit->admitted[i].process - PROCESS_SKEW))
			violation(OK, "an importer has yet to close the key");
	share_remove(share);
	return OK;
}

struct properties {
	int handle_type, allocation_type, attribute;
	struct location location;
	uint64_t reserved;
};

static int check_properties(const struct properties *p) {
	enum { HUGE_PAGES = 4 };
	return GIVEN(!p->handle_type && !p->allocation_type && p->attribute == HUGE_PAGES && is_here(p->location) && !p->reserved, OK);
}

static int create_physical(handle_t *out, size_t size) {
	TRY(vmm_create(out, size, current->ordinal, 0, false));
	share_add((struct share){.handle = *out, .references = 1, .home = current});
	return OK;
}

static int retain_physical(address_t address, handle_t *out) {
	struct region *mapping = region_at(address, MAPPING);
	RULE(!mapping || mapping->base == address, INVALID_VALUE, "%#llx is not the start of its mapping", address);
	TRY(vmm_retain(out, address));
	EACH(share, shares)
		if (share->handle == *out) return share->references++, OK;
	share_add((struct share){.handle = *out, .references = 1, .home = mapping->owner, .imported = mapping->foreign});
	return OK;
}

static int free_physical(handle_t handle) {
	struct share *share;
	TRY(find_handle(&share, handle) ?: vmm_release(handle));
	if (!--share->references) share_remove(share);
	return OK;
}

static int export_token(handle_t handle, uint64_t flags, uint64_t *token) {
	struct share *share;
	struct backing *memory;
	TRY(find_handle(&share, handle) ?: handle_backing(&memory, handle));
	RULE(!share->token && !share->imported, INVALID_VALUE, "the handle has a token already");
	return permit_create(share, memory, false, flags) ?: ANSWER(token, share->token);
}

static int import_token(uint64_t token, handle_t *out) {
	struct backing *file;
	RULE(!share_of(token), INVALID_VALUE, "this process has a handle for the token already");
	TRY(permit_open(&file, token, false));
	struct backing *memory = backing_locate(permit_in(file)->memory);
	backing_drop(file);
	if (!memory) return INVALID_HANDLE;
	handle_new(out, memory);
	share_add((struct share){.token = token, .imported = true, .handle = *out, .references = 1, .home = current});
	return OK;
}

// A mapping is open to the device of its handle at once.
static int map(address_t address, size_t size, handle_t handle) {
	struct share *share;
	struct backing *memory;
	TRY(find_handle(&share, handle) ?: handle_backing(&memory, handle));
	RULE(size == memory->shared->size, INVALID_VALUE, "a mapping takes all of the memory");
	struct region *range = region_at(address, RESERVATION);
	struct region *other = range ? region_overlapping(range->base, range->size, MAPPING) : NULL;
	RULE(!other || (other->foreign == share->imported && other->backing->shared->physical == memory->shared->physical), INVALID_VALUE,
		"one range cannot hold the memory of two devices, or both imported memory and its own");
	TRY(vmm_map(address, size, handle));
	struct region *mapping = region_at(address, MAPPING);
	mapping->foreign = share->imported;
	mapping->owner = share->home;
	return vmm_set_access(address, size, &(struct access){LOCATION_DEVICE, share->home->ordinal, ACCESS_READ_WRITE}, 1);
}

struct access_description {
	int flags;
	struct location location;
	uint8_t reserved[12];
};

static int set_access(address_t address, size_t size, const struct access_description *access) {
	struct region *mapping = region_at(address, MAPPING);
	RULE(mapping && mapping->base == address && mapping->size == size, INVALID_VALUE, "%#llx+%zu is not exactly one mapping", address, size);
	RULE(access->flags == ACCESS_READ_WRITE && is_here(access->location), INVALID_VALUE, "only full access for the current device is simulated");
	RULE(mapping->owner == current || (current->peers & BIT(mapping->owner->ordinal)), INVALID_VALUE, "peer access is not enabled");
	return vmm_set_access(address, size, &(struct access){LOCATION_DEVICE, current->ordinal, ACCESS_READ_WRITE}, 1);
}

static size_t size_at(address_t address, enum kind kind) {
	struct region *region = region_at(address, kind);
	return region ? region->size : 0;
}

API(rtDeviceGetBareTgid, DRIVER, (int *process), ANSWER(process, getpid() + PROCESS_SKEW))
API(rtIpcMemGetExportKey, CONTEXT, (address_t address, size_t size, char *key, size_t room, uint64_t flags),
	GIVEN(room == KEY_SIZE, export_key(address, size, key, flags)))
API(rtIpcMemSetImportPid, CONTEXT, (const char *key, const int *processes, size_t count), admit(token_in(key), processes, count))
// Flag 1 enables peer access, which the memory of another device needs.
API(rtIpcMemImportByKey, CONTEXT, (address_t *out, const char *key, uint64_t flags), GIVEN(flags == 1, import_key(out, key)))
API(rtIpcMemClose, CONTEXT, (const char *key), close_key(key))

API(rtMemGetAllocationGranularity, CONTEXT, (const struct properties *p, int option, size_t *out),
	GIVEN(option == 0 || option == 1, check_properties(p) ?: vmm_granularity(out, current->ordinal)))
API(rtMallocPhysical, CONTEXT, (handle_t *out, size_t size, const struct properties *p, uint64_t flags),
	GIVEN(flags == 0, check_properties(p) ?: create_physical(out, size)))
API(rtMemRetainAllocationHandle, CONTEXT, (address_t address, handle_t *out), retain_physical(address, out))
API(rtFreePhysical, CONTEXT, (handle_t handle), free_physical(handle))
API(rtMemExportToShareableHandle, CONTEXT, (handle_t handle, int type, uint64_t flags, uint64_t *token),
	GIVEN(type == 0, export_token(handle, flags, token)))
API(rtMemSetPidToShareableHandle, CONTEXT, (uint64_t token, const int *processes, size_t count), admit(token, processes, count))
API(rtMemImportFromShareableHandle, CONTEXT, (uint64_t token, int device, handle_t *out), GIVEN(device == current->ordinal, import_token(token, out)))
API(rtReserveMemAddress, CONTEXT, (void **out, size_t size, size_t alignment, address_t hint, uint64_t flags),
	GIVEN(alignment == 0 && hint == 0 && flags <= 1, vmm_reserve(out, size, 0, 0)))
API(rtReleaseMemAddress, CONTEXT, (address_t address), vmm_free(address, size_at(address, RESERVATION)))
API(rtMapMem, CONTEXT, (address_t address, size_t size, size_t offset, handle_t handle, uint64_t flags),
	GIVEN(offset == 0 && flags == 0, map(address, size, handle)))
API(rtUnmapMem, CONTEXT, (address_t address), vmm_unmap(address, size_at(address, MAPPING)))
API(rtMemSetAccess, CONTEXT, (address_t address, size_t size, const struct access_description *access, size_t count),
	GIVEN(count == 1, set_access(address, size, access)))
