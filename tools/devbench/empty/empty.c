// A CUDA driver with one device, whose every call returns at once. What a call to it
// costs is the caller's own cost. It has only the symbols that the backend requires, and those of graphs.
#include <stdint.h>
#include <stdio.h>

int query_code;

int cuEventQuery() { return query_code; }
int cuDeviceGetName(char *name, int room) { return snprintf(name, room, "an empty library"), 0; }

// No thread ever has a current context, so every call binds and restores.
int cuCtxGetCurrent(uintptr_t *context) { return *context = 0, 0; }

// Every thread is in the global mode, so every call also exchanges that and puts it back.
int cuThreadExchangeStreamCaptureMode(int *mode) { return *mode = 0, 0; }
int cuStreamGetCaptureInfo_v2(uintptr_t stream, int *status) { return *status = 0, 0; }

#define GIVES(function, type, value) int function(type *result) { return *result = value, 0; }
GIVES(cuDriverGetVersion, int, 13000)
GIVES(cuDeviceGetCount, int, 1)

// Handles and addresses are distinct, and far enough apart for any allocation.
static uintptr_t fresh(void) {
	static uintptr_t last;
	return last += (uintptr_t)1 << 32;
}
GIVES(cuDevicePrimaryCtxRetain, uintptr_t, fresh())
GIVES(cuMemAlloc_v2, uintptr_t, fresh())
GIVES(cuStreamCreate, uintptr_t, fresh())
GIVES(cuEventCreate, uintptr_t, fresh())
GIVES(cuGraphInstantiateWithFlags, uintptr_t, fresh())
int cuStreamEndCapture(uintptr_t stream, uintptr_t *graph) { return *graph = fresh(), 0; }

#define SUCCEEDS(function) int function() { return 0; }
SUCCEEDS(cuInit)
SUCCEEDS(cuDeviceGet)
SUCCEEDS(cuDeviceGetUuid_v2)
SUCCEEDS(cuDeviceGetPCIBusId)
SUCCEEDS(cuDeviceTotalMem_v2)
SUCCEEDS(cuDeviceGetAttribute)
SUCCEEDS(cuDevicePrimaryCtxRelease_v2)
SUCCEEDS(cuCtxSetCurrent)
SUCCEEDS(cuMemGetInfo_v2)
SUCCEEDS(cuMemFree_v2)
SUCCEEDS(cuMemHostAlloc)
SUCCEEDS(cuMemFreeHost)
SUCCEEDS(cuMemHostGetDevicePointer_v2)
SUCCEEDS(cuMemGetAddressRange_v2)
SUCCEEDS(cuMemcpyAsync)
SUCCEEDS(cuMemsetD8Async)
SUCCEEDS(cuStreamDestroy_v2)
SUCCEEDS(cuStreamSynchronize)
SUCCEEDS(cuStreamWaitEvent)
SUCCEEDS(cuLaunchHostFunc)
SUCCEEDS(cuEventDestroy_v2)
SUCCEEDS(cuEventRecord)
SUCCEEDS(cuEventElapsedTime)
SUCCEEDS(cuStreamBeginCapture_v2)
SUCCEEDS(cuGraphLaunch)
SUCCEEDS(cuGraphDestroy)
SUCCEEDS(cuGraphExecDestroy)
SUCCEEDS(cuUserObjectCreate)
SUCCEEDS(cuUserObjectRelease)
SUCCEEDS(cuGraphRetainUserObject)
