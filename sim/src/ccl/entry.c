// Where every call of a collective library enters: the checks that all share, and the last error.
#include "ccl.h"

enum { THREAD_FREE_SINCE = 22700, SILENT_WINDOWS_SINCE = 22800 };

// As in the real libraries, it belongs to the process, and success does not clear it.
static char last_error[384];

// A planned code that the libraries do not have reads as an error of the driver's.
static int note_planned(const char *symbol, int code) {
	if (code) snprintf(last_error, sizeof last_error, "%s: a planned failure (error %d)", symbol, code);
	return code > TIMEOUT ? DRIVER_ERROR : code;
}

int planned_failure(const char *symbol, bool counted) { return note_planned(symbol, fault_for(symbol, counted)); }

void note_violation(const char *before) {
	if (violation_latest() != before) snprintf(last_error, sizeof last_error, "%s", violation_latest());
}

static int context_check(void) {
	RULE(current, DRIVER_ERROR, "no context is current on this thread");
	RULE(current->retains || !vendor.counts_contexts, DRIVER_ERROR, "the current context is not retained");
	return OK;
}

static int device_usable(void) {
	TRY(context_check());
	if (current->sticky) snprintf(last_error, sizeof last_error, "the device has failed (error %d)", current->sticky);
	return current->sticky ? DRIVER_ERROR : OK;
}

static int find(struct comm **out, const struct request *request) {
	*out = comm_lookup(request->comm);
	RULE(*out, INVALID_ARGUMENT, "%p is no communicator, or was destroyed or aborted", request->comm);
	return OK;
}

static int find_under_own_device(struct comm **out, const struct request *request) {
	TRY(find(out, request));
	TRY(context_check());
	RULE((*out)->device == current, INVALID_USAGE, "the communicator belongs to device %d", (*out)->device->ordinal);
	RULE((*out)->blocking || (*out)->library->version >= THREAD_FREE_SINCE || pthread_equal((*out)->maker, pthread_self()), INVALID_USAGE,
		"this version keeps a non-blocking communicator's calls in the thread that made it");
	return OK;
}

static int idle_check(const struct comm *comm) {
	RULE(!comm->waiters && (!comm->group || group_is_ours(comm)), INVALID_USAGE, "another thread is using the communicator");
	RULE(!comm->pending.count && (comm->joined || comm->error), INVALID_ARGUMENT, "the communicator is in progress");
	return OK;
}

static int find_idle(struct comm **out, const struct request *request) {
	TRY(find_under_own_device(out, request));
	return idle_check(*out);
}

static int find_usable(struct comm **out, const struct request *request) {
	TRY(find_idle(out, request));
	RULE(!(*out)->finalized && !(*out)->revoked, INVALID_ARGUMENT, "the communicator is finalized or revoked");
	return (*out)->error ?: device_usable();
}

static int add_to_group(const struct library *library, const struct request *request) {
	struct comm *comm;
	if (library->serial) TRY(serial_turn_check());
	if (request->action == REVOKE) return find_under_own_device(&comm, request) ?: comm_revoke(comm, request);
	if (request->action == INIT)
		TRY(device_usable() ?: comm_new(&comm, library, request));
	else
		TRY(find_usable(&comm, request));
	if (is_operation(request)) return operation_add(comm, request);
	if (request->action == WINDOW_REGISTER) TRY(window_check(comm, request));
	group_add(comm, request);
	return OK;
}

// Outside a group, a call is a group of its own.
static int serve_grouped(const struct library *library, const struct request *request, int code) {
	group_start();
	if (!code) code = add_to_group(library, request);
	group_fail(code);
	int ended = group_end();
	if (ended == IN_PROGRESS && request->action == WINDOW_REGISTER && library->silent_windows && library->version >= SILENT_WINDOWS_SINCE) ended = OK;
	return code ?: ended;
}

static int query(const struct request *request) {
	struct comm *comm;
	TRY(find(&comm, request));
	RULE(request->out, INVALID_ARGUMENT, "there is nowhere to answer");
	if (request->action == POLL) return *(int *)request->out = progress_poll(comm), OK;
	TRY(idle_check(comm));
	*(int *)request->out = request->action == COUNT_OF ? comm->ranks : request->action == RANK_OF ? comm->rank : comm->device->ordinal;
	return OK;
}

// after_freeing waits for the device, as the frees and unmaps within a library's call do.
static int after_freeing(int code) {
	if (code == OK) device_drain(current);
	return code;
}

// An abort needs no driver call to end its kernels, so it works while another call holds the device.
static int end(const struct library *library, const struct request *request) {
	struct comm *comm;
	if (!request->comm) return OK;
	RULE(!group_is_open(), INVALID_USAGE, "a group is open on this thread");
	if (library->serial) return find_under_own_device(&comm, request) ?: serial_destroy(comm);
	if (request->action == ABORT) return find_under_own_device(&comm, request) ?: after_freeing(comm_abort(comm));
	return find_idle(&comm, request) ?: after_freeing(comm_destroy(comm));
}

static int serve(const struct library *library, const struct request *request) {
	struct comm *comm;
	switch (request->action) {
	case GROUP_START: return group_start(), OK;
	case UNIQUE_ID: return unique_id_make(request->out);
	case LAST_ERROR: return *(const char **)request->out = last_error, OK;
	case MEM_ALLOC: return device_usable() ?: library_allocate(library, request->out, request->size);
	case MEM_FREE: return device_usable() ?: after_freeing(library_free(request->memory));
	case REGISTER: return find_usable(&comm, request) ?: registration_open(comm, request);
	case SHRINK: return find_under_own_device(&comm, request) ?: comm_shrink(comm, request);
	case MAKE_SCALED_SUM: return find_usable(&comm, request) ?: scaled_sum_make(comm, request);
	case DESTROY_OPERATOR: return find_idle(&comm, request) ?: scaled_sum_destroy(comm, request->op);
	case DEREGISTER:
	case WINDOW_DEREGISTER:
		return find_idle(&comm, request) ?: after_freeing(record_close(comm, request->handle, request->action == WINDOW_DEREGISTER));
	default: return query(request);
	}
}

EXPORTED int halyard_sim_collective(const struct library *library, const struct request *request) {
	int code = call_begin(request->symbol, request->action == POLL || request->action == LAST_ERROR ? UNCOUNTED : NOTHING);
	if (!code && is_operation(request)) stream_await_unlocked(request->stream);
	const char *before = violation_latest();
	code = library->serial ? -code : note_planned(request->symbol, code);
	// These return early from within a group of their own, so that the thread's later calls launch nothing.
	bool leaves_group = code && !library->serial && (request->action == INIT || request->action == DESTROY || request->action == ABORT);
	if (request->action < GROUP_START) {
		code = serve_grouped(library, request, code);
	} else if (request->action == GROUP_END) {
		group_fail(code); // even a failed call ends its group
		code = group_end();
	} else if (request->action == DESTROY || request->action == ABORT) {
		int ended = library->serial && code ? OK : end(library, request); // the real ones can fail after they have freed the communicator
		code = code ?: ended;
	} else if (!code) {
		code = serve(library, request);
	}
	if (leaves_group) group_start();
	note_violation(before);
	unlock();
	return code;
}
