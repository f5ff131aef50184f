// Events: each names the mark of its latest record.
#include "sim.h"

struct event {
	struct event *next;
	uintptr_t id; // never reused
	struct device *device;
	bool timed;
	struct mark *mark;
	struct captured_point *captured; // in its place, if the latest record was captured
};

static struct event *events;

int event_create(void *out, bool timed) {
	static uintptr_t last = 0x4500000000000000;
	struct event *event = zeroed(sizeof *event);
	*event = (struct event){.id = last += 16, .device = current, .timed = timed};
	PUSH(events, event);
	memcpy(out, &event->id, sizeof event->id);
	return OK;
}

static int find_anywhere(struct event **out, void *id) {
	*out = NULL;
	EACH(event, events)
		if (event->id == (uintptr_t)id) *out = event;
	RULE(*out, INVALID_HANDLE, "%p is not a live event", id);
	return OK;
}

static int find(struct event **out, void *id) {
	TRY(find_anywhere(out, id));
	RULE((*out)->device == current, INVALID_HANDLE, "the event belongs to device %d", (*out)->device->ordinal);
	return OK;
}

int event_destroy(void *id) {
	struct event *event;
	TRY(find(&event, id));
	UNLINK(events, event);
	mark_drop(event->mark);
	free(event->captured);
	free(event);
	return OK;
}

int event_record(void *id, void *stream_id) {
	struct event *event;
	struct stream *stream;
	TRY(find(&event, id));
	TRY(stream_find(&stream, stream_id));
	mark_drop(event->mark);
	free(event->captured);
	event->captured = is_captured(stream) ? capture_mark(stream) : NULL;
	event->mark = event->captured ? NULL : stream_mark(stream);
	return OK;
}

int event_query(void *id) {
	struct event *event;
	TRY(find(&event, id));
	if (event->captured) return capture_refuse_query(event->captured);
	return !event->mark || event->mark->reached ? OK : NOT_READY;
}

int event_elapsed(float *milliseconds, void *start_id, void *end_id) {
	struct event *start, *end;
	TRY(find(&start, start_id));
	TRY(find(&end, end_id));
	if (start->captured || end->captured) return capture_refuse_query(start->captured ?: end->captured);
	RULE(start->timed && end->timed && start->mark && end->mark, INVALID_HANDLE, "an event is untimed or unrecorded");
	if (!start->mark->reached || !end->mark->reached) return NOT_READY;
	*milliseconds = end->mark->milliseconds - start->mark->milliseconds;
	return OK;
}

int event_await(void *stream_id, void *id) {
	struct event *event;
	struct stream *stream;
	TRY(find_anywhere(&event, id));
	TRY(stream_find(&stream, stream_id));
	if (event->captured || (event->mark && is_captured(stream))) return capture_await(stream, event->captured);
	if (event->mark) stream_await(stream, event->mark);
	return OK;
}

int events_live(const struct device *owner) {
	int count = 0;
	EACH(event, events) count += !owner || event->device == owner;
	return count;
}
