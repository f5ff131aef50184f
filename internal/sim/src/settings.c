// Settings, read from the environment when the library is loaded.
#include <unistd.h>

#include "sim.h"

struct settings settings;

const char *list_next(const char *entry) {
	entry += strcspn(entry, ",");
	return entry + (*entry == ',');
}

// list_code looks in "NAME[=CODE],..." and returns 0 if the name is not there.
int list_code(const char *list, const char *name, int otherwise) {
	size_t length = strlen(name);
	for (const char *entry = list; *entry; entry = list_next(entry))
		if (strcspn(entry, ",=") == length && !strncmp(entry, name, length))
			return entry[length] == '=' ? atoi(entry + length + 1) : otherwise;
	return 0;
}

bool offered(const char *capability) { return !list_code(settings.off, capability, 1); }

bool symbol_present(const char *symbol, int since) {
	// A program that links to us eagerly resolves symbols before the settings are read.
	return !settings.hide || (since <= settings.driver_version && !list_code(settings.hide, symbol, 1));
}

static const char *text(const char *variable) {
	const char *value = getenv(variable);
	return strdup(value ? value : "");
}

static void reject(const char *variable, const char *wanted) {
	fprintf(stderr, "%s simulator: %s=%s: want %s\n", vendor.name, variable, getenv(variable), wanted);
	_exit(2);
}

static size_t number(const char *variable, size_t otherwise, size_t limit) {
	const char *value = getenv(variable);
	if (!value || !*value) return otherwise;
	char *end;
	size_t n = strtoull(value, &end, 10);
	int shift = *end == 'K' ? 10 : *end == 'M' ? 20 : *end == 'G' ? 30 : 0;
	if (end == value || end[shift != 0] || n > limit >> shift) {
		char wanted[64];
		snprintf(wanted, sizeof wanted, "a number up to %zu", limit);
		reject(variable, wanted);
	}
	return n << shift;
}

static size_t unit(const char *variable, size_t otherwise, size_t least) {
	size_t n = number(variable, otherwise, DEVICE_MEMORY);
	if (n < least || (n & (n - 1))) reject(variable, "a power of two, no less than the next smaller unit");
	return n;
}

__attribute__((constructor)) static void settings_load(void) {
	settings.devices = number("HALYARD_SIM_DEVICES", 8, MAX_DEVICES);
	settings.driver_version = number("HALYARD_SIM_DRIVER_VERSION", vendor.driver_version, INT32_MAX);
	settings.multicast_slots = number("HALYARD_SIM_MULTICAST_SLOTS", 128, INT32_MAX);
	settings.page_size = unit("HALYARD_SIM_PAGE_SIZE", getpagesize(), getpagesize());
	settings.granularity = unit("HALYARD_SIM_GRANULARITY", vendor.granularity, getpagesize());
	settings.multicast_granularity = unit("HALYARD_SIM_MULTICAST_GRANULARITY",
		settings.granularity * vendor.recommended_granules, settings.granularity);
	settings.off = text("HALYARD_SIM_OFF");
	settings.refuse = text("HALYARD_SIM_REFUSE");
	settings.hide = text("HALYARD_SIM_HIDE");
	const char *faults = getenv("HALYARD_SIM_FAIL");
	faults_plan(faults ? faults : "", false);
}
