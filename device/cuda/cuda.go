// Package cuda is the backend for NVIDIA GPUs, over the driver API of CUDA 12.0 to
// 13. Importing it registers the backend "cuda".
//
// It needs cgo and the build tag gpu or cuda, but no toolkit: libcuda.so.1, or the file
// that HALYARD_CUDA_LIBRARY names, is opened on first use. It works in each device's
// primary context, so PyTorch's pointers and streams are valid here.
package cuda

import "github.com/halyard/halyard/device/driver"

// Name is the backend's name.
const Name = "cuda"

var system = driver.System{
	Vendor: "NVIDIA", PCIVendor: 0x10de, Module: "nvidia", Precedence: 2, Visible: []string{"CUDA_VISIBLE_DEVICES"}, RDMAMemory: "cuda", TensorDevice: "cuda",
	ControlNodes: []string{"nvidiactl", "nvidia-uvm"}, CardNodes: "nvidia[0-9]*",
	MakeNodes: "start a container with its GPUs (docker run --gpus all); on a host, run nvidia-modprobe -u -c 0",
	Prerequisites: map[driver.Capability]string{
		driver.CapMulticast: "it takes Hopper or later on NVSwitches, without MIG; symmem works without it",
		driver.CapDMABuf:    "it takes a data-centre GPU, NVIDIA's open kernel modules and Linux 5.12",
	},
	Remedies: map[string]string{
		"CUDA_ERROR_SYSTEM_NOT_READY":       "start it (systemctl start nvidia-fabricmanager), in the driver's version, and read its log",
		"CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": "reboot, or reload the nvidia modules; in a container, use the host's libcuda.so.1",
		"CUDA_ERROR_DEVICE_UNAVAILABLE":     "wait for that process, or change the compute mode (nvidia-smi -c DEFAULT)",
	},
}

func init() { driver.Register(Driver()) }

// Driver returns the backend, so that another driver can wrap it.
func Driver() driver.Driver { return backend }
