// The rules of a library that takes one call at a time and has no abort, as Huawei documents HCCL for the Atlas A2.
#include "ccl.h"

enum { CONNECT_SECONDS = 120, EXECUTION_SECONDS = 1836 };

// A limit is read each time, so that a test can end a wait. The real ones have a floor.
static bool has_passed(const char *variable, double otherwise, double since) {
	const char *text = getenv(variable);
	double seconds = text && *text ? atof(text) : otherwise;
	return seconds > 0 && milliseconds_now() - since > 1e3 * seconds;
}

bool serial_call_is_late(const struct comm *comm) {
	return comm->library->serial && has_passed("HCCL_CONNECT_TIMEOUT", CONNECT_SECONDS, comm->call_began);
}

// Such a kernel ends without a word, and its stream goes on.
bool serial_kernel_is_late(const struct comm *comm) {
	return comm->library->serial && has_passed("HCCL_EXEC_TIMEOUT", EXECUTION_SECONDS, comm->kernel_began);
}

int serial_turn_check(void) {
	EACH(comm, comms)
		RULE(!comm->library->serial || comm->device != current || !comm->waiters || comm->aborted, INVALID_USAGE,
			"another thread is in a call on device %d", current->ordinal);
	return OK;
}

static bool is_reducible(int type, int op) {
	return type == INT8 || type == INT32 || type == INT64 || type == FLOAT16 || type == FLOAT32 || (type == BFLOAT16 && op != PRODUCT);
}

static bool is_on_device(const void *buffer) {
	return is_device_address((address_t)buffer) && !region_at((address_t)buffer, PINNED | MANAGED | REGISTERED);
}

int serial_operation_check(const struct comm *comm, const struct request *operation) {
	RULE(operation->stream, INVALID_ARGUMENT, "the stream is NULL");
	RULE(is_on_device(operation->send) && is_on_device(operation->receive), INVALID_ARGUMENT, "a buffer is NULL, or not in device memory");
	RULE(!pattern_of(operation)->reduces || is_reducible(operation->type, operation->op), INVALID_ARGUMENT,
		"type %d has no operator %d", operation->type, operation->op);
	RULE(operation->action != ALL_TO_ALL || operation->send != operation->receive, INVALID_ARGUMENT, "an all-to-all cannot run in place");
	RULE(is_collective(operation) || operation->peer != comm->rank, INVALID_ARGUMENT, "a rank is its own peer");
	return OK;
}

// With a call that waits for other ranks on another thread, that call fails.
int serial_destroy(struct comm *comm) {
	if (has_kernels(comm)) violation(OK, "the communicator's kernels still use the memory that this frees");
	return comm_abort(comm);
}
