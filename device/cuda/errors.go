//go:build cgo && cuda

package cuda

import (
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/gpu"
)

// codes gives each sticky error the class ErrDeviceLost: only a new process clears one.
var codes = map[int]gpu.Code{
	1:   {Name: "CUDA_ERROR_INVALID_VALUE", Class: errs.ErrInvalidArgument},
	2:   {Name: "CUDA_ERROR_OUT_OF_MEMORY", Class: errs.ErrOutOfMemory},
	3:   {Name: "CUDA_ERROR_NOT_INITIALIZED"},
	4:   {Name: "CUDA_ERROR_DEINITIALIZED", Class: errs.ErrClosed},
	34:  {Name: "CUDA_ERROR_STUB_LIBRARY", Class: errs.ErrNotSupported},
	36:  {Name: "CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER", Class: errs.ErrNotSupported},
	46:  {Name: "CUDA_ERROR_DEVICE_UNAVAILABLE", Class: errs.ErrBusy, Hint: "another process may hold the device in exclusive mode"},
	100: {Name: "CUDA_ERROR_NO_DEVICE", Class: errs.ErrNotSupported},
	101: {Name: "CUDA_ERROR_INVALID_DEVICE", Class: errs.ErrInvalidArgument},
	200: {Name: "CUDA_ERROR_INVALID_IMAGE", Class: errs.ErrInvalidArgument},
	201: {Name: "CUDA_ERROR_INVALID_CONTEXT", Class: errs.ErrInvalidArgument},
	205: {Name: "CUDA_ERROR_MAP_FAILED"},
	208: {Name: "CUDA_ERROR_ALREADY_MAPPED", Class: errs.ErrInvalidArgument},
	209: {Name: "CUDA_ERROR_NO_BINARY_FOR_GPU", Class: errs.ErrNotSupported},
	211: {Name: "CUDA_ERROR_NOT_MAPPED", Class: errs.ErrInvalidArgument},
	214: {Name: "CUDA_ERROR_ECC_UNCORRECTABLE", Class: errs.ErrDeviceLost},
	217: {Name: "CUDA_ERROR_PEER_ACCESS_UNSUPPORTED", Class: errs.ErrNotSupported},
	218: {Name: "CUDA_ERROR_INVALID_PTX", Class: errs.ErrInvalidArgument},
	220: {Name: "CUDA_ERROR_NVLINK_UNCORRECTABLE", Class: errs.ErrDeviceLost},
	221: {Name: "CUDA_ERROR_JIT_COMPILER_NOT_FOUND", Class: errs.ErrNotSupported},
	222: {Name: "CUDA_ERROR_UNSUPPORTED_PTX_VERSION", Class: errs.ErrNotSupported},
	226: {Name: "CUDA_ERROR_CONTAINED", Class: errs.ErrDeviceLost},
	304: {Name: "CUDA_ERROR_OPERATING_SYSTEM"},
	400: {Name: "CUDA_ERROR_INVALID_HANDLE", Class: errs.ErrInvalidArgument},
	401: {Name: "CUDA_ERROR_ILLEGAL_STATE", Hint: "for multicast, check the state of the fabric manager"},
	500: {Name: "CUDA_ERROR_NOT_FOUND", Class: errs.ErrInvalidArgument},
	600: {Name: "CUDA_ERROR_NOT_READY", Class: errs.ErrBusy},
	700: {Name: "CUDA_ERROR_ILLEGAL_ADDRESS", Class: errs.ErrDeviceLost},
	701: {Name: "CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES", Class: errs.ErrInvalidArgument},
	702: {Name: "CUDA_ERROR_LAUNCH_TIMEOUT", Class: errs.ErrDeviceLost},
	704: {Name: "CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED", Class: errs.ErrInvalidArgument},
	709: {Name: "CUDA_ERROR_CONTEXT_IS_DESTROYED", Class: errs.ErrDeviceLost},
	710: {Name: "CUDA_ERROR_ASSERT", Class: errs.ErrDeviceLost},
	711: {Name: "CUDA_ERROR_TOO_MANY_PEERS", Class: errs.ErrOutOfMemory},
	712: {Name: "CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED", Class: errs.ErrBusy, Hint: "another library has registered some of these bytes"},
	713: {Name: "CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED", Class: errs.ErrInvalidArgument},
	714: {Name: "CUDA_ERROR_HARDWARE_STACK_ERROR", Class: errs.ErrDeviceLost},
	715: {Name: "CUDA_ERROR_ILLEGAL_INSTRUCTION", Class: errs.ErrDeviceLost},
	716: {Name: "CUDA_ERROR_MISALIGNED_ADDRESS", Class: errs.ErrDeviceLost},
	717: {Name: "CUDA_ERROR_INVALID_ADDRESS_SPACE", Class: errs.ErrDeviceLost},
	718: {Name: "CUDA_ERROR_INVALID_PC", Class: errs.ErrDeviceLost},
	719: {Name: "CUDA_ERROR_LAUNCH_FAILED", Class: errs.ErrDeviceLost},
	721: {Name: "CUDA_ERROR_TENSOR_MEMORY_LEAK", Class: errs.ErrDeviceLost},
	800: {Name: "CUDA_ERROR_NOT_PERMITTED", Class: errs.ErrNotSupported},
	801: {Name: "CUDA_ERROR_NOT_SUPPORTED", Class: errs.ErrNotSupported},
	802: {Name: "CUDA_ERROR_SYSTEM_NOT_READY", Class: errs.ErrBusy, Hint: "the fabric manager is not ready, which may pass"},
	803: {Name: "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", Hint: "the library and the kernel module are of different versions"},
	810: {Name: "CUDA_ERROR_MPS_CLIENT_TERMINATED", Class: errs.ErrDeviceLost},
	909: {Name: "CUDA_ERROR_TIMEOUT"},
	911: {Name: "CUDA_ERROR_EXTERNAL_DEVICE", Class: errs.ErrDeviceLost},
	999: {Name: "CUDA_ERROR_UNKNOWN"},
}
