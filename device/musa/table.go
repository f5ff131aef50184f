//go:build cgo && gpu

package musa

import (
	"github.com/halyard/halyard/device/cudalike"
	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
)

const unpublished = "the structs that it needs are not in Moore Threads' public header"

var backend = cudalike.New(cudalike.Vendor{
	Name: Name, System: system, Dialect: cudalike.DriverAPI, Prefix: "mu", ErrorPrefix: "MUSA_ERROR_",
	Library: dl.Search{Variable: "HALYARD_MUSA_LIBRARY", Files: []string{"libmusa.so.1"}, SDK: []string{"$MUSA_HOME", "$MUSA_PATH", "/usr/local/musa"}},
	Version: cudalike.Version{Major: 10000, Minor: 100},
	Capabilities: []driver.Capability{
		driver.CapHostRegister, driver.CapManagedMemory, driver.CapStreamValues, driver.CapIPC, driver.CapPeerAccess, driver.CapKernels,
	},
	Off: map[driver.Capability]string{driver.CapVMM: unpublished, driver.CapMulticast: unpublished, driver.CapFabric: unpublished},
	Numbers: map[cudalike.Number]int{
		cudalike.ManagedAttribute:           83,
		cudalike.ConcurrentManagedAttribute: 89,
		cudalike.HostRegisterAttribute:      99,
		cudalike.StreamValuesAttribute:      122,
	},
	// Without the definition, macros hide a function's older ABI behind its newest.
	Header: cudalike.Header{Files: []string{"musa.h"}, Defines: []string{"__MUSA_API_VERSION_INTERNAL"}},
})
