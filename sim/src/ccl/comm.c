// The life of a communicator.
#include <limits.h>

#include "ccl.h"

enum { CONFIG_MAGIC = 0xcafebeef, NON_BLOCKING_SINCE = 21400, SHRINK_ABORT = 1 };

struct comm *comms;

static int blocking_choose(bool *blocking, const struct library *library, const struct config *config) {
	*blocking = true;
	if (config) {
		RULE(config->size >= offsetof(struct config, blocking) + sizeof config->blocking && config->magic == CONFIG_MAGIC,
			INVALID_ARGUMENT, "the configuration was not initialised");
		RULE(config->blocking == 0 || config->blocking == 1 || config->blocking == INT_MIN, INVALID_ARGUMENT,
			"blocking is %d", config->blocking);
		*blocking = config->blocking || config->version < NON_BLOCKING_SINCE;
	}
	const char *forced = library->blocking_variable && library->version >= NON_BLOCKING_SINCE ? getenv(library->blocking_variable) : NULL;
	if (forced && (!strcmp(forced, "0") || !strcmp(forced, "1"))) *blocking = *forced == '1';
	return OK;
}

// comm_new hands out the communicator before it has joined, so that set-up can be aborted.
int comm_new(struct comm **out, const struct library *library, const struct request *request) {
	static uintptr_t last = 0x4300000000000000;
	bool blocking;
	RULE(request->out && !*(void **)request->out, INVALID_ARGUMENT, "the output is missing, or was not zeroed");
	RULE(request->rank >= 0 && request->rank < request->ranks && request->ranks <= MAX_DEVICES, INVALID_ARGUMENT,
		"rank %d of %d is out of range", request->rank, request->ranks);
	RULE(unique_id_valid(request->id), INVALID_ARGUMENT, "the unique id was not made by this library, or is damaged");
	TRY(blocking_choose(&blocking, library, request->config));
	struct comm *comm = *out = zeroed(sizeof *comm);
	*comm = (struct comm){.id = (void *)(last += 16), .library = library, .device = current, .rank = request->rank,
		.ranks = request->ranks, .blocking = blocking, .unique_id = *request->id, .socket = -1, .maker = pthread_self()};
	PUSH(comms, comm);
	STORE(*(void **)request->out, comm->id);
	return OK;
}

struct comm *comm_lookup(const void *id) {
	EACH(comm, comms)
		if (comm->id == id && !comm->aborted) return comm;
	return NULL;
}

void comm_free(struct comm *comm) {
	UNLINK(comms, comm);
	records_drop(comm);
	team_leave(comm);
	progress_end(comm);
	free(comm);
}

static bool may_be_destroyed(const struct comm *comm) {
	if (has_kernels(comm)) return false;
	if (!comm->joined) return true;
	STORE(own_state(comm)->leaving, true);
	EACH_RANK(rank, comm)
		if (!LOAD(comm->team->states[rank].leaving) && offered("destroy_waits")) return false;
	return true;
}

int comm_destroy(struct comm *comm) {
	comm->waiters++;
	for (unsigned attempts = 0; !comm->aborted && !may_be_destroyed(comm);) back_off(&attempts);
	comm->waiters--;
	pthread_cond_broadcast(&progress);
	if (comm->aborted) return INTERNAL_ERROR;
	int left = records_drop(comm);
	if (left) violation(OK, "%d windows or registrations are still open", left);
	comm_free(comm);
	return OK;
}

static void stop(struct comm *comm) {
	comm->stopping = true;
	if (comm->joined) STORE(own_state(comm)->dropped, true), team_wake(comm, comm->rank);
	pthread_cond_broadcast(&progress);
}

// After a revoke, the real abort frees what a graph's kernels use without waiting for the graph.
int comm_revoke(struct comm *comm, const struct request *request) {
	RULE(!request->flags && !comm->finalized && !comm->revoked, INVALID_ARGUMENT, "the flags are not 0, or it is finalized or revoked");
	RULE(!comm->captured && !comm->waiters, INVALID_USAGE, "a graph holds its kernels, or another thread is using it");
	progress_end(comm);
	stop(comm);
	comm->revoked = true;
	comm->error = OK;
	group_add(comm, request);
	return OK;
}

// comm_shrink ends the kernels so far, but no call in progress, and only then looks at its other arguments.
int comm_shrink(struct comm *comm, const struct request *request) {
	RULE(request->flags == SHRINK_ABORT && !request->memory && !request->ranks, INVALID_USAGE, "only a shrink that aborts and is then refused is simulated");
	RULE(!comm->captured && !comm->waiters && !comm->pending.count, INVALID_USAGE, "a graph or a call in progress may still launch kernels");
	stop(comm);
	while (has_kernels(comm)) await(&progress);
	comm->stopping = false;
	return INVALID_ARGUMENT;
}

// comm_abort waits for its kernels, which first have to reach the heads of their streams, and for the graphs that hold any.
int comm_abort(struct comm *comm) {
	comm->aborted = true;
	progress_end(comm);
	stop(comm);
	while (comm->waiters || has_kernels(comm)) await(&progress);
	windows_leak(comm);
	comm_free(comm);
	return OK;
}

int communicators_live(void) {
	int count = 0;
	EACH(comm, comms) count++;
	return count;
}

// joining_report counts the descriptors and the mappings of communicators that wait for other ranks.
void joining_report(FILE *out) {
	int sockets = 0, backings = 0;
	EACH(comm, comms) {
		sockets += !comm->joined && comm->socket >= 0;
		backings += !comm->joined && comm->backing;
	}
	fprintf(out, "%d %d", sockets + backings, backings);
}
