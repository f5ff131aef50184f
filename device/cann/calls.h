// For each of ACL's calls, a namesake that takes a context first, or 0 for none.
#include "api.h"

__attribute__((weak)) hy_api hy_acl;
typedef struct { int code; const char *symbol; } hy_result;

// ACL cannot take a thread's context away, so a thread that had none keeps ours.
// In relaxed mode, no call spoils a graph that another library is capturing.
#define HY_BOUND(context, symbol, call) \
	hy_ref before = 0; \
	int mode = HY_MODEL_RI_CAPTURE_MODE_RELAXED; \
	hy_acl.aclrtGetCurrentContext(&before); \
	int code = context && context != before ? hy_acl.aclrtSetCurrentContext(context) : 0; \
	int relaxed = context && hy_acl.aclmdlRICaptureThreadExchangeMode && !hy_acl.aclmdlRICaptureThreadExchangeMode(&mode); \
	code = code ?: hy_acl.symbol ? (call) : HY_ERROR_RT_FEATURE_NOT_SUPPORT; \
	if (relaxed) hy_acl.aclmdlRICaptureThreadExchangeMode(&mode); \
	if (before && before != context) hy_acl.aclrtSetCurrentContext(before); \
	return (hy_result){code, #symbol}

#define HY_LIST(...) __VA_ARGS__
#define HY_WRAPPER(needed_by, symbol, parameters, arguments) \
	static inline hy_result symbol(hy_ref context, HY_LIST parameters) { HY_BOUND(context, symbol, hy_acl.symbol arguments); }
ACL_CALLS(HY_WRAPPER)

static inline hy_result hy_open(int device, hy_ref *out) { HY_BOUND(0, aclrtSetDevice, hy_acl.aclrtSetDevice(device) ?: hy_acl.aclrtGetCurrentContext(out)); }
static inline const char *hy_name(void) { return (hy_acl.aclrtGetSocName ? hy_acl.aclrtGetSocName() : NULL) ?: "Ascend"; }
