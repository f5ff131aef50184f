//go:build cgo && gpu

package borrowed

import (
	"strings"

	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/ccl/nccllike"
	"github.com/halyard/halyard/device/cudalike"
	"github.com/halyard/halyard/device/dl"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/gpu"
)

func library(name string, devices devicedriver.Driver, variable, file, symbol string) driver.Driver {
	header := cudalike.Header{Files: []string{"nccl.h"}}
	if strings.HasPrefix(file, "librccl") {
		header = cudalike.Header{Files: []string{"rccl/rccl.h"}, Defines: []string{"__HIP_PLATFORM_AMD__"}}
	}
	return nccllike.New(nccllike.Vendor{
		Name: name, Devices: devices, Prefix: "nccl", Symbol: symbol,
		Library:  dl.Search{Variable: variable, Files: []string{file}, SDK: gpu.VendorOf(devices).Library.SDK},
		Features: map[nccllike.Feature]int{nccllike.AvgBFloat16: 21003, nccllike.LastError: 0},
		Header:   header,
	})
}
