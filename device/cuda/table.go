//go:build cgo && (gpu || cuda)

package cuda

import (
	"github.com/halyard/halyard/device/cudalike"
	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

var backend = cudalike.New(cudalike.Vendor{
	Name: Name, System: system, Dialect: cudalike.DriverAPI, Prefix: "cu", ErrorPrefix: "CUDA_ERROR_",
	// Some container platforms and WSL put the driver in these folders.
	Library:      dl.Search{Variable: "HALYARD_CUDA_LIBRARY", Files: []string{"libcuda.so.1"}, Folders: []string{"/usr/local/nvidia/lib64", "/usr/lib/wsl/lib"}},
	Version:      cudalike.Version{Oldest: 12000},
	KernelFormat: "ptx",
	Capabilities: []driver.Capability{
		driver.CapHostRegister, driver.CapManagedMemory, driver.CapStreamValues, driver.CapRemoteWriteFlush, driver.CapDMABuf, driver.CapIPC,
		driver.CapVMM, driver.CapFabric, driver.CapMulticast, driver.CapPeerAccess, driver.CapKernels, driver.CapGraphs,
	},
	Calls: map[cudalike.Call]cudalike.Function{
		cudalike.CopyBatch:     {Else: &cudalike.Function{Name: "cuMemcpyBatchAsync", Variant: cudalike.WithIndex}},
		cudalike.ParameterInfo: {}, cudalike.PriorityRange: {}, cudalike.CreatePriorityStream: {},
	},
	Numbers: map[cudalike.Number]int{
		cudalike.MajorAttribute:             75,
		cudalike.MinorAttribute:             76,
		cudalike.ManagedAttribute:           83,
		cudalike.ConcurrentManagedAttribute: 89,
		cudalike.HostPointerAttribute:       91,
		cudalike.FlushAttribute:             98,
		cudalike.HostRegisterAttribute:      99,
		cudalike.VMMAttribute:               102,
		cudalike.DescriptorAttribute:        103,
		cudalike.RDMAAttribute:              110,
		cudalike.OrderingAttribute:          118,
		cudalike.StreamValuesAttribute:      122,
		cudalike.DMABufAttribute:            124,
		cudalike.FabricAttribute:            128,
		cudalike.MulticastAttribute:         132,
		cudalike.HostNodeAttribute:          134,
		cudalike.HostFabricAttribute:        143,
		cudalike.PinnedDMABufAttribute:      146,
	},
	Errors: map[int]cudalike.Error{
		36:  {Name: "CUDA_ERROR_CALL_REQUIRES_NEWER_DRIVER", Class: errs.ErrNotSupported},
		218: {Name: "CUDA_ERROR_INVALID_PTX", Class: errs.ErrInvalidArgument, Hint: "its .target may be newer than the device; otherwise ptxas names the line"},
		220: {Name: "CUDA_ERROR_NVLINK_UNCORRECTABLE", Class: errs.ErrDeviceLost},
		221: {Name: "CUDA_ERROR_JIT_COMPILER_NOT_FOUND", Class: errs.ErrNotSupported},
		222: {Name: "CUDA_ERROR_UNSUPPORTED_PTX_VERSION", Class: errs.ErrNotSupported, Hint: "compile with an older toolkit or to a cubin, or update the driver"},
		226: {Name: "CUDA_ERROR_CONTAINED", Class: errs.ErrDeviceLost},
		401: {Name: "CUDA_ERROR_ILLEGAL_STATE", Hint: "for multicast, check the state of the fabric manager"},
		721: {Name: "CUDA_ERROR_TENSOR_MEMORY_LEAK", Class: errs.ErrDeviceLost},
		802: {Name: "CUDA_ERROR_SYSTEM_NOT_READY", Class: errs.ErrBusy, Hint: "the fabric manager is not ready, which may pass"},
		803: {Name: "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH", Hint: "the library and the kernel module are of different versions"},
		804: {Name: "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE", Hint: "take the toolkit's compat folder off the loader's path, so that the machine's own driver is loaded"},
		805: {Name: "CUDA_ERROR_MPS_CONNECTION_FAILED", Hint: "check the MPS daemon and CUDA_MPS_PIPE_DIRECTORY"},
		806: {Name: "CUDA_ERROR_MPS_RPC_FAILURE"},
		807: {Name: "CUDA_ERROR_MPS_SERVER_NOT_READY", Class: errs.ErrBusy},
		808: {Name: "CUDA_ERROR_MPS_MAX_CLIENTS_REACHED", Class: errs.ErrBusy},
		809: {Name: "CUDA_ERROR_MPS_MAX_CONNECTIONS_REACHED", Class: errs.ErrBusy},
		810: {Name: "CUDA_ERROR_MPS_CLIENT_TERMINATED", Class: errs.ErrDeviceLost},
		909: {Name: "CUDA_ERROR_TIMEOUT"},
		911: {Name: "CUDA_ERROR_EXTERNAL_DEVICE", Class: errs.ErrDeviceLost},
		999: {Name: "CUDA_ERROR_UNKNOWN", Hint: "if this is from cuInit, check that /dev/nvidia-uvm is there and can be opened"},
	},
	// Without the definition, macros hide a function's older ABI behind its newest.
	Header: cudalike.Header{Files: []string{"cuda.h"}, Defines: []string{"__CUDA_API_VERSION_INTERNAL"}, CheckedAgainst: "CUDA 12.4 and 13.2"},
})
