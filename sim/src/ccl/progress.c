// What a communicator does while it is in progress. Nothing here blocks: a blocked caller, a
// poll and a thread of our own all take the next step when they can.
#include "ccl.h"

enum { LONGEST_PAUSE = 10 }; // as back_off counts: a millisecond

static pthread_cond_t begun = PTHREAD_COND_INITIALIZER;

// prepare stands for the allocations and mappings that a library makes: once for a call, it
// waits for the device as device_drain does.
static int prepare(struct comm *comm) {
	if (comm->preparation == PREPARED || comm->library->serial) return OK;
	if (comm->preparation == UNPREPARED) device_hold(comm->device);
	comm->preparation = PREPARING;
	if (!device_is_idle(comm->device)) return IN_PROGRESS;
	device_release(comm->device);
	comm->preparation = PREPARED;
	return OK;
}

static int launch(struct comm *comm) {
	struct routes needed = routes_needed(comm, &comm->pending);
	if (registrations_map(comm, &comm->pending) || routes_are_new(comm, needed) || comm->preparation == PREPARING) TRY(prepare(comm));
	return routes_connect(comm, needed) && !comm->device->holders ? kernel_enqueue(comm, &comm->pending) : IN_PROGRESS;
}

static int finalize(struct comm *comm) {
	if (has_kernels(comm)) return IN_PROGRESS;
	comm->finalized = true;
	STORE(own_state(comm)->leaving, true);
	return OK;
}

static int revoke_finish(struct comm *comm) {
	if (has_kernels(comm)) return IN_PROGRESS;
	comm->stopping = false;
	return OK;
}

static int open_windows(struct comm *comm) {
	for (; comm->settled < comm->pending.count; comm->settled++) TRY(window_open(comm, &comm->pending.requests[comm->settled]));
	return OK;
}

static int step(struct comm *comm) {
	const struct request *first = comm->pending.requests;
	if (comm->late) {
		comm->late = false;
		TRY(planned_failure(first->late_symbol, true));
	}
	if (serial_call_is_late(comm)) return TIMEOUT;
	if (first->action == INIT || first->action == FINALIZE) DRIVER_TRY(capture_disturb());
	switch (first->action) {
	case INIT: return prepare(comm) ?: team_join(comm);
	case WINDOW_REGISTER: return prepare(comm) ?: open_windows(comm);
	case FINALIZE: return finalize(comm);
	case REVOKE: return revoke_finish(comm);
	default: return launch(comm);
	}
}

void progress_make(struct comm *comm) {
	if (!comm->pending.count || milliseconds_now() < comm->due) return;
	struct device *own_device = current;
	const char *own_call = current_call, *before = violation_latest();
	current = comm->device;
	current_call = comm->pending.requests->symbol;
	int code = comm->error ?: step(comm);
	note_violation(before);
	current = own_device;
	current_call = own_call;
	if (code == IN_PROGRESS) return;
	comm->error = code;
	progress_end(comm);
}

void progress_end(struct comm *comm) {
	if (comm->preparation == PREPARING) device_release(comm->device);
	comm->preparation = UNPREPARED;
	batch_clear(&comm->pending);
}

static bool any_in_progress(void) {
	EACH(comm, comms)
		if (comm->pending.count && !comm->blocking) return true;
	return false;
}

static void *progress_run(__attribute__((unused)) void *argument) {
	lock();
	for (;;) {
		while (!any_in_progress()) await(&begun);
		back_off(&(unsigned){LONGEST_PAUSE});
		EACH(comm, comms)
			if (!comm->blocking) progress_make(comm);
	}
	return NULL;
}

void progress_begin(struct comm *comm) {
	static bool running;
	comm->settled = 0;
	comm->call_began = milliseconds_now();
	if (comm->blocking) return;
	comm->late = true;
	comm->due = milliseconds_now() + settings.ccl_delay / 1e3;
	if (!running) running = thread_start(progress_run, NULL);
	pthread_cond_signal(&begun);
}

// progress_inject_error delivers a planned asynchronous error.
void progress_inject_error(struct comm *comm) {
	if (comm->joined && !comm->error && !comm->stopping) comm->error = planned_failure("async_error", false);
}

// progress_poll answers before it steps, so even the promptest call is seen in progress once.
int progress_poll(struct comm *comm) {
	progress_inject_error(comm);
	bool in_progress = comm->pending.count && !comm->blocking;
	int code = in_progress ? IN_PROGRESS : comm->error;
	if (in_progress) progress_make(comm);
	return code;
}
