// Package hccl runs collectives on Huawei's Ascend processors, and on no others. Importing it registers
// the library "hccl", and the device backend "cann" that it serves.
//
// It needs cgo and the build tag gpu, but no SDK. On first use it opens the file that
// HALYARD_HCCL_LIBRARY names, or else libhccl.so from the loader's path or CANN's folders.
package hccl

import "github.com/halyard/halyard/ccl/driver"

const name = "hccl"

func init() { driver.Register(Driver()) }

// Driver returns the library, so that another driver can wrap it.
func Driver() driver.Driver { return library }
