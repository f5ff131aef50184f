// A prefill engine writes scattered pages into a decode engine's cache, and notifies it.
// The two would be in different processes, with only the metadata passed between them.
//
//	cc kv.c $(pkg-config --cflags --libs halyard)
#include <halyard.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PAGES = 64, PAGE_SIZE = 4096, TIMEOUT_MS = 10000 };

static void check(halyard_status status) {
	if (status == HALYARD_OK) return;
	fprintf(stderr, "%s: %s\n", halyard_status_name(status), status < 0 ? halyard_last_error() : "timed out");
	exit(1);
}

static halyard_engine start(const char *name) {
	halyard_engine_options options = {.size = sizeof options, .name = name, .name_length = strlen(name)};
	halyard_engine engine;
	check(halyard_engine_create(&options, &engine));
	return engine;
}

// For a GPU's pointer, also set .memory = HALYARD_DEVICE_MEMORY and .device.
static halyard_region register_cache(halyard_engine engine, void *cache) {
	halyard_region_options options = {
		.size = sizeof options,
		.address = (uintptr_t)cache,
		.length = PAGES * PAGE_SIZE,
		.access = HALYARD_READ_WRITE,
		.name = "kv",
		.name_length = 2,
	};
	halyard_region region;
	check(halyard_region_register(engine, &options, &region));
	return region;
}

int main(void) {
	static char computed[PAGES][PAGE_SIZE], received[PAGES][PAGE_SIZE], metadata[4096];
	for (int page = 0; page < PAGES; page++) memset(computed[page], page + 1, PAGE_SIZE);

	// Decode publishes its cache.
	halyard_engine decode = start("decode");
	uint64_t metadata_length;
	register_cache(decode, received);
	check(halyard_engine_metadata(decode, metadata, sizeof metadata, &metadata_length));

	// Prefill writes its pages there, in reverse order.
	halyard_engine prefill = start("prefill");
	halyard_region local = register_cache(prefill, computed);
	halyard_peer peer;
	halyard_key remote;
	check(halyard_peer_add(prefill, metadata, metadata_length, &peer));
	check(halyard_peer_key(peer, "kv", 2, &remote));

	halyard_piece pieces[PAGES];
	for (int page = 0; page < PAGES; page++)
		pieces[page] = (halyard_piece){local, page * PAGE_SIZE, &remote, (PAGES - 1 - page) * PAGE_SIZE, PAGE_SIZE};
	halyard_request request;
	halyard_post_options options = {.size = sizeof options, .notification = "request 7", .notification_length = 9};
	check(halyard_request_prepare(peer, HALYARD_WRITE, pieces, PAGES, &request));
	halyard_status status = halyard_request_post(request, &options);
	check(status == HALYARD_PENDING ? halyard_request_wait(request, TIMEOUT_MS) : status);
	check(halyard_request_release(request));

	// Decode hears of it only after the last byte.
	char text[64];
	halyard_notification notification = {.size = sizeof notification, .data = text, .room = sizeof text};
	check(halyard_notification_take(decode, TIMEOUT_MS, &notification));
	for (int page = 0; page < PAGES; page++) {
		if (memcmp(computed[page], received[PAGES - 1 - page], PAGE_SIZE) == 0) continue;
		fprintf(stderr, "page %d is wrong\n", page);
		return 1;
	}
	printf("%.*s from %s: %d pages arrived intact\n", (int)notification.length, text, notification.sender, PAGES);

	check(halyard_engine_destroy(prefill));
	check(halyard_engine_destroy(decode));
	return 0;
}
