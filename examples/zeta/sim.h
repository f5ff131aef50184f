// Zeta's libraries, as Halyard's simulator is to imitate them. With a real SDK, take these
// numbers from its headers, and not from the table that they are to test.
#define BACKEND "zeta"
#define DIALECT RUNTIME_API
#define PREFIX zt
#define LIBRARY "libzeta.so.1"
#define DEVICES .device_name = "Zeta One (simulated)", .driver_version = 2010, .filters = {{"ZETA_VISIBLE_DEVICES"}}, .lacks = "multicast,fabric"
#define WAIT_HAS_MASK
#define NUMBERS .stream_non_blocking = 4
#define ATTRIBUTES [HAS_VMM] = 7
#define CODES {NOT_READY, 55}

#define CCL_PREFIX zccl
#define CCL_LIBRARY "libzccl.so.2"
#define CCL .version = 22703
