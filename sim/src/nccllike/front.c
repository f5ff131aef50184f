// An NCCL-like library: NCCL's calls, each from the release that brought it, under the names and
// numbers of the header VENDOR.
#include "names.h"

// The faults and habits of NCCL itself, which its forks inherit.
#define NCCL_TRAITS .blocking_variable = "NCCL_COMM_BLOCKING", .retains_since = 23003, .silent_windows = true, .quirky_average = true

#include VENDOR

#ifndef CCL
#define CCL
#endif
#ifndef CCL_TYPES
#define CCL_TYPES
#endif
#ifndef CCL_OPERATORS
#define CCL_OPERATORS
#endif
#ifndef CCL_CALLS
#define CCL_CALLS
#endif

enum { WINDOW_SYMMETRIC = 1, WINDOW_STRICT_ORDERING = 2 };

struct library library = {
	.driver = BACKEND,
	.version = 22707,
	.lacks = "",
	.since = "",
	.fp8_since = 22403,
	.fp8_computes = {{900, NEVER}},
	.retains_since = NEVER,
	.window_flags = WINDOW_SYMMETRIC | WINDOW_STRICT_ORDERING,
	CCL
};

static const int types[] = {INT8, UINT8, INT32, UINT32, INT64, UINT64, FLOAT16, FLOAT32, FLOAT64, BFLOAT16, E4M3, E5M2, CCL_TYPES};
static const int operators[] = {SUM, PRODUCT, MAXIMUM, MINIMUM, AVERAGE, CCL_OPERATORS};

// index_of leaves alone a number beyond the table, such as that of an operator that a user has made.
static int index_of(int number, const int *numbers, int count) {
	for (int i = 0; i < count; i++)
		if (numbers[i] == number && number != NONE) return i;
	return number >= count ? number : NONE;
}

static int type_of(int number) { return index_of(number, types, COUNT(types)); }
static int op_of(int number) { return index_of(number, operators, COUNT(operators)); }

#define PART "base"
NAME(int, GetVersion, 0, (int *version), version ? (*version = library.own_version ?: library.version, OK) : INVALID_ARGUMENT)
NAME(const char *, GetErrorString, 0, (int code), result_text(code))
NAME(const char *, GetLastError, 21304, (__attribute__((unused)) void *comm), last_error())

CALL(GetUniqueId, 0, (struct unique_id *id), .action = UNIQUE_ID, .out = id)
CALL(CommInitRank, 0, (void **out, int ranks, struct unique_id id, int rank),
	.action = INIT, .out = out, .ranks = ranks, .id = &id, .rank = rank)
CALL(CommInitRankConfig, 21403, (void **out, int ranks, struct unique_id id, int rank, const struct config *config),
	.action = INIT, .out = out, .ranks = ranks, .id = &id, .rank = rank, .config = config)
CALL(CommFinalize, 21403, (void *comm), .action = FINALIZE, .comm = comm)
CALL(CommDestroy, 0, (void *comm), .action = DESTROY, .comm = comm)
CALL(CommAbort, 2402, (void *comm), .action = ABORT, .comm = comm)
CALL(CommGetAsyncError, 2402, (void *comm, int *out), .action = POLL, .comm = comm, .out = out)
QUERY(CommCount, COUNT_OF)
QUERY(CommUserRank, RANK_OF)
QUERY(CommCuDevice, DEVICE_OF)
CALL(CommRevoke, 22807, (void *comm, int flags), .action = REVOKE, .comm = comm, .flags = flags)
CALL(CommShrink, 22703, (void *comm, int *excluded, int count, void **out, const struct config *config, int flags),
	.action = SHRINK, .comm = comm, .memory = excluded, .ranks = count, .out = out, .config = config, .flags = flags)

CALL(GroupStart, 0, (void), .action = GROUP_START)
CALL(GroupEnd, 0, (void), .action = GROUP_END)
CALL(AllReduce, 0, (BUFFERS, int op, PLACE), COLLECTIVE(ALL_REDUCE), .op = op_of(op))
CALL(ReduceScatter, 0, (BUFFERS, int op, PLACE), COLLECTIVE(REDUCE_SCATTER), .op = op_of(op))
CALL(Reduce, 0, (BUFFERS, int op, int root, PLACE), COLLECTIVE(REDUCE), .op = op_of(op), .peer = root)
ROOTED(Broadcast, 0, BROADCAST)
UNROOTED(AllGather, 0, ALL_GATHER)
UNROOTED(AlltoAll, 22803, ALL_TO_ALL)
ROOTED(Gather, 22803, GATHER)
ROOTED(Scatter, 22803, SCATTER)
CALL(Send, 2703, (const void *send, size_t count, int type, int peer, PLACE), .action = SEND, .send = send, .peer = peer, DATA)
CALL(Recv, 2703, (void *receive, size_t count, int type, int peer, PLACE),
	.action = RECEIVE, .receive = receive, .peer = peer, DATA)

CCL_CALLS

#undef PART
#define PART "scaled_sums"
CALL(RedOpCreatePreMulSum, 21104, (int *out, void *scalar, int type, int residence, void *comm),
	.action = MAKE_SCALED_SUM, .out = out, .memory = scalar, .type = type_of(type), .flags = residence, .comm = comm)
CALL(RedOpDestroy, 21104, (int op, void *comm), .action = DESTROY_OPERATOR, .op = op, .comm = comm)

#undef PART
#define PART "memory"
CALL(MemAlloc, 21901, (void **out, size_t size), .action = MEM_ALLOC, .out = out, .size = size)
CALL(MemFree, 21901, (void *memory), .action = MEM_FREE, .memory = memory)
CALL(CommRegister, 21901, (void *comm, void *memory, size_t size, void **out),
	.action = REGISTER, .comm = comm, .memory = memory, .size = size, .out = out)
CALL(CommDeregister, 21901, (void *comm, void *handle), .action = DEREGISTER, .comm = comm, .handle = handle)

#undef PART
#define PART "windows"
CALL(CommWindowRegister, 22703, (void *comm, void *memory, size_t size, void **out, int flags),
	.action = WINDOW_REGISTER, .comm = comm, .memory = memory, .size = size, .out = out, .flags = flags)
CALL(CommWindowDeregister, 22703, (void *comm, void *handle), .action = WINDOW_DEREGISTER, .comm = comm, .handle = handle)
