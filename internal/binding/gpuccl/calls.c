//go:build cgo && (cuda || maca)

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

// The words belong to the process. Nothing clears them, and not every failure replaces them.
static const char *last_words(const hy_line *line) { return (line->api.last_error ? line->api.last_error(0) : NULL) ?: ""; }

// noted takes the library's words at once: its next warning replaces them.
static int noted(hy_line *line, const char *slot, int code) {
	if (!is_failure(code)) return code;
	const char *last = last_words(line);
	if (!*last) last = line->api.error_string(code);
	snprintf(line->detail, sizeof line->detail, "%s", last ? last : "");
	line->failed = slot;
	line->instead = NULL;
	return code;
}

static void note_before(hy_line *line) { snprintf(line->detail, sizeof line->detail, "%s", last_words(line)); }

// noted_after is noted for a call that followed note_before.
static int noted_after(hy_line *line, const char *slot, int code) {
	int unchanged = is_failure(code) && !strncmp(line->detail, last_words(line), sizeof line->detail - 1);
	noted(line, slot, code);
	if (unchanged) line->instead = line->api.error_string(code);
	return code;
}

// A driver's codes are returned negated, so that none passes for one of the library's.
static int noted_in_driver(hy_line *line, const char *slot, int code) {
	if (code) line->failed = slot;
	return -code;
}

#define CALL(slot, ...) noted(line, #slot, line->api.slot(__VA_ARGS__))
#define DRIVER(slot, ...) noted_in_driver(line, #slot, ((const hy_caller *)line->caller)->api.slot(__VA_ARGS__))

#define BOUND(call) \
	const hy_caller *c = (const hy_caller *)line->caller; \
	hy_handle before = 0; \
	if (!c) return call; \
	int refused = noted_in_driver(line, "set_context", hy_enter(c, &before)); \
	return refused ? refused : hy_leave(c, before, call)

#define X(slot, parameters, arguments) \
	int hy_ccl_##slot(hy_line *line, HY_CCL_LIST parameters) { \
		note_before(line); \
		BOUND(noted_after(line, #slot, line->api.slot arguments)); \
	}
HY_CCL_SLOTS(X)
#undef X

int hy_ccl_init_non_blocking(hy_line *line, int ranks, hy_ccl_id id, int rank) {
	hy_ccl_config config = {sizeof config, HY_CCL_CONFIG_MAGIC, CONFIG_VERSION, 0, INT_MIN};
	BOUND(CALL(init_config, &line->comm, ranks, id, rank, &config));
}

static int issue(hy_line *line, const hy_step *s, hy_handle stream) {
	hy_handle comm = line->comm;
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

static int issue_group(hy_line *line, const hy_step *steps, size_t count, hy_handle stream) {
	int code = noted(line, "group_start", line->api.group_start());
	if (is_failure(code)) return code;
	for (size_t i = 0; i < count && !is_failure(code); i++) code = issue(line, &steps[i], stream);
	int ended = line->api.group_end(); // even after a failure: the group belongs to the thread
	return is_failure(code) ? code : noted(line, "group_end", ended);
}

static int state(hy_line *line) {
	int code = 0, refused = CALL(async_error, line->comm, &code);
	return refused ? refused : noted(line, "async", code);
}

static int marked(hy_line *line, hy_queue queue, int code) {
	return code || !queue.event ? code : DRIVER(record_event, queue.event, queue.stream);
}

static int64_t now(void) {
	struct timespec t;
	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

static int run(hy_line *line, const hy_step *steps, size_t count, hy_queue queue) {
	int code = queue.follow ? DRIVER(wait_event, queue.stream, queue.event, 0) : 0;
	if (code) return code;
	code = count == 1 ? issue(line, steps, queue.stream) : issue_group(line, steps, count, queue.stream);
	if (code == HY_CCL_IN_PROGRESS) {
		// The library's thread may be waiting for this very core.
		for (int64_t limit = now() + BRIEF_POLL_NS; (code = state(line)) == HY_CCL_IN_PROGRESS && now() < limit;) sched_yield();
	}
	return marked(line, queue, code);
}

int hy_ccl_run(hy_line *line, const hy_step *steps, size_t count, hy_queue queue) { BOUND(run(line, steps, count, queue)); }

int hy_ccl_poll(hy_line *line, hy_queue queue) { BOUND(marked(line, queue, state(line))); }
