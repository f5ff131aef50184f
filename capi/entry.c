// What the library keeps for each thread, and the exported functions that need no Go.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "cross.h"

struct thread {
	char *error;
	int32_t rank;
	int (*interrupt)(void *);
	void *interrupt_context;
	int64_t checked_ms;
};

// Not __thread: Go puts the library's thread-locals into the little room that the loader
// keeps for all that dlopen may bring.
static pthread_key_t threads;
static int keeps_threads;
int hy_forked;

static void note_fork(void) { hy_forked = 1; }

static void free_thread(void *thread) {
	free(((struct thread *)thread)->error);
	free(thread);
}

__attribute__((constructor)) static void start(void) {
	keeps_threads = !pthread_key_create(&threads, free_thread);
	pthread_atfork(NULL, NULL, note_fork);
}

static struct thread *find_thread(void) { return keeps_threads ? pthread_getspecific(threads) : NULL; }

static struct thread *make_thread(void) {
	struct thread *thread = find_thread();
	if (thread || !keeps_threads) return thread;
	thread = calloc(1, sizeof *thread);
	if (!thread || !pthread_setspecific(threads, thread)) return thread;
	free(thread);
	return NULL;
}

void hy_set_error(const char *text, uint64_t length, int32_t rank) {
	struct thread *thread = make_thread();
	if (!thread) return;
	free(thread->error);
	thread->error = strndup(text, length);
	thread->rank = rank;
}

halyard_status hy_refuse(halyard_status status, const char *text) {
	hy_set_error(text, strlen(text), -1);
	return status;
}

halyard_status hy_refuse_after_fork(void) {
	return hy_refuse(HALYARD_ERROR_FORKED, "this process was forked after libhalyard was loaded, and the library's threads did not come along; "
	                                       "fork before loading it, or start workers by exec (in Python, the spawn method)");
}

void hy_log(void (*log)(void *, const char *), uintptr_t context, const char *line) { log((void *)context, line); }

halyard_status halyard_thread_set_interrupt(int (*check)(void *), void *context) {
	if (hy_forked) return hy_refuse_after_fork();
	struct thread *thread = make_thread();
	if (!thread) return hy_refuse(HALYARD_ERROR_OUT_OF_MEMORY, "there is no room for this thread's interrupt check");
	thread->interrupt = check;
	thread->interrupt_context = context;
	return HALYARD_OK;
}

halyard_interrupt_check halyard_thread_interrupt(void **context) {
	struct thread *thread = find_thread();
	if (context) *context = thread ? thread->interrupt_context : NULL;
	return thread ? thread->interrupt : NULL;
}

int hy_is_interruptible(void) {
	struct thread *thread = find_thread();
	return thread && thread->interrupt;
}

int hy_is_interrupted(int64_t interval_ms) {
	struct thread *thread = find_thread();
	if (!thread || !thread->interrupt) return 0;
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	int64_t now_ms = now.tv_sec * 1000 + now.tv_nsec / 1000000;
	if (now_ms - thread->checked_ms < interval_ms) return 0;
	thread->checked_ms = now_ms;
	return thread->interrupt(thread->interrupt_context);
}

uint32_t halyard_api_version(void) { return HALYARD_API_VERSION; }

const char *halyard_last_error(void) {
	struct thread *thread = find_thread();
	return thread && thread->error ? thread->error : "";
}

int32_t halyard_last_error_rank(void) {
	struct thread *thread = find_thread();
	return thread && thread->error ? thread->rank : -1;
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
		NAME(HALYARD_ERROR_ABORTED);
		NAME(HALYARD_ERROR_TIMEOUT);
	}
	return "an unknown status";
}
