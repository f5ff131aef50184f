//go:build cgo && (gpu || maca)

package mccl

import (
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device/maca"
	"github.com/halyard/halyard/internal/binding/dl"
	"github.com/halyard/halyard/internal/binding/gpu"
	"github.com/halyard/halyard/internal/binding/gpuccl"
	"github.com/halyard/halyard/internal/binding/shim"
)

var library = gpuccl.New(gpuccl.Vendor{
	Name: name, Devices: maca.Driver(), Library: search, Requirements: requirements, Constants: constants,
	Results: []string{
		"mcclSuccess", "mcclUnhandledMacaError", "mcclSystemError", "mcclInternalError", "mcclInvalidArgument",
		"mcclInvalidUsage", "mcclRemoteError", "mcclInProgress",
	},
})

// What came before 2.16.5 is not known, so there the symbols alone decide.
var requirements = gpuccl.Requirements(name, map[gpuccl.Feature]int{
	gpuccl.Required:          0,
	driver.CapGraphs:         0,
	gpuccl.AvgBFloat16:       0,
	gpuccl.PartWindows:       0,
	gpuccl.LastError:         0,
	gpuccl.Finalize:          0,
	gpuccl.Exchanges:         0,
	driver.CapMemAlloc:       23004,
	driver.CapRegister:       23004,
	driver.CapWindowRegister: 23004,
	gpuccl.AbortFreesWindows: 23004,
}, nil)

func search() dl.Search {
	// MCCL and the shim call into the runtime, which may lie off the loader's path.
	// If it is missing, their own errors say so.
	runtime := gpu.VendorOf(maca.Driver()).Library()
	_, _ = runtime.Open()
	return dl.Search{Variable: "HALYARD_MCCL_LIBRARY", File: "libmccl.so", Folders: runtime.Folders, Refuse: refuseOtherVendor}
}

func refuseOtherVendor(file *dl.Library) string {
	if file.Symbol("mcclCommMcDevice") == 0 {
		return "has no mcclCommMcDevice, so it is not MetaX's; Moore Threads has a library of the same name"
	}
	return ""
}

func constants() gpuccl.Constants {
	c := gpuccl.Constants{Off: map[gpuccl.Feature]string{
		gpuccl.NonBlocking: "MCCL's communicators are blocking ones here: its headers differ on how to ask for others",
		gpuccl.ScaledSums:  "no pre-multiplied sum is known in MCCL",
		driver.CapFP8:      "no 8-bit float types are known in MCCL",
	}}
	numbers := gpu.VendorOf(maca.Driver()).Shim.Open()
	if off := numbers.Read(func(s *shim.Shim) { c.SymmetricWindow = s.Number("symmetric_window") }); off != "" {
		c.Off[driver.CapWindowRegister] = off
	}
	return c
}
