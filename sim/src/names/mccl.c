// libmccl.so: MetaX's names, and the release that brought each.
#include <mccl.h>

#include "names.h"

#define PREFIXED(suffix) mccl##suffix

enum { MEMORY_SINCE = 23004, WINDOWS_SINCE = 23004 };

struct library library = {
	.driver = "libmcruntime.so",
	.version_variable = "HALYARD_SIM_MCCL_VERSION",
	.version = 23004,
	.fp8_since = INT32_MAX,
	.retains_since = INT32_MAX,
	.window_flags = MCCL_WIN_COLL_SYMMETRIC,
};

#include "common.h"

QUERY(CommMcDevice, DEVICE_OF)
UNROOTED(AllToAll, 0, ALL_TO_ALL)
ROOTED(Gather, 0, GATHER)
ROOTED(Scatter, 0, SCATTER)
CALL(AllToAllv, 0,
	(const void *send, const size_t *send_counts, const size_t *send_offsets, void *receive, const size_t *receive_counts,
		const size_t *receive_offsets, int type, PLACE),
	.action = ALL_TO_ALL_V, .send = send, .send_counts = send_counts, .send_offsets = send_offsets, .receive = receive,
	.receive_counts = receive_counts, .receive_offsets = receive_offsets, .type = type, .comm = comm, .stream = stream)
