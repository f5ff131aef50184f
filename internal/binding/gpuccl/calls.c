//go:build cgo

#include "calls.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "../gpu/calls.h"

// Long enough for a library's thread to launch a kernel, and short beside Go's time slice.
enum { BRIEF_POLL_NS = 200000 };

// The first release with a configuration, which then had nothing after "blocking".
enum { CONFIG_VERSION = 21403 };

static int is_failure(int code) { return code && code != HY_CCL_IN_PROGRESS; }

// The last error is per process. Nothing clears it, and not every failure replaces it.
static const char *last_error_text(const hy_call_context *cc) { return (cc->api.last_error ? cc->api.last_error(0) : NULL) ?: ""; }

// record_error copies the library's message at once, since its next warning replaces it.
static int record_error(hy_call_context *cc, const char *slot, int code) {
	if (!is_failure(code)) return code;
	const char *last = last_error_text(cc);
	if (!*last) last = cc->api.error_string(code);
	snprintf(cc->detail, sizeof cc->detail, "%s", last ? last : "");
	cc->failed = slot;
	cc->fallback_text = NULL;
	return code;
}

static void save_last_error(hy_call_context *cc) { snprintf(cc->detail, sizeof cc->detail, "%s", last_error_text(cc)); }

// record_new_error is record_error for a call that followed save_last_error.
static int record_new_error(hy_call_context *cc, const char *slot, int code) {
	int unchanged = is_failure(code) && !strncmp(cc->detail, last_error_text(cc), sizeof cc->detail - 1);
	record_error(cc, slot, code);
	if (unchanged) cc->fallback_text = cc->api.error_string(code);
	return code;
}

// A driver's codes are returned negated, to tell them from the library's.
static int record_driver_error(hy_call_context *cc, const char *slot, int code) {
	if (code) cc->failed = slot;
	return -code;
}

int hy_ccl_interrupt(hy_call_context *cc) { return __sync_bool_compare_and_swap(&cc->driver_call, HY_IN_DRIVER, HY_INTERRUPTED); }

static void enter_driver(hy_call_context *cc) { __atomic_store_n(&cc->driver_call, HY_IN_DRIVER, __ATOMIC_RELEASE); }

// The error for an interruption is never shown, since the communicator has failed before.
static int leave_driver(hy_call_context *cc, const char *slot, int code) {
	int interrupted = __atomic_exchange_n(&cc->driver_call, HY_OUTSIDE_DRIVER, __ATOMIC_ACQ_REL) == HY_INTERRUPTED;
	return record_driver_error(cc, slot, code ?: interrupted);
}

#define CALL(slot, ...) record_error(cc, #slot, cc->api.slot(__VA_ARGS__))
#define DRIVER(slot, ...) (enter_driver(cc), leave_driver(cc, #slot, ((const hy_caller *)cc->caller)->api.slot(__VA_ARGS__)))

#define BOUND(call) \
	const hy_caller *c = (const hy_caller *)cc->caller; \
	hy_thread_state before; \
	if (!c) return call; \
	int failed = record_driver_error(cc, "set_context", hy_enter(c, &before)); \
	return hy_leave(c, &before, failed ? failed : (call))

#define X(slot, parameters, arguments) \
	int hy_ccl_##slot(hy_call_context *cc, HY_CCL_LIST parameters) { \
		save_last_error(cc); \
		BOUND(record_new_error(cc, #slot, cc->api.slot arguments)); \
	}
HY_CCL_SLOTS(X)
#undef X

int hy_ccl_init_non_blocking(hy_call_context *cc, int ranks, hy_ccl_id id, int rank) {
	hy_ccl_config config = {sizeof config, HY_CCL_CONFIG_MAGIC, CONFIG_VERSION, 0, INT_MIN};
	BOUND(CALL(init_config, &cc->comm, ranks, id, rank, &config));
}

static int issue(hy_call_context *cc, const hy_step *s, hy_handle stream) {
	hy_handle comm = cc->comm;
	switch (s->kind) {
	case HY_ALL_REDUCE: return CALL(all_reduce, s->send, s->recv, s->count, s->datatype, s->op, comm, stream);
	case HY_REDUCE: return CALL(reduce, s->send, s->recv, s->count, s->datatype, s->op, s->peer, comm, stream);
	case HY_REDUCE_SCATTER: return CALL(reduce_scatter, s->send, s->recv, s->count, s->datatype, s->op, comm, stream);
	case HY_BROADCAST: return CALL(broadcast, s->send, s->recv, s->count, s->datatype, s->peer, comm, stream);
	case HY_ALL_GATHER: return CALL(all_gather, s->send, s->recv, s->count, s->datatype, comm, stream);
	case HY_GATHER: return CALL(gather, s->send, s->recv, s->count, s->datatype, s->peer, comm, stream);
	case HY_SCATTER: return CALL(scatter, s->send, s->recv, s->count, s->datatype, s->peer, comm, stream);
	case HY_ALL_TO_ALL: return CALL(all_to_all, s->send, s->recv, s->count, s->datatype, comm, stream);
	case HY_SEND: return CALL(send, s->send, s->count, s->datatype, s->peer, comm, stream);
	case HY_RECV: return CALL(recv, s->recv, s->count, s->datatype, s->peer, comm, stream);
	}
	__builtin_unreachable();
}

// An operator may be destroyed once its last call has returned. That is done within a
// group, where no call leaves the communicator in progress.
static int issue_scaled(hy_call_context *cc, hy_step step, hy_handle stream) {
	int code = CALL(make_scaled_sum, &step.op, &step.scalar, step.datatype, HY_CCL_SCALAR_ON_HOST, cc->comm);
	if (is_failure(code)) return code;
	code = issue(cc, &step, stream);
	return is_failure(code) ? code : CALL(destroy_op, step.op, cc->comm); // else the abort frees it
}

static int issue_group(hy_call_context *cc, const hy_step *steps, size_t count, hy_handle stream) {
	int code = record_error(cc, "group_start", cc->api.group_start());
	if (is_failure(code)) return code;
	for (size_t i = 0; i < count && !is_failure(code); i++)
		code = steps[i].op == HY_SCALED_SUM ? issue_scaled(cc, steps[i], stream) : issue(cc, &steps[i], stream);
	int ended = cc->api.group_end(); // even after a failure: the group belongs to the thread
	return is_failure(code) ? code : record_error(cc, "group_end", ended);
}

static int state(hy_call_context *cc) {
	int code = 0, failed = CALL(async_error, cc->comm, &code);
	return failed ? failed : record_error(cc, "async", code);
}

static int record_event_after(hy_call_context *cc, hy_queue queue, int code) {
	return code || !queue.event ? code : DRIVER(record_event, queue.event, queue.stream);
}

static int64_t now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

static int run(hy_call_context *cc, const hy_step *steps, size_t count, hy_queue queue) {
	int code = queue.follow ? DRIVER(wait_event, queue.stream, queue.follow, 0) : 0;
	if (!code && queue.before) code = DRIVER(record_event, queue.before, queue.stream);
	if (code) return code;
	code = count == 1 && steps->op != HY_SCALED_SUM ? issue(cc, steps, queue.stream) : issue_group(cc, steps, count, queue.stream);
	if (code == HY_CCL_IN_PROGRESS) {
		// The library's thread may be waiting for this very core.
		for (int64_t limit = now() + BRIEF_POLL_NS; (code = state(cc)) == HY_CCL_IN_PROGRESS && now() < limit;) sched_yield();
	}
	return record_event_after(cc, queue, code);
}

int hy_ccl_run(hy_call_context *cc, const hy_step *steps, size_t count, hy_queue queue) { BOUND(run(cc, steps, count, queue)); }

int hy_ccl_poll(hy_call_context *cc, hy_queue queue) { BOUND(record_event_after(cc, queue, state(cc))); }
