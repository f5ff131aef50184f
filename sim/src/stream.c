// Streams: a list of work, and a thread that runs each piece when the stream's queue has come to it.
#include "sim.h"

struct stream {
	struct stream *next;
	uintptr_t id; // never reused; 0 for a default stream
	struct device *device;
	struct queue *queue, own_queue;
	bool blocking, destroyed;
	int lockers; // threads that synchronize it, where that keeps others out
	struct work *first, *last;
	pthread_cond_t wake;
};

// progress is broadcast when a mark is reached, a stream is unlocked, or a device fails, is released, or becomes idle while held.
pthread_cond_t progress = PTHREAD_COND_INITIALIZER;

static struct stream *streams;

static void *stream_run(void *argument) {
	struct stream *stream = argument;
	lock();
	while (stream->first || !stream->destroyed) {
		struct work *work = stream->first;
		if (!work) {
			await(&stream->wake);
			continue;
		}
		while (stream->queue->finished != work->place) await(&stream->queue->advanced);
		current_call = work->call;
		int code = work->run && !stream->device->sticky ? work->run(stream->device, work) : OK;
		if (code) device_fail(stream->device, code);
		if (work->finish) work->finish(work);
		stream->first = work->next;
		free(work);
		stream->queue->finished++;
		pthread_cond_broadcast(&stream->queue->advanced);
		if (!--stream->device->unfinished && stream->device->holders) pthread_cond_broadcast(&progress);
	}
	unlock();
	pthread_cond_destroy(&stream->wake);
	free(stream);
	return NULL;
}

static int stream_start(struct stream **out) {
	struct stream *stream = zeroed(sizeof *stream);
	stream->device = current;
	stream->queue = vendor.own_queues ? &stream->own_queue : &current->queues[current->streams_made++ % queue_count];
	pthread_cond_init(&stream->wake, NULL);
	if (!thread_start(stream_run, stream)) {
		free(stream);
		return OUT_OF_MEMORY;
	}
	*out = stream;
	return OK;
}

int stream_create(void *out, bool blocking) {
	static uintptr_t last = 0x5300000000000000;
	struct stream *stream;
	TRY(stream_start(&stream));
	stream->id = last += 16;
	stream->blocking = blocking;
	PUSH(streams, stream);
	memcpy(out, &stream->id, sizeof stream->id);
	return OK;
}

int stream_lookup(struct stream **out, void *id) {
	if (id == DEFAULT_STREAM_HANDLE) id = NULL;
	if (!id && !current->default_stream) TRY(stream_start(&current->default_stream));
	*out = id ? NULL : current->default_stream;
	EACH(stream, streams)
		if (stream->id == (uintptr_t)id) *out = stream;
	RULE(*out, INVALID_HANDLE, "%p is not a live stream", id);
	RULE((*out)->device == current, INVALID_HANDLE, "the stream belongs to device %d", (*out)->device->ordinal);
	return OK;
}

int stream_find(struct stream **out, void *id) { return stream_lookup(out, id) ?: capture_check_usable(*out); }

bool stream_is_default(const struct stream *stream) { return !stream->id; }

bool stream_follows(const struct stream *stream, const struct stream *other) {
	return stream_is_default(stream) && other->blocking && other->device == stream->device;
}

int stream_destroy(void *id) {
	struct stream *stream;
	RULE(id, INVALID_HANDLE, "the default stream cannot be destroyed");
	TRY(stream_lookup(&stream, id));
	TRY(capture_forbid(stream, "the stream is being captured"));
	UNLINK(streams, stream);
	stream->destroyed = true;
	pthread_cond_signal(&stream->wake);
	return OK;
}

static void append(struct stream *stream, struct work work) {
	struct work *queued = zeroed(sizeof *queued);
	*queued = work;
	queued->call = current_call;
	queued->place = stream->queue->submitted++;
	stream->device->unfinished++;
	*(stream->first ? &stream->last->next : &stream->first) = queued;
	stream->last = queued;
	pthread_cond_signal(&stream->wake);
}

void mark_drop(struct mark *mark) {
	if (mark && !--mark->references) free(mark);
}

static void mark_reach(struct work *work) {
	struct mark *mark = work->argument;
	mark->milliseconds = milliseconds_now();
	mark->reached = true;
	mark_drop(mark);
	pthread_cond_broadcast(&progress);
}

static int mark_wait(struct device *device, const struct mark *mark) {
	while (!mark->reached && !device->sticky) await(&progress);
	return device->sticky;
}

static int run_wait(struct device *device, struct work *work) { return mark_wait(device, work->argument); }
static void finish_wait(struct work *work) { mark_drop(work->argument); }

static struct mark *append_mark(struct stream *stream) {
	struct mark *mark = zeroed(sizeof *mark);
	mark->references = 2; // the caller's and the work's
	append(stream, (struct work){.finish = mark_reach, .argument = mark});
	return mark;
}

void stream_await(struct stream *stream, struct mark *mark) {
	mark->references++;
	append(stream, (struct work){.run = run_wait, .finish = finish_wait, .argument = mark});
}

static void follow(struct stream *stream, struct stream *other) {
	if (!other || !other->first) return;
	struct mark *mark = append_mark(other);
	stream_await(stream, mark);
	mark_drop(mark);
}

// The default stream and the blocking streams of its device wait for each other.
static void follow_implicitly(struct stream *stream) {
	if (stream->blocking) follow(stream, stream->device->default_stream);
	EACH(other, streams)
		if (stream_follows(stream, other)) follow(stream, other);
}

void stream_submit(struct stream *stream, struct work work) {
	if (is_captured(stream)) return capture_add(stream, work);
	follow_implicitly(stream);
	append(stream, work);
}

struct mark *stream_mark(struct stream *stream) {
	follow_implicitly(stream);
	return append_mark(stream);
}

int stream_synchronize(void *id) {
	struct stream *stream;
	TRY(stream_find(&stream, id));
	TRY(capture_forbid(stream, "the stream is being captured"));
	struct mark *mark = stream_mark(stream);
	bool locks = vendor.locks_streams && offered("stream_lock"); // without the lock, it may be destroyed meanwhile
	if (locks) stream->lockers++;
	int code = mark_wait(current, mark);
	if (locks && !--stream->lockers) pthread_cond_broadcast(&progress);
	mark_drop(mark);
	return code;
}

static bool is_locked(void *id) {
	if (!id) return current && current->default_stream && current->default_stream->lockers;
	EACH(stream, streams)
		if (stream->id == (uintptr_t)id) return stream->lockers;
	return false;
}

// stream_await_unlocked comes first in a call on a stream, before that has looked anything up.
void stream_await_unlocked(void *id) {
	while (vendor.locks_streams && is_locked(id)) await(&progress);
}

bool any_work(const struct device *device, bool (*matches)(const struct work *)) {
	EACH(stream, streams)
		EACH(work, stream->first)
			if (stream->device == device && matches(work)) return true;
	return false;
}

int streams_live(const struct device *owner) {
	int count = 0;
	EACH(stream, streams) count += !owner || stream->device == owner;
	return count;
}
