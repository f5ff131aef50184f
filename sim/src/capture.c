// Stream capture: which streams record into which graph, and the calls that a capture forbids.
#include "sim.h"

enum { MAX_CAPTURED_STREAMS = 16 };

// A clock counts the nodes of each stream that a point of the capture depends on.
struct clock {
	unsigned nodes[MAX_CAPTURED_STREAMS];
};

struct capture {
	struct capture *next;
	uint64_t id;
	enum capture_mode mode;
	pthread_t thread;
	bool invalidated;
	struct graph *graph;
	int stream_count;
	struct stream *streams[MAX_CAPTURED_STREAMS]; // the first began it
	struct clock clocks[MAX_CAPTURED_STREAMS];
};

struct captured_point {
	uint64_t capture;
	struct clock clock;
};

static struct capture *captures;
static __thread enum capture_mode thread_mode;

static struct capture *capture_with(const struct stream *stream, int *place) {
	EACH(capture, captures)
		for (int i = 0; i < capture->stream_count; i++) {
			if (capture->streams[i] != stream) continue;
			if (place) *place = i;
			return capture;
		}
	return NULL;
}

static struct capture *capture_at(const struct captured_point *point) {
	EACH(capture, captures)
		if (capture->id == point->capture) return capture;
	return NULL;
}

static int invalidate(struct capture *capture, int code, const char *rule) {
	if (capture) capture->invalidated = true;
	return violation(code, "%s", rule);
}

int capture_mode_exchange(int *mode) {
	RULE(mode && *mode >= CAPTURE_GLOBAL && *mode <= CAPTURE_RELAXED, INVALID_VALUE, "that is no capture mode");
	enum capture_mode before = thread_mode;
	thread_mode = *mode;
	*mode = before;
	return OK;
}

int capture_thread_mode(void) { return thread_mode; }

int capture_check_unsafe(void) {
	int code = OK;
	EACH(capture, captures) {
		bool is_own = pthread_equal(capture->thread, pthread_self());
		bool forbids = is_own ? capture->mode != CAPTURE_RELAXED && thread_mode != CAPTURE_RELAXED
							  : capture->mode == CAPTURE_GLOBAL && thread_mode == CAPTURE_GLOBAL;
		if (forbids) code = invalidate(capture, CAPTURE_UNSUPPORTED, "this thread's capture mode forbids the call during a capture");
	}
	return code;
}

// capture_disturb is an unsafe call on a library's own thread, whose mode nobody can relax.
int capture_disturb(void) {
	int code = OK;
	EACH(capture, captures)
		if (capture->mode == CAPTURE_GLOBAL) code = invalidate(capture, CAPTURE_UNSUPPORTED, "the library's own thread waits for a stream during a capture");
	return code;
}

static struct capture *capture_blocking(const struct stream *stream) {
	EACH(capture, captures)
		for (int i = 0; i < capture->stream_count; i++)
			if (stream_follows(stream, capture->streams[i])) return capture;
	return NULL;
}

int capture_check_usable(const struct stream *stream) {
	struct capture *own = capture_with(stream, NULL), *blocking = capture_blocking(stream);
	if (blocking) return invalidate(blocking, CAPTURE_IMPLICIT, "the default stream would wait for a stream that is being captured");
	return own && own->invalidated ? CAPTURE_INVALIDATED : OK;
}

int capture_forbid(const struct stream *stream, const char *rule) {
	struct capture *capture = capture_with(stream, NULL);
	return capture ? invalidate(capture, CAPTURE_UNSUPPORTED, rule) : OK;
}

bool is_captured(const struct stream *stream) { return capture_with(stream, NULL); }

void capture_add(const struct stream *stream, struct work work) {
	int place = 0;
	struct capture *capture = capture_with(stream, &place);
	capture->clocks[place].nodes[place]++;
	graph_add(capture->graph, work);
}

struct captured_point *capture_mark(const struct stream *stream) {
	int place = 0;
	struct capture *capture = capture_with(stream, &place);
	struct captured_point *point = zeroed(sizeof *point);
	*point = (struct captured_point){capture->id, capture->clocks[place]};
	return point;
}

int capture_refuse_query(const struct captured_point *point) {
	return invalidate(capture_at(point), CAPTURED_EVENT, "the event was last recorded in a capture");
}

// A NULL point is an event that was recorded outside any capture.
int capture_await(struct stream *stream, const struct captured_point *point) {
	int place = 0;
	struct capture *own = capture_with(stream, &place), *theirs = point ? capture_at(point) : NULL;
	if (!theirs) return invalidate(own, own ? CAPTURE_ISOLATION : CAPTURED_EVENT, "the wait would cross the edge of a capture");
	if (own && own != theirs) return own->invalidated = true, invalidate(theirs, CAPTURE_MERGE, "the wait would merge two captures");
	if (!own) {
		if (stream_is_default(stream)) return invalidate(theirs, CAPTURE_UNSUPPORTED, "the default stream cannot join a capture");
		RULE(theirs->stream_count < MAX_CAPTURED_STREAMS, NOT_SUPPORTED, "a capture of so many streams is not simulated");
		theirs->streams[place = theirs->stream_count++] = stream;
	}
	unsigned *nodes = theirs->clocks[place].nodes;
	for (int i = 0; i < MAX_CAPTURED_STREAMS; i++)
		if (nodes[i] < point->clock.nodes[i]) nodes[i] = point->clock.nodes[i];
	return OK;
}

int capture_begin(void *id, int mode) {
	static uint64_t last;
	struct stream *stream;
	RULE(mode >= CAPTURE_GLOBAL && mode <= CAPTURE_RELAXED, INVALID_VALUE, "that is no capture mode");
	RULE(id, CAPTURE_UNSUPPORTED, "the default stream cannot be captured");
	TRY(stream_lookup(&stream, id));
	RULE(!is_captured(stream), ILLEGAL_STATE, "the stream is being captured already");
	struct capture *capture = zeroed(sizeof *capture);
	*capture = (struct capture){.id = last++, .mode = mode, .thread = pthread_self(), .graph = graph_new(), .stream_count = 1, .streams = {stream}};
	PUSH(captures, capture);
	return OK;
}

static int check_complete(const struct capture *capture) {
	if (capture->invalidated) return CAPTURE_INVALIDATED;
	RULE(capture->mode == CAPTURE_RELAXED || pthread_equal(capture->thread, pthread_self()), CAPTURE_WRONG_THREAD,
		"only a relaxed capture may end on another thread");
	for (int i = 0; i < capture->stream_count; i++) // a mistake of the program's own, which no library can see
		if (capture->clocks[0].nodes[i] != capture->clocks[i].nodes[i]) return CAPTURE_UNJOINED;
	return OK;
}

int capture_end(void *id, void **graph) {
	struct stream *stream;
	int place;
	TRY(stream_lookup(&stream, id));
	struct capture *capture = capture_with(stream, &place);
	RULE(capture && graph, ILLEGAL_STATE, "the stream is not being captured");
	if (place) return invalidate(capture, CAPTURE_UNMATCHED, "the capture began on another stream");
	int code = check_complete(capture);
	*graph = code ? NULL : capture->graph;
	if (code) graph_destroy(capture->graph);
	UNLINK(captures, capture);
	free(capture);
	return code;
}

int capture_describe(void *id, int *status, uint64_t *capture_id, void **graph) {
	struct stream *stream;
	RULE(status, INVALID_VALUE, "there is nowhere to answer");
	TRY(stream_lookup(&stream, id));
	if (capture_blocking(stream)) return CAPTURE_IMPLICIT;
	struct capture *capture = capture_with(stream, NULL);
	*status = !capture ? NOT_CAPTURING : capture->invalidated ? CAPTURE_IS_INVALIDATED : CAPTURING;
	if (*status == CAPTURING && capture_id) *capture_id = capture->id;
	if (*status == CAPTURING && graph) *graph = capture->graph;
	return OK;
}
