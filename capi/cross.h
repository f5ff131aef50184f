// How an exported function crosses into Go: once, unless Go's threads were lost in a fork.
#include "_cgo_export.h"
#include "entry.h"

extern int hy_forked;
halyard_status hy_refuse(halyard_status status, const char *text);
halyard_status hy_refuse_after_fork(void);

#define CROSS(call) return hy_forked ? hy_refuse_after_fork() : call
// Go clears the handle where it can, since it recovers from a bad address.
#define CROSS_TO_MAKE(handle, call) \
	if (hy_forked && handle) *handle = 0; \
	CROSS(call)

// Go cannot declare const, and ends the process if it finds an address within the first page on a stack.
// The second page is not mapped either.
#define PTR(pointer) ((void *)((uintptr_t)(pointer) + ((pointer) && (uintptr_t)(pointer) < HY_PAGE ? HY_PAGE : 0)))
