// One C function for each slot: it binds a device, calls the driver, and puts the
// thread's context back as it was, since a goroutine may be on another thread next.
#ifndef HALYARD_GPU_CALLS_H
#define HALYARD_GPU_CALLS_H

#include "api.h"

// A caller with no context is bound by its device's number, or not at all if that is negative.
typedef struct {
	hy_handle context;
	int device;
	hy_api api;
} hy_caller;

static inline int hy_enter(const hy_caller *c, hy_handle *before) {
	if (c->device < 0) return 0;
	int code = c->api.get_context(before);
	if (code) return code;
	if (!c->context) return c->api.set_device(c->device);
	return *before == c->context ? 0 : c->api.set_context(c->context);
}

// The call's result is returned even if the context cannot be restored.
static inline int hy_leave(const hy_caller *c, hy_handle before, int code) {
	// A runtime remembers the error, and would report it to the thread's next user.
	if (code && c->api.clear_error) c->api.clear_error();
	if (c->device >= 0 && (!c->context || before != c->context)) c->api.set_context(before);
	return code;
}

// Go holds the caller as a number, which avoids cgo's pointer check on each call.
#define HY_BOUND(caller, call) \
	const hy_caller *c = (const hy_caller *)(caller); \
	hy_handle before = 0; \
	int refused = hy_enter(c, &before); \
	return refused ? refused : hy_leave(c, before, call)

#define HY_LIST(...) __VA_ARGS__
#define X(slot, parameters, arguments) \
	static inline int hy_##slot(uintptr_t caller, HY_LIST parameters) { \
		HY_BOUND(caller, c->api.slot ? c->api.slot arguments : HY_NOT_SUPPORTED); \
	}
HY_SLOTS(X)
#undef X

enum { HY_MAX_ARGS = 64 };

// from_slices says that a source is host memory that is not known to be pinned or registered.
int hy_copy_batch(uintptr_t caller, hy_address *dsts, hy_address *srcs, size_t *sizes, const int *kinds, size_t count, int from_slices, hy_handle stream);
// shape is the blocks, the threads and the shared bytes.
typedef struct { unsigned shape[7]; uint64_t args[HY_MAX_ARGS]; } hy_launch_plan;
int hy_launch(uintptr_t caller, hy_handle kernel, hy_launch_plan *plan, hy_handle stream);
// hy_host_trampoline is the one C function through which a driver calls Go.
uintptr_t hy_host_trampoline(void);

#endif
