//go:build cgo && gpu

package rccl

import (
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/nccllike"
	"github.com/halyard/halyard/device/cudalike"
	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/hip"
)

// On gfx942 the same type numbers mean the FNUZ encoding.
const otherFP8 = "RCCL's 8-bit floats have the usual encoding only with compute capability 9.5 (gfx950) and from 12 (gfx12)"

var library = nccllike.New(nccllike.Vendor{
	Name: name, Devices: hip.Driver(), Prefix: "nccl", FollowsNCCL: true, BlockingVariable: "NCCL_COMM_BLOCKING",
	Library: dl.Search{
		Variable: "HALYARD_RCCL_LIBRARY", Files: []string{"librccl.so.1", "librccl.so"}, SDK: []string{"$ROCM_PATH", "/opt/rocm"}, Python: "torch/lib",
	},
	// Earlier windows need whole pages of 2 MiB, and HIP rounds shareable memory only to 4 KiB.
	Features: map[nccllike.Feature]int{nccllike.Exchanges: 0, driver.CapMemAlloc: 22005, driver.CapRegister: 22005, driver.CapWindowRegister: 22803},
	Exclusions: []cudalike.Exclusion{
		{Capability: driver.CapFP8, Before: 9.5, Reason: otherFP8},
		{Capability: driver.CapFP8, From: 10, Before: 12, Reason: otherFP8},
	},
	Header: cudalike.Header{Files: []string{"rccl/rccl.h"}, Defines: []string{"__HIP_PLATFORM_AMD__"}},
})
