// What a collective library's layer needs to put its names on the core in the simulated driver.
#ifndef HALYARD_SIM_NAMES_H
#define HALYARD_SIM_NAMES_H

#include "ccl/request.h"

extern struct library library;

int forward(const struct request *request);
bool name_present(const char *symbol, int since);
const char *result_text(int code);
const char *last_error(void);

// NAME exports a function from version `since` on; see API in export.h. The including file
// defines PREFIXED.
#define NAME(result, suffix, since, parameters, body) NAME_EXPANDED(result, PREFIXED(suffix), since, parameters, body)
#define NAME_EXPANDED(...) NAME_WHOLE(__VA_ARGS__)
#define NAME_WHOLE(result, name, since, parameters, body) \
	static result name##_call parameters { \
		__attribute__((unused)) const char *symbol = #name, *late_symbol = #name ":late"; \
		return body; \
	} \
	static __typeof__(name##_call) *name##_resolve(void) { return name_present(#name, since) ? name##_call : NULL; } \
	EXPORTED result name parameters __attribute__((ifunc(#name "_resolve")));

// CALL exports a function that is a request with these fields.
#define CALL(suffix, since, parameters, ...) \
	NAME(int, suffix, since, parameters, (forward(&(struct request){.symbol = symbol, .late_symbol = late_symbol, __VA_ARGS__})))

#define DATA .count = count, .type = type, .comm = comm, .stream = stream
#define BUFFERS const void *send, void *receive, size_t count, int type
#define PLACE void *comm, void *stream
#define COLLECTIVE(kind) .action = kind, .send = send, .receive = receive, DATA

#define UNROOTED(suffix, since, kind) CALL(suffix, since, (BUFFERS, PLACE), COLLECTIVE(kind))
#define ROOTED(suffix, since, kind) CALL(suffix, since, (BUFFERS, int root, PLACE), COLLECTIVE(kind), .peer = root)
#define QUERY(suffix, kind) CALL(suffix, 0, (void *comm, int *out), .action = kind, .comm = comm, .out = out)

#endif
