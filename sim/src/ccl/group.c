// Groups, which belong to a thread. Nothing begins before the outermost end.
#include "ccl.h"

static __thread struct {
	int depth, error;
	struct batch batch;
} group;

void batch_add(struct batch *batch, const struct request *request) {
	batch->requests = resized(batch->requests, (batch->count + 1) * sizeof *request);
	batch->requests[batch->count++] = *request;
}

void batch_clear(struct batch *batch) {
	free(batch->requests);
	*batch = (struct batch){0};
}

bool group_is_open(void) { return group.depth; }
bool group_is_ours(const struct comm *comm) { return comm->group == &group; }
void group_start(void) { group.depth++; }

void group_add(struct comm *comm, const struct request *request) {
	batch_add(&group.batch, request);
	group.batch.requests[group.batch.count - 1].comm = comm->id;
	comm->group = &group;
}

void group_fail(int code) {
	if (group.depth && !group.error) group.error = code;
}

static int group_check(void) {
	const struct request *first = group.batch.requests;
	EACH_REQUEST(request, &group.batch) {
		struct comm *comm = comm_lookup(request->comm);
		RULE(comm, INVALID_USAGE, "a communicator was aborted while the group was open");
		RULE(comm->blocking == comm_lookup(first->comm)->blocking, INVALID_ARGUMENT,
			"blocking and non-blocking communicators share a group");
		RULE(request->action == first->action || (is_operation(request) && is_operation(first)), INVALID_USAGE,
			"%s and %s share a group", first->symbol, request->symbol);
	}
	return operations_check(&group.batch);
}

static bool still_in_progress(void) {
	bool waiting = false;
	EACH(comm, comms) {
		if (!group_is_ours(comm)) continue;
		progress_make(comm);
		waiting |= comm->pending.count;
	}
	return waiting;
}

static int group_wait(void) {
	EACH(comm, comms) comm->waiters += group_is_ours(comm);
	for (unsigned attempts = 0; still_in_progress();) back_off(&attempts);
	int code = OK;
	EACH(comm, comms) {
		if (!group_is_ours(comm)) continue;
		comm->waiters--;
		if (!code) code = comm->aborted ? INTERNAL_ERROR : comm->error;
	}
	pthread_cond_broadcast(&progress);
	return code;
}

static int group_run(void) {
	if (!group.batch.count) return OK;
	TRY(group_check());
	EACH_REQUEST(request, &group.batch) batch_add(&comm_lookup(request->comm)->pending, request);
	EACH(comm, comms)
		if (group_is_ours(comm)) progress_begin(comm);
	return comm_lookup(group.batch.requests->comm)->blocking ? group_wait() : IN_PROGRESS;
}

static void undo_inits(void) {
	EACH_REQUEST(request, &group.batch) {
		struct comm *comm = request->action == INIT ? comm_lookup(request->comm) : NULL;
		if (!comm) continue;
		STORE(*(void **)request->out, NULL);
		comm_free(comm);
	}
}

int group_end(void) {
	RULE(group.depth, INVALID_USAGE, "no group is open on this thread");
	if (--group.depth) return OK;
	int code = group.error ?: group_run();
	EACH(comm, comms)
		if (group_is_ours(comm)) comm->group = NULL;
	if (code != OK && code != IN_PROGRESS) undo_inits();
	batch_clear(&group.batch);
	group.error = OK;
	return code;
}
