// Devices, which of them are visible, and their primary contexts.
#include <ctype.h>

#include "sim.h"

struct device devices[MAX_DEVICES];
int device_count, queue_count;
__thread struct device *current;

enum { UUID_SIZE = 16 };

static void uuid_of(unsigned char *uuid, int physical) {
	for (int i = 0; i < UUID_SIZE; i++) uuid[i] = 0x51 + 37 * physical + (i + 1) * (11 + 64 * vendor.pci_domain);
	// The sum keeps only two bits of the domain, and no two vendors may share an id.
	uuid[UUID_SIZE - 2] ^= (vendor.pci_domain >> 8) ^ 0x5C;
	uuid[UUID_SIZE - 1] ^= (vendor.pci_domain & 0xFF) >> 2;
	if (!vendor.text_uuid) return;
	char text[UUID_SIZE + 1] = "XX"; // for a card that has no id
	for (int i = 0; i < UUID_SIZE / 2 && offered("uuid"); i++) sprintf(text + 2 * i, "%02x", uuid[UUID_SIZE / 2 + i]);
	memcpy(uuid, text, UUID_SIZE);
}

static bool has_uuid_prefix(int physical, const char *prefix, size_t length) {
	unsigned char uuid[UUID_SIZE];
	char text[48] = "GPU-", *end = text + strlen(text);
	uuid_of(uuid, physical);
	if (vendor.text_uuid) memcpy(end, uuid, UUID_SIZE);
	for (int i = 0; i < UUID_SIZE && !vendor.text_uuid; i++) end += sprintf(end, i >= 4 && i <= 10 && i % 2 == 0 ? "-%02x" : "%02x", uuid[i]);
	return length > strlen("GPU-") && !strncmp(prefix, text, length);
}

struct selection {
	int count, physical[MAX_DEVICES];
};

// named_device reads an index or a unique prefix of a UUID, and returns -1 for anything else.
static int named_device(const struct selection *among, const char *entry) {
	if (isdigit((unsigned char)*entry)) {
		long index = strtol(entry, NULL, 10);
		return index < among->count ? among->physical[index] : -1;
	}
	int found = -1;
	for (int i = 0; i < among->count; i++) {
		if (!has_uuid_prefix(among->physical[i], entry, strcspn(entry, ","))) continue;
		if (found >= 0) return -1;
		found = among->physical[i];
	}
	return found;
}

static struct selection filtered(struct selection among, const struct filter *filter) {
	const char *list = filter->variable ? getenv(filter->variable) : NULL;
	if (!list && filter->fallback) list = getenv(filter->fallback);
	if (!list || (filter->all && !strcmp(list, filter->all))) return among;
	struct selection picked = {0};
	unsigned seen = 0;
	for (int physical; (physical = named_device(&among, list)) >= 0; list = list_next(list)) {
		if (!(seen & BIT(physical)))
			picked.physical[picked.count++] = physical;
		else if (!filter->skips_repeats)
			return (struct selection){0};
		seen |= BIT(physical);
	}
	return picked;
}

static void device_add(int physical) {
	devices[device_count] = (struct device){.ordinal = device_count, .physical = physical};
	for (int i = 0; i < MAX_QUEUES; i++) pthread_cond_init(&devices[device_count].queues[i].advanced, NULL);
	device_count++;
}

static int queues_wanted(void) {
	const char *text = vendor.queues_variable ? getenv(vendor.queues_variable) : NULL;
	int wanted = text ? atoi(text) : 0;
	return wanted > 0 ? (int)smaller(wanted, MAX_QUEUES) : settings.queues;
}

static void devices_discover(void) {
	queue_count = queues_wanted();
	struct selection visible = {0};
	for (; visible.count < settings.devices; visible.count++) visible.physical[visible.count] = visible.count;
	for (size_t i = 0; i < COUNT(vendor.filters); i++) visible = filtered(visible, &vendor.filters[i]);
	for (int i = 0; i < visible.count; i++) device_add(visible.physical[i]);
}

int driver_init(unsigned flags) {
	RULE(!flags, INVALID_VALUE, "flags must be 0");
	if (!device_count) devices_discover();
	return device_count ? OK : NO_DEVICE;
}

int device_check(int ordinal) {
	RULE(ordinal >= 0 && ordinal < device_count, INVALID_DEVICE, "there is no device %d", ordinal);
	return OK;
}

int device_get(int *device, int ordinal) {
	TRY(device_check(ordinal));
	*device = ordinal;
	return OK;
}

int device_name(char *name, int length, int ordinal) {
	TRY(device_check(ordinal));
	RULE(length > 0, INVALID_VALUE, "no room for the name");
	snprintf(name, length, "%s%s", vendor.device_name, settings.mig ? " MIG 1g.10gb" : "");
	return OK;
}

int device_uuid(void *uuid, int ordinal) {
	TRY(device_check(ordinal));
	uuid_of(uuid, devices[ordinal].physical);
	return OK;
}

int device_bus_id(char *id, int length, int ordinal) {
	TRY(device_check(ordinal));
	RULE(length >= (int)sizeof "0000:00:00.0", INVALID_VALUE, "no room for the bus id");
	// In capitals, as most drivers give it and sysfs does not.
	snprintf(id, length, vendor.lowercase_bus_id ? "%04x:%02x:00.0" : "%04X:%02X:00.0", vendor.pci_domain, 0xA0 + devices[ordinal].physical);
	return OK;
}

int device_total_memory(size_t *size, int ordinal) {
	TRY(device_check(ordinal));
	*size = DEVICE_MEMORY;
	return OK;
}

int device_can_access_peer(int *can, int ordinal, int peer) {
	TRY(device_check(ordinal));
	TRY(device_check(peer));
	*can = ordinal != peer && offered("peer_access");
	return OK;
}

int device_fail(struct device *device, int code) {
	if (!device->sticky) device->sticky = code;
	pthread_cond_broadcast(&progress);
	return code;
}

// device_hold keeps other calls out of the context, and so new work off the device, until device_release.
void device_hold(struct device *device) {
	device->holders++;
	device->holder = current_call;
}

bool device_is_idle(const struct device *device) { return !device->unfinished || device->sticky; }

void device_release(struct device *device) {
	if (!--device->holders) pthread_cond_broadcast(&progress);
}

// device_drain waits for all queued work, and holds up other calls meanwhile.
int device_drain(struct device *device) {
	device_hold(device);
	while (!device_is_idle(device)) await(&progress);
	device_release(device);
	return device->sticky;
}

void holders_report(FILE *out) {
	for (int i = 0; i < device_count; i++)
		if (devices[i].holders) fprintf(out, "%s\n", devices[i].holder);
}

int context_retain(void **context, int ordinal) {
	TRY(device_check(ordinal));
	devices[ordinal].retains++;
	*context = &devices[ordinal];
	return OK;
}

int context_release(int ordinal) {
	TRY(device_check(ordinal));
	struct device *device = &devices[ordinal];
	RULE(device->retains, INVALID_CONTEXT, "released more often than retained");
	if (--device->retains) return OK;
	device->peers = 0;
	for (int i = 0; i < device_count; i++) devices[i].peers &= ~BIT(ordinal);
	// A driver would destroy these under their owners. Here they stay, to be counted as leaks.
	int left = regions_live(ALLOCATION | REGISTERED | IMPORTED, device) + streams_live(device) + events_live(device) +
		modules_live(device) + graphs_live(device);
	if (left && !device->sticky) violation(OK, "the last release of device %d leaves %d resources", ordinal, left);
	return OK;
}

static int context_check(void *context) {
	for (int i = 0; i < device_count; i++)
		if (context == &devices[i]) return OK;
	return violation(INVALID_CONTEXT, "%p is not a context", context);
}

int context_set(void *context) {
	if (context) TRY(context_check(context));
	current = context;
	return OK;
}

int context_enable_peer(void *context) {
	TRY(context_check(context));
	struct device *peer = context;
	RULE(peer != current, INVALID_DEVICE, "a device is not its own peer");
	RULE(peer->retains || !vendor.counts_contexts, INVALID_CONTEXT, "the peer's context is not retained");
	if (!offered("peer_access")) return PEER_ACCESS_UNSUPPORTED;
	if (current->peers & BIT(peer->ordinal)) return PEER_ACCESS_ALREADY_ENABLED;
	current->peers |= BIT(peer->ordinal);
	return OK;
}

int contexts_live(void) {
	int count = 0;
	for (int i = 0; i < device_count; i++) count += devices[i].retains;
	return count;
}
