// Package nccl runs collectives on NVIDIA GPUs. Importing it registers the library
// "nccl", and the device backend "cuda" that it serves.
//
// It needs cgo and the build tag gpu or cuda, but no toolkit. On first use it opens the file
// that HALYARD_NCCL_LIBRARY names, or else libnccl.so.2 from the loader's path,
// NVIDIA's usual folders, or the active conda or Python environment. Features follow
// the version that is loaded.
package nccl

import "github.com/halyard/halyard/ccl/driver"

const name = "nccl"

func init() { driver.Register(Driver()) }

// Driver returns the library, so that another driver can wrap it.
func Driver() driver.Driver { return library }
