// Package zeta is a whole port as a table: the backend and the collective library of an
// imaginary vendor, whose driver is CUDA's runtime API under other names.
package zeta

import (
	ccldriver "github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/nccllike"
	"github.com/halyard/halyard/device/cudalike"
	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
)

var sdk = []string{"$ZETA_HOME", "/opt/zeta"}

var backend = cudalike.New(cudalike.Vendor{
	Name: "zeta", Dialect: cudalike.RuntimeAPI, Prefix: "zt",
	System: driver.System{
		Vendor: "Zeta", PCIVendor: 0x7e7a, Module: "zeta", Visible: []string{"ZETA_VISIBLE_DEVICES"},
		ControlNodes: []string{"zetactl"}, CardNodes: "zeta[0-9]*", MakeNodes: "run modprobe zeta",
	},
	Library: dl.Search{Variable: "HALYARD_ZETA_LIBRARY", Files: []string{"libzeta.so.1"}, SDK: sdk},
	Version: cudalike.Version{Oldest: 2000},
	Capabilities: []driver.Capability{
		driver.CapHostRegister, driver.CapStreamValues, driver.CapIPC, driver.CapPeerAccess, driver.CapVMM, driver.CapDMABuf,
	},
	Off: map[driver.Capability]string{driver.CapMulticast: "Zeta's cards have no switch"},

	// Only what differs from CUDA is listed.
	Calls: map[cudalike.Call]cudalike.Function{cudalike.WaitValue: {Variant: cudalike.WithMask}},
	Numbers: map[cudalike.Number]int{
		cudalike.NonBlockingStream: 4,
		cudalike.NotReady:          55,
		cudalike.VMMAttribute:      7,
		cudalike.RDMAAttribute:     110, // as in CUDA, but off unless it is listed
	},
	Errors: map[int]cudalike.Error{
		1200: {Name: "ztErrorOverheated", Class: errs.ErrDeviceLost, Hint: "check the card's fan"},
	},
	Header: cudalike.Header{Files: []string{"zeta_runtime.h"}},
})

var library = nccllike.New(nccllike.Vendor{
	Name: "zccl", Devices: backend, Prefix: "zccl",
	Library: dl.Search{Variable: "HALYARD_ZCCL_LIBRARY", Files: []string{"libzccl.so.2"}, SDK: sdk},
	// It is a fork that keeps NCCL's version numbers.
	FollowsNCCL: true,
	Header:      cudalike.Header{Files: []string{"zccl.h"}},
})

// Driver returns the backend, for the conformance suite.
func Driver() driver.Driver { return backend }

func init() {
	driver.Register(backend)
	ccldriver.Register(library)
}
