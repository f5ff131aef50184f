// A call of a collective library, as its layer of names hands it to the simulated driver.
#ifndef HALYARD_SIM_REQUEST_H
#define HALYARD_SIM_REQUEST_H

#include "sim.h"

// These are NCCL's numbers.
enum {
	DRIVER_ERROR = 1,
	SYSTEM_ERROR,
	INTERNAL_ERROR,
	INVALID_ARGUMENT,
	INVALID_USAGE,
	REMOTE_ERROR,
	IN_PROGRESS,
	TIMEOUT,
};
enum { INT8, UINT8, INT32, UINT32, INT64, UINT64, FLOAT16, FLOAT32, FLOAT64, BFLOAT16, E4M3, E5M2 };
enum { SUM, PRODUCT, MAXIMUM, MINIMUM, AVERAGE };
enum { SCALED_SUM = 1000 }; // plus an index; the real operators that a user makes have arbitrary numbers
enum { SCALAR_ON_HOST = 1 };

struct unique_id {
	char bytes[128];
};

// Every release's configuration begins so.
struct config {
	size_t size;
	unsigned magic, version;
	int blocking;
};

// What differs between the libraries.
struct library {
	const char *driver; // the name of its vendor
	const char *version_variable, *blocking_variable;
	const char *lacks, *since; // see first_version
	int version;     // of the NCCL whose calls and habits it has
	int own_version; // what it reports, if that is another
	int fp8_since;
	struct {
		int least, before;
	} fp8_computes[2]; // 100 * major + minor of the devices that reduce 8-bit floats
	int virtual_since; // before, its allocations are plain memory
	int retains_since; // from then on, registering device memory that has no IPC handle needs a handle of virtual memory
	int window_flags;
	bool silent_windows; // later releases answer a registration in progress with success
	bool serial; // see serial.c
	bool lone_all_to_all_hangs;
	bool quirky_average; // some releases have faults with one rank, or sum before they scale in windows
};

enum action {
	// Operations on a stream, the collective ones first.
	ALL_REDUCE, REDUCE, REDUCE_SCATTER, BROADCAST, ALL_GATHER, GATHER, SCATTER, ALL_TO_ALL,
	SEND, RECEIVE, ALL_TO_ALL_V,
	// These wait for a group's end too.
	INIT, WINDOW_REGISTER, FINALIZE, REVOKE,
	// These act at once.
	GROUP_START, GROUP_END, UNIQUE_ID, DESTROY, ABORT, SHRINK, POLL, LAST_ERROR, COUNT_OF, RANK_OF, DEVICE_OF,
	MEM_ALLOC, MEM_FREE, REGISTER, DEREGISTER, WINDOW_DEREGISTER, MAKE_SCALED_SUM, DESTROY_OPERATOR,
};

struct request {
	enum action action;
	const char *symbol, *late_symbol;
	void *comm, *stream;
	const void *send, *receive;
	size_t count;
	int type, op, peer;                                                        // peer is also the root
	uint64_t scalar;                                                           // of a scaled sum
	const size_t *send_counts, *send_offsets, *receive_counts, *receive_offsets; // ALL_TO_ALL_V
	const struct unique_id *id;                                                // INIT
	const struct config *config;
	int ranks, rank;
	void *memory, *handle; // allocation and registration
	size_t size;
	int flags;
	void *out;
};

typedef int request_server(const struct library *library, const struct request *request);

#endif
