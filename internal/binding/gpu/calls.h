// One C function for each slot: it binds a device, calls the driver, and puts the
// thread's context and capture mode back as they were, since a goroutine may be on another thread next.
#ifndef HALYARD_GPU_CALLS_H
#define HALYARD_GPU_CALLS_H

#include "api.h"

// The vendor's numbers that the C code needs.
typedef struct {
	int not_supported, relaxed_capture, source_in_stream_order, host_to_device, device_to_device;
} hy_numbers;

// A caller with no context is bound by its device's number, or not at all if that is negative.
typedef struct {
	hy_handle context;
	int device;
	hy_numbers numbers;
	hy_api api;
} hy_caller;

typedef struct {
	hy_handle context;
	int device, capture_mode;
} hy_thread_state;

static inline int hy_bind(const hy_caller *c, hy_thread_state *before) {
	if (c->context) return c->api.get_context(&before->context) ?: before->context == c->context ? 0 : c->api.set_context(c->context);
	// Even for the same number: a thread that has set none may have no context.
	return c->api.get_device(&before->device) ?: c->api.set_device(c->device);
}

// In relaxed mode no call invalidates an application's graph capture, on this thread or another.
// A failure to enter it is the call's own too, such as a lost device, and is left for that to report.
static inline int hy_enter(const hy_caller *c, hy_thread_state *before) {
	*before = (hy_thread_state){c->context, c->device, c->numbers.relaxed_capture};
	if (c->device < 0) return 0;
	int code = hy_bind(c, before);
	if (!code && c->api.exchange_capture_mode) c->api.exchange_capture_mode(&before->capture_mode);
	return code;
}

// The call's result is returned even if the thread's state cannot be restored.
static inline int hy_leave(const hy_caller *c, hy_thread_state *before, int code) {
	int failed = code;
	if (before->capture_mode != c->numbers.relaxed_capture) failed |= c->api.exchange_capture_mode(&before->capture_mode);
	if (before->context != c->context) failed |= c->api.set_context(before->context);
	if (before->device != c->device) failed |= c->api.set_device(before->device);
	// A runtime remembers the error, and would report it to the thread's next user.
	if (failed && c->api.clear_error) c->api.clear_error();
	return code;
}

// Go holds the caller as a number, which avoids cgo's pointer check on each call.
#define HY_BOUND(caller, call) \
	const hy_caller *c = (const hy_caller *)(caller); \
	hy_thread_state before; \
	int refused = hy_enter(c, &before); \
	return hy_leave(c, &before, refused ? refused : (call))

#define HY_LIST(...) __VA_ARGS__
#define X(slot, parameters, arguments) \
	static inline int hy_##slot(uintptr_t caller, HY_LIST parameters) { \
		HY_BOUND(caller, c->api.slot ? c->api.slot arguments : c->numbers.not_supported); \
	}
HY_SLOTS(X)
#undef X

enum { HY_MAX_ARGS = 64 };

// What a batch may have: a source in host memory that is not known to be pinned or registered,
// or an end in registered memory whose host address the device cannot use.
enum { HY_FROM_SLICES = 1, HY_UNTRANSLATED = 2 };
int hy_copy_batch(uintptr_t caller, hy_address *dsts, hy_address *srcs, size_t *sizes, const int *kinds, size_t count, int hazards, hy_handle stream);
// shape is the blocks, the threads and the shared bytes.
typedef struct { unsigned shape[7]; uint64_t args[HY_MAX_ARGS]; } hy_launch_plan;
int hy_launch(uintptr_t caller, hy_handle kernel, hy_launch_plan *plan, hy_handle stream);
// It is returned by value, so that Go allocates nothing.
typedef struct { int code, status; uint64_t id; hy_handle graph; } hy_capture;
hy_capture hy_capture_of(uintptr_t caller, hy_handle stream);

#endif
