//go:build cgo && gpu

package borrowed

import (
	"github.com/halyard/halyard/device/cudalike"
	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
)

// withCUDA refuses no version, and takes the names of CUDA 10 too.
func withCUDA(name, variable string, sdk []string, system driver.System) driver.Driver {
	v := table(name, system, dl.Search{Variable: "HALYARD_CUDA_LIBRARY", Files: []string{"libcuda.so.1"}}, variable, sdk)
	v.Dialect, v.Prefix, v.ErrorPrefix = cudalike.DriverAPI, "cu", "CUDA_ERROR_"
	v.Calls = map[cudalike.Call]cudalike.Function{
		cudalike.DeviceUUID:     {Else: &cudalike.Function{Name: "cuDeviceGetUuid"}},
		cudalike.ReleaseContext: {Else: &cudalike.Function{Name: "cuDevicePrimaryCtxRelease"}},
		cudalike.OpenIPC:        {Else: &cudalike.Function{Name: "cuIpcOpenMemHandle"}},
		cudalike.WriteValue:     {Else: &cudalike.Function{Name: "cuStreamWriteValue64"}},
		cudalike.WaitValue:      {Else: &cudalike.Function{Name: "cuStreamWaitValue64"}},
	}
	v.Header = cudalike.Header{Files: []string{"cuda.h"}, Defines: []string{"__CUDA_API_VERSION_INTERNAL"}}
	return cudalike.New(v)
}

func withHIP(name, variable string, sdk []string, system driver.System) driver.Driver {
	// Seeking AMD's name could load another release of HIP than backend hip would choose.
	v := table(name, system, dl.Search{Variable: "HALYARD_HIP_LIBRARY", Files: []string{"libgalaxyhip.so.5"}}, variable, sdk)
	v.Dialect, v.Prefix, v.Version = cudalike.RuntimeAPI, "hip", cudalike.Version{Major: 10_000_000, Minor: 100_000}
	v.Calls = map[cudalike.Call]cudalike.Function{
		cudalike.AllocHost: {Name: "hipHostMalloc"}, cudalike.FreeHost: {Name: "hipHostFree"}, cudalike.WaitValue: {Variant: cudalike.WithMask},
	}
	v.Quirks = map[cudalike.Quirk]int{cudalike.UnsignedWaits: cudalike.Always, cudalike.TextUUID: cudalike.Always, cudalike.RegistersTwice: cudalike.Always}
	v.Numbers = map[cudalike.Number]int{
		cudalike.PinnedFlags: 0x40000003, cudalike.StubLibrary: cudalike.None, cudalike.NotPermitted: cudalike.None,
		cudalike.IPCFlags: cudalike.None, // it differs between HIP 5.2 and 6, and only an import would tell
	}
	v.Header = cudalike.Header{
		Files: []string{"hip/hip_runtime_api.h"}, Defines: []string{"__HIP_PLATFORM_AMD__", "__HIP_DISABLE_CPP_FUNCTIONS__"},
		Renames: map[string]string{"hipHostAllocPortable": "hipHostMallocPortable", "hipHostAllocMapped": "hipHostMallocMapped | hipHostMallocCoherent"},
	}
	return cudalike.New(v)
}

func table(name string, system driver.System, borrows dl.Search, variable string, sdk []string) cudalike.Vendor {
	off := map[driver.Capability]string{}
	for _, c := range []driver.Capability{
		driver.CapManagedMemory, driver.CapDMABuf, driver.CapVMM, driver.CapFabric, driver.CapMulticast, driver.CapRemoteWriteFlush, driver.CapKernels, driver.CapGraphs,
	} {
		off[c] = "no public header of " + system.Vendor + " has the numbers that it needs"
	}
	return cudalike.Vendor{
		Name: name, System: system, Borrows: borrows, Library: dl.Search{Variable: variable, Files: borrows.Files, SDK: sdk}, Off: off,
		Capabilities: []driver.Capability{driver.CapHostRegister, driver.CapStreamValues, driver.CapIPC, driver.CapPeerAccess},
	}
}
