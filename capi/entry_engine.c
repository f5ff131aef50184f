// The exported functions of the transfer engine.
#include "cross.h"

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
