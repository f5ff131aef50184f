// libhalyard_maca.so: the numbers and layouts that only MetaX's headers have, and a
// check of those that Halyard declares itself. It is built as C++, which is how the
// SDK's headers are known to parse, and stays valid as C.
#include <assert.h>
#include <mcr/mc_runtime_api.h>
#include <stddef.h>
#include <stdint.h>

#include "api.h"

#ifdef WITH_MCCL
typedef struct mcclComm mcclComm; // some releases of mccl.h use the name without declaring it
#include <mccl.h>
#endif

#ifdef __cplusplus
#define EXPORT extern "C"
#else
#define EXPORT
#endif

#define NUMBER(name, value) EXPORT const int64_t halyard_maca_##name = (int64_t)(value)

NUMBER(version, 1);
NUMBER(attach_global, mcMemAttachGlobal);
NUMBER(ipc_lazy_peer_access, mcIpcMemLazyEnablePeerAccess);

// An enumerator cannot be tested for here, so the Makefile tries each part in turn.
#ifdef WITH_STREAM_VALUES
NUMBER(attribute_stream_values, mcDeviceAttributeCanUseStreamWaitValue);
NUMBER(wait_at_least, MC_STREAM_WAIT_VALUE_GEQ);
NUMBER(write_default, MC_STREAM_WRITE_VALUE_DEFAULT);

// The headers may give these calls defaulted arguments, which only a compiler can fill in.
EXPORT int halyard_maca_wait_value(mcStream_t stream, void *address, uint64_t value, unsigned flags) {
	return mcStreamWaitValue64(stream, address, value, (mcStreamWaitValue_flags)flags);
}

EXPORT int halyard_maca_write_value(mcStream_t stream, void *address, uint64_t value, unsigned flags) {
	return mcStreamWriteValue64(stream, address, value, (mcStreamWriteValue_flags)flags);
}
#endif

// These take and give CUDA's numbers.
enum { HY_CAPTURE_RELAXED = 2, HY_NOT_CAPTURING = 0, HY_CAPTURING = 1, HY_CAPTURE_INVALIDATED = 2, HY_CAPTURE_IMPLICIT = 906 };
#ifdef WITH_GRAPHS
static const mcStreamCaptureMode capture_modes[] = {mcStreamCaptureModeGlobal, mcStreamCaptureModeThreadLocal, mcStreamCaptureModeRelaxed};

EXPORT int halyard_maca_exchange_capture_mode(int *mode) {
	mcStreamCaptureMode theirs = capture_modes[*mode];
	int code = mcThreadExchangeStreamCaptureMode(&theirs);
	for (int ours = 0; !code && ours <= HY_CAPTURE_RELAXED; ours++)
		if (capture_modes[ours] == theirs) *mode = ours;
	return code;
}

EXPORT int halyard_maca_capture_info(mcStream_t stream, int *status, unsigned long long *id, mcGraph_t *graph, const mcGraphNode_t **nodes, size_t *count) {
	mcStreamCaptureStatus theirs = mcStreamCaptureStatusNone;
	int code = mcStreamGetCaptureInfo_v2(stream, &theirs, id, graph, nodes, count);
	*status = theirs == mcStreamCaptureStatusNone ? HY_NOT_CAPTURING : theirs == mcStreamCaptureStatusActive ? HY_CAPTURING : HY_CAPTURE_INVALIDATED;
	return code == mcErrorStreamCaptureImplicit ? (int)HY_CAPTURE_IMPLICIT : code;
}

EXPORT int halyard_maca_begin_capture(mcStream_t stream, int mode) { return mcStreamBeginCapture(stream, capture_modes[mode]); }

// Of the arguments that these three leave out, each has only one value.
EXPORT int halyard_maca_instantiate(mcGraphExec_t *executable, mcGraph_t graph) { return mcGraphInstantiate(executable, graph, NULL, NULL, 0); }

EXPORT int halyard_maca_create_user_object(mcUserObject_t *object, void *argument, mcHostFn_t destroy, unsigned references) {
	return mcUserObjectCreate(object, argument, destroy, references, mcUserObjectNoDestructorSync);
}

EXPORT int halyard_maca_retain_user_object(mcGraph_t graph, mcUserObject_t object, unsigned references) {
	return mcGraphRetainUserObject(graph, object, references, mcGraphUserObjectMove);
}
#endif

#ifdef WITH_MULTICAST
NUMBER(attribute_multicast, mcDeviceAttributeMulticastSupported);
NUMBER(multicast_granularity, MC_MULTICAST_GRANULARITY_RECOMMENDED);
NUMBER(team_bytes, sizeof(mcMulticastObjectProp));
NUMBER(team_devices_at, offsetof(mcMulticastObjectProp, numDevices));
NUMBER(team_size_at, offsetof(mcMulticastObjectProp, size));
NUMBER(team_handle_types_at, offsetof(mcMulticastObjectProp, handleTypes));
static_assert(sizeof(((mcMulticastObjectProp *)0)->numDevices) == 4 && sizeof(((mcMulticastObjectProp *)0)->size) == 8, "team fields");
#endif

#ifdef MCCL_WIN_COLL_SYMMETRIC
NUMBER(symmetric_window, MCCL_WIN_COLL_SYMMETRIC);
#endif

#define SAME(ours, theirs) static_assert((long)(ours) == (long)(theirs), #ours " differs from " #theirs)

SAME(600, mcErrorNotReady);
SAME(704, mcErrorPeerAccessAlreadyEnabled);
SAME(801, mcErrorNotSupported);
SAME(1, mcStreamNonBlocking);
SAME(2, mcEventDisableTiming);
SAME(3, mcHostRegisterPortable | mcHostRegisterMapped);
SAME(0, mcMallocHostDefault);
SAME(1, mcMemcpyHostToDevice);
SAME(2, mcMemcpyDeviceToHost);
SAME(3, mcMemcpyDeviceToDevice);
SAME(1, mcMemAllocationTypePinned);
SAME(1, mcMemLocationTypeDevice);
SAME(1, mcMemHandleTypePosixFileDescriptor);
SAME(3, mcMemAccessFlagsProtReadWrite);
SAME(0, MC_MEM_ALLOC_GRANULARITY_MINIMUM);

SAME(sizeof(int), sizeof(mcError_t));
SAME(sizeof(hy_physical), sizeof(mcMemGenericAllocationHandle));
SAME(sizeof(hy_location), sizeof(mcMemLocation));
SAME(offsetof(hy_location, id), offsetof(mcMemLocation, id));
SAME(sizeof(hy_access), sizeof(mcMemAccessDesc));
SAME(offsetof(hy_access, flags), offsetof(mcMemAccessDesc, flags));
SAME(sizeof(hy_allocation), sizeof(mcMemAllocationProp));
SAME(offsetof(hy_allocation, handle_types), offsetof(mcMemAllocationProp, requestedHandleTypes));
SAME(offsetof(hy_allocation, location), offsetof(mcMemAllocationProp, location));
// A larger handle than theirs is harmless, as long as both are passed in memory.
static_assert(sizeof(mcIpcMemHandle_t) > 16 && sizeof(mcIpcMemHandle_t) <= sizeof(hy_ipc_128), "IPC handle");
