// A vendor from outside, with numbers of her own.
#define BACKEND "acme"
#define DIALECT RUNTIME_API
#define PREFIX acme
#define LIBRARY "libacme.so.1"
#define DEVICES .driver_version = 1020, .filters = {{"ACME_VISIBLE_DEVICES"}}, .lacks = "multicast,fabric"
#define NUMBERS .stream_non_blocking = 4
#define ATTRIBUTES [HAS_VMM] = 7
#define CODES {INVALID_DEVICE, 55}

#define CCL_PREFIX accl
#define CCL_LIBRARY "libaccl.so.2"
#define CCL .version = 22105
#define CCL_TYPES [BFLOAT16] = 8, [FLOAT64] = NONE
