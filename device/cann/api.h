// What the backend assumes of ACL, in the form that driverkit.Vendor reads.
#include <stddef.h>
#include <stdint.h>

typedef uintptr_t hy_ref; // an address or a handle
typedef struct { uint32_t id; int type; } hy_rtMemLocation;
typedef struct { int handleType, allocationType, memAttr; hy_rtMemLocation location; uint64_t reserve; } hy_rtPhysicalMemProp;
typedef struct { int flags; hy_rtMemLocation location; uint8_t rsv[12]; } hy_rtMemAccessDesc;
typedef struct { hy_rtMemLocation dstLoc, srcLoc; uint8_t rsv[16]; } hy_rtMemcpyBatchAttr;
typedef struct { char bytes[16]; } hy_rtUuid;

enum {
	HY_ERROR_REPEAT_INITIALIZE = 100002, HY_ERROR_RT_FEATURE_NOT_SUPPORT = 207000, HY_DEV_ATTR_TOTAL_GLOBAL_MEM_SIZE = 301,
	HY_MEMCPY_HOST_TO_DEVICE = 1, HY_MEMCPY_DEVICE_TO_HOST = 2, HY_MEMCPY_DEVICE_TO_DEVICE = 3, HY_MODEL_RI_CAPTURE_MODE_RELAXED = 2,
	HY_HBM_MEM = 1, HY_HBM_MEM_HUGE = 4, HY_MEM_MALLOC_HUGE_FIRST = 0, HY_HOST_REG_MAPPED = 2, HY_HOST_REG_PINNED = 0x10000000,
	HY_STOP_ON_FAILURE = 1, HY_STREAM_WAIT_VALUE_GEQ = 0, HY_EVENT_SYNC = 1, HY_EVENT_TIME_LINE = 8, HY_EVENT_RECORDED_STATUS_COMPLETE = 1,
	HY_MEM_LOCATION_TYPE_HOST = 0, HY_MEM_LOCATION_TYPE_DEVICE = 1, HY_MEM_HANDLE_TYPE_NONE = 0, HY_MEM_ALLOCATION_TYPE_PINNED = 0,
	HY_RT_MEM_ALLOC_GRANULARITY_MINIMUM = 0, HY_RT_MEM_ACCESS_FLAGS_READWRITE = 3, HY_RT_VMM_EXPORT_FLAG_DEFAULT = 0,
	HY_RT_IPC_MEM_EXPORT_FLAG_DEFAULT = 0, HY_RT_IPC_MEM_IMPORT_FLAG_ENABLE_PEER_ACCESS = 1,
};

// Each has the capabilities that need it, its symbol, its parameters and their names.
#define ACL_CALLS(X) \
	X(required, aclInit, (const char *config), (config)) \
	X(required, aclrtGetVersion, (int *major, int *minor, int *patch), (major, minor, patch)) \
	X(required, aclrtGetDeviceCount, (uint32_t *count), (count)) \
	X(required, aclrtSetDevice, (int device), (device)) \
	X(required, aclrtGetCurrentContext, (hy_ref *out), (out)) \
	X(required, aclrtSetCurrentContext, (hy_ref to), (to)) \
	X(required, aclrtGetMemInfo, (int kind, size_t *free, size_t *total), (kind, free, total)) \
	X(required, aclrtMalloc, (hy_ref *out, size_t size, int policy), (out, size, policy)) \
	X(required, aclrtFree, (hy_ref at), (at)) \
	X(required, aclrtMallocHost, (hy_ref *out, size_t size), (out, size)) \
	X(required, aclrtFreeHost, (hy_ref at), (at)) \
	X(required, aclrtMemcpyAsync, (hy_ref to, size_t room, hy_ref from, size_t size, int kind, hy_ref s), (to, room, from, size, kind, s)) \
	X(required, aclrtMemsetAsync, (hy_ref to, size_t room, int value, size_t size, hy_ref s), (to, room, value, size, s)) \
	X(required, aclrtCreateStream, (hy_ref *out), (out)) \
	X(required, aclrtSetStreamFailureMode, (hy_ref s, uint64_t how), (s, how)) \
	X(required, aclrtSynchronizeStream, (hy_ref s), (s)) \
	X(required, aclrtDestroyStream, (hy_ref s), (s)) \
	X(required, aclrtLaunchHostFunc, (hy_ref s, hy_ref function, hy_ref argument), (s, function, argument)) \
	X(required, aclrtCreateEventExWithFlag, (hy_ref *out, uint32_t flags), (out, flags)) \
	X(required, aclrtDestroyEvent, (hy_ref event), (event)) \
	X(required, aclrtRecordEvent, (hy_ref event, hy_ref s), (event, s)) \
	X(required, aclrtStreamWaitEvent, (hy_ref s, hy_ref event), (s, event)) \
	X(required, aclrtQueryEventStatus, (hy_ref event, int *status), (event, status)) \
	X(required, aclrtEventElapsedTime, (float *ms, hy_ref start, hy_ref end), (ms, start, end)) \
	X(optional, aclmdlRICaptureThreadExchangeMode, (int *with), (with)) \
	X(optional, aclrtDeviceGetUuid, (int device, hy_rtUuid *out), (device, out)) \
	X(optional, aclrtDeviceGetPCIBusId, (int device, char *out, int size), (device, out, size)) \
	X(optional, aclrtGetDeviceInfo, (uint32_t device, int attribute, int64_t *out), (device, attribute, out)) \
	X(host_register stream_values, aclrtHostRegisterV2, (hy_ref at, uint64_t size, uint32_t flags), (at, size, flags)) \
	X(host_register stream_values, aclrtHostGetDevicePointer, (hy_ref at, hy_ref *out, uint32_t flags), (at, out, flags)) \
	X(host_register stream_values, aclrtHostUnregister, (hy_ref at), (at)) \
	X(stream_values, aclrtValueWrite, (hy_ref at, uint64_t value, uint32_t flags, hy_ref s), (at, value, flags, s)) \
	X(stream_values, aclrtValueWait, (hy_ref at, uint64_t value, uint32_t flags, hy_ref s), (at, value, flags, s)) \
	X(peer_access, aclrtDeviceCanAccessPeer, (int *can, int device, int peer), (can, device, peer)) \
	X(peer_access, aclrtDeviceEnablePeerAccess, (int peer, uint32_t flags), (peer, flags)) \
	X(batch_copy, aclrtMemcpyBatchAsync, (hy_ref *to, size_t *room, hy_ref *from, size_t *size, size_t n, hy_rtMemcpyBatchAttr *sides, \
		size_t *starts, size_t kinds, size_t *failed, hy_ref s), (to, room, from, size, n, sides, starts, kinds, failed, s)) \
	X(ipc vmm, aclrtDeviceGetBareTgid, (int *out), (out)) \
	X(ipc vmm, aclrtMemGetAddressRange, (hy_ref at, hy_ref *base, size_t *size), (at, base, size)) \
	X(ipc, aclrtIpcMemGetExportKey, (hy_ref at, size_t size, char *key, size_t room, uint64_t flags), (at, size, key, room, flags)) \
	X(ipc, aclrtIpcMemSetImportPid, (const char *key, int *ids, size_t n), (key, ids, n)) \
	X(ipc, aclrtIpcMemImportByKey, (hy_ref *out, const char *key, uint64_t flags), (out, key, flags)) \
	X(ipc, aclrtIpcMemClose, (const char *key), (key)) \
	X(vmm, aclrtMemGetAllocationGranularity, (hy_rtPhysicalMemProp *kind, int option, size_t *out), (kind, option, out)) \
	X(vmm, aclrtMallocPhysical, (hy_ref *out, size_t size, hy_rtPhysicalMemProp *kind, uint64_t flags), (out, size, kind, flags)) \
	X(vmm, aclrtFreePhysical, (hy_ref memory), (memory)) \
	X(vmm, aclrtMemExportToShareableHandle, (hy_ref memory, int kind, uint64_t flags, uint64_t *token), (memory, kind, flags, token)) \
	X(vmm, aclrtMemSetPidToShareableHandle, (uint64_t token, int *ids, size_t n), (token, ids, n)) \
	X(vmm, aclrtMemImportFromShareableHandle, (uint64_t token, int device, hy_ref *out), (token, device, out)) \
	X(vmm, aclrtReserveMemAddress, (hy_ref *out, size_t size, size_t unit, hy_ref hint, uint64_t flags), (out, size, unit, hint, flags)) \
	X(vmm, aclrtReleaseMemAddress, (hy_ref at), (at)) \
	X(vmm, aclrtMapMem, (hy_ref at, size_t size, size_t offset, hy_ref memory, uint64_t flags), (at, size, offset, memory, flags)) \
	X(vmm, aclrtUnmapMem, (hy_ref at), (at)) \
	X(optional, aclrtMemSetAccess, (hy_ref at, size_t size, hy_rtMemAccessDesc *access, size_t n), (at, size, access, n)) \
	X(optional, aclrtMemRetainAllocationHandle, (hy_ref at, hy_ref *out), (at, out))

#define HY_FIELD(needed_by, symbol, parameters, arguments) int (*symbol) parameters;
#define TEXT_X(needed_by, symbol) const char *(*symbol)(void);
typedef struct { ACL_CALLS(HY_FIELD) TEXT_X(optional, aclrtGetSocName) } hy_api;
