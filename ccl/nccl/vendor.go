//go:build cgo && (gpu || cuda)

package nccl

import (
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/internal/base/input"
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
	driver.CapGraphs:         20906,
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
	gpuccl.Shrink:            22703,
	gpuccl.Exchanges:         22803,
	gpuccl.PartWindows:       22803,
	gpuccl.Revoke:            22807,
	gpuccl.AbortFreesWindows: 22907,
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

func search() dl.Search {
	folders := slices.Concat(
		under(os.Getenv("NCCL_HOME"), "lib"), under(os.Getenv("CUDA_HOME"), "lib64"),
		[]string{"/usr/local/cuda/lib64", "/usr/local/lib"},
		wheels(os.Getenv("VIRTUAL_ENV")), wheels(os.Getenv("CONDA_PREFIX")), under(os.Getenv("CONDA_PREFIX"), "lib"))
	// A container seldom activates its environment, and only puts it on the path.
	if python, err := exec.LookPath("python3"); err == nil {
		prefix := filepath.Dir(filepath.Dir(python))
		folders = slices.Concat(folders, wheels(prefix), wheels(filepath.Join(prefix, "local")))
	}
	if home, err := os.UserHomeDir(); err == nil {
		folders = append(folders, wheels(filepath.Join(home, ".local"))...)
	}
	return dl.Search{Variable: "HALYARD_NCCL_LIBRARY", File: "libnccl.so.2", Folders: folders}
}

func under(root, folder string) []string {
	root = input.Clean(root)
	if root == "" {
		return nil
	}
	return []string{filepath.Join(root, folder)}
}

// wheels returns where pip has put NCCL under a prefix.
func wheels(prefix string) (folders []string) {
	prefix = input.Clean(prefix)
	if prefix == "" {
		return nil
	}
	matches, _ := fs.Glob(os.DirFS(prefix), "lib/python3*/*-packages/nvidia/nccl/lib") // the pattern is well formed
	for _, match := range matches {
		folders = append(folders, filepath.Join(prefix, match))
	}
	return folders
}
