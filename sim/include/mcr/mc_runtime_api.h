// A stand-in for MetaX's runtime header, written for the simulator.
//
// Whatever is marked "invented" has no publicly known value or layout. It differs
// from CUDA's on purpose, so that code which guesses fails on the simulator.
#ifndef HALYARD_SIM_MC_RUNTIME_API_H
#define HALYARD_SIM_MC_RUNTIME_API_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum mcError_t {
	mcSuccess = 0,
	mcErrorInvalidValue = 1,
	mcErrorMemoryAllocation = 2,
	mcErrorInitializationError = 3,
	mcErrorDeinitialized = 4,
	mcErrorInvalidHostPointer = 16,
	mcErrorInvalidDevicePointer = 17,
	mcErrorInvalidMemcpyDirection = 21,
	mcErrorNotYetImplemented = 31,
	mcErrorStubLibrary = 34,
	mcErrorInsufficientDriver = 35,
	mcErrorCallRequiresNewerDriver = 36,
	mcErrorDevicesUnavailable = 46,
	mcErrorNoDevice = 100,
	mcErrorInvalidDevice = 101,
	mcErrorDeviceUninitialized = 201,
	mcErrorMapBufferObjectFailed = 205,
	mcErrorAlreadyMapped = 208,
	mcErrorNotMapped = 211,
	mcErrorECCUncorrectable = 214,
	mcErrorPeerAccessUnsupported = 217,
	mcErrorMxlinkUncorrectable = 220,
	mcErrorOperatingSystem = 304,
	mcErrorInvalidResourceHandle = 400,
	mcErrorIllegalState = 401,
	mcErrorSymbolNotFound = 500,
	mcErrorNotReady = 600,
	mcErrorIllegalAddress = 700,
	mcErrorPeerAccessAlreadyEnabled = 704,
	mcErrorPeerAccessNotEnabled = 705,
	mcErrorContextIsDestroyed = 709,
	mcErrorHostMemoryAlreadyRegistered = 712,
	mcErrorHostMemoryNotRegistered = 713,
	mcErrorLaunchFailure = 719,
	mcErrorNotPermitted = 800,
	mcErrorNotSupported = 801,
	mcErrorSystemNotReady = 802,
	mcErrorSystemDriverMismatch = 803,
	mcErrorStreamCaptureUnsupported = 900,
	mcErrorStreamCaptureImplicit = 906, // invented
	mcErrorTimeout = 909,
	mcErrorUnknown = 999,
	mcErrorDeviceNotFound = 2001,
	mcErrorDriverMismatch = 10003,
	mcErrorInvalidParameter = 10004,
	mcErrorInvalidHandle = 10005,
	mcErrorNoMemory = 10007,
	mcErrorNotImplemented = 10010,
	mcErrorUnavailable = 10011,
	mcErrorOutOfResources = 10012,
	mcErrorWaitTimeout = 10018,
	mcErrorInternal = 10019,
	mcErrorMemoryAlreadyRegistered = 10021,
	mcErrorMemoryNotRegistered = 10022,
	mcErrorMemoryAlignment = 10023,
	mcErrorInvalidContext = 10025,
	mcErrorNotFound = 10027,
	mcErrorBusy = 10031
} mcError_t;

typedef struct MCstream_st *mcStream_t;
typedef struct MCevent_st *mcEvent_t;
typedef struct MCctx_st *MCcontext;
typedef struct MCgraph_st *mcGraph_t;
typedef struct MCgraphExec_st *mcGraphExec_t;
typedef struct MCgraphNode_st *mcGraphNode_t;
typedef struct MCuserObject_st *mcUserObject_t;
typedef int MCdevice;
typedef int mcDevice_t;
typedef void *mcDeviceptr_t;
typedef unsigned long long mcMemGenericAllocationHandle;
typedef void (*mcHostFn_t)(void *);

typedef struct mcUuid_t {
	char bytes[16];
} mcUuid_t;

// Invented size: the largest that any public caller allows for.
typedef struct mcIpcMemHandle_t {
	char reserved[128];
} mcIpcMemHandle_t;

#define mcStreamNonBlocking 1
#define mcEventDisableTiming 2
#define mcMallocHostDefault 0
#define mcHostRegisterDefault 0
#define mcHostRegisterPortable 2          // invented; only the sum with Mapped is known
#define mcHostRegisterMapped 1            // invented
#define mcMemAttachGlobal 0x10            // invented
#define mcIpcMemLazyEnablePeerAccess 0x20 // invented

typedef enum mcMemcpyKind {
	mcMemcpyHostToDevice = 1,
	mcMemcpyDeviceToHost = 2,
	mcMemcpyDeviceToDevice = 3,
	mcMemcpyHostToHost = 8, // invented
	mcMemcpyDefault = 9     // invented
} mcMemcpyKind;

typedef enum mcStreamWaitValue_flags {
	MC_STREAM_WAIT_VALUE_GEQ = 5 // invented
} mcStreamWaitValue_flags;

typedef enum mcStreamWriteValue_flags {
	MC_STREAM_WRITE_VALUE_DEFAULT = 6 // invented
} mcStreamWriteValue_flags;

// The values are invented, from here to the attributes.
typedef enum mcStreamCaptureMode { mcStreamCaptureModeGlobal = 30, mcStreamCaptureModeThreadLocal, mcStreamCaptureModeRelaxed } mcStreamCaptureMode;
typedef enum mcStreamCaptureStatus { mcStreamCaptureStatusNone = 40, mcStreamCaptureStatusActive, mcStreamCaptureStatusInvalidated } mcStreamCaptureStatus;
enum { mcUserObjectNoDestructorSync = 4, mcGraphUserObjectMove = 8 };

// All invented.
typedef enum mcDeviceAttribute_t {
	mcDeviceAttributeManagedMemory = 1050,
	mcDeviceAttributeVirtualMemoryManagementSupported = 1055,
	mcDeviceAttributeHandleTypePosixFileDescriptorSupported = 1056,
	mcDeviceAttributeCanUseStreamWaitValue = 1059,
	mcDeviceAttributeMulticastSupported = 1090
} mcDeviceAttribute_t;

typedef enum mcMemAllocationType { mcMemAllocationTypePinned = 1 } mcMemAllocationType;

typedef enum mcMemLocationType { mcMemLocationTypeDevice = 1 } mcMemLocationType;

typedef enum mcMemAllocationHandleType {
	mcMemHandleTypePosixFileDescriptor = 1,
	mcMemHandleTypeFabric = 0x40 // invented
} mcMemAllocationHandleType;

typedef enum mcMemAccessFlags {
	mcMemAccessFlagsProtRead = 1,
	mcMemAccessFlagsProtReadWrite = 3
} mcMemAccessFlags;

typedef enum mcMemAllocationGranularity_flags {
	MC_MEM_ALLOC_GRANULARITY_MINIMUM = 0
} mcMemAllocationGranularity_flags;

typedef enum mcMulticastGranularity_flags {
	MC_MULTICAST_GRANULARITY_RECOMMENDED = 7 // invented
} mcMulticastGranularity_flags;

typedef struct mcMemLocation {
	mcMemLocationType type;
	int id;
} mcMemLocation;

typedef struct mcMemAllocationProp {
	mcMemAllocationType type;
	mcMemAllocationHandleType requestedHandleTypes;
	mcMemLocation location;
	void *win32HandleMetaData;
	struct {
		unsigned char reserved[8];
	} allocFlags;
} mcMemAllocationProp;

typedef struct mcMemAccessDesc {
	mcMemLocation location;
	mcMemAccessFlags flags;
} mcMemAccessDesc;

// Invented layout.
typedef struct mcMulticastObjectProp {
	size_t size;
	unsigned long long handleTypes;
	unsigned long long flags;
	unsigned int numDevices;
} mcMulticastObjectProp;

mcError_t mcInit(unsigned flags);
mcError_t mcDriverGetVersion(int *version);
mcError_t mcGetLastError(void);
mcError_t mcGetDeviceCount(int *count);
mcError_t mcDeviceGet(MCdevice *device, int ordinal);
mcError_t mcDeviceGetName(char *name, int length, MCdevice device);
mcError_t mcDeviceGetUuid(mcUuid_t *uuid, MCdevice device);
mcError_t mcDeviceGetPCIBusId(char *id, int length, int device);
mcError_t mcDeviceTotalMem(size_t *bytes, MCdevice device);
mcError_t mcDeviceGetAttribute(int *value, mcDeviceAttribute_t attribute, int device);
mcError_t mcDeviceCanAccessPeer(int *can, int device, int peer);
mcError_t mcDeviceEnablePeerAccess(int peer, unsigned flags);
mcError_t mcGetDevice(int *device);
mcError_t mcSetDevice(int device);
mcError_t mcCtxGetCurrent(MCcontext *context);
mcError_t mcCtxSetCurrent(MCcontext context);

mcError_t mcMemGetInfo(size_t *available, size_t *total);
mcError_t mcMalloc(void **pointer, size_t size);
mcError_t mcMallocManaged(void **pointer, size_t size, unsigned flags);
mcError_t mcFree(void *pointer);
mcError_t mcMallocHost(void **pointer, size_t size, unsigned flags);
mcError_t mcFreeHost(void *pointer);
mcError_t mcMemGetAddressRange(mcDeviceptr_t *base, size_t *size, mcDeviceptr_t pointer);
mcError_t mcHostRegister(void *pointer, size_t size, unsigned flags);
mcError_t mcHostUnregister(void *pointer);
mcError_t mcHostGetDevicePointer(void **device, void *host, unsigned flags);
mcError_t mcMemGetHandleForAddressRangeExt(void *descriptor, void *pointer, size_t size,
	mcMemAllocationHandleType type, unsigned long long flags, uint64_t *offset);
mcError_t mcIpcGetMemHandle(mcIpcMemHandle_t *handle, void *pointer);
mcError_t mcIpcOpenMemHandle(void **pointer, mcIpcMemHandle_t handle, unsigned flags);
mcError_t mcIpcCloseMemHandle(void *pointer);

mcError_t mcStreamCreateWithFlags(mcStream_t *stream, unsigned flags);
mcError_t mcStreamDestroy(mcStream_t stream);
mcError_t mcStreamSynchronize(mcStream_t stream);
mcError_t mcStreamWaitEvent(mcStream_t stream, mcEvent_t event, unsigned flags);
mcError_t mcStreamWaitValue64(mcStream_t stream, void *address, uint64_t value, mcStreamWaitValue_flags flags);
mcError_t mcStreamWriteValue64(mcStream_t stream, void *address, uint64_t value, mcStreamWriteValue_flags flags);
mcError_t mcLaunchHostFunc(mcStream_t stream, mcHostFn_t function, void *argument);
mcError_t mcMemcpyAsync(void *to, const void *from, size_t size, mcMemcpyKind kind, mcStream_t stream);
mcError_t mcMemsetAsync(void *to, int value, size_t size, mcStream_t stream);
mcError_t mcEventCreate(mcEvent_t *event);
mcError_t mcEventCreateWithFlags(mcEvent_t *event, unsigned flags);
mcError_t mcEventDestroy(mcEvent_t event);
mcError_t mcEventRecord(mcEvent_t event, mcStream_t stream);
mcError_t mcEventQuery(mcEvent_t event);
mcError_t mcEventElapsedTime(float *milliseconds, mcEvent_t start, mcEvent_t end);

mcError_t mcMemGetAllocationGranularity(size_t *granularity, const mcMemAllocationProp *properties,
	mcMemAllocationGranularity_flags option);
mcError_t mcMemCreate(mcMemGenericAllocationHandle *handle, size_t size, const mcMemAllocationProp *properties,
	unsigned long long flags);
mcError_t mcMemRelease(mcMemGenericAllocationHandle handle);
mcError_t mcMemRetainAllocationHandle(mcMemGenericAllocationHandle *handle, void *address);
mcError_t mcMemExportToShareableHandle(void *descriptor, mcMemGenericAllocationHandle handle,
	mcMemAllocationHandleType type, unsigned long long flags);
mcError_t mcMemImportFromShareableHandle(mcMemGenericAllocationHandle *handle, void *descriptor,
	mcMemAllocationHandleType type);
mcError_t mcMemAddressReserve(mcDeviceptr_t *address, size_t size, size_t alignment, mcDeviceptr_t hint,
	unsigned long long flags);
mcError_t mcMemAddressFree(mcDeviceptr_t address, size_t size);
mcError_t mcMemMap(mcDeviceptr_t address, size_t size, size_t offset, mcMemGenericAllocationHandle handle,
	unsigned long long flags);
mcError_t mcMemUnmap(mcDeviceptr_t address, size_t size);
mcError_t mcMemSetAccess(mcDeviceptr_t address, size_t size, const mcMemAccessDesc *access, size_t count);

mcError_t mcMulticastGetGranularity(size_t *granularity, const mcMulticastObjectProp *properties,
	mcMulticastGranularity_flags option);
mcError_t mcMulticastCreate(mcMemGenericAllocationHandle *handle, const mcMulticastObjectProp *properties);
mcError_t mcMulticastAddDevice(mcMemGenericAllocationHandle handle, MCdevice device);
mcError_t mcMulticastBindMem(mcMemGenericAllocationHandle handle, size_t offset, mcMemGenericAllocationHandle memory,
	size_t memoryOffset, size_t size, unsigned long long flags);
mcError_t mcMulticastUnbind(mcMemGenericAllocationHandle handle, MCdevice device, size_t offset, size_t size);

mcError_t mcThreadExchangeStreamCaptureMode(mcStreamCaptureMode *mode);
mcError_t mcStreamBeginCapture(mcStream_t stream, mcStreamCaptureMode mode);
mcError_t mcStreamEndCapture(mcStream_t stream, mcGraph_t *graph);
mcError_t mcGraphInstantiate(mcGraphExec_t *executable, mcGraph_t graph, mcGraphNode_t *failed, char *log, size_t size);
mcError_t mcGraphLaunch(mcGraphExec_t executable, mcStream_t stream);
mcError_t mcGraphExecDestroy(mcGraphExec_t executable);
mcError_t mcGraphDestroy(mcGraph_t graph);

// No public caller of these is known, so they follow CUDA's runtime.
mcError_t mcStreamGetCaptureInfo_v2(mcStream_t stream, mcStreamCaptureStatus *status, unsigned long long *id, mcGraph_t *graph,
	const mcGraphNode_t **nodes, size_t *count);
mcError_t mcUserObjectCreate(mcUserObject_t *object, void *argument, mcHostFn_t destroy, unsigned references, unsigned flags);
mcError_t mcUserObjectRelease(mcUserObject_t object, unsigned references);
mcError_t mcGraphRetainUserObject(mcGraph_t graph, mcUserObject_t object, unsigned references, unsigned flags);

#ifdef __cplusplus
}
#endif

#endif
