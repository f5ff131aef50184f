//go:build cgo && (gpu || maca)

package mccl

import (
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/nccllike"
	"github.com/halyard/halyard/device/cudalike"
	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/maca"
)

var library = nccllike.New(nccllike.Vendor{
	Name: name, Devices: maca.Driver(), Prefix: "mccl", DriverError: "mcclUnhandledMacaError", Symbol: "mcclCommMcDevice",
	Library: dl.Search{Variable: "HALYARD_MCCL_LIBRARY", Files: []string{"libmccl.so"}, SDK: []string{"$MACA_PATH", "$MACA_HOME", "/opt/maca"}},
	// What came before 2.16.5 is not known, so there the symbols alone decide.
	Features: map[nccllike.Feature]int{
		driver.CapGraphs: 0, nccllike.AvgBFloat16: 0, nccllike.PartWindows: 0, nccllike.LastError: 0, nccllike.Finalize: 0, nccllike.Exchanges: 0,
		driver.CapMemAlloc: 23004, driver.CapRegister: 23004, driver.CapWindowRegister: 23004, nccllike.AbortFreesWindows: 23004,
	},
	Off: map[nccllike.Feature]string{
		driver.CapSafeAbort:   "MCCL's communicators are blocking ones here: its headers differ on how to ask for others",
		driver.CapPreMultiply: "no pre-multiplied sum is known in MCCL",
		driver.CapFP8:         "no 8-bit float types are known in MCCL",
	},
	ShimmedWindowFlag: "symmetric_window",
	Header:            cudalike.Header{Files: []string{"mccl.h"}, Renames: map[string]string{"mcclAlltoAll": ""}},
})
