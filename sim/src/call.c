// What surrounds every driver call: the lock, the checks that all share, and violations.
#include <signal.h>
#include <stdarg.h>
#include <time.h>

#include "sim.h"

__thread bool in_host_function;
__thread const char *current_call;
static __thread int last_error;

static pthread_mutex_t state = PTHREAD_MUTEX_INITIALIZER;
static char **violations;
static size_t violation_count;

void lock(void) { pthread_mutex_lock(&state); }
void unlock(void) { pthread_mutex_unlock(&state); }
void await(pthread_cond_t *condition) { pthread_cond_wait(condition, &state); }

void back_off(unsigned *attempts) {
	struct timespec pause = {.tv_nsec = 1000L << *attempts};
	*attempts += *attempts < 10;
	unlock();
	nanosleep(&pause, NULL);
	lock();
}

bool thread_start(void *(*run)(void *), void *argument) {
	// The program's signals are not for our threads, but a crash must still be reported.
	sigset_t blocked, saved;
	sigfillset(&blocked);
	sigdelset(&blocked, SIGSEGV);
	sigdelset(&blocked, SIGBUS);
	pthread_sigmask(SIG_SETMASK, &blocked, &saved);
	pthread_t thread;
	int failed = pthread_create(&thread, NULL, run, argument);
	pthread_sigmask(SIG_SETMASK, &saved, NULL);
	if (!failed) pthread_detach(thread);
	return !failed;
}

double milliseconds_now(void) {
	struct timespec now;
	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1e3 + now.tv_nsec / 1e6;
}

void *resized(void *array, size_t size) {
	array = realloc(array, size);
	if (!array) abort();
	return array;
}

void *zeroed(size_t size) { return memset(resized(NULL, size), 0, size); }

int violation(int code, const char *format, ...) {
	char rule[256], line[384];
	va_list arguments;
	va_start(arguments, format);
	vsnprintf(rule, sizeof rule, format, arguments);
	va_end(arguments);
	snprintf(line, sizeof line, "%s: %s (error %d)", current_call, rule, code);
	fprintf(stderr, "%s simulator: %s\n", vendor.name, line);
	FILE *log = *settings.log ? fopen(settings.log, "ae") : NULL;
	if (log) fprintf(log, "%s\n", line), fclose(log);
	violations = resized(violations, (violation_count + 1) * sizeof *violations);
	violations[violation_count++] = strdup(line);
	return code;
}

// violation_latest returns a text that is never freed, or NULL.
const char *violation_latest(void) { return violation_count ? violations[violation_count - 1] : NULL; }

void violations_report(FILE *out) {
	for (size_t i = 0; i < violation_count; i++) fprintf(out, "%s\n", violations[i]);
}

static bool is_sticky(int code) {
	static const int sticky[] = {226, 700, 702, 710, 714, 715, 716, 717, 718, 719, 721, 810, 911};
	for (size_t i = 0; i < COUNT(sticky); i++)
		if (code == sticky[i]) return true;
	return false;
}

int call_begin(const char *symbol, enum needs needs) {
	lock();
	current_call = symbol;
	RULE(!in_host_function, NOT_PERMITTED, "called from a host function");
	int fault = fault_for(symbol, !(needs & UNCOUNTED));
	if (fault) return current && is_sticky(fault) ? device_fail(current, fault) : fault;
	if (needs & DRIVER) RULE(device_count, NOT_INITIALIZED, "the driver is not initialised");
	if ((needs & CONTEXT) != CONTEXT) return OK;
	RULE(current, INVALID_CONTEXT, "no context is current on this thread");
	RULE(current->retains || !vendor.counts_contexts, CONTEXT_IS_DESTROYED, "the current context is not retained");
	if (!(needs & SAFE)) TRY(capture_check_unsafe());
	while (current->holders && !(needs & UNCOUNTED)) await(&progress);
	return needs & WAITS_BEFORE ? device_drain(current) : current->sticky;
}

int call_end(int code, enum needs needs) {
	if (code == OK && (needs & WAITS_AFTER)) code = device_drain(current);
	if ((code != OK && code != NOT_READY) || settings.driver_version < vendor.keeps_error_since) last_error = code;
	unlock();
	return code;
}

int take_last_error(void) {
	int code = last_error;
	last_error = OK;
	return code;
}
