// The calls that the binding makes, in types that NCCL and the libraries like it share. A vendor fills
// the slots that it has with looked-up pointers.
#ifndef HALYARD_GPUCCL_API_H
#define HALYARD_GPUCCL_API_H

#ifndef HALYARD_GPU_API_H
#include "../gpu/api.h"
#endif

typedef struct { char bytes[128]; } hy_ccl_id;

// The start of NCCL's configuration. A library reads only size bytes, and of those
// only the fields that the stated version had.
typedef struct {
	size_t size;
	unsigned magic, version;
	int blocking, unset;
} hy_ccl_config;

#define HY_CCL_CONFIG_MAGIC 0xcafebeef

enum { HY_CCL_DRIVER_ERROR = 1, HY_CCL_INVALID_ARGUMENT = 4, HY_CCL_REMOTE_ERROR = 6, HY_CCL_IN_PROGRESS = 7 };
enum { HY_CCL_SCALAR_ON_HOST = 1 };
enum { HY_CCL_REVOKE_DEFAULT = 0, HY_CCL_SHRINK_ABORT = 1 };

// The slots that return text: X(slot, parameters).
#define HY_CCL_TEXT_SLOTS(X) \
	X(error_string, (int code)) \
	X(last_error, (hy_handle comm))

// The slots that the binding's C code alone calls: X(slot, parameters, arguments).
#define HY_CCL_INNER_SLOTS(X) \
	X(init_config, (hy_handle *comm, int ranks, hy_ccl_id id, int rank, hy_ccl_config *config), ()) \
	X(async_error, (hy_handle comm, int *code), ()) \
	X(group_start, (void), ()) \
	X(group_end, (void), ()) \
	X(make_scaled_sum, (int *op, void *scalar, int type, int residence, hy_handle comm), ()) \
	X(destroy_op, (int op, hy_handle comm), ()) \
	X(all_reduce, (hy_address send, hy_address recv, size_t count, int type, int op, hy_handle comm, hy_handle stream), ()) \
	X(reduce, (hy_address send, hy_address recv, size_t count, int type, int op, int root, hy_handle comm, hy_handle stream), ()) \
	X(reduce_scatter, (hy_address send, hy_address recv, size_t count, int type, int op, hy_handle comm, hy_handle stream), ()) \
	X(broadcast, (hy_address send, hy_address recv, size_t count, int type, int root, hy_handle comm, hy_handle stream), ()) \
	X(all_gather, (hy_address send, hy_address recv, size_t count, int type, hy_handle comm, hy_handle stream), ()) \
	X(gather, (hy_address send, hy_address recv, size_t count, int type, int root, hy_handle comm, hy_handle stream), ()) \
	X(scatter, (hy_address send, hy_address recv, size_t count, int type, int root, hy_handle comm, hy_handle stream), ()) \
	X(all_to_all, (hy_address send, hy_address recv, size_t count, int type, hy_handle comm, hy_handle stream), ()) \
	X(send, (hy_address send, size_t count, int type, int peer, hy_handle comm, hy_handle stream), ()) \
	X(recv, (hy_address recv, size_t count, int type, int peer, hy_handle comm, hy_handle stream), ())

// The slots that Go calls.
#define HY_CCL_SLOTS(X) \
	X(version, (int *version), (version)) \
	X(unique_id, (hy_ccl_id *id), (id)) \
	X(init, (hy_handle *comm, int ranks, hy_ccl_id id, int rank), (comm, ranks, id, rank)) \
	X(finalize, (hy_handle comm), (comm)) \
	X(destroy, (hy_handle comm), (comm)) \
	X(abort, (hy_handle comm), (comm)) \
	X(revoke, (hy_handle comm, int flags), (comm, flags)) \
	X(shrink, (hy_handle comm, int *excluded, int count, hy_handle *child, hy_ccl_config *config, int flags), (comm, excluded, count, child, config, flags)) \
	X(mem_alloc, (hy_address *address, size_t size), (address, size)) \
	X(mem_free, (hy_address address), (address)) \
	X(register_buffer, (hy_handle comm, hy_address address, size_t size, hy_handle *handle), (comm, address, size, handle)) \
	X(deregister_buffer, (hy_handle comm, hy_handle handle), (comm, handle)) \
	X(register_window, (hy_handle comm, hy_address address, size_t size, hy_handle *window, int flags), (comm, address, size, window, flags)) \
	X(deregister_window, (hy_handle comm, hy_handle window), (comm, window))

typedef struct {
#define X(slot, parameters) const char *(*slot) parameters;
	HY_CCL_TEXT_SLOTS(X)
#undef X
#define X(slot, parameters, arguments) int (*slot) parameters;
	HY_CCL_INNER_SLOTS(X)
	HY_CCL_SLOTS(X)
#undef X
} hy_ccl_api;

#endif
