//go:build cgo && gpu

package musaccl

import (
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/nccllike"
	"github.com/halyard/halyard/device/cudalike"
	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/musa"
)

// No header of the library is public, so it is given only what public programs are seen to use.
var library = nccllike.New(nccllike.Vendor{
	Name: name, Devices: musa.Driver(), Prefix: "mccl", DriverError: "mcclUnhandledMusaError", Symbol: "mcclCommMuDevice",
	Library:  dl.Search{Variable: "HALYARD_MUSACCL_LIBRARY", Files: []string{"libmccl.so.2", "libmccl.so"}, SDK: []string{"$MUSA_HOME", "$MUSA_PATH", "/usr/local/musa"}},
	Features: map[nccllike.Feature]int{nccllike.AvgBFloat16: 0},
	Off: map[nccllike.Feature]string{
		driver.CapSafeAbort: "its communicators are blocking ones here: no public header says how to ask for others",
	},
	Header: cudalike.Header{Files: []string{"mccl.h"}},
})
