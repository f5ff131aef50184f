// The calls of HCCL that the binding makes, and those of ACL that go with them.
#include <stdint.h>

typedef struct { char bytes[4108]; } hy_hccl_id;
typedef struct { int direction; uintptr_t buffer; uint64_t count; int datatype; uint32_t peer; } hy_hccl_message;

enum { HY_HCCL_SEND = 0, HY_HCCL_RECV = 1, HY_HCCL_VERSION_SIZE = 128 };

#define HY_HCCL_BUFFERS uintptr_t send, uintptr_t recv, uint64_t count, int type
#define HY_HCCL_PLACE uintptr_t comm, uintptr_t stream

// X(slot, parameters, arguments)
#define HY_HCCL_SLOTS(X) \
	X(root_info, (hy_hccl_id *id), (id)) \
	X(init, (uint32_t ranks, hy_hccl_id *id, uint32_t rank, uintptr_t *comm), (ranks, id, rank, comm)) \
	X(destroy, (uintptr_t comm), (comm)) \
	X(async_error, (uintptr_t comm, int *code), (comm, code)) \
	X(all_reduce, (HY_HCCL_BUFFERS, int op, HY_HCCL_PLACE), (send, recv, count, type, op, comm, stream)) \
	X(reduce_scatter, (HY_HCCL_BUFFERS, int op, HY_HCCL_PLACE), (send, recv, count, type, op, comm, stream)) \
	X(reduce, (HY_HCCL_BUFFERS, int op, uint32_t root, HY_HCCL_PLACE), (send, recv, count, type, op, root, comm, stream)) \
	X(all_gather, (HY_HCCL_BUFFERS, HY_HCCL_PLACE), (send, recv, count, type, comm, stream)) \
	X(broadcast, (uintptr_t buffer, uint64_t count, int type, uint32_t root, HY_HCCL_PLACE), (buffer, count, type, root, comm, stream)) \
	X(all_to_all, (uintptr_t send, uint64_t sent, int send_type, uintptr_t recv, uint64_t received, int recv_type, HY_HCCL_PLACE), (send, sent, send_type, recv, received, recv_type, comm, stream)) \
	X(exchange, (hy_hccl_message *messages, uint32_t count, HY_HCCL_PLACE), (messages, count, comm, stream)) \
	X(set_device, (int32_t device), (device)) \
	X(default_stream, (uintptr_t *stream), (stream)) \
	X(version, (char *package, char *text), (package, text))

#define X(slot, parameters, arguments) int (*slot) parameters;
typedef struct { HY_HCCL_SLOTS(X) } hy_hccl_api;
#undef X

#define HY_HCCL_LIST(...) __VA_ARGS__
#define X(slot, parameters, arguments) \
	static inline int hy_hccl_##slot(const hy_hccl_api *api, HY_HCCL_LIST parameters) { return api->slot arguments; }
HY_HCCL_SLOTS(X)
#undef X
