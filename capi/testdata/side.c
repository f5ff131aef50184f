#include "side.h"

halyard_region register_memory(halyard_engine engine, uint64_t address, uint64_t length, const char *name) {
	halyard_region_options options = {
		.size = sizeof options, .address = address, .length = length, .access = HALYARD_READ_WRITE,
		.memory = on_gpu() ? HALYARD_DEVICE_MEMORY : HALYARD_HOST_MEMORY, .device = MEMORY_GPU,
		.name = name, .name_length = strlen(name),
	};
	halyard_region region;
	OK(halyard_region_register(engine, &options, &region));
	return region;
}

side open_side(const char *name, halyard_engine_options options) {
	side s = {.pool = {allocate(PAGES * PAGE_SIZE), PAGES, PAGE_SIZE, !strcmp(name, "owner")}};
	options.size = sizeof options, options.name = name, options.name_length = strlen(name);
	OK(halyard_engine_create(&options, &s.engine));
	s.region = register_memory(s.engine, s.pool.address, PAGES * PAGE_SIZE, "pool");
	return s;
}

static char *metadata_of(halyard_engine engine, uint64_t *length) {
	IS(HALYARD_ERROR_TOO_SMALL, halyard_engine_metadata(engine, NULL, 0, length));
	char *metadata = malloc(*length);
	OK(halyard_engine_metadata(engine, metadata, *length, length));
	return metadata;
}

static halyard_peer add_and_scrub(halyard_engine to, char *metadata, uint64_t length) {
	halyard_peer peer;
	OK(halyard_peer_add(to, metadata, length, &peer));
	explicit_bzero(metadata, length);
	free(metadata);
	return peer;
}

halyard_peer add_engine(halyard_engine to, halyard_engine added) {
	uint64_t length;
	char *metadata = metadata_of(added, &length);
	return add_and_scrub(to, metadata, length);
}

void meet_owner(side *s) {
	uint64_t length;
	s->owner = start_owner();
	char *metadata = get_bytes(s->owner.from, &length);
	s->peer = add_and_scrub(s->engine, metadata, length);
	OK(halyard_peer_key(s->peer, "pool", 4, &s->key));
}

side open_pair(halyard_engine_options options) {
	side s = open_side("initiator", options);
	meet_owner(&s);
	return s;
}

void close_pair(side *s) {
	OK(halyard_engine_destroy(s->engine));
	discard(s->pool.address);
	dismiss(&s->owner);
	check_gpu_rules();
}

// The pieces and their key are gone before the post, as when NIXL unloads metadata.
halyard_request prepare(const side *s, uint32_t operation, uint64_t first_page, uint64_t pages) {
	halyard_key key = s->key;
	halyard_piece *pieces = calloc(pages + 1, sizeof *pieces);
	for (uint64_t i = 0; i < pages; i++)
		pieces[i] = (halyard_piece){s->region, (first_page + i) * PAGE_SIZE, &key, scatter(first_page + i, PAGES) * PAGE_SIZE, PAGE_SIZE};
	halyard_request request;
	OK(halyard_request_prepare(s->peer, operation, pieces, pages, &request));
	explicit_bzero(&key, sizeof key), explicit_bzero(pieces, pages * sizeof *pieces);
	free(pieces);
	return request;
}

halyard_status post(halyard_request request, const char *notification) {
	halyard_post_options options = {sizeof options, notification, notification ? strlen(notification) : 0};
	return halyard_request_post(request, &options);
}

halyard_status run(halyard_request request, const char *notification) {
	halyard_status status = post(request, notification);
	return status == HALYARD_PENDING ? halyard_request_wait(request, TIMEOUT_MS) : status;
}

static void expect_bytes(FILE *from, const void *data, uint64_t length) {
	uint64_t found;
	char *bytes = get_bytes(from, &found);
	IS(length, found);
	OK(memcmp(bytes, data, length));
	free(bytes);
}

void expect_notification(side *s, const void *data, uint64_t length) {
	OK(ask(&s->owner, TAKE, TIMEOUT_MS));
	expect_bytes(s->owner.from, "initiator", 9);
	expect_bytes(s->owner.from, data, length);
}

void expect_no_notification(side *s) { IS(HALYARD_PENDING, ask(&s->owner, TAKE, 20)); }

static void hand_over_notification(halyard_engine engine, int64_t timeout_ms) {
	static char room[HALYARD_MAX_NOTIFICATION];
	halyard_notification taken = {.size = sizeof taken, .data = room, .room = 16};
	halyard_status status = halyard_notification_take(engine, timeout_ms, &taken);
	if (status == HALYARD_ERROR_TOO_SMALL) {
		taken.room = taken.length;
		status = halyard_notification_take(engine, 0, &taken);
	}
	put_number(stdout, status);
	if (status != HALYARD_OK) return;
	IS(taken.sender_length, strlen(taken.sender));
	put_bytes(stdout, taken.sender, taken.sender_length);
	put_bytes(stdout, taken.data, taken.length);
}

void have_owner_read(side *s) {
	uint64_t length;
	char *metadata = metadata_of(s->engine, &length);
	OK(ask(&s->owner, READ_BACK, 0));
	put_bytes(s->owner.to, metadata, length);
	OK(get_number(s->owner.from));
	free(metadata);
}

static void read_back(side *s) {
	uint64_t length;
	put_number(stdout, 0);
	char *metadata = get_bytes(stdin, &length);
	s->peer = add_and_scrub(s->engine, metadata, length);
	OK(halyard_peer_key(s->peer, "pool", 4, &s->key));
	put_number(stdout, run(prepare(s, HALYARD_READ, 0, PAGES), NULL));
}

static int is_mapped(const side *s) {
	char route[200];
	OK(halyard_peer_route(s->peer, s->region, &s->key, TIMEOUT_MS, route, sizeof route));
	return strstr(route, "shm, mapped") != NULL;
}

static void hand_over_address(halyard_engine engine) {
	halyard_engine_info info = {.size = sizeof info};
	put_number(stdout, halyard_engine_describe(engine, &info));
	put_bytes(stdout, info.address, strlen(info.address));
}

void owner(void) {
	side s = open_side("owner", (halyard_engine_options){0});
	uint64_t length, order, argument;
	char *metadata = metadata_of(s.engine, &length);
	put_bytes(stdout, metadata, length);
	while (next_order(&order, &argument)) {
		if (order == FILL) fill(&s.pool, argument), put_number(stdout, 0);
		if (order == COUNT_WRONG) put_number(stdout, wrong_words(&s.pool, argument));
		if (order == TAKE) hand_over_notification(s.engine, argument);
		if (order == DEREGISTER) put_number(stdout, halyard_region_deregister(s.region));
		if (order == READ_BACK) read_back(&s);
		if (order == IS_MAPPED) put_number(stdout, is_mapped(&s));
		if (order == ADDRESS) hand_over_address(s.engine);
		if (order == DESTROY) put_number(stdout, halyard_engine_destroy(s.engine)), s.engine = 0;
	}
	if (s.engine) OK(halyard_engine_destroy(s.engine));
	discard(s.pool.address);
	check_gpu_rules();
}

int main(int argc, char **argv) {
	CASE(owner)
	CASE(moves) CASE(notifications) CASE(threads) CASE(beyond_32_bits)
	CASE(release_in_flight) CASE(remove_in_flight) CASE(deregister_in_flight) CASE(destroy_in_flight) CASE(restart)
	CASE(unnamed_backend)
	CASE(suspended_holder) CASE(many_engines) CASE(bad_handles) CASE(bad_arguments) CASE(bad_device_memory) CASE(out_of_descriptors) CASE(forks)
	CASE(late_variables) CASE(first_structs) CASE(bad_engine_calls)
	CASE(dials) CASE(peer_events) CASE(grants) CASE(messages) CASE(stream_order) CASE(shareable_region) CASE(engine_interrupts)
	fprintf(stderr, "there is no such case\n");
	return 2;
}
