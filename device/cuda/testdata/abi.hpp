// What the assertions that abi_test.go generates are made of.

// Without this, macros hide a function's older ABI behind its newest.
#define __CUDA_API_VERSION_INTERNAL
#include <cuda.h>

#include "../../../internal/binding/gpu/api.h"
#include "../../../internal/testutil/testdata/abi.hpp"

#define SAME_CALL(slot, function) same_call(decltype(hy_api::slot){}, decltype(&function){})
