// A server and a client that dials it: grants, messages, events and stream order.
#include <stddef.h>
#include <sys/mman.h>

#include "side.h"

typedef struct {
	side server, client; // each has the other as its peer
	halyard_engine_info info;
} service;

static halyard_peer_event next_event(halyard_engine engine, const char *name) {
	halyard_peer_event event = {.size = sizeof event};
	OK(halyard_peer_event_take(engine, TIMEOUT_MS, &event));
	OK(strcmp(event.name, name));
	IS(strlen(name), event.name_length);
	return event;
}

static service open_service(void) {
	service s = {open_side("server", (halyard_engine_options){.secret = "sesame"}), open_side("client", (halyard_engine_options){0}), {.size = sizeof s.info}};
	OK(halyard_engine_describe(s.server.engine, &s.info));
	OK(halyard_peer_dial(s.client.engine, s.info.address, "sesame", TIMEOUT_MS, &s.client.peer));
	OK(halyard_peer_key(s.client.peer, "pool", 4, &s.client.key));
	const halyard_peer_event connected = next_event(s.server.engine, "client");
	OK(connected.status);
	OK(halyard_peer_find(s.server.engine, connected.id, &s.server.peer));
	return s;
}

static void close_service(service *s) {
	OK(halyard_engine_destroy(s->client.engine) || halyard_engine_destroy(s->server.engine));
	discard(s->client.pool.address), discard(s->server.pool.address);
	check_gpu_rules();
}

static uint64_t id_of(halyard_peer peer) {
	halyard_peer_info info = {.size = sizeof info};
	OK(halyard_peer_describe(peer, &info));
	return info.id;
}

static halyard_status finish(halyard_request request) {
	const halyard_status status = halyard_request_wait(request, TIMEOUT_MS);
	OK(halyard_request_release(request));
	return status;
}

static halyard_device open_device(void) {
	halyard_device device;
	OK(halyard_device_open(on_gpu() ? NULL : "host", on_gpu() ? "3" : NULL, &device));
	return device;
}

static halyard_region register_buffer(halyard_engine engine, halyard_buffer buffer, uint64_t length, halyard_key *key) {
	halyard_region region;
	OK(halyard_region_register(engine, SIZED(halyard_region_options, .buffer = buffer, .length = length, .access = HALYARD_READ_WRITE), &region));
	OK(halyard_region_key(region, key));
	return region;
}

void dials(void) {
	service s = open_service();
	halyard_peer made;
	OK(strcmp(s.info.secret, "sesame"));
	TRUE(halyard_peer_dial(s.client.engine, s.info.address, "barley", TIMEOUT_MS, &made) < 0 && strstr(halyard_last_error(), "secret"));
	IS(0, made);

	fill(&s.client.pool, 1);
	OK(run(prepare(&s.client, HALYARD_WRITE, 0, PAGES), "ask"));
	IS(0, wrong_words(&(pool){s.server.pool.address, PAGES, PAGE_SIZE, 1}, 1));
	char text[8] = "";
	halyard_notification taken = {.size = sizeof taken, .data = text, .room = sizeof text};
	OK(halyard_notification_take(s.server.engine, TIMEOUT_MS, &taken));
	IS(id_of(s.server.peer), taken.sender_id);
	OK(halyard_notify(s.server.peer, "answer", 6));
	OK(halyard_notification_take(s.client.engine, TIMEOUT_MS, &taken));
	OK(strcmp(text, "answer"));
	IS(id_of(s.client.peer), taken.sender_id);

	halyard_peer_info peer = {.size = sizeof peer};
	OK(halyard_peer_describe(s.client.peer, &peer) || strcmp(peer.name, "server"));
	halyard_stats all = {.size = sizeof all}, used = all, unused = all, with_peer = all;
	OK(halyard_engine_stats(s.client.engine, NULL, &all) || halyard_engine_stats(s.client.engine, peer.transport, &used));
	OK(halyard_engine_stats(s.client.engine, "ofi", &unused) || halyard_peer_stats(s.client.peer, &with_peer));
	TRUE(all.transfers == 1 && all.bytes_out == PAGES * PAGE_SIZE && !all.bytes_in && !all.errors && !unused.transfers);
	OK(memcmp(&all, &used, sizeof all) || memcmp(&all, &with_peer, sizeof all));
	OK(halyard_engine_describe(s.server.engine, &s.info));
	IS(1, s.info.peers);

	// The server's handle is gone, and the dialled one alone keeps the connection.
	const uint64_t client = id_of(s.server.peer);
	OK(halyard_peer_remove(s.server.peer));
	OK(run(prepare(&s.client, HALYARD_READ, 0, PAGES), "again"));
	OK(halyard_peer_remove(s.client.peer));
	const halyard_peer_event ended = next_event(s.server.engine, "client");
	TRUE(ended.id == client && ended.status == HALYARD_ERROR_CLOSED);
	REFUSED(HALYARD_ERROR_PEER_LOST, "no peer", halyard_peer_find(s.server.engine, client, &made));

	OK(halyard_peer_dial(s.client.engine, s.info.address, s.info.secret, TIMEOUT_MS, &s.client.peer));
	IS(client, next_event(s.server.engine, "client").id);
	OK(halyard_engine_destroy(s.server.engine));
	IS(HALYARD_ERROR_PEER_LOST, run(prepare(&s.client, HALYARD_WRITE, 0, 0), "late"));
	IS(HALYARD_ERROR_PEER_LOST, halyard_peer_connect(s.client.peer, TIMEOUT_MS));
}

void peer_events(void) {
	side s = open_pair((halyard_engine_options){0});
	IS(HALYARD_PENDING, halyard_peer_event_take(s.engine, 0, SIZED(halyard_peer_event, .id = 0)));
	OK(halyard_peer_connect(s.peer, TIMEOUT_MS));
	OK(next_event(s.engine, "owner").status);
	char room[8];
	halyard_request receive;
	OK(halyard_request_recv(s.engine, s.peer, halyard_host_span(room, 8), NULL, &receive));
	slay(&s.owner);
	const halyard_peer_event lost = next_event(s.engine, "owner");
	TRUE(lost.status == HALYARD_ERROR_PEER_LOST && lost.id == id_of(s.peer) && *lost.reason);
	IS(HALYARD_ERROR_PEER_LOST, finish(receive));
	IS(HALYARD_ERROR_PEER_LOST, halyard_engine_probe(s.engine, s.peer, NULL, HALYARD_FOREVER, SIZED(halyard_envelope, .tag = 0)));
	IS(HALYARD_ERROR_PEER_LOST, halyard_peer_wait_value(s.peer, s.region, 0, 1, HALYARD_FOREVER));
	OK(halyard_peer_wait_value(s.peer, s.region, 0, 0, HALYARD_FOREVER));
}

static halyard_status move_whole(side *s, uint32_t operation, const halyard_key *key, uint64_t length) {
	halyard_request request;
	halyard_status status = halyard_request_prepare(s->peer, operation, &(halyard_piece){s->region, 0, key, 0, length}, 1, &request);
	return status ? status : run(request, NULL);
}

void grants(void) {
	service s = open_service();
	static halyard_range ranges[PAGES];
	for (uint64_t i = 0; i < PAGES; i++) ranges[i] = (halyard_range){scatter(i, PAGES) * PAGE_SIZE, PAGE_SIZE};
	halyard_grant grant, read_only;
	halyard_key key, read_key;
	OK(halyard_grant_create(s.server.region, s.server.peer, ranges, PAGES, HALYARD_READ_WRITE, &grant) || halyard_grant_key(grant, &key));
	OK(halyard_grant_create(s.server.region, s.server.peer, ranges, 1, HALYARD_READ_ONLY, &read_only) || halyard_grant_key(read_only, &read_key));
	fill(&s.client.pool, 7);
	OK(move_whole(&s.client, HALYARD_WRITE, &key, PAGES * PAGE_SIZE));
	IS(0, wrong_words(&(pool){s.server.pool.address, PAGES, PAGE_SIZE, 1}, 7));
	OK(move_whole(&s.client, HALYARD_READ, &read_key, PAGE_SIZE));
	IS(HALYARD_ERROR_INVALID_ARGUMENT, move_whole(&s.client, HALYARD_WRITE, &read_key, PAGE_SIZE));
	IS(HALYARD_ERROR_INVALID_ARGUMENT, move_whole(&s.client, HALYARD_READ, &read_key, PAGE_SIZE + 1));

	side stranger = open_side("stranger", (halyard_engine_options){0});
	stranger.peer = add_engine(stranger.engine, s.server.engine);
	IS(HALYARD_ERROR_STALE_KEY, move_whole(&stranger, HALYARD_READ, &key, PAGE_SIZE));
	OK(halyard_engine_destroy(stranger.engine));

	OK(halyard_grant_revoke(grant, TIMEOUT_MS));
	STALE(halyard_grant_key(grant, &key));
	IS(HALYARD_ERROR_STALE_KEY, move_whole(&s.client, HALYARD_WRITE, &key, PAGE_SIZE));
	close_service(&s);
	STALE(halyard_grant_revoke(read_only, 0));
}

static halyard_request send_text(side *s, const char *text, const halyard_tag *tag) {
	halyard_request request;
	OK(halyard_request_send(s->peer, halyard_host_span(text, strlen(text)), tag, 0, &request));
	return request;
}

static void expect_text(side *s, halyard_peer from, const halyard_tag *tag, const char *text, uint64_t sent_tag) {
	char room[16] = "";
	halyard_request request;
	halyard_envelope envelope = {.size = sizeof envelope};
	OK(halyard_request_recv(s->engine, from, halyard_host_span(room, sizeof room), tag, &request));
	OK(halyard_request_wait(request, TIMEOUT_MS) || halyard_request_envelope(request, &envelope) || strcmp(room, text));
	TRUE(envelope.length == strlen(text) && envelope.tagged == !!tag && envelope.tag == sent_tag && envelope.sender_id == id_of(s->peer));
	INVALID("again", halyard_request_post(request, NULL));
	OK(halyard_request_release(request));
}

static halyard_span wrap_pool(halyard_device device, const pool *p) {
	halyard_span span = {.length = PAGES * PAGE_SIZE};
	OK(halyard_buffer_wrap(device, HALYARD_DEVICE_MEMORY, p->address, span.length, &span.buffer));
	return span;
}

void messages(void) {
	service s = open_service();
	halyard_envelope envelope = {.size = sizeof envelope};
	halyard_request receive, send;
	char room[4];
	IS(HALYARD_PENDING, halyard_engine_probe(s.server.engine, 0, NULL, 0, &envelope));
	OK(halyard_request_recv(s.server.engine, 0, halyard_host_span(room, 4), NULL, &receive));
	IS(HALYARD_PENDING, halyard_request_wait(receive, 1));
	IS(HALYARD_PENDING, halyard_request_envelope(receive, &envelope));
	OK(halyard_request_cancel(receive));
	IS(HALYARD_ERROR_CANCELLED, finish(receive));

	OK(finish(send_text(&s.client, "first", &(halyard_tag){0x11, 0})) || finish(send_text(&s.client, "second", &(halyard_tag){0x22, 0})));
	OK(finish(send_text(&s.client, "plain", NULL)) || finish(send_text(&s.client, "too long", NULL)));
	OK(halyard_engine_probe(s.server.engine, s.server.peer, &(halyard_tag){0x22, 0}, 0, &envelope));
	IS(6, envelope.length);
	expect_text(&s.server, 0, NULL, "plain", 0);
	expect_text(&s.server, s.server.peer, &(halyard_tag){0x20, 0xf}, "second", 0x22);
	OK(halyard_request_recv(s.server.engine, 0, halyard_host_span(room, 4), NULL, &receive));
	INVALID("truncated", finish(receive));

	const halyard_device device = open_device();
	const halyard_span from = wrap_pool(device, &s.client.pool), to = wrap_pool(device, &s.server.pool);
	fill(&s.client.pool, 3);
	OK(halyard_request_send(s.client.peer, from, NULL, 0, &send));
	OK(halyard_engine_probe(s.server.engine, 0, NULL, TIMEOUT_MS, &envelope) || halyard_request_cancel(send));
	IS(HALYARD_ERROR_CANCELLED, finish(send));
	OK(halyard_request_send(s.client.peer, from, NULL, 0, &send) || halyard_request_recv(s.server.engine, 0, to, NULL, &receive));
	OK(finish(receive) || finish(send));
	IS(0, wrong_words(&s.server.pool, 3));
	OK(halyard_buffer_close(from.buffer) || halyard_buffer_close(to.buffer) || halyard_device_close(device));

	// A message outlasts its sender.
	OK(halyard_engine_destroy(s.client.engine));
	IS(HALYARD_ERROR_PEER_LOST, next_event(s.server.engine, "client").status);
	expect_text(&s.server, s.server.peer, &(halyard_tag){0, UINT64_MAX}, "first", 0x11);
	OK(halyard_engine_destroy(s.server.engine));
	check_gpu_rules();
}

void stream_order(void) {
	service s = open_service();
	const halyard_device device = open_device();
	halyard_buffer words, counter;
	halyard_buffer_info info = {.size = sizeof info};
	halyard_stream stream;
	halyard_event event;
	halyard_key key;
	OK(halyard_buffer_alloc(device, HALYARD_PINNED_MEMORY, 16, &words) || halyard_buffer_alloc(device, HALYARD_PINNED_MEMORY, 8, &counter));
	OK(halyard_fill(device, (halyard_span){words, 0, 16}, 0, 0) || halyard_fill(device, (halyard_span){counter, 0, 8}, 0, 0));
	OK(halyard_buffer_describe(words, &info) || halyard_stream_create(device, 0, &stream) || halyard_event_create(device, &event));
	const halyard_region signalled = register_buffer(s.server.engine, counter, 8, &key);
	const halyard_span source = wrap_pool(device, &s.client.pool);
	halyard_request write = prepare(&s.client, HALYARD_WRITE, 0, PAGES), send;

	OK(halyard_stream_wait_value(stream, (halyard_span){words, 0, 8}, 1) || halyard_fill(device, source, 9, stream));
	OK(halyard_stream_write_value(stream, (halyard_span){words, 8, 8}, 'x') || halyard_stream_record(stream, event));
	IS(HALYARD_PENDING, halyard_request_post_ordered(write, NULL, SIZED(halyard_order, .after = event, .signal_key = &key, .signal_add = 5)));
	OK(halyard_request_send(s.client.peer, (halyard_span){words, 8, 1}, NULL, event, &send));
	IS(HALYARD_PENDING, halyard_peer_wait_value(s.server.peer, signalled, 0, 1, 20));
	IS(HALYARD_PENDING, halyard_request_poll(send));
	__atomic_store_n((uint64_t *)info.host_address, 1, __ATOMIC_RELEASE);
	OK(halyard_peer_wait_value(s.server.peer, signalled, 0, 5, TIMEOUT_MS));
	char last;
	copy((uintptr_t)&last, s.server.pool.address + PAGES * PAGE_SIZE - 1, 1, 1);
	IS(9, last);
	expect_text(&s.server, 0, NULL, "x", 0);
	OK(finish(write) || finish(send) || halyard_region_deregister(signalled));
	OK(halyard_event_close(event) || halyard_stream_close(stream) || halyard_buffer_close(source.buffer));
	OK(halyard_buffer_close(words) || halyard_buffer_close(counter) || halyard_device_close(device));
	close_service(&s);
}

void shareable_region(void) {
	side s = open_pair((halyard_engine_options){0});
	const halyard_device device = open_device();
	halyard_buffer buffer;
	OK(halyard_region_deregister(s.region));
	OK(halyard_buffer_alloc(device, HALYARD_SHAREABLE_MEMORY, 64 + PAGES * PAGE_SIZE, &buffer));
	halyard_region_options options = {
		.size = sizeof options, .buffer = buffer, .address = 65, .length = PAGES * PAGE_SIZE, .access = HALYARD_READ_ONLY, .name = "pool", .name_length = 4,
	};
	INVALID("outside", halyard_region_register(s.engine, &options, &s.region));
	options.address = 64;
	OK(halyard_region_register(s.engine, &options, &s.region));
	OK(halyard_fill(device, (halyard_span){buffer, 64, PAGES * PAGE_SIZE}, 4, 0) || ask(&s.owner, FILL, 1));
	have_owner_read(&s);
	IS(PAGES * PAGE_SIZE / 8, ask(&s.owner, COUNT_WRONG, 1));
	IS(1, ask(&s.owner, IS_MAPPED, 0));
	OK(halyard_region_deregister(s.region) || halyard_buffer_close(buffer) || halyard_device_close(device));
	close_pair(&s);
}

void engine_interrupts(void) {
	side s = open_pair((halyard_engine_options){0});
	halyard_request request = prepare(&s, HALYARD_WRITE, 0, 0), receive;
	INTERRUPTED(halyard_peer_event_take(s.engine, HALYARD_FOREVER, SIZED(halyard_peer_event, .id = 0)));
	INTERRUPTED(halyard_notification_take(s.engine, HALYARD_FOREVER, SIZED(halyard_notification, .room = 0)));
	INTERRUPTED(halyard_engine_probe(s.engine, 0, NULL, TIMEOUT_MS, SIZED(halyard_envelope, .tag = 0)));
	OK(halyard_request_recv(s.engine, 0, (halyard_span){0}, NULL, &receive));
	INTERRUPTED(halyard_request_wait(receive, HALYARD_FOREVER));

	char address[64];
	uint64_t length;
	halyard_peer made;
	OK(ask(&s.owner, ADDRESS, 0));
	const char *bytes = get_bytes(s.owner.from, &length);
	sprintf(address, "%.*s", (int)length, bytes);
	suspend(&s.owner);
	IS(HALYARD_ERROR_TIMEOUT, halyard_peer_dial(s.engine, address, "any", 10, &made));
	INTERRUPTED(halyard_peer_dial(s.engine, address, "any", HALYARD_FOREVER, &made));
	INTERRUPTED(halyard_peer_connect(s.peer, HALYARD_FOREVER));
	INTERRUPTED(halyard_peer_wait_value(s.peer, s.region, 0, 1, HALYARD_FOREVER));
	IS(HALYARD_PENDING, post(request, "late"));
	INTERRUPTED(halyard_request_wait(request, HALYARD_FOREVER));
	resume(&s.owner);
	OK(halyard_request_wait(request, TIMEOUT_MS));
	close_pair(&s);
}

// A program that was built with version 1 of the header has shorter structs, and anything behind them.
void first_structs(void) {
	halyard_engine_options engine_options = {.size = offsetof(halyard_engine_options, secret), .secret = (void *)-1};
	side s = {0};
	OK(halyard_engine_create(&engine_options, &s.engine));
	halyard_region_options region_options = {.size = offsetof(halyard_region_options, buffer), .address = (uintptr_t)&s, .length = 8, .buffer = 77};
	OK(halyard_region_register(s.engine, &region_options, &s.region));
	OK(halyard_notify(add_engine(s.engine, s.engine), "", 0));
	halyard_notification taken = {.size = offsetof(halyard_notification, sender_id), .sender_id = 77};
	OK(halyard_notification_take(s.engine, TIMEOUT_MS, &taken));
	IS(77, taken.sender_id);
	engine_options.size += 4;
	INVALID("sizeof", halyard_engine_create(&engine_options, &s.engine));
}

void bad_engine_calls(void) {
	service s = open_service();
	const halyard_engine engine = s.client.engine;
	const halyard_peer peer = s.client.peer;
	const halyard_region region = s.client.region;
	const halyard_request request = prepare(&s.client, HALYARD_READ, 0, 1);
	const uint64_t page = getpagesize();
	char *pages = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), secret[300];
	void *read_only = pages + page;
	*(uint64_t *)read_only = sizeof(halyard_peer_event);
	OK(mprotect(read_only, page, PROT_READ));
	uint64_t made;

	const uint64_t stale[] = {0, UINT64_MAX, s.info.size, open_device()};
	for (int i = 0; i < 4; i++) {
		const uint64_t bad = stale[i];
		STALE(halyard_engine_describe(bad, &s.info));
		STALE(halyard_engine_stats(bad, NULL, NULL));
		STALE(halyard_peer_dial(bad, "", "", 0, &made));
		STALE(halyard_peer_find(bad, 0, &made));
		STALE(halyard_peer_describe(bad, NULL));
		STALE(halyard_peer_stats(bad, NULL));
		STALE(halyard_peer_event_take(bad, 0, NULL));
		STALE(halyard_peer_wait_value(bad, region, 0, 0, 0));
		STALE(halyard_peer_wait_value(peer, bad, 0, 0, 0));
		STALE(halyard_grant_create(bad, peer, NULL, 0, HALYARD_READ_ONLY, &made));
		STALE(halyard_grant_create(region, bad, NULL, 0, HALYARD_READ_ONLY, &made));
		STALE(halyard_request_send(bad, (halyard_span){0}, NULL, 0, &made));
		STALE(halyard_request_recv(bad, 0, (halyard_span){0}, NULL, &made));
		STALE(halyard_request_envelope(bad, NULL));
		STALE(halyard_engine_probe(bad, 0, NULL, 0, NULL));
		if (!bad) continue;
		STALE(halyard_request_recv(engine, bad, (halyard_span){0}, NULL, &made));
		STALE(halyard_request_send(peer, (halyard_span){0}, NULL, bad, &made));
		STALE(halyard_request_send(peer, (halyard_span){bad, 0, 1}, NULL, 0, &made));
		STALE(halyard_request_post_ordered(request, NULL, SIZED(halyard_order, .after = bad)));
		STALE(halyard_region_register(engine, SIZED(halyard_region_options, .buffer = bad), &made));
	}

	void *const wild[] = {(void *)8, (void *)0xdeadbeefdeadbee0};
	for (int i = 0; i < 2; i++) {
		INVALID("cannot be used", halyard_engine_create(NULL, wild[i]));
		INVALID("cannot be used", halyard_engine_create(SIZED(halyard_engine_options, .secret = wild[i]), &made));
		INVALID("cannot be used", halyard_request_prepare(peer, HALYARD_READ, &(halyard_piece){region, 0, wild[i], 0, 8}, 1, &made));
		INVALID("cannot be used", halyard_engine_describe(engine, wild[i]));
		INVALID("cannot be used", halyard_peer_dial(engine, wild[i], "", 0, &made));
		INVALID("cannot be used", halyard_grant_create(region, peer, wild[i], 1, HALYARD_READ_ONLY, &made));
		INVALID("cannot be used", halyard_request_send(peer, (halyard_span){0}, wild[i], 0, &made));
		INVALID("cannot be used", halyard_request_post_ordered(request, NULL, wild[i]));
		INVALID("", halyard_request_send(peer, halyard_host_span(wild[i], 8), NULL, 0, &made));
	}
	INVALID("cannot be used", halyard_peer_find(engine, id_of(peer), read_only));
	INVALID("cannot be used", halyard_peer_event_take(engine, 0, read_only));
	OK(next_event(engine, "server").status);
	INVALID("cannot be used", halyard_request_recv(engine, 0, halyard_host_span(pages, 3 * page), NULL, &made));
	INVALID("halyard_buffer_wrap", halyard_request_send(peer, halyard_device_span(pages, 8), NULL, 0, &made));
	INVALID("any memory", halyard_request_recv(engine, 0, halyard_host_span(pages, UINT64_MAX), NULL, &made));
	INVALID("another engine", halyard_request_recv(engine, s.server.peer, (halyard_span){0}, NULL, &made));
	INVALID("not a receive", halyard_request_envelope(request, SIZED(halyard_envelope, .tag = 0)));
	INVALID("NULL", halyard_peer_dial(engine, NULL, "", 0, &made));
	INVALID("limit", halyard_engine_create(SIZED(halyard_engine_options, .secret = memset(memset(secret, 0, 300), 's', 256)), &made));
	INVALID("pigeon", halyard_engine_stats(engine, "pigeon", SIZED(halyard_stats, .errors = 0)));
	INVALID("sizeof", halyard_peer_stats(peer, &(halyard_stats){0}));
	INVALID("limit", halyard_grant_create(region, peer, (void *)pages, UINT64_MAX, HALYARD_READ_ONLY, &made));
	INVALID("access", halyard_grant_create(region, peer, NULL, 0, 3, &made));
	INVALID("read-only or", halyard_grant_create(region, peer, NULL, 0, HALYARD_PRIVATE, &made));
	INVALID("outside", halyard_grant_create(region, peer, &(halyard_range){UINT64_MAX, 2}, 1, HALYARD_READ_ONLY, &made));
	INVALID("overlap", halyard_grant_create(region, peer, (halyard_range[]){{0, 8}, {4, 8}}, 2, HALYARD_READ_WRITE, &made));
	INVALID("another engine", halyard_grant_create(region, s.server.peer, NULL, 0, HALYARD_READ_ONLY, &made));
	INVALID("", halyard_peer_wait_value(peer, region, UINT64_MAX - 7, 1, 0));
	INVALID("", halyard_request_post_ordered(request, NULL, SIZED(halyard_order, .signal_key = &s.client.key, .signal_offset = UINT64_MAX - 7)));
	OK(run(request, NULL));
	close_service(&s);
}
