// Package musaccl runs collectives on Moore Threads GPUs. Importing it registers the library
// "musaccl", and the device backend "musa" that it serves. Moore Threads calls its library MCCL, as MetaX does.
//
// It needs cgo and the build tag gpu, but no SDK. On first use it opens the file that
// HALYARD_MUSACCL_LIBRARY names, or else libmccl.so from the loader's path or the SDK's
// folders. Its communicators are blocking ones.
package musaccl

import "github.com/halyard/halyard/ccl/driver"

const name = "musaccl"

func init() { driver.Register(Driver()) }

// Driver returns the library, so that another driver can wrap it.
func Driver() driver.Driver { return library }
