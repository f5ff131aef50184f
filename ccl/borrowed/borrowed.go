// Package borrowed has the collective libraries that come under NCCL's or RCCL's names. Importing it registers
// "ixccl" (Iluvatar), "ppuccl" (T-Head) and "dcuccl" (Hygon), and the backends of package device/borrowed.
// Kunlunxin's cards get their collectives from package hybrid.
//
// They need cgo and the build tag gpu. Their version numbers are borrowed too, and say nothing
// of their features, so each has only the basic calls, on blocking communicators.
package borrowed

import (
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device/borrowed"
)

func init() {
	driver.Register(library("ixccl", borrowed.Driver(borrowed.CoreX), "HALYARD_IXCCL_LIBRARY", "libnccl.so.2", "ixcclAllReduce"))
	driver.Register(library("ppuccl", borrowed.Driver(borrowed.PPU), "HALYARD_PPUCCL_LIBRARY", "libnccl.so.2", ""))
	driver.Register(library("dcuccl", borrowed.Driver(borrowed.DCU), "HALYARD_DCUCCL_LIBRARY", "librccl.so.1", "duNcclAllreduce"))
}
