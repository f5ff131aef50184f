// Settings, read from the environment when the library is loaded.
#include <unistd.h>

#include "sim.h"

struct settings settings;

bool offered(const char *capability) {
	return !list_code(settings.off, capability, 1) &&
		first_version(vendor.lacks, vendor.works_since, capability, capability, 0) <= settings.driver_version;
}

bool trap_is_set(const char *trap) { return list_code(settings.traps, trap, 1); }

bool symbol_present(const char *symbol, int since) {
	// A program that links to us eagerly resolves symbols before the settings are read.
	return !settings.hide || (since <= settings.driver_version && !list_code(settings.hide, symbol, 1));
}

static size_t unit(const char *variable, size_t otherwise, size_t least) {
	size_t n = variable_number(variable, otherwise, DEVICE_MEMORY);
	if (n < least || (n & (n - 1))) variable_reject(variable, "a power of two, no less than the next smaller unit");
	return n;
}

__attribute__((constructor)) static void settings_load(void) {
	settings.devices = variable_number("HALYARD_SIM_DEVICES", 8, MAX_DEVICES);
	settings.queues = variable_number("HALYARD_SIM_QUEUES", vendor.queues, MAX_QUEUES);
	if (!settings.queues) variable_reject("HALYARD_SIM_QUEUES", "at least 1");
	settings.driver_version = variable_number(vendor.version_variable, vendor.driver_version, NEVER - 1);
	settings.compute_major = variable_number("HALYARD_SIM_COMPUTE_MAJOR", vendor.compute_major, 9999);
	settings.compute_minor = variable_number("HALYARD_SIM_COMPUTE_MINOR", vendor.compute_minor, 99);
	settings.multicast_slots = variable_number("HALYARD_SIM_MULTICAST_SLOTS", 128, INT32_MAX);
	settings.writes_ordering = variable_number("HALYARD_SIM_WRITES_ORDERING", 0, 200);
	settings.page_size = unit("HALYARD_SIM_PAGE_SIZE", getpagesize(), getpagesize());
	settings.granularity = unit("HALYARD_SIM_GRANULARITY", vendor.granularity, getpagesize());
	settings.multicast_granularity = unit("HALYARD_SIM_MULTICAST_GRANULARITY",
		settings.granularity * vendor.recommended_granules, settings.granularity);
	settings.imex = variable_number("HALYARD_SIM_IMEX", 0, INT32_MAX);
	settings.domain_devices = variable_number("HALYARD_SIM_DOMAIN_DEVICES", MAX_DEVICES, MAX_DEVICES);
	if (!settings.domain_devices) variable_reject("HALYARD_SIM_DOMAIN_DEVICES", "at least 1");
	settings.mig = variable_number("HALYARD_SIM_MIG", 0, 1);
	settings.ccl_delay = variable_number("HALYARD_SIM_CCL_DELAY", 0, INT32_MAX);
	settings.off = variable_text("HALYARD_SIM_OFF");
	settings.traps = variable_text("HALYARD_SIM_TRAPS");
	settings.refuse = variable_text("HALYARD_SIM_REFUSE");
	settings.log = variable_text("HALYARD_SIM_LOG");
	settings.hide = variable_text("HALYARD_SIM_HIDE");
	const char *faults = getenv("HALYARD_SIM_FAIL");
	faults_plan(faults ? faults : "", false);
}
