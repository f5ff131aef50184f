// A collective library's way to the simulated driver. Like a real one, it loads without a driver.
#include <dlfcn.h>

#include "names.h"

static const char *hidden;

__attribute__((constructor)) static void library_load(void) {
	library.version = variable_number(library.version_variable, library.version, INT32_MAX);
	hidden = variable_text("HALYARD_SIM_HIDE");
}

bool name_present(const char *symbol, int since) {
	// A program that links to us eagerly resolves symbols before the settings are read.
	return !hidden || (since <= library.version && !list_code(hidden, symbol, 1));
}

static request_server *server(void) {
	static request_server *known;
	request_server *found = __atomic_load_n(&known, __ATOMIC_ACQUIRE);
	if (found) return found;
	void *driver = dlopen(library.driver, RTLD_NOW | RTLD_NOLOAD);
	if (driver) found = dlsym(driver, "halyard_sim_collective");
	if (found) __atomic_store_n(&known, found, __ATOMIC_RELEASE);
	return found;
}

int forward(const struct request *request) {
	request_server *serve = server();
	return serve ? serve(&library, request) : DRIVER_ERROR;
}

const char *last_error(void) {
	const char *text = "the simulated driver is not loaded";
	forward(&(struct request){.action = LAST_ERROR, .symbol = "GetLastError", .out = &text});
	return text;
}

const char *result_text(int code) {
	static const char *const texts[] = {
		"no error", "unhandled driver error", "unhandled system error", "internal error", "invalid argument",
		"invalid usage", "remote error", "operation in progress", "timeout",
	};
	return code >= 0 && code < (int)COUNT(texts) ? texts[code] : "unknown result code";
}
