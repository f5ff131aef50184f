// Package cuda is the backend for NVIDIA GPUs, over the driver API of CUDA 12.0 to
// 13. Importing it registers the backend "cuda".
//
// It needs cgo and the build tag cuda, but no toolkit: libcuda.so.1, or the file
// that HALYARD_CUDA_LIBRARY names, is opened on first use. It works in each device's
// primary context, so PyTorch's pointers and streams are valid here.
package cuda

import "github.com/halyard/halyard/device/driver"

// Name is the backend's name.
const Name = "cuda"

func init() { driver.Register(Driver()) }

// Driver returns the backend, so that another driver can wrap it.
func Driver() driver.Driver { return backend }
