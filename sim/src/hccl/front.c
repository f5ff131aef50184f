// HCCL's names and numbers. Its rules are in ccl/serial.c.
#include "nccllike/names.h"

#define CCL_PREFIX Hccl
#define PART "base"

struct library library = {
	.driver = "cann", .version_variable = "HALYARD_SIM_HCCL_VERSION", .version = 90200,
	.lacks = "", .since = "", .fp8_since = NEVER, .retains_since = NEVER, .serial = true,
};

enum { E_PARA = 1, E_INTERNAL = 4, E_SYSCALL = 8, E_TIMEOUT = 9, E_RUNTIME = 15, E_REMOTE = 21, E_LAST = 24 };

// A negative code is a planned one, in HCCL's own numbers.
static int result_of(int code) {
	static const int results[] = {
		[DRIVER_ERROR] = E_RUNTIME, [SYSTEM_ERROR] = E_SYSCALL, [INTERNAL_ERROR] = E_INTERNAL, [INVALID_ARGUMENT] = E_PARA,
		[INVALID_USAGE] = E_PARA, [REMOTE_ERROR] = E_REMOTE, [IN_PROGRESS] = E_INTERNAL, [TIMEOUT] = E_TIMEOUT,
	};
	return code < -E_LAST ? E_RUNTIME : code < 0 ? -code : results[code];
}

// The 16-bit integers are not simulated.
static int type_of(int number) {
	static const int types[] = {INT8, NONE, INT32, FLOAT16, FLOAT32, INT64, UINT64, UINT8, NONE, UINT32, FLOAT64, BFLOAT16};
	return number >= 0 && number < (int)COUNT(types) ? types[number] : NONE;
}

static int op_of(int number) { return number <= MINIMUM ? number : NONE; }

#define REQUEST(...) result_of(forward(&(struct request){.symbol = symbol, .late_symbol = late_symbol, __VA_ARGS__}))
#define HCCL(stem, parameters, ...) NAME(int, stem, 0, parameters, (REQUEST(__VA_ARGS__)))

// The core's id over and over, so that a caller who cuts it short is found out.
struct root_info {
	char bytes[4108];
};

static int root_info_spread(struct root_info *info, int code) {
	for (size_t i = sizeof(struct unique_id); !code && i < sizeof *info; i++) info->bytes[i] = info->bytes[i % sizeof(struct unique_id)];
	return code;
}

static const struct unique_id *id_in(const struct root_info *info) {
	static const struct unique_id damaged;
	size_t period = sizeof damaged;
	return info && !memcmp(info->bytes, info->bytes + period, sizeof *info - period) ? (const void *)info : &damaged;
}

static int poll_result(int *out, int code) {
	if (!code) *out = result_of(*out);
	return code;
}

struct message {
	int receives;
	void *buffer;
	uint64_t count;
	int type;
	uint32_t peer;
};

// The batch is a group, whose parts cannot be made to fail by the batch's name.
static int batch(const char *name, const struct message *messages, uint32_t count, PLACE) {
	const char *symbol = name, *late_symbol = NULL;
	TRY(REQUEST(.action = GROUP_START));
	symbol = "HcclBatchSendRecv:part";
	for (const struct message *m = messages; m != messages + count; m++)
		(void)REQUEST(.action = m->receives ? RECEIVE : SEND, .send = m->buffer, .receive = m->buffer, .count = m->count, .type = type_of(m->type),
			.peer = m->peer, .comm = comm, .stream = stream);
	return REQUEST(.action = GROUP_END);
}

NAME(int, GetRootInfo, 0, (struct root_info *info), root_info_spread(info, REQUEST(.action = UNIQUE_ID, .out = info)))
HCCL(CommInitRootInfo, (uint32_t ranks, const struct root_info *info, uint32_t rank, void **out),
	.action = INIT, .out = out, .ranks = ranks, .id = id_in(info), .rank = rank)
HCCL(CommDestroy, (void *comm), .action = DESTROY, .comm = comm)
NAME(int, GetCommAsyncError, 0, (void *comm, int *out), poll_result(out, REQUEST(.action = POLL, .comm = comm, .out = out)))

HCCL(AllReduce, (BUFFERS, int op, PLACE), COLLECTIVE(ALL_REDUCE), .op = op_of(op))
HCCL(ReduceScatter, (BUFFERS, int op, PLACE), COLLECTIVE(REDUCE_SCATTER), .op = op_of(op))
HCCL(Reduce, (BUFFERS, int op, uint32_t root, PLACE), COLLECTIVE(REDUCE), .op = op_of(op), .peer = root)
HCCL(AllGather, (BUFFERS, PLACE), COLLECTIVE(ALL_GATHER))
HCCL(Broadcast, (void *buffer, size_t count, int type, uint32_t root, PLACE), .action = BROADCAST, .send = buffer, .receive = buffer, .peer = root, DATA)
HCCL(AlltoAll, (const void *send, size_t count, int type, void *receive, size_t received, int receive_type, PLACE),
	.action = ALL_TO_ALL, .send = send, .receive = receive, .count = count, .comm = comm, .stream = stream,
	.type = count == received && type == receive_type ? type_of(type) : NONE)
NAME(int, BatchSendRecv, 0, (const struct message *messages, uint32_t count, PLACE), batch(symbol, messages, count, comm, stream))
