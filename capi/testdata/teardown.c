// The orders in which NIXL takes things apart, with transfers in flight.
#include <pthread.h>

#include "side.h"

// stall returns a read that stays in flight until the owner is resumed.
static halyard_request stall(side *s) {
	halyard_request request = prepare(s, HALYARD_READ, 0, PAGES);
	OK(ask(&s->owner, FILL, 1));
	OK(run(request, NULL));
	suspend(&s->owner);
	IS(HALYARD_PENDING, post(request, "stalled"));
	IS(HALYARD_PENDING, halyard_request_wait(request, 10));
	return request;
}

// expect_quiet resumes the owner, whose late answer must not reach the memory.
static void expect_quiet(side *s) {
	fill(&s->pool, 2);
	resume(&s->owner);
	IS(0, ask(&s->owner, COUNT_WRONG, 1));
	usleep(30000);
	IS(0, wrong_words(&s->pool, 2));
}

// A cancel may come too late to stop the notification.
static void expect_end(halyard_request request) {
	halyard_status status = halyard_request_wait(request, TIMEOUT_MS);
	TRUE(status == HALYARD_ERROR_CANCELLED || status == HALYARD_OK);
}

static void *wait_for_ever(void *request) { return (void *)(intptr_t)halyard_request_wait(*(halyard_request *)request, HALYARD_FOREVER); }

static halyard_status outcome_of(pthread_t waiter) {
	void *status;
	OK(pthread_join(waiter, &status));
	return (intptr_t)status;
}

void release_in_flight(void) {
	side s = open_pair((halyard_engine_options){0});
	halyard_request request = stall(&s);
	pthread_t waiter;
	OK(pthread_create(&waiter, NULL, wait_for_ever, &request));
	IS(HALYARD_ERROR_BUSY, post(request, NULL));
	IS(HALYARD_PENDING, halyard_request_wait(request, 10));
	OK(halyard_request_release(request));
	IS(HALYARD_ERROR_STALE_HANDLE, halyard_request_release(request));
	IS(HALYARD_ERROR_STALE_HANDLE, outcome_of(waiter));
	expect_quiet(&s);

	request = stall(&s);
	OK(halyard_request_cancel(request));
	OK(halyard_request_cancel(request));
	expect_quiet(&s);
	expect_end(request);
	OK(run(request, NULL));
	IS(0, wrong_words(&s.pool, 1));
	close_pair(&s);
}

void remove_in_flight(void) {
	side s = open_pair((halyard_engine_options){0});
	halyard_request request = stall(&s);
	OK(halyard_peer_remove(s.peer));
	IS(HALYARD_ERROR_STALE_HANDLE, halyard_peer_remove(s.peer));
	expect_quiet(&s);
	expect_end(request);
	IS(HALYARD_ERROR_CLOSED, post(request, NULL));
	OK(halyard_request_release(request));
	dismiss(&s.owner);

	// Before there is a connection, a cancel is certain to be in time.
	meet_owner(&s);
	suspend(&s.owner);
	request = prepare(&s, HALYARD_WRITE, 0, PAGES);
	IS(HALYARD_PENDING, post(request, "never"));
	IS(HALYARD_PENDING, halyard_peer_connect(s.peer, 0));
	OK(halyard_peer_remove(s.peer));
	IS(HALYARD_ERROR_CANCELLED, halyard_request_wait(request, TIMEOUT_MS));
	resume(&s.owner);
	expect_no_notification(&s);
	close_pair(&s);
}

static void *write_until_refused(void *request) {
	halyard_status status;
	while ((status = run(*(halyard_request *)request, NULL)) == HALYARD_OK) continue;
	return (void *)(intptr_t)status;
}

void deregister_in_flight(void) {
	side s = open_pair((halyard_engine_options){.close_timeout_ms = 200});
	halyard_request request = stall(&s);
	OK(halyard_region_deregister(s.region));
	IS(HALYARD_ERROR_STALE_HANDLE, halyard_region_deregister(s.region));
	expect_quiet(&s);
	expect_end(request);
	IS(HALYARD_ERROR_CLOSED, post(request, NULL));

	// The owner deregisters under a stream of writes, and is told nothing by them afterwards.
	s.region = register_memory(s.engine, s.pool.address, PAGES * PAGE_SIZE, "pool");
	request = prepare(&s, HALYARD_WRITE, 0, PAGES);
	OK(run(request, NULL));
	pthread_t writer;
	OK(pthread_create(&writer, NULL, write_until_refused, &request));
	usleep(5000);
	OK(ask(&s.owner, DEREGISTER, 0));
	OK(ask(&s.owner, FILL, 3));
	IS(HALYARD_ERROR_STALE_KEY, outcome_of(writer));
	while (ask(&s.owner, TAKE, 0) == HALYARD_OK) {
		uint64_t length;
		free(get_bytes(s.owner.from, &length)), free(get_bytes(s.owner.from, &length));
	}
	IS(HALYARD_ERROR_STALE_KEY, run(request, "failed"));
	expect_no_notification(&s);
	IS(0, ask(&s.owner, COUNT_WRONG, 3));
	OK(halyard_peer_connect(s.peer, 0));
	while (halyard_engine_destroy(s.engine) == HALYARD_ERROR_BUSY) continue; // the timeout is short
	dismiss(&s.owner);
	check_gpu_rules();
}

static void *take_for_ever(void *engine) {
	return (void *)(intptr_t)halyard_notification_take(*(halyard_engine *)engine, HALYARD_FOREVER, &(halyard_notification){.size = sizeof(halyard_notification)});
}

void destroy_in_flight(void) {
	side s = open_pair((halyard_engine_options){0});
	halyard_request request = stall(&s);
	pthread_t waiters[2];
	OK(pthread_create(&waiters[0], NULL, wait_for_ever, &request));
	OK(pthread_create(&waiters[1], NULL, take_for_ever, &s.engine));
	usleep(10000);
	OK(halyard_engine_destroy(s.engine));
	for (int i = 0; i < 2; i++) {
		halyard_status status = outcome_of(waiters[i]);
		TRUE(status == HALYARD_ERROR_CLOSED || status == HALYARD_ERROR_STALE_HANDLE);
	}
	IS(HALYARD_ERROR_STALE_HANDLE, halyard_request_release(request));
	IS(HALYARD_ERROR_STALE_HANDLE, halyard_peer_remove(s.peer));
	IS(HALYARD_ERROR_STALE_HANDLE, halyard_region_deregister(s.region));
	IS(HALYARD_ERROR_STALE_HANDLE, halyard_engine_destroy(s.engine));
	expect_quiet(&s);
	dismiss(&s.owner);
	check_gpu_rules();
}

// GPU memory that a suspended peer has mapped is not quiet, and both calls can be made again.
void suspended_holder(void) {
	side s = open_pair((halyard_engine_options){.close_timeout_ms = 100});
	have_owner_read(&s);
	suspend(&s.owner);
	IS(HALYARD_ERROR_BUSY, halyard_region_deregister(s.region));
	IS(HALYARD_ERROR_BUSY, halyard_region_deregister(s.region));
	IS(HALYARD_ERROR_BUSY, halyard_engine_destroy(s.engine));
	resume(&s.owner);
	halyard_status status;
	while ((status = halyard_engine_destroy(s.engine)) == HALYARD_ERROR_BUSY) continue;
	OK(status);
	IS(HALYARD_ERROR_STALE_HANDLE, halyard_region_deregister(s.region));
	discard(s.pool.address);
	dismiss(&s.owner);
	check_gpu_rules();
}

static void log_to_pipe(void *pipe, const char *line) { put_bytes(pipe, line, strlen(line) + 1); }

void restart(void) {
	int log[2];
	OK(pipe2(log, O_CLOEXEC));
	side s = open_pair((halyard_engine_options){.log = log_to_pipe, .log_context = fdopen(log[1], "w")});
	halyard_request request = stall(&s), later;
	OK(halyard_notify(s.peer, "unheard", 7));
	slay(&s.owner);
	IS(HALYARD_ERROR_PEER_LOST, halyard_request_wait(request, TIMEOUT_MS));
	TRUE(strstr(halyard_last_error(), "\"owner\""));
	uint64_t length;
	TRUE(strstr(get_bytes(fdopen(log[0], "r"), &length), "a notification may not have arrived\" to=owner"));
	IS(HALYARD_ERROR_PEER_LOST, halyard_peer_connect(s.peer, TIMEOUT_MS));
	IS(HALYARD_ERROR_PEER_LOST, post(request, NULL));
	IS(HALYARD_ERROR_PEER_LOST, halyard_notify(s.peer, "", 0));

	const halyard_key old = s.key;
	meet_owner(&s);
	IS(HALYARD_ERROR_STALE_KEY, halyard_request_prepare(s.peer, HALYARD_READ, &(halyard_piece){s.region, 0, &old, 0, 8}, 1, &later));
	later = prepare(&s, HALYARD_READ, 0, PAGES);
	OK(ask(&s.owner, FILL, 4));
	OK(run(later, "again"));
	expect_notification(&s, "again", 5);
	IS(0, wrong_words(&s.pool, 4));
	IS(HALYARD_ERROR_PEER_LOST, post(request, NULL));

	// An engine that ends in good order is gone just the same.
	OK(ask(&s.owner, DESTROY, 0));
	IS(HALYARD_ERROR_PEER_LOST, run(later, "too late"));
	close_pair(&s);
}
