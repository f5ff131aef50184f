// A CUDA-like library: the calls of one dialect, under the names and numbers of the header VENDOR.
#include "export.h"

#define DRIVER_API 1
#define RUNTIME_API 2

#include VENDOR

#if DIALECT != DRIVER_API && DIALECT != RUNTIME_API
#error "the vendor's header must define DIALECT as DRIVER_API or RUNTIME_API"
#endif

#include "tables.h"

static int code_for(int code) {
	for (size_t i = 1; i < COUNT(codes); i++)
		if (codes[i].ours == code) return codes[i].theirs;
	return code;
}

static bool version_from(int since) { return settings.driver_version >= since; }

// as_cuda says when something came that came to CUDA in this version.
static int as_cuda(int since) { return traits.cuda_versions ? since : 0; }

// API exports a call of the part PART. Its version is CUDA's.
#define API(stem, cuda_since, needs, parameters, body) \
	static int stem##_call parameters { \
		int code = call_begin(TEXT(PREFIX) #stem, needs); \
		return code_for(call_end(code ? code : (body), needs)); \
	} \
	EXPORT(PREFIX, stem, symbol_present(TEXT(PREFIX) #stem, first_version(vendor.lacks, traits.since, PART, #stem, as_cuda(cuda_since))))

static inline int wrong_abi(void) { return violation(NOT_SUPPORTED, "this name has another ABI than the one simulated"); }

// WRONG_ABI exports a name that a real library has too, with other arguments than its namesake.
#define WRONG_ABI(stem, cuda_since) API(stem, cuda_since, NOTHING, (void), wrong_abi())

#include "arguments.h"
#include "common.h"

#if DIALECT == DRIVER_API
#include "driver.h"
#else
#include "runtime.h"
#endif

#undef PART
#define PART "base"
CALLS
