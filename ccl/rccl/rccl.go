// Package rccl runs collectives on AMD GPUs. Importing it registers the library
// "rccl", and the device backend "hip" that it serves.
//
// It needs cgo and the build tag gpu, but no SDK. On first use it opens the file that
// HALYARD_RCCL_LIBRARY names, or else librccl.so from the loader's path, ROCm's folders,
// or PyTorch's. Features follow the version that is loaded.
package rccl

import "github.com/halyard/halyard/ccl/driver"

const name = "rccl"

func init() { driver.Register(Driver()) }

// Driver returns the library, so that another driver can wrap it.
func Driver() driver.Driver { return library }
