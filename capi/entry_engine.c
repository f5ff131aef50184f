// The exported functions of the transfer engine.
#include <time.h>

#include "cross.h"

halyard_status halyard_engine_create(const halyard_engine_options *options, halyard_engine *engine) {
	CROSS_TO_MAKE(engine, goEngineCreate(PTR(options), PTR(engine)));
}

halyard_status halyard_engine_destroy(halyard_engine engine) { CROSS(goEngineDestroy(engine)); }

halyard_status halyard_engine_metadata(halyard_engine engine, void *buffer, uint64_t room, uint64_t *length) {
	CROSS(goEngineMetadata(engine, PTR(buffer), room, PTR(length)));
}

halyard_status halyard_region_register(halyard_engine engine, const halyard_region_options *options, halyard_region *region) {
	CROSS_TO_MAKE(region, goRegionRegister(engine, PTR(options), PTR(region)));
}

halyard_status halyard_region_key(halyard_region region, halyard_key *key) { CROSS(goRegionKey(region, PTR(key))); }

halyard_status halyard_region_deregister(halyard_region region) { CROSS(goRegionDeregister(region)); }

halyard_status halyard_peer_add(halyard_engine engine, const void *metadata, uint64_t length, halyard_peer *peer) {
	CROSS_TO_MAKE(peer, goPeerAdd(engine, PTR(metadata), length, PTR(peer)));
}

halyard_status halyard_peer_connect(halyard_peer peer, int64_t timeout_ms) { CROSS(goPeerConnect(peer, timeout_ms)); }

halyard_status halyard_peer_key(halyard_peer peer, const void *name, uint64_t name_length, halyard_key *key) {
	CROSS(goPeerKey(peer, PTR(name), name_length, PTR(key)));
}

halyard_status halyard_peer_route(halyard_peer peer, halyard_region local, const halyard_key *remote, int64_t timeout_ms,
                                  char *text, uint64_t room) {
	CROSS(goPeerRoute(peer, local, PTR(remote), timeout_ms, PTR(text), room));
}

halyard_status halyard_peer_remove(halyard_peer peer) { CROSS(goPeerRemove(peer)); }

halyard_status halyard_request_prepare(halyard_peer peer, uint32_t operation, const halyard_piece *pieces, uint64_t count,
                                       halyard_request *request) {
	CROSS_TO_MAKE(request, goRequestPrepare(peer, operation, PTR(pieces), count, PTR(request)));
}

halyard_status halyard_request_post(halyard_request request, const halyard_post_options *options) {
	CROSS(goRequestPost(request, PTR(options), NULL));
}

halyard_status halyard_request_post_ordered(halyard_request request, const halyard_post_options *options, const halyard_order *order) {
	CROSS(goRequestPost(request, PTR(options), PTR(order)));
}

static int64_t nanoseconds(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static halyard_status poll_after(halyard_request request, int64_t spun) { CROSS(goRequestPoll(request, spun)); }

// Go is told for how long this thread has done nothing but poll the request.
halyard_status halyard_request_poll(halyard_request request) {
	enum { SPIN_GAP = 1000 }; // nanoseconds
	static _Thread_local struct { halyard_request request; int64_t began, returned; } spin;
	int64_t now = nanoseconds();
	if (request != spin.request || now - spin.returned > SPIN_GAP) spin.began = now;
	halyard_status status = poll_after(request, now - spin.began);
	spin.request = status == HALYARD_PENDING ? request : 0;
	spin.returned = nanoseconds();
	return status;
}

halyard_status halyard_request_wait(halyard_request request, int64_t timeout_ms) { CROSS(goRequestWait(request, timeout_ms)); }

halyard_status halyard_request_cancel(halyard_request request) { CROSS(goRequestCancel(request)); }

halyard_status halyard_request_release(halyard_request request) { CROSS(goRequestRelease(request)); }

halyard_status halyard_notify(halyard_peer peer, const void *data, uint64_t length) { CROSS(goNotify(peer, PTR(data), length)); }

halyard_status halyard_notification_take(halyard_engine engine, int64_t timeout_ms, halyard_notification *notification) {
	CROSS(goNotificationTake(engine, timeout_ms, PTR(notification)));
}

halyard_status halyard_engine_describe(halyard_engine engine, halyard_engine_info *info) {
	CROSS(goEngineDescribe(engine, PTR(info)));
}

halyard_status halyard_engine_stats(halyard_engine engine, const char *transport, halyard_stats *stats) {
	CROSS(goEngineStats(engine, PTR(transport), PTR(stats)));
}

halyard_status halyard_peer_dial(halyard_engine engine, const char *address, const char *secret, int64_t timeout_ms, halyard_peer *peer) {
	CROSS_TO_MAKE(peer, goPeerDial(engine, PTR(address), PTR(secret), timeout_ms, PTR(peer)));
}

halyard_status halyard_peer_find(halyard_engine engine, uint64_t id, halyard_peer *peer) {
	CROSS_TO_MAKE(peer, goPeerFind(engine, id, PTR(peer)));
}

halyard_status halyard_peer_describe(halyard_peer peer, halyard_peer_info *info) {
	CROSS(goPeerDescribe(peer, PTR(info)));
}

halyard_status halyard_peer_stats(halyard_peer peer, halyard_stats *stats) {
	CROSS(goPeerStats(peer, PTR(stats)));
}

halyard_status halyard_peer_event_take(halyard_engine engine, int64_t timeout_ms, halyard_peer_event *event) {
	CROSS(goPeerEventTake(engine, timeout_ms, PTR(event)));
}

halyard_status halyard_peer_wait_value(halyard_peer peer, halyard_region region, uint64_t offset, uint64_t value, int64_t timeout_ms) {
	CROSS(goPeerWaitValue(peer, region, offset, value, timeout_ms));
}

halyard_status halyard_grant_create(halyard_region region, halyard_peer peer, const halyard_range *ranges, uint64_t count, uint32_t access,
                                    halyard_grant *grant) {
	CROSS_TO_MAKE(grant, goGrantCreate(region, peer, PTR(ranges), count, access, PTR(grant)));
}

halyard_status halyard_grant_key(halyard_grant grant, halyard_key *key) {
	CROSS(goGrantKey(grant, PTR(key)));
}

halyard_status halyard_grant_revoke(halyard_grant grant, int64_t timeout_ms) {
	CROSS(goGrantRevoke(grant, timeout_ms));
}

halyard_status halyard_request_send(halyard_peer peer, halyard_span span, const halyard_tag *tag, halyard_event after, halyard_request *request) {
	CROSS_TO_MAKE(request, goRequestSend(peer, span, PTR(tag), after, PTR(request)));
}

halyard_status halyard_request_recv(halyard_engine engine, halyard_peer peer, halyard_span span, const halyard_tag *tag,
                                    halyard_request *request) {
	CROSS_TO_MAKE(request, goRequestRecv(engine, peer, span, PTR(tag), PTR(request)));
}

halyard_status halyard_request_envelope(halyard_request request, halyard_envelope *envelope) {
	CROSS(goRequestEnvelope(request, PTR(envelope)));
}

halyard_status halyard_engine_probe(halyard_engine engine, halyard_peer peer, const halyard_tag *tag, int64_t timeout_ms,
                                    halyard_envelope *envelope) {
	CROSS(goEngineProbe(engine, peer, PTR(tag), timeout_ms, PTR(envelope)));
}
