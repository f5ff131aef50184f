// The cgo crossings into a collective library. Each binds the device, calls, and puts the
// thread's context back as it was.
#ifndef HALYARD_GPUCCL_CALLS_H
#define HALYARD_GPUCCL_CALLS_H

#include "api.h"

// The state of calls into the library, for one thread at a time.
typedef struct {
	hy_ccl_api api;
	uintptr_t caller; // binds the device; 0 for none

	// The library may write these after the call that it was given them in.
	hy_handle comm, registered;

	// Atomic. It lets an abort go ahead while a crossing is held up in the GPU driver.
	enum { HY_OUTSIDE_DRIVER, HY_IN_DRIVER, HY_INTERRUPTED } driver_call;

	// The latest failure: its slot, of the GPU driver if the code is negative, and the library's message.
	const char *failed;
	char detail[1024];
	// Set to the text for the code if the library had the same message before the call.
	const char *fallback_text;
} hy_call_context;

typedef enum {
	HY_ALL_REDUCE, HY_REDUCE, HY_REDUCE_SCATTER, HY_BROADCAST, HY_ALL_GATHER,
	HY_GATHER, HY_SCATTER, HY_ALL_TO_ALL, HY_SEND, HY_RECV,
} hy_step_kind;

// The operator of a step that multiplies this rank's input by its scalar, and then sums.
enum { HY_SCALED_SUM = -1 };

typedef struct {
	hy_step_kind kind;
	int datatype, op, peer;
	hy_address send, recv;
	size_t count;
	uint64_t scalar; // of the datatype, in the low bytes
} hy_step;

// Where steps are queued. The event is recorded behind them once the library has
// queued them, and first waited for if follow is set.
typedef struct {
	hy_handle stream, event;
	hy_handle follow, before; // events to wait for and then to record, if set, ahead of the work
} hy_queue;

#define HY_CCL_LIST(...) __VA_ARGS__
#define X(slot, parameters, arguments) int hy_ccl_##slot(hy_call_context *cc, HY_CCL_LIST parameters);
HY_CCL_SLOTS(X)
#undef X

int hy_ccl_init_non_blocking(hy_call_context *cc, int ranks, hy_ccl_id id, int rank);
// hy_ccl_run issues the steps as one group, and polls briefly if they are in progress.
int hy_ccl_run(hy_call_context *cc, const hy_step *steps, size_t count, hy_queue queue);
// hy_ccl_poll returns the communicator's state. A queue with no event is left alone.
int hy_ccl_poll(hy_call_context *cc, hy_queue queue);
// hy_ccl_interrupt may be called from any thread. It returns 1 if a crossing is in the GPU
// driver, which then fails without another use of the communicator.
int hy_ccl_interrupt(hy_call_context *cc);

#endif
