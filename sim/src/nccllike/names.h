// What a collective library's front needs to put its names on the core in the simulated driver.
#ifndef HALYARD_SIM_NAMES_H
#define HALYARD_SIM_NAMES_H

#include "ccl/request.h"
#include "export.h"

extern struct library library;

int forward(const struct request *request);
bool name_present(const char *symbol, const char *part, const char *stem, int since);
const char *result_text(int code);
const char *last_error(void);

// NAME exports a function from version `since` on; see EXPORT. The including file defines CCL_PREFIX and PART.
#define NAME(result, stem, since, parameters, body) \
	static result stem##_call parameters { \
		__attribute__((unused)) const char *symbol = TEXT(CCL_PREFIX) #stem, *late_symbol = TEXT(CCL_PREFIX) #stem ":late"; \
		return body; \
	} \
	EXPORT(CCL_PREFIX, stem, name_present(TEXT(CCL_PREFIX) #stem, PART, #stem, since))

// CALL exports a function that is a request with these fields.
#define CALL(suffix, since, parameters, ...) \
	NAME(int, suffix, since, parameters, (forward(&(struct request){.symbol = symbol, .late_symbol = late_symbol, __VA_ARGS__})))

#define DATA .count = count, .type = type_of(type), .comm = comm, .stream = stream
#define BUFFERS const void *send, void *receive, size_t count, int type
#define PLACE void *comm, void *stream
#define COLLECTIVE(kind) .action = kind, .send = send, .receive = receive, DATA

#define UNROOTED(suffix, since, kind) CALL(suffix, since, (BUFFERS, PLACE), COLLECTIVE(kind))
#define ROOTED(suffix, since, kind) CALL(suffix, since, (BUFFERS, int root, PLACE), COLLECTIVE(kind), .peer = root)
#define QUERY(suffix, kind) CALL(suffix, 0, (void *comm, int *out), .action = kind, .comm = comm, .out = out)

// RCCL added these, and its forks have them too.
#define RCCL_CALLS \
	UNROOTED(AllToAll, 0, ALL_TO_ALL) \
	CALL(AllToAllv, 0, \
		(const void *send, const size_t *send_counts, const size_t *send_offsets, void *receive, const size_t *receive_counts, \
			const size_t *receive_offsets, int type, PLACE), \
		.action = ALL_TO_ALL_V, .send = send, .send_counts = send_counts, .send_offsets = send_offsets, .receive = receive, \
		.receive_counts = receive_counts, .receive_offsets = receive_offsets, .type = type_of(type), .comm = comm, .stream = stream)

// MARK exports a symbol that only tells a library from its namesakes.
#define MARK(symbol) \
	EXPORTED int symbol(void) { return INVALID_USAGE; }

#endif
