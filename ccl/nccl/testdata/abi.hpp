// What the assertions that abi_test.go generates are made of.

#include <cuda.h>
#include <limits.h>
#include <nccl.h>

#include "../../../internal/binding/gpuccl/api.h"
#include "../../../internal/testutil/testdata/abi.hpp"

// We pass the start of a configuration, whose fields have claims of their own.
template <> constexpr bool same_value<hy_ccl_config, ncclConfig_t>() { return sizeof(hy_ccl_config) <= sizeof(ncclConfig_t); }

// A window is a handle, though some releases show what it points to.
#if NCCL_VERSION_CODE >= 22703
template <> constexpr bool same_value<hy_handle, ncclWindow_t>() { return sizeof(hy_handle) == sizeof(ncclWindow_t); }
#endif

constexpr ncclConfig_t initial = NCCL_CONFIG_INITIALIZER;

#define SAME_CALL(slot, function) same_call(decltype(hy_ccl_api::slot){}, decltype(&function){})
