//go:build cgo && gpu

package musa

import (
	"github.com/halyard/halyard/device/cudalike"
	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
)

const unpublished = "what it needs is not in Moore Threads' public header"

var backend = cudalike.New(cudalike.Vendor{
	Name: Name, System: system, Dialect: cudalike.DriverAPI, Prefix: "mu", ErrorPrefix: "MUSA_ERROR_",
	Library: dl.Search{Variable: "HALYARD_MUSA_LIBRARY", Files: []string{"libmusa.so.1"}, SDK: []string{"$MUSA_HOME", "$MUSA_PATH", "/usr/local/musa"}},
	Version: cudalike.Version{Major: 10000, Minor: 100},
	Capabilities: []driver.Capability{
		driver.CapHostRegister, driver.CapManagedMemory, driver.CapStreamValues, driver.CapIPC, driver.CapPeerAccess, driver.CapKernels,
		driver.CapVMM, driver.CapDMABuf,
	},
	Off: map[driver.Capability]string{driver.CapGraphs: unpublished, driver.CapMulticast: unpublished, driver.CapFabric: unpublished},
	Numbers: map[cudalike.Number]int{
		cudalike.ManagedAttribute:           83,
		cudalike.ConcurrentManagedAttribute: 89,
		cudalike.HostRegisterAttribute:      99,
		cudalike.StreamValuesAttribute:      122,
		cudalike.VMMAttribute:               102,
		cudalike.DescriptorAttribute:        103,
		cudalike.RDMAAttribute:              110,
		cudalike.DMABufAttribute:            124,
	},
	// Building it checks the structs of virtual memory too.
	Shim: cudalike.Shim{
		Variable: "HALYARD_MUSA_SHIM", File: "libhalyard_musa.so", Prefix: "halyard_musa_", Version: 1,
		Build: "devinfo abi --backend musa --include /usr/local/musa/include --shim DIR",
		Numbers: map[cudalike.Number]string{
			cudalike.PinnedAllocation: "pinned_allocation", cudalike.DeviceLocation: "device_location", cudalike.ReadWriteAccess: "read_write",
			cudalike.DescriptorHandle: "descriptor_handle", cudalike.MinimumGranularity: "minimum_granularity", cudalike.DMABufRange: "dmabuf_range",
		},
	},
	// Without the definition, macros hide a function's older ABI behind its newest.
	Header: cudalike.Header{Files: []string{"musa.h"}, Defines: []string{"__MUSA_API_VERSION_INTERNAL"}},
})
