// Checks of the C API's statuses and texts.
#pragma once

#include <halyard.h>

#define EXPLANATION halyard_last_error()
#include "harness.h"

enum { TIMEOUT_MS = 60000 };

#define REFUSED(status, words, call) \
	do { \
		IS(status, call); \
		TRUE(strstr(halyard_last_error(), words)); \
	} while (0)
#define INVALID(words, call) REFUSED(HALYARD_ERROR_INVALID_ARGUMENT, words, call)
#define STALE(call) REFUSED(HALYARD_ERROR_STALE_HANDLE, " is no ", call)

#define SIZED(type, ...) (&(type){.size = sizeof(type), __VA_ARGS__})

static inline int interrupt_third(void *calls) { return ++*(int *)calls >= 3; }

// The call must wait until the thread's check ends it.
#define INTERRUPTED(call) \
	do { \
		int calls = 0; \
		OK(halyard_thread_set_interrupt(interrupt_third, &calls)); \
		REFUSED(HALYARD_ERROR_CANCELLED, "interrupted", call); \
		TRUE(calls >= 3); \
		OK(halyard_thread_set_interrupt(NULL, NULL)); \
	} while (0)
