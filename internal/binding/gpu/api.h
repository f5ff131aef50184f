// The driver calls that the binding makes, in types that all vendors share. A
// vendor fills the slots that it has with looked-up pointers.
#ifndef HALYARD_GPU_API_H
#define HALYARD_GPU_API_H

#include <stddef.h>
#include <stdint.h>

typedef uint64_t hy_address;
typedef uint64_t hy_physical;
typedef uintptr_t hy_handle; // a context, stream, event, module, kernel or graph

typedef struct { int type, id; } hy_location;
typedef struct { hy_location location; int flags; } hy_access;
typedef struct { char bytes[16]; } hy_uuid;
typedef struct { char bytes[64]; } hy_fabric_handle;
typedef struct { char bytes[64]; } hy_ipc_64;
typedef struct { char bytes[128]; } hy_ipc_128;
typedef struct { int source_order; hy_location source_hint, target_hint; unsigned flags; } hy_copy_attributes;

typedef struct {
	int type, handle_types;
	hy_location location;
	uintptr_t win32;
	unsigned char compression, rdma, reserved[6];
} hy_allocation;

// The slots that the binding's C code alone calls: X(slot, parameters, arguments).
#define HY_INNER_SLOTS(X) \
	X(get_context, (hy_handle *context), ()) \
	X(set_context, (hy_handle context), ()) \
	X(get_device, (int *device), ()) \
	X(set_device, (int device), ()) \
	X(clear_error, (void), ()) \
	X(exchange_capture_mode, (int *mode), ()) \
	X(capture_info, (hy_handle stream, int *status, uint64_t *id, hy_handle *graph, void *nodes, size_t *count), ()) \
	X(copy_batch, (hy_address *dsts, hy_address *srcs, size_t *sizes, size_t count, hy_copy_attributes *attributes, size_t *starts, size_t runs, hy_handle stream), ()) \
	X(copy_batch_indexed, (hy_address *dsts, hy_address *srcs, size_t *sizes, size_t count, hy_copy_attributes *attributes, size_t *starts, size_t runs, size_t *failed, hy_handle stream), ()) \
	X(launch, (hy_handle kernel, unsigned bx, unsigned by, unsigned bz, unsigned tx, unsigned ty, unsigned tz, unsigned shared, hy_handle stream, void **args, void **extra), ())

// The slots that Go calls. Where two do one job, a vendor fills one of them.
#define HY_SLOTS(X) \
	X(init, (unsigned flags), (flags)) \
	X(driver_version, (int *version), (version)) \
	X(device_count, (int *count), (count)) \
	X(device_at, (int *device, int index), (device, index)) \
	X(device_name, (char *name, int size, int device), (name, size, device)) \
	X(device_uuid, (hy_uuid *uuid, int device), (uuid, device)) \
	X(device_bus_id, (char *id, int size, int device), (id, size, device)) \
	X(device_memory, (size_t *bytes, int device), (bytes, device)) \
	X(attribute, (int *value, int attribute, int device), (value, attribute, device)) \
	X(retain_context, (hy_handle *context, int device), (context, device)) \
	X(release_context, (int device), (device)) \
	X(can_access_peer, (int *can, int device, int peer), (can, device, peer)) \
	X(enable_peer_context, (hy_handle peer, unsigned flags), (peer, flags)) \
	X(enable_peer_device, (int peer, unsigned flags), (peer, flags)) \
	X(memory_info, (size_t *available, size_t *total), (available, total)) \
	X(alloc, (hy_address *address, size_t size), (address, size)) \
	X(alloc_managed, (hy_address *address, size_t size, unsigned flags), (address, size, flags)) \
	X(free, (hy_address address), (address)) \
	X(alloc_host, (uintptr_t *host, size_t size, unsigned flags), (host, size, flags)) \
	X(free_host, (uintptr_t host), (host)) \
	X(address_range, (hy_address *base, size_t *size, hy_address address), (base, size, address)) \
	X(register_host, (uintptr_t host, size_t size, unsigned flags), (host, size, flags)) \
	X(unregister_host, (uintptr_t host), (host)) \
	X(host_device_pointer, (hy_address *address, uintptr_t host, unsigned flags), (address, host, flags)) \
	X(export_range, (int *fd, hy_address address, size_t size, int type, uint64_t flags), (fd, address, size, type, flags)) \
	X(export_range_offset, (int *fd, hy_address address, size_t size, int type, uint64_t flags, uint64_t *offset), (fd, address, size, type, flags, offset)) \
	X(export_range_hsa, (hy_address address, size_t size, int *fd, uint64_t *offset), (address, size, fd, offset)) \
	X(copy, (hy_address dst, hy_address src, size_t size, hy_handle stream), (dst, src, size, stream)) \
	X(copy_by_kind, (hy_address dst, hy_address src, size_t size, int kind, hy_handle stream), (dst, src, size, kind, stream)) \
	X(fill, (hy_address dst, unsigned char value, size_t size, hy_handle stream), (dst, value, size, stream)) \
	X(fill_int, (hy_address dst, int value, size_t size, hy_handle stream), (dst, value, size, stream)) \
	X(create_stream, (hy_handle *stream, unsigned flags), (stream, flags)) \
	X(priority_range, (int *least, int *greatest), (least, greatest)) \
	X(create_priority_stream, (hy_handle *stream, unsigned flags, int priority), (stream, flags, priority)) \
	X(destroy_stream, (hy_handle stream), (stream)) \
	X(synchronize_stream, (hy_handle stream), (stream)) \
	X(host_function, (hy_handle stream, uintptr_t function, uintptr_t argument), (stream, function, argument)) \
	X(write_value, (hy_handle stream, hy_address address, uint64_t value, unsigned flags), (stream, address, value, flags)) \
	X(wait_value, (hy_handle stream, hy_address address, uint64_t value, unsigned flags), (stream, address, value, flags)) \
	X(wait_value_masked, (hy_handle stream, hy_address address, uint64_t value, unsigned flags, uint64_t mask), (stream, address, value, flags, mask)) \
	X(create_event, (hy_handle *event, unsigned flags), (event, flags)) \
	X(create_timed_event, (hy_handle *event), (event)) \
	X(destroy_event, (hy_handle event), (event)) \
	X(record_event, (hy_handle event, hy_handle stream), (event, stream)) \
	X(wait_event, (hy_handle stream, hy_handle event, unsigned flags), (stream, event, flags)) \
	X(query_event, (hy_handle event), (event)) \
	X(elapsed, (float *milliseconds, hy_handle start, hy_handle end), (milliseconds, start, end)) \
	X(granularity, (size_t *size, const hy_allocation *kind, int option), (size, kind, option)) \
	X(create_physical, (hy_physical *memory, size_t size, const hy_allocation *kind, uint64_t flags), (memory, size, kind, flags)) \
	X(retain_physical, (hy_physical *memory, hy_address address), (memory, address)) \
	X(release_physical, (hy_physical memory), (memory)) \
	X(export_physical, (void *handle, hy_physical memory, int type, uint64_t flags), (handle, memory, type, flags)) \
	X(import_physical, (hy_physical *memory, uintptr_t fd, int type), (memory, fd, type)) \
	X(import_by_pointer, (hy_physical *memory, void *handle, int type), (memory, handle, type)) \
	X(reserve, (hy_address *address, size_t size, size_t alignment, hy_address hint, uint64_t flags), (address, size, alignment, hint, flags)) \
	X(unreserve, (hy_address address, size_t size), (address, size)) \
	X(map, (hy_address address, size_t size, size_t offset, hy_physical memory, uint64_t flags), (address, size, offset, memory, flags)) \
	X(unmap, (hy_address address, size_t size), (address, size)) \
	X(set_access, (hy_address address, size_t size, const hy_access *access, size_t count), (address, size, access, count)) \
	X(get_access, (uint64_t *flags, const hy_location *location, hy_address address), (flags, location, address)) \
	X(multicast_granularity, (size_t *size, const void *team, int option), (size, team, option)) \
	X(create_multicast, (hy_physical *object, const void *team), (object, team)) \
	X(add_to_multicast, (hy_physical object, int device), (object, device)) \
	X(bind_multicast, (hy_physical object, size_t at, hy_physical memory, size_t from, size_t size, uint64_t flags), (object, at, memory, from, size, flags)) \
	X(unbind_multicast, (hy_physical object, int device, size_t at, size_t size), (object, device, at, size)) \
	X(export_ipc, (void *handle, hy_address address), (handle, address)) \
	X(open_ipc_64, (hy_address *address, hy_ipc_64 handle, unsigned flags), (address, handle, flags)) \
	X(open_ipc_128, (hy_address *address, hy_ipc_128 handle, unsigned flags), (address, handle, flags)) \
	X(close_ipc, (hy_address address), (address)) \
	X(begin_capture, (hy_handle stream, int mode), (stream, mode)) \
	X(end_capture, (hy_handle stream, hy_handle *graph), (stream, graph)) \
	X(destroy_graph, (hy_handle graph), (graph)) \
	X(instantiate, (hy_handle *executable, hy_handle graph, uint64_t flags), (executable, graph, flags)) \
	X(launch_graph, (hy_handle executable, hy_handle stream), (executable, stream)) \
	X(destroy_executable, (hy_handle executable), (executable)) \
	X(create_user_object, (hy_handle *object, uintptr_t argument, uintptr_t destroy, unsigned references, unsigned flags), (object, argument, destroy, references, flags)) \
	X(release_user_object, (hy_handle object, unsigned references), (object, references)) \
	X(retain_user_object, (hy_handle graph, hy_handle object, unsigned references, unsigned flags), (graph, object, references, flags)) \
	X(load_module, (hy_handle *module, const void *image), (module, image)) \
	X(unload_module, (hy_handle module), (module)) \
	X(find_kernel, (hy_handle *kernel, hy_handle module, const char *name), (kernel, module, name)) \
	X(parameter_info, (hy_handle kernel, size_t index, size_t *offset, size_t *size), (kernel, index, offset, size))

typedef struct {
#define X(slot, parameters, arguments) int (*slot) parameters;
	HY_INNER_SLOTS(X)
	HY_SLOTS(X)
#undef X
} hy_api;

#endif
