// Registers memory of the example port's backend, and reads it through the engine.
#include <halyard.h>
#include <stdio.h>
#include <string.h>

#define OK(call) \
	if ((call) < 0) return fprintf(stderr, "%s: %s\n", #call, halyard_last_error()), 1

int main(void) {
	// An acme device address is an ordinary one, so an array can stand for the vendor's allocation.
	static char on_device[64] = "from acme:1", on_host[64], metadata[1 << 16];
	halyard_region_options source = {.size = sizeof source, .address = (uintptr_t)on_device, .length = sizeof on_device,
	                                 .access = HALYARD_READ_ONLY, .memory = HALYARD_DEVICE_MEMORY, .backend = "acme", .device = 1};
	halyard_region_options target = {.size = sizeof target, .address = (uintptr_t)on_host, .length = sizeof on_host};
	halyard_engine owner, reader;
	halyard_region region;
	halyard_peer peer;
	halyard_request request;
	halyard_key key;
	halyard_piece piece = {.remote = &key, .length = sizeof on_host};
	uint64_t length;

	OK(halyard_engine_create(NULL, &owner));
	OK(halyard_region_register(owner, &source, &region));
	OK(halyard_region_key(region, &key));
	OK(halyard_engine_metadata(owner, metadata, sizeof metadata, &length));

	OK(halyard_engine_create(NULL, &reader));
	OK(halyard_region_register(reader, &target, &piece.local));
	OK(halyard_peer_add(reader, metadata, length, &peer));
	OK(halyard_request_prepare(peer, HALYARD_READ, &piece, 1, &request));
	OK(halyard_request_post(request, NULL));
	OK(halyard_request_wait(request, -1));
	OK(halyard_engine_destroy(reader));
	OK(halyard_engine_destroy(owner));
	puts(on_host);
	return 0;
}
