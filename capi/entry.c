// The exported functions. Each crosses into Go once, unless Go's threads were lost in a fork.
#include "entry.h"

#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "_cgo_export.h"

// Not __thread: Go puts the library's thread-locals into the little room that the loader
// keeps for all that dlopen may bring.
static pthread_key_t last_error;
static int keeps_errors, forked;

static void note_fork(void) { forked = 1; }

__attribute__((constructor)) static void start(void) {
	keeps_errors = !pthread_key_create(&last_error, free);
	pthread_atfork(NULL, NULL, note_fork);
}

void hy_set_error(const char *text, uint64_t length) {
	if (!keeps_errors) return;
	char *old = pthread_getspecific(last_error), *copy = strndup(text, length);
	free(pthread_setspecific(last_error, copy) ? copy : old);
}

void hy_log(void (*log)(void *, const char *), uintptr_t context, const char *line) { log((void *)context, line); }

static halyard_status refuse_after_fork(void) {
	static const char text[] = "this process was forked after libhalyard was loaded, and the library's threads did not come along; "
	                           "fork before loading it, or start workers by exec (in Python, the spawn method)";
	hy_set_error(text, sizeof text - 1);
	return HALYARD_ERROR_FORKED;
}

#define CROSS(call) return forked ? refuse_after_fork() : call
#define CROSS_TO_MAKE(handle, call) \
	if (handle) *handle = 0; \
	CROSS(call)

uint32_t halyard_api_version(void) { return HALYARD_API_VERSION; }

const char *halyard_last_error(void) {
	const char *text = keeps_errors ? pthread_getspecific(last_error) : NULL;
	return text ? text : "";
}

const char *halyard_status_name(halyard_status status) {
#define NAME(status) case status: return #status
	switch (status) {
		NAME(HALYARD_OK);
		NAME(HALYARD_PENDING);
		NAME(HALYARD_ERROR_FAILED);
		NAME(HALYARD_ERROR_INVALID_ARGUMENT);
		NAME(HALYARD_ERROR_STALE_HANDLE);
		NAME(HALYARD_ERROR_NOT_SUPPORTED);
		NAME(HALYARD_ERROR_OUT_OF_MEMORY);
		NAME(HALYARD_ERROR_CLOSED);
		NAME(HALYARD_ERROR_BUSY);
		NAME(HALYARD_ERROR_CANCELLED);
		NAME(HALYARD_ERROR_STALE_KEY);
		NAME(HALYARD_ERROR_DEVICE_LOST);
		NAME(HALYARD_ERROR_PEER_LOST);
		NAME(HALYARD_ERROR_INTERRUPTED);
		NAME(HALYARD_ERROR_TOO_SMALL);
		NAME(HALYARD_ERROR_FORKED);
	}
	return "an unknown status";
}

// Go cannot declare const, so the casts below drop it.

halyard_status halyard_engine_create(const halyard_engine_options *options, halyard_engine *engine) {
	CROSS_TO_MAKE(engine, goEngineCreate((void *)options, engine));
}

halyard_status halyard_engine_destroy(halyard_engine engine) { CROSS(goEngineDestroy(engine)); }

halyard_status halyard_engine_metadata(halyard_engine engine, void *buffer, uint64_t room, uint64_t *length) {
	CROSS(goEngineMetadata(engine, buffer, room, length));
}

halyard_status halyard_region_register(halyard_engine engine, const halyard_region_options *options, halyard_region *region) {
	CROSS_TO_MAKE(region, goRegionRegister(engine, (void *)options, region));
}

halyard_status halyard_region_key(halyard_region region, halyard_key *key) { CROSS(goRegionKey(region, key)); }

halyard_status halyard_region_deregister(halyard_region region) { CROSS(goRegionDeregister(region)); }

halyard_status halyard_peer_add(halyard_engine engine, const void *metadata, uint64_t length, halyard_peer *peer) {
	CROSS_TO_MAKE(peer, goPeerAdd(engine, (void *)metadata, length, peer));
}

halyard_status halyard_peer_connect(halyard_peer peer, int64_t timeout_ms) { CROSS(goPeerConnect(peer, timeout_ms)); }

halyard_status halyard_peer_key(halyard_peer peer, const void *name, uint64_t name_length, halyard_key *key) {
	CROSS(goPeerKey(peer, (void *)name, name_length, key));
}

halyard_status halyard_peer_route(halyard_peer peer, halyard_region local, const halyard_key *remote, int64_t timeout_ms,
                                  char *text, uint64_t room) {
	CROSS(goPeerRoute(peer, local, (void *)remote, timeout_ms, text, room));
}

halyard_status halyard_peer_remove(halyard_peer peer) { CROSS(goPeerRemove(peer)); }

halyard_status halyard_request_prepare(halyard_peer peer, uint32_t operation, const halyard_piece *pieces, uint64_t count,
                                       halyard_request *request) {
	CROSS_TO_MAKE(request, goRequestPrepare(peer, operation, (void *)pieces, count, request));
}

halyard_status halyard_request_post(halyard_request request, const halyard_post_options *options) {
	CROSS(goRequestPost(request, (void *)options));
}

halyard_status halyard_request_poll(halyard_request request) { CROSS(goRequestWait(request, 0)); }

halyard_status halyard_request_wait(halyard_request request, int64_t timeout_ms) { CROSS(goRequestWait(request, timeout_ms)); }

halyard_status halyard_request_cancel(halyard_request request) { CROSS(goRequestCancel(request)); }

halyard_status halyard_request_release(halyard_request request) { CROSS(goRequestRelease(request)); }

halyard_status halyard_notify(halyard_peer peer, const void *data, uint64_t length) { CROSS(goNotify(peer, (void *)data, length)); }

halyard_status halyard_notification_take(halyard_engine engine, int64_t timeout_ms, halyard_notification *notification) {
	CROSS(goNotificationTake(engine, timeout_ms, notification));
}
