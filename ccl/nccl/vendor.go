//go:build cgo && cuda

package nccl

import (
	"fmt"
	"os"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/internal/binding/dl"
	"github.com/halyard/halyard/internal/binding/gpuccl"
)

var library = gpuccl.New(gpuccl.Vendor{
	Name: name, Devices: cuda.Driver(), Library: search, Requirements: requirements, Constants: constants, Limits: limits, Results: results,
})

var results = []string{
	"ncclSuccess", "ncclUnhandledCudaError", "ncclSystemError", "ncclInternalError", "ncclInvalidArgument",
	"ncclInvalidUsage", "ncclRemoteError", "ncclInProgress", "ncclTimeout",
}

var requirements = gpuccl.Requirements(name, map[gpuccl.Feature]int{
	gpuccl.Required:          2703,
	gpuccl.AvgBFloat16:       21003,
	gpuccl.ScaledSums:        21104,
	gpuccl.LastError:         21304,
	gpuccl.NonBlocking:       21403,
	gpuccl.Finalize:          21403,
	driver.CapMemAlloc:       21901,
	driver.CapRegister:       21901,
	driver.CapFP8:            22403,
	driver.CapWindowRegister: 22703,
	gpuccl.AnyThread:         22703,
	gpuccl.Exchanges:         22803,
	gpuccl.PartWindows:       22803,
	gpuccl.LateScaling:       23003,
}, map[gpuccl.Feature]dl.Symbols{gpuccl.Exchanges: {"all_to_all": "AlltoAll"}})

func constants() gpuccl.Constants {
	c := gpuccl.Constants{SymmetricWindow: 1}
	switch os.Getenv("NCCL_COMM_BLOCKING") { // it overrides our configuration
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
