//go:build cgo && gpu

package hip

import (
	"github.com/halyard/halyard/device/cudalike"
	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

const major, minor = 10_000_000, 100_000

var backend = cudalike.New(cudalike.Vendor{
	Name: Name, System: system, Dialect: cudalike.RuntimeAPI, Prefix: "hip",
	Library: dl.Search{
		Variable: "HALYARD_HIP_LIBRARY", SDK: []string{"$ROCM_PATH", "/opt/rocm"}, Python: "torch/lib",
		// PyTorch's copy has no number. The last is sought only to say that it is too old.
		Files: []string{"libamdhip64.so.7", "libamdhip64.so.6", "libamdhip64.so", "libamdhip64.so.5"},
	},
	Version: cudalike.Version{Major: major, Minor: minor, Oldest: 6 * major},
	Capabilities: []driver.Capability{
		driver.CapHostRegister, driver.CapManagedMemory, driver.CapStreamValues, driver.CapDMABuf, driver.CapIPC,
		driver.CapVMM, driver.CapPeerAccess, driver.CapKernels, driver.CapGraphs,
	},
	Off: map[driver.Capability]string{
		driver.CapMulticast:        "HIP has no multicast",
		driver.CapFabric:           "HIP has no fabric handles",
		driver.CapRemoteWriteFlush: "HIP's wait has no flush, and no attribute says that remote writes are ordered",
	},
	Since: map[driver.Capability]int{driver.CapVMM: 6*major + 2*minor}, // before that, every export is refused
	Exclusions: []cudalike.Exclusion{{
		Capability: driver.CapVMM, From: 12, Before: 12.1,
		Reason: "a new mapping can read as zeros at first with compute capability 12.0 (gfx1200 and gfx1201)",
	}},
	Calls: map[cudalike.Call]cudalike.Function{
		cudalike.AllocHost:     {Name: "hipHostMalloc"},
		cudalike.FreeHost:      {Name: "hipHostFree"},
		cudalike.WaitValue:     {Variant: cudalike.WithMask},
		cudalike.PriorityRange: {}, cudalike.CreatePriorityStream: {}, cudalike.GetAccess: {},
		// HIP 7's own export wraps this one, and drops the range's offset in the DMA-buf.
		cudalike.ExportRange: {Name: "hsa_amd_portable_export_dmabuf", Variant: cudalike.AsInHSA},
	},
	Quirks: map[cudalike.Quirk]int{
		cudalike.ImportsByPointer:   7*major + 1*minor,
		cudalike.RetainsNoReference: 7*major + 12*minor,
		cudalike.LeaksExportedVMM:   7*major + 14*minor,
		cudalike.UnsignedWaits:      cudalike.Always,
		cudalike.UncapturedValues:   cudalike.Always,
		cudalike.TextUUID:           cudalike.Always,
		cudalike.RegistersTwice:     cudalike.Always,
	},
	Numbers: map[cudalike.Number]int{
		cudalike.PinnedFlags:                0x40000003, // coherent too, since streams wait for words there that the CPU writes
		cudalike.StubLibrary:                cudalike.None,
		cudalike.NotPermitted:               cudalike.None,
		cudalike.ConcurrentManagedAttribute: 9,
		cudalike.MajorAttribute:             23,
		cudalike.ManagedAttribute:           24,
		cudalike.MinorAttribute:             61,
		cudalike.VMMAttribute:               89,
		cudalike.HostRegisterAttribute:      90,
		cudalike.StreamValuesAttribute:      10013,
	},
	Errors: map[int]cudalike.Error{
		2:    {Name: "hipErrorOutOfMemory", Class: errs.ErrOutOfMemory},
		200:  {Name: "hipErrorInvalidImage", Class: errs.ErrInvalidArgument},
		201:  {Name: "hipErrorInvalidContext", Class: errs.ErrInvalidArgument},
		209:  {Name: "hipErrorNoBinaryForGpu", Class: errs.ErrNotSupported, Hint: "compile with the GPU's --offload-arch"},
		214:  {Name: "hipErrorECCNotCorrectable", Class: errs.ErrDeviceLost},
		218:  {Name: "hipErrorInvalidKernelFile", Class: errs.ErrInvalidArgument},
		500:  {Name: "hipErrorNotFound", Class: errs.ErrInvalidArgument},
		701:  {Name: "hipErrorLaunchOutOfResources", Class: errs.ErrInvalidArgument},
		702:  {Name: "hipErrorLaunchTimeOut", Class: errs.ErrDeviceLost},
		710:  {Name: "hipErrorAssert", Class: errs.ErrDeviceLost},
		1052: {Name: "hipErrorRuntimeMemory"},
		1053: {Name: "hipErrorRuntimeOther"},

		0x1000: {Name: "HSA_STATUS_ERROR"},
		0x1001: {Name: "HSA_STATUS_ERROR_INVALID_ARGUMENT", Class: errs.ErrInvalidArgument},
		0x1003: {Name: "HSA_STATUS_ERROR_INVALID_ALLOCATION", Class: errs.ErrNotSupported},
		0x1004: {Name: "HSA_STATUS_ERROR_INVALID_AGENT", Class: errs.ErrNotSupported},
		0x1008: {Name: "HSA_STATUS_ERROR_OUT_OF_RESOURCES", Class: errs.ErrOutOfMemory},
	},
	Header: cudalike.Header{
		Files:   []string{"hip/hip_runtime_api.h", "hsa/hsa_ext_amd.h"},
		Defines: []string{"__HIP_PLATFORM_AMD__", "__HIP_DISABLE_CPP_FUNCTIONS__"},
		Renames: map[string]string{
			"hipHostAllocPortable": "hipHostMallocPortable", "hipHostAllocMapped": "hipHostMallocMapped | hipHostMallocCoherent",
			"requestedHandleTypes": "requestedHandleType",
		},
		CheckedAgainst: "HIP 6.2 and 7.1",
	},
})
