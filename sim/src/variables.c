// Reading environment variables, and the lists that they hold.
#include <unistd.h>

#include "sim.h"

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

// first_version says since when a vendor has a call, which its lists name by its stem or by its part.
int first_version(const char *lacks, const char *since, const char *part, const char *stem, int otherwise) {
	if (list_code(lacks, part, 1) || list_code(lacks, stem, 1)) return NEVER;
	return list_code(since, stem, 1) ?: list_code(since, part, 1) ?: otherwise;
}

const char *variable_text(const char *variable) {
	const char *value = getenv(variable);
	return strdup(value ? value : "");
}

void variable_reject(const char *variable, const char *wanted) {
	fprintf(stderr, "simulator: %s=%s: want %s\n", variable, getenv(variable), wanted);
	_exit(2);
}

size_t variable_number(const char *variable, size_t otherwise, size_t limit) {
	const char *value = variable ? getenv(variable) : NULL;
	if (!value || !*value) return otherwise;
	char *end;
	size_t n = strtoull(value, &end, 10);
	int shift = *end == 'K' ? 10 : *end == 'M' ? 20 : *end == 'G' ? 30 : 0;
	if (end == value || end[shift != 0] || n > limit >> shift) {
		char wanted[64];
		snprintf(wanted, sizeof wanted, "a number up to %zu", limit);
		variable_reject(variable, wanted);
	}
	return n << shift;
}
