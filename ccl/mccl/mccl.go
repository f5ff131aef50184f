// Package mccl runs collectives on MetaX GPUs. Importing it registers the library
// "mccl", and the device backend "maca" that it serves.
//
// It needs cgo and the build tag gpu or maca, but no SDK. On first use it opens the file that
// HALYARD_MCCL_LIBRARY names, or else libmccl.so from the loader's path or the SDK's
// folders. Features follow the version that is loaded, and windows also need
// libhalyard_maca.so. Its communicators are blocking ones.
package mccl

import "github.com/halyard/halyard/ccl/driver"

const name = "mccl"

func init() { driver.Register(Driver()) }

// Driver returns the library, so that another driver can wrap it.
func Driver() driver.Driver { return library }
