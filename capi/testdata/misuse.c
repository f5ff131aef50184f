// Bad input, and the life of the library in its process.
#include <sys/mman.h>
#include <sys/resource.h>

#include "side.h"

static side open_loop(void) {
	side s = open_side("loop", (halyard_engine_options){0});
	s.peer = add_engine(s.engine, s.engine);
	OK(halyard_region_key(s.region, &s.key));
	return s;
}

// Each engine writes to the next, and no notification may go to another.
static void ring_of_engines(void) {
	enum { ENGINES = 12 };
	side sides[ENGINES];
	char name[16], heard[16];
	for (int i = 0; i < ENGINES; i++) sprintf(name, "%d", i), sides[i] = open_side(name, (halyard_engine_options){0});
	for (int i = 0; i < ENGINES; i++) {
		side *s = &sides[i], *next = &sides[(i + 1) % ENGINES];
		s->peer = add_engine(s->engine, next->engine);
		OK(halyard_region_key(next->region, &s->key));
		fill(&s->pool, i);
		sprintf(name, "%d", i);
		OK(run(prepare(s, HALYARD_WRITE, 0, PAGES), name));
		IS(0, wrong_words(&(pool){next->pool.address, PAGES, PAGE_SIZE, 1}, i));
	}
	for (int i = 0; i < ENGINES; i++) {
		halyard_notification taken = {.size = sizeof taken, .data = memset(heard, 0, sizeof heard), .room = sizeof heard};
		OK(halyard_notification_take(sides[i].engine, 0, &taken));
		sprintf(name, "%d", (i + ENGINES - 1) % ENGINES);
		OK(strcmp(taken.sender, name) || strcmp(heard, name));
		IS(HALYARD_PENDING, halyard_notification_take(sides[i].engine, 0, &taken));
		OK(halyard_engine_destroy(sides[i].engine));
		discard(sides[i].pool.address);
	}
}

void many_engines(void) {
	ring_of_engines();
	const int files = open_files();
	for (int round = 0; round < 2; round++) ring_of_engines();
	IS(files, open_files());
	check_gpu_rules();
}

static void refuse_everywhere(const side *good, uint64_t bad) {
	uint64_t made = 1, length;
	halyard_key key;
	char text[8];
	STALE(halyard_engine_destroy(bad));
	STALE(halyard_engine_metadata(bad, NULL, 0, &length));
	STALE(halyard_region_register(bad, NULL, &made));
	IS(0, made);
	STALE(halyard_region_key(bad, &key));
	STALE(halyard_region_deregister(bad));
	STALE(halyard_peer_add(bad, "", 0, &made));
	STALE(halyard_peer_connect(bad, 0));
	STALE(halyard_peer_key(bad, "", 0, &key));
	STALE(halyard_peer_route(bad, good->region, &good->key, 0, text, sizeof text));
	STALE(halyard_peer_route(good->peer, bad, &good->key, 0, text, sizeof text));
	STALE(halyard_peer_remove(bad));
	STALE(halyard_request_prepare(bad, HALYARD_READ, NULL, 0, &made));
	STALE(halyard_request_prepare(good->peer, HALYARD_READ, &(halyard_piece){bad, 0, &good->key, 8, 8}, 1, &made));
	STALE(halyard_request_post(bad, NULL));
	STALE(halyard_request_poll(bad));
	STALE(halyard_request_wait(bad, HALYARD_FOREVER));
	STALE(halyard_request_cancel(bad));
	STALE(halyard_request_release(bad));
	STALE(halyard_notify(bad, "", 0));
	STALE(halyard_notification_take(bad, HALYARD_FOREVER, NULL));
}

void bad_handles(void) {
	OK(strlen(halyard_last_error()));
	IS(HALYARD_API_VERSION, halyard_api_version());
	for (halyard_status status = HALYARD_ERROR_FORKED; status <= HALYARD_PENDING; status++) OK(strncmp(halyard_status_name(status), "HALYARD_", 8));
	TRUE(strstr(halyard_status_name(99), "unknown"));

	side gone = open_loop();
	halyard_request request = prepare(&gone, HALYARD_READ, 0, 1);
	OK(halyard_engine_destroy(gone.engine));
	side s = open_loop(), other = open_loop();
	const uint64_t bad[] = {0, 1, UINT64_MAX, gone.engine, gone.region, gone.peer, request};
	for (size_t i = 0; i < sizeof bad / sizeof *bad; i++) refuse_everywhere(&s, bad[i]);
	STALE(halyard_engine_destroy(s.region));
	STALE(halyard_request_release(s.engine));
	INVALID("another engine", halyard_request_prepare(s.peer, HALYARD_READ, &(halyard_piece){other.region, 0, &s.key, 8, 8}, 1, &request));
	OK(run(prepare(&s, HALYARD_READ, 0, 1), NULL));
}

#define CREATE(...) halyard_engine_create(&(halyard_engine_options){.size = sizeof(halyard_engine_options), __VA_ARGS__}, &made)
#define REGISTER(...) halyard_region_register(s.engine, &(halyard_region_options){.size = sizeof(halyard_region_options), __VA_ARGS__}, &made)
#define PREPARE(...) halyard_request_prepare(s.peer, HALYARD_WRITE, (halyard_piece[]){{s.region, 0, &s.key, 8, 8}, {__VA_ARGS__}}, 2, &made)

void bad_arguments(void) {
	side s = open_loop();
	uint64_t made, length;
	const uint64_t at = s.pool.address, page = getpagesize();
	char *pages = mmap(NULL, 4 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), *unreadable = pages + 3 * page;
	OK(mprotect(unreadable, page, PROT_NONE));

	INVALID("NULL", halyard_engine_create(NULL, NULL));
	INVALID("sizeof", halyard_engine_create(&(halyard_engine_options){0}, &made));
	INVALID("sizeof", halyard_engine_create(&(halyard_engine_options){.size = UINT64_MAX}, &made));
	INVALID("cannot be used", halyard_engine_create((void *)unreadable, &made));
	INVALID("the name is NULL", CREATE(.name_length = 1));
	INVALID("limit of 255", CREATE(.name = pages, .name_length = 256));
	INVALID("pigeon", CREATE(.transport = "pigeon"));
	OK(CREATE(.name = pages, .name_length = 255, .connect_timeout_ms = UINT64_MAX, .peer_timeout_ms = UINT64_MAX, .close_timeout_ms = UINT64_MAX));
	OK(halyard_peer_connect(add_engine(made, made), INT64_MAX));
	struct {
		halyard_engine_options known;
		uint64_t newer;
	} grown = {.known.size = sizeof grown};
	OK(halyard_engine_create(&grown.known, &made));
	grown.newer = 1;
	REFUSED(HALYARD_ERROR_NOT_SUPPORTED, "update libhalyard", halyard_engine_create(&grown.known, &made));

	INVALID("NULL", halyard_engine_metadata(s.engine, NULL, 8, &length));
	INVALID("NULL", halyard_engine_metadata(s.engine, pages, page, NULL));
	OK(halyard_engine_metadata(s.engine, pages, page, &length));
	for (uint64_t cut = 0; cut < length; cut++) INVALID("", halyard_peer_add(s.engine, pages, cut, &made));
	INVALID("NULL", halyard_peer_add(s.engine, NULL, length, &made));
	INVALID("NULL", halyard_peer_add(s.engine, pages, length, NULL));
	INVALID("limit", halyard_peer_add(s.engine, pages, UINT64_MAX, &made));
	INVALID("no region \"other\"", halyard_peer_key(s.peer, "other", 5, &s.key));
	INVALID("NULL", halyard_peer_key(s.peer, "pool", 4, NULL));

	INVALID("NULL", halyard_region_register(s.engine, NULL, &made));
	INVALID("not a range", REGISTER(.length = 8));
	INVALID("not a range", REGISTER(.address = UINT64_MAX - 3, .length = 8));
	INVALID("more than any", REGISTER(.address = at, .length = UINT64_MAX));
	INVALID("kind of access", REGISTER(.address = at, .length = 8, .access = 256));
	INVALID("kind of memory", REGISTER(.address = at, .length = 8, .memory = 2));
	INVALID("named \"pool\"", REGISTER(.address = at, .length = 8, .access = HALYARD_READ_ONLY, .name = "pool", .name_length = 4));
	INVALID("cannot read", REGISTER(.address = (uintptr_t)unreadable - 1, .length = 2));
	OK(munmap(pages + page, page));
	INVALID("cannot read", REGISTER(.address = (uintptr_t)pages, .length = 3 * page));
	REFUSED(HALYARD_ERROR_NOT_SUPPORTED, "no GPU", REGISTER(.address = at, .length = 8, .memory = HALYARD_DEVICE_MEMORY));
	INVALID("no device memory", REGISTER(.address = at, .length = 8, .memory = HALYARD_DEVICE_MEMORY, .backend = "host"));
	halyard_key key;
	OK(REGISTER(.address = at));
	OK(REGISTER(.memory = HALYARD_DEVICE_MEMORY, .access = HALYARD_READ_WRITE)); // an empty tensor
	OK(halyard_region_key(made, &key));
	INVALID("outside the 0", PREPARE(s.region, 0, &key, 0, 1));
	OK(REGISTER(.address = at, .length = 8));
	INVALID("private", halyard_region_key(made, &key));
	OK(REGISTER(.address = at, .length = 8, .access = HALYARD_READ_ONLY));
	INVALID("NULL", halyard_region_key(made, NULL));
	OK(halyard_region_key(made, &key));

	INVALID("piece 1: the key is read-only", PREPARE(s.region, 16, &key, 0, 8));
	INVALID("piece 1: the key is NULL", PREPARE(s.region, 0, NULL, 0, 8));
	INVALID("piece 1: the key was not made", PREPARE(s.region, 0, &(halyard_key){{0}}, 0, 8));
	INVALID("piece 1: the key was not made", PREPARE(s.region, 0, &(halyard_key){{255}}, 0, 8));
	INVALID("piece 1", PREPARE(s.region, 0, &(halyard_key){{3}}, 0, 8));
	INVALID("outside the local region", PREPARE(s.region, PAGES * PAGE_SIZE - 7, &s.key, 0, 8));
	INVALID("that the key covers", PREPARE(s.region, 0, &s.key, PAGES * PAGE_SIZE - 7, 8));
	INVALID("any memory", PREPARE(s.region, 0, &s.key, UINT64_MAX, 8));
	INVALID("operation is 0", halyard_request_prepare(s.peer, 0, NULL, 0, &made));
	INVALID("NULL", halyard_request_prepare(s.peer, HALYARD_READ, NULL, 1, &made));
	INVALID("NULL", halyard_request_prepare(s.peer, HALYARD_READ, NULL, 0, NULL));
	INVALID("limit", halyard_request_prepare(s.peer, HALYARD_READ, (void *)pages, UINT64_MAX, &made));
	INVALID("cannot be used", halyard_request_prepare(s.peer, HALYARD_READ, (void *)unreadable, 1, &made));

	halyard_request request = prepare(&s, HALYARD_READ, 0, 1);
	INVALID("not been posted", halyard_request_wait(request, HALYARD_FOREVER));
	OK(halyard_request_cancel(request));
	INVALID("sizeof", halyard_request_post(request, &(halyard_post_options){0}));
	INVALID("NULL", halyard_request_post(request, &(halyard_post_options){sizeof(halyard_post_options), NULL, 1}));
	INVALID("cannot be used", halyard_request_post(request, &(halyard_post_options){sizeof(halyard_post_options), unreadable - 1, 2}));
	INVALID("limit", halyard_notify(s.peer, pages, HALYARD_MAX_NOTIFICATION + 1));
	INVALID("cannot be used", halyard_notify(s.peer, unreadable, 1));

	OK(run(request, "kept"));
	halyard_notification taken = {.size = sizeof taken, .room = 4};
	INVALID("NULL", halyard_notification_take(s.engine, 0, NULL));
	INVALID("NULL", halyard_notification_take(s.engine, 0, &taken));
	taken.data = pages;
	OK(halyard_notification_take(s.engine, 0, &taken) || memcmp(pages, "kept", 4));
	OK(halyard_engine_destroy(s.engine));
}

void bad_device_memory(void) {
	side s = open_loop();
	uint64_t made;
	const uint64_t at = s.pool.address;
	INVALID("register them as device memory", REGISTER(.address = at, .length = 8));
	INVALID("99", REGISTER(.address = at, .length = 8, .memory = HALYARD_DEVICE_MEMORY, .device = 99));
	INVALID("no device", REGISTER(.address = at, .length = 8, .memory = HALYARD_DEVICE_MEMORY, .device = 1ull << 32));
	TRUE(REGISTER(.address = at, .length = 8, .memory = HALYARD_DEVICE_MEMORY, .backend = "acme") < 0 && strstr(halyard_last_error(), "acme"));
	OK(run(prepare(&s, HALYARD_READ, 0, 1), NULL));
	OK(halyard_engine_destroy(s.engine));
	check_gpu_rules();
}

// The machine has cuda, which is the default, and the vendor that HALYARD_BACKEND names.
void unnamed_backend(void) {
	const char *other = gpu_vendor()->backend;
	const uint64_t theirs = allocate(4096);
	OK(setenv("HALYARD_BACKEND", "cuda", 1));
	const uint64_t cudas = allocate(4096);
	OK(unsetenv("HALYARD_BACKEND"));
	side s = open_loop();
	uint64_t made;
	OK(REGISTER(.address = cudas + 8, .length = 8, .memory = HALYARD_DEVICE_MEMORY, .device = MEMORY_GPU));
	INVALID("name the backend", REGISTER(.address = theirs, .length = 8, .memory = HALYARD_DEVICE_MEMORY, .device = MEMORY_GPU));
	TRUE(strstr(halyard_last_error(), other));
	OK(REGISTER(.address = theirs, .length = 8, .memory = HALYARD_DEVICE_MEMORY, .device = MEMORY_GPU, .backend = other));
	OK(halyard_engine_destroy(s.engine));
}

// The program was started with both variables empty.
void late_variables(void) {
	side s = open_loop();
	uint64_t made;
	OK(setenv("HALYARD_TRANSPORT", "pigeon", 1));
	INVALID("pigeon", halyard_engine_create(NULL, &made));
	OK(unsetenv("HALYARD_TRANSPORT"));
	OK(halyard_engine_create(NULL, &made));
	TRUE(!getenv("HALYARD_TRANSPORT"));
	OK(setenv("HALYARD_BACKEND", "host", 1));
	INVALID("no device memory", REGISTER(.address = s.pool.address, .length = 8, .memory = HALYARD_DEVICE_MEMORY));
	OK(clearenv());
	OK(halyard_engine_create(NULL, &made));
}

// A dial that fails for our own lack of descriptors says nothing about the peer.
void out_of_descriptors(void) {
	side s = open_pair((halyard_engine_options){0});
	halyard_request request = prepare(&s, HALYARD_READ, 0, PAGES);
	struct rlimit limit;
	OK(getrlimit(RLIMIT_NOFILE, &limit));
	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){3, limit.rlim_max}));
	IS(HALYARD_ERROR_OUT_OF_MEMORY, run(request, NULL));
	OK(setrlimit(RLIMIT_NOFILE, &limit));
	OK(run(request, NULL));
	close_pair(&s);
}

static void refuse_in_child(const side *s, halyard_request request) {
	const pid_t child = fork();
	if (child) {
		OK(status_of(child, 0));
		return;
	}
	alarm(20);
	halyard_engine engine = 1;
	REFUSED(HALYARD_ERROR_FORKED, "spawn", halyard_engine_create(NULL, &engine));
	IS(0, engine);
	IS(HALYARD_ERROR_FORKED, post(request, NULL));
	IS(HALYARD_ERROR_FORKED, halyard_request_wait(request, HALYARD_FOREVER));
	IS(HALYARD_ERROR_FORKED, halyard_engine_destroy(s->engine));
	exit(0);
}

void forks(void) {
	refuse_in_child(&(side){0}, 0);
	side s = open_pair((halyard_engine_options){0});
	halyard_request request = prepare(&s, HALYARD_WRITE, 0, PAGES);
	OK(run(request, NULL));
	refuse_in_child(&s, request);
	fill(&s.pool, 1);
	OK(run(request, NULL));
	IS(0, ask(&s.owner, COUNT_WRONG, 1));
	close_pair(&s);
}
