// How an exported function crosses into Go: once, unless Go's threads were lost in a fork.
// Go cannot declare const, so the callers cast it away.
#include "_cgo_export.h"
#include "entry.h"

extern int hy_forked;
halyard_status hy_refuse_after_fork(void);

#define CROSS(call) return hy_forked ? hy_refuse_after_fork() : call
#define CROSS_TO_MAKE(handle, call) \
	if (handle) *handle = 0; \
	CROSS(call)
