// libnccl.so.2: NVIDIA's names, and the release that brought each.
#include "names.h"

#define PREFIXED(suffix) nccl##suffix

enum { MEMORY_SINCE = 21901, WINDOWS_SINCE = 22703, ALL_TO_ALL_SINCE = 22803 };
enum { WINDOW_SYMMETRIC = 1, WINDOW_STRICT_ORDERING = 2 };

struct library library = {
	.driver = "libcuda.so.1",
	.version_variable = "HALYARD_SIM_NCCL_VERSION",
	.blocking_variable = "NCCL_COMM_BLOCKING",
	.version = 23203,
	.fp8_since = 22403,
	.retains_since = 23003,
	.window_flags = WINDOW_SYMMETRIC | WINDOW_STRICT_ORDERING,
	.silent_windows = true,
	.quirky_average = true,
};

#include "common.h"

QUERY(CommCuDevice, DEVICE_OF)
CALL(CommRevoke, 22807, (void *comm, int flags), .action = REVOKE, .comm = comm, .flags = flags)
CALL(CommShrink, 22703, (void *comm, int *excluded, int count, void **out, const struct config *config, int flags),
	.action = SHRINK, .comm = comm, .memory = excluded, .ranks = count, .out = out, .config = config, .flags = flags)
CALL(RedOpCreatePreMulSum, 21104, (int *out, void *scalar, int type, int residence, void *comm),
	.action = MAKE_SCALED_SUM, .out = out, .memory = scalar, .type = type, .flags = residence, .comm = comm)
CALL(RedOpDestroy, 21104, (int op, void *comm), .action = DESTROY_OPERATOR, .op = op, .comm = comm)
UNROOTED(AlltoAll, ALL_TO_ALL_SINCE, ALL_TO_ALL)
ROOTED(Gather, ALL_TO_ALL_SINCE, GATHER)
ROOTED(Scatter, ALL_TO_ALL_SINCE, SCATTER)
