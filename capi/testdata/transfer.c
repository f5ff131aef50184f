// Transfers that succeed.
#include <pthread.h>
#include <sys/mman.h>

#include "side.h"

void moves(void) {
	side s = open_pair((halyard_engine_options){0});
	halyard_request write = prepare(&s, HALYARD_WRITE, 0, PAGES), read = prepare(&s, HALYARD_READ, 0, PAGES);
	for (uint64_t seed = 1; seed < 6; seed += 2) {
		fill(&s.pool, seed);
		TRUE(ask(&s.owner, COUNT_WRONG, seed) > 0);
		OK(run(write, "written"));
		expect_notification(&s, "written", 7);
		IS(0, ask(&s.owner, COUNT_WRONG, seed));

		OK(ask(&s.owner, FILL, seed + 1));
		halyard_status status = halyard_request_post(read, NULL);
		while (status == HALYARD_PENDING) status = halyard_request_poll(read);
		OK(status);
		IS(0, wrong_words(&s.pool, seed + 1));
	}
	expect_no_notification(&s);

	char route[200], cut[4];
	OK(halyard_peer_route(s.peer, s.region, &s.key, TIMEOUT_MS, route, sizeof route));
	OK(halyard_peer_route(s.peer, s.region, &s.key, TIMEOUT_MS, cut, sizeof cut));
	TRUE(strlen(cut) == 3 && !strncmp(cut, route, 3));
	puts(route);
	close_pair(&s);
}

void notifications(void) {
	side s = open_pair((halyard_engine_options){0});
	static char largest[HALYARD_MAX_NOTIFICATION];
	for (size_t i = 0; i < sizeof largest; i++) largest[i] = i % 251;
	const uint64_t lengths[] = {0, 1, 17, sizeof largest};
	halyard_request empty = prepare(&s, HALYARD_WRITE, 0, 0), read = prepare(&s, HALYARD_READ, 0, PAGES);
	for (int i = 0; i < 4; i++) {
		OK(halyard_notify(s.peer, lengths[i] ? largest : NULL, lengths[i]));
		expect_notification(&s, largest, lengths[i]);
		// Nobody polls this one.
		TRUE(halyard_request_post(read, &(halyard_post_options){sizeof(halyard_post_options), largest, lengths[i]}) >= 0);
		expect_notification(&s, largest, lengths[i]);
		OK(halyard_request_wait(read, HALYARD_FOREVER));
	}
	OK(run(empty, "alone"));
	expect_notification(&s, "alone", 5);
	OK(run(empty, NULL));
	expect_no_notification(&s);
	dismiss(&s.owner);

	// A last notification arrives, though the connection is not made yet and the sender leaves at once.
	meet_owner(&s);
	OK(halyard_notify(s.peer, "bye", 3));
	OK(halyard_peer_remove(s.peer));
	OK(halyard_engine_destroy(s.engine));
	expect_notification(&s, "bye", 3);
	dismiss(&s.owner);
}

enum { THREADS = 8, ROUNDS = 40, SHARE = PAGES / THREADS };

typedef struct {
	side side;
	uint64_t index;
	halyard_request shared;
	halyard_status released;
} worker;

static void *work(void *argument) {
	worker *w = argument;
	side *s = &w->side;
	char mine[40];
	for (int round = 0; round < ROUNDS; round++) {
		s->region = register_memory(s->engine, s->pool.address, PAGES * PAGE_SIZE, "");
		halyard_request request = prepare(s, round % 2 ? HALYARD_READ : HALYARD_WRITE, w->index * SHARE, SHARE);
		OK(run(request, round ? NULL : "first"));
		OK(halyard_request_release(request));
		OK(halyard_region_deregister(s->region));

		IS(HALYARD_ERROR_STALE_HANDLE, halyard_request_poll(request));
		snprintf(mine, sizeof mine, "%#llx is no request", (unsigned long long)request);
		TRUE(strstr(halyard_last_error(), mine));
		halyard_status status = post(w->shared, NULL);
		TRUE(status >= 0 || status == HALYARD_ERROR_BUSY || status == HALYARD_ERROR_STALE_HANDLE);
	}
	w->released = halyard_request_release(w->shared);
	// This thread had no context, and must have been given none. The other APIs can only be put back to a device.
	if (speaks(DRIVER_API)) TRUE(!current_context());
	return NULL;
}

void threads(void) {
	side s = open_pair((halyard_engine_options){0});
	fill(&s.pool, 1);
	halyard_request shared = prepare(&s, HALYARD_WRITE, 0, 0);
	pthread_t running[THREADS];
	worker workers[THREADS];
	for (int i = 0; i < THREADS; i++) {
		workers[i] = (worker){.side = s, .index = i, .shared = shared};
		OK(pthread_create(&running[i], NULL, work, &workers[i]));
	}
	int released = 0;
	for (int i = 0; i < THREADS; i++) {
		OK(pthread_join(running[i], NULL));
		released += workers[i].released == HALYARD_OK;
		expect_notification(&s, "first", 5);
	}
	IS(1, released);
	IS(0, ask(&s.owner, COUNT_WRONG, 1));
	IS(0, wrong_words(&s.pool, 1));
	close_pair(&s);
}

void beyond_32_bits(void) {
	const uint64_t far = 1ull << 32, size = 2 * far + 4096;
	char *sparse = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
	TRUE(sparse != MAP_FAILED);
	halyard_engine engine;
	halyard_key key;
	halyard_request request;
	OK(halyard_engine_create(NULL, &engine));
	halyard_region region = register_memory(engine, (uintptr_t)sparse, size, "");
	halyard_peer self = add_engine(engine, engine);
	OK(halyard_region_key(region, &key));
	strcpy(sparse + far + 8, "far");
	OK(halyard_request_prepare(self, HALYARD_WRITE, &(halyard_piece){region, far + 8, &key, 2 * far + 16, 4}, 1, &request));
	OK(run(request, NULL));
	OK(strcmp(sparse + 2 * far + 16, "far"));
	OK(halyard_request_prepare(self, HALYARD_WRITE, &(halyard_piece){region, 0, &key, far + 8, far + 4}, 1, &request));
	IS(HALYARD_ERROR_INVALID_ARGUMENT, halyard_request_prepare(self, HALYARD_WRITE, &(halyard_piece){region, 0, &key, 2 * far, far + 4}, 1, &request));
	OK(halyard_engine_destroy(engine));
}
