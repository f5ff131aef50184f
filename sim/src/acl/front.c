// Huawei's runtime, libascendcl.so. Its numbers are those of ACL 1.17's headers.
#include "export.h"

const struct vendor vendor = {
	.name = "cann",
	.device_name = "Ascend (simulated)",
	.filters = {{"ASCEND_RT_VISIBLE_DEVICES"}},
	.pci_domain = 0x5E00,
	.lacks = "",
	.works_since = "",
	.queues = 8,
	.granularity = 2 << 20,
	.recommended_granules = 1,
	.lowercase_bus_id = true,
	.plain_waits = true,
	.own_queues = true,
};

// A code that is ACL's already, such as a planned failure's, passes as it is.
static int code_for(int code) {
	switch (code) {
	case INVALID_VALUE: case INVALID_DIRECTION: case NOT_FOUND: return 107000;
	case INVALID_DEVICE: return 107001;
	case INVALID_CONTEXT: return 107002;
	case MISALIGNED_ADDRESS: return 107008;
	case INVALID_HANDLE: return 107017;
	case CAPTURE_UNSUPPORTED: return 107030;
	case NOT_INITIALIZED: return 100001;
	case NOT_SUPPORTED: case PEER_ACCESS_UNSUPPORTED: return 207000;
	case OUT_OF_MEMORY: return 207001;
	case NO_DEVICE: return 207004;
	case NOT_PERMITTED: return 207006;
	case ILLEGAL_ADDRESS: return 507013;
	case ALREADY_REGISTERED: return 507910;
	case NOT_REGISTERED: return 507911;
	default: return code && code <= UNKNOWN ? 507000 : code;
	}
}

#define API(stem, needs, parameters, body) \
	static int stem##_call parameters { \
		int code = call_begin("acl" #stem, needs); \
		return code_for(call_end(code ? code : (body), needs)); \
	} \
	EXPORT(acl, stem, symbol_present("acl" #stem, 0))

enum { PAGE = 4096 };

struct location {
	uint32_t id;
	int type;
};
enum { ON_HOST, ON_DEVICE };

static bool is_here(struct location location) { return location.type == ON_DEVICE && (int)location.id == current->ordinal; }

#include "context.h"
#include "memory.h"
#include "stream.h"
#include "sharing.h"
