//go:build cgo && maca

package mccl

import (
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device/maca"
	"github.com/halyard/halyard/internal/binding/dl"
	"github.com/halyard/halyard/internal/binding/gpuccl"
	"github.com/halyard/halyard/internal/binding/shim"
)

var library = gpuccl.New(gpuccl.Vendor{
	Name: name, Devices: maca.Driver(), Library: search, Gates: gates, Constants: constants,
	Results: []string{
		"mcclSuccess", "mcclUnhandledMacaError", "mcclSystemError", "mcclInternalError", "mcclInvalidArgument",
		"mcclInvalidUsage", "mcclRemoteError", "mcclInProgress",
	},
})

// What came before 2.16.5 is not known, so there the symbols alone decide.
var gates = []gpuccl.Gate{
	{Serves: gpuccl.Required, Symbols: map[string]string{
		"version":        "mcclGetVersion",
		"error_string":   "mcclGetErrorString",
		"unique_id":      "mcclGetUniqueId",
		"init":           "mcclCommInitRank",
		"destroy":        "mcclCommDestroy",
		"abort":          "mcclCommAbort",
		"async_error":    "mcclCommGetAsyncError",
		"group_start":    "mcclGroupStart",
		"group_end":      "mcclGroupEnd",
		"all_reduce":     "mcclAllReduce",
		"reduce":         "mcclReduce",
		"reduce_scatter": "mcclReduceScatter",
		"broadcast":      "mcclBroadcast",
		"all_gather":     "mcclAllGather",
		"send":           "mcclSend",
		"recv":           "mcclRecv",
	}},
	{Serves: gpuccl.AvgBFloat16},
	{Serves: gpuccl.PartWindows},
	{Serves: gpuccl.LastError, Symbols: map[string]string{"last_error": "mcclGetLastError"}},
	{Serves: gpuccl.Finalize, Symbols: map[string]string{"finalize": "mcclCommFinalize"}},
	{Serves: gpuccl.Exchanges, Symbols: map[string]string{"all_to_all": "mcclAllToAll", "gather": "mcclGather", "scatter": "mcclScatter"}},
	{Serves: driver.CapMemAlloc, Since: 23004, Symbols: map[string]string{"mem_alloc": "mcclMemAlloc", "mem_free": "mcclMemFree"}},
	{Serves: driver.CapRegister, Since: 23004, Symbols: map[string]string{"register_buffer": "mcclCommRegister", "deregister_buffer": "mcclCommDeregister"}},
	{Serves: driver.CapWindowRegister, Since: 23004, Symbols: map[string]string{"register_window": "mcclCommWindowRegister", "deregister_window": "mcclCommWindowDeregister"}},
}

func search() dl.Search {
	// MCCL and the shim call into the runtime, which may lie off the loader's path.
	// If it is missing, their own errors say so.
	_, _ = shim.Runtime().Open()
	return dl.Search{Variable: "HALYARD_MCCL_LIBRARY", File: "libmccl.so", Folders: shim.Folders(), Refuse: refuseNamesake}
}

func refuseNamesake(file *dl.Library) string {
	if file.Symbol("mcclCommMcDevice") == 0 {
		return "has no mcclCommMcDevice, so it is not MetaX's; Moore Threads has a library of the same name"
	}
	return ""
}

func constants() gpuccl.Constants {
	c := gpuccl.Constants{Off: map[gpuccl.Feature]string{
		gpuccl.NonBlocking: "MCCL's communicators are blocking ones here: its headers differ on how to ask for others",
		driver.CapFP8:      "no 8-bit float types are known in MCCL",
	}}
	if off := shim.OpenShim().Read(func(s *shim.Shim) { c.SymmetricWindow = s.Number("symmetric_window") }); off != "" {
		c.Off[driver.CapWindowRegister] = off
	}
	return c
}
