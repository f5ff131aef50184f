// A collective library's way to the simulated driver. Like a real one, it loads without a driver.
#include <dlfcn.h>
#include <link.h>

#include "names.h"

static const char *hidden;

__attribute__((constructor)) static void library_load(void) {
	library.version = variable_number(library.version_variable, library.version, NEVER - 1);
	hidden = variable_text("HALYARD_SIM_HIDE");
}

bool name_present(const char *symbol, const char *part, const char *stem, int since) {
	// A program that links to us eagerly resolves symbols before the settings are read.
	return !hidden || (first_version(library.lacks, library.since, part, stem, since) <= library.version && !list_code(hidden, symbol, 1));
}

static int note_path(struct dl_phdr_info *object, __attribute__((unused)) size_t size, void *out) {
	if (*object->dlpi_name) fwrite(object->dlpi_name, strlen(object->dlpi_name) + 1, 1, out);
	return 0;
}

static request_server *server_in(const char *path) {
	void *object = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
	if (!object) return NULL;
	const char *(*name)(void) = dlsym(object, "halyard_sim_name");
	request_server *found = name && !strcmp(name(), library.driver) ? dlsym(object, "halyard_sim_collective") : NULL;
	dlclose(object); // a simulated driver is never unloaded
	return found;
}

// server_search asks each loaded object, since several vendors' drivers have one file name.
static request_server *server_search(void) {
	char *paths;
	size_t size;
	FILE *out = open_memstream(&paths, &size);
	if (!out) abort();
	dl_iterate_phdr(note_path, out); // which holds a lock that dlopen takes too
	fclose(out);
	request_server *found = NULL;
	for (const char *path = paths; !found && path < paths + size; path += strlen(path) + 1) found = server_in(path);
	free(paths);
	return found;
}

static request_server *server(void) {
	static request_server *known;
	request_server *found = __atomic_load_n(&known, __ATOMIC_ACQUIRE);
	if (found) return found;
	found = server_search();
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
