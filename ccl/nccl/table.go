//go:build cgo && (gpu || cuda)

package nccl

import (
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/nccllike"
	"github.com/halyard/halyard/device/cuda"
	"github.com/halyard/halyard/device/cudalike"
	"github.com/halyard/halyard/device/dl"
)

var library = nccllike.New(nccllike.Vendor{
	Name: name, Devices: cuda.Driver(), Prefix: "nccl", FollowsNCCL: true, BlockingVariable: "NCCL_COMM_BLOCKING",
	Library: dl.Search{
		Variable: "HALYARD_NCCL_LIBRARY", Files: []string{"libnccl.so.2"}, Python: "nvidia/nccl/lib",
		Folders: []string{"$NCCL_HOME/lib", "$CUDA_HOME/lib64", "/usr/local/cuda/lib64", "/usr/local/lib"},
	},
	Exclusions: []cudalike.Exclusion{{Capability: driver.CapFP8, Before: 9, Reason: "NCCL reduces 8-bit floats only from compute capability 9"}},
	Header:     cudalike.Header{Files: []string{"nccl.h"}, Renames: map[string]string{"ncclAllToAll": ""}, CheckedAgainst: "NCCL 2.26, 2.27 and 2.32"},
})
