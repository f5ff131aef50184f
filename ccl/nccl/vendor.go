//go:build cgo && cuda

package nccl

import (
	"fmt"
	"os"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/internal/binding/gpuccl"
)

var library = gpuccl.New(gpuccl.Vendor{
	Name: name, Devices: cuda.Driver(), Library: search, Gates: gates, Constants: constants, Limits: limits, Results: results,
})

var results = []string{
	"ncclSuccess", "ncclUnhandledCudaError", "ncclSystemError", "ncclInternalError", "ncclInvalidArgument",
	"ncclInvalidUsage", "ncclRemoteError", "ncclInProgress", "ncclTimeout",
}

var gates = []gpuccl.Gate{
	{Serves: gpuccl.Required, Since: 2703, Symbols: map[string]string{
		"version":        "ncclGetVersion",
		"error_string":   "ncclGetErrorString",
		"unique_id":      "ncclGetUniqueId",
		"init":           "ncclCommInitRank",
		"destroy":        "ncclCommDestroy",
		"abort":          "ncclCommAbort",
		"async_error":    "ncclCommGetAsyncError",
		"group_start":    "ncclGroupStart",
		"group_end":      "ncclGroupEnd",
		"all_reduce":     "ncclAllReduce",
		"reduce":         "ncclReduce",
		"reduce_scatter": "ncclReduceScatter",
		"broadcast":      "ncclBroadcast",
		"all_gather":     "ncclAllGather",
		"send":           "ncclSend",
		"recv":           "ncclRecv",
	}},
	{Serves: gpuccl.AvgBFloat16, Since: 21003},
	{Serves: gpuccl.ScaledSums, Since: 21104, Symbols: map[string]string{"make_scaled_sum": "ncclRedOpCreatePreMulSum"}},
	{Serves: gpuccl.LastError, Since: 21304, Symbols: map[string]string{"last_error": "ncclGetLastError"}},
	{Serves: gpuccl.NonBlocking, Since: 21403, Symbols: map[string]string{"init_config": "ncclCommInitRankConfig"}},
	{Serves: gpuccl.Finalize, Since: 21403, Symbols: map[string]string{"finalize": "ncclCommFinalize"}},
	{Serves: driver.CapMemAlloc, Since: 21901, Symbols: map[string]string{"mem_alloc": "ncclMemAlloc", "mem_free": "ncclMemFree"}},
	{Serves: driver.CapRegister, Since: 21901, Symbols: map[string]string{"register_buffer": "ncclCommRegister", "deregister_buffer": "ncclCommDeregister"}},
	{Serves: driver.CapFP8, Since: 22403},
	{Serves: driver.CapWindowRegister, Since: 22703, Symbols: map[string]string{"register_window": "ncclCommWindowRegister", "deregister_window": "ncclCommWindowDeregister"}},
	{Serves: gpuccl.AnyThread, Since: 22703},
	{Serves: gpuccl.Exchanges, Since: 22803, Symbols: map[string]string{"all_to_all": "ncclAlltoAll", "gather": "ncclGather", "scatter": "ncclScatter"}},
	{Serves: gpuccl.PartWindows, Since: 22803},
	{Serves: gpuccl.LateScaling, Since: 23003},
}

func constants() gpuccl.Constants {
	c := gpuccl.Constants{SymmetricWindow: 1}
	switch os.Getenv("NCCL_COMM_BLOCKING") { // NCCL puts it before our configuration
	case "0":
		c.NeverBlocks = true
	case "1":
		c.Off = map[gpuccl.Feature]string{gpuccl.NonBlocking: "NCCL_COMM_BLOCKING=1 makes every communicator a blocking one"}
	}
	return c
}

const (
	computeMajorAttribute = 75
	fp8ComputeMajor       = 9
)

func limits(attribute func(number int) (int, error)) (map[gpuccl.Feature]string, error) {
	off := map[gpuccl.Feature]string{}
	major, err := attribute(computeMajorAttribute)
	if err == nil && major < fp8ComputeMajor {
		off[driver.CapFP8] = fmt.Sprintf("NCCL reduces 8-bit floats only from compute capability %d, and the GPU has %d", fp8ComputeMajor, major)
	}
	return off, err
}
