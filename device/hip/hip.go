// Package hip is the backend for AMD GPUs, over HIP of ROCm 6 and 7. Importing it registers the backend "hip".
//
// It needs cgo and the build tag gpu, but no SDK: libamdhip64.so, or the file that
// HALYARD_HIP_LIBRARY names, is opened on first use. It takes the copy that the process
// has loaded, if any, so PyTorch's pointers and streams are valid here.
package hip

import "github.com/halyard/halyard/device/driver"

// Name is the backend's name.
const Name = "hip"

var system = driver.System{
	Vendor: "AMD", PCIVendor: 0x1002, Module: "amdgpu", RDMAMemory: "rocr", TensorDevice: "rocm",
	Visible:      []string{"HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"},
	ControlNodes: []string{"kfd"}, CardNodes: "dri/renderD*",
	MakeNodes: "start a container with --device /dev/kfd --device /dev/dri; on a host, run modprobe amdgpu",
}

func init() { driver.Register(Driver()) }

// Driver returns the backend, so that another driver can wrap it.
func Driver() driver.Driver { return backend }
