// Package nccllike makes a collective library from a table, for a vendor whose library has NCCL's
// calls, under its own prefix or NCCL's. It serves a backend that package cudalike made.
//
//	func init() { driver.Register(nccllike.New(table)) }
//
// The table gets what NCCL has from Halyard: an abort that reaches every rank, the name of a
// rank that died or lags, exact integer averages, and the calls that the library lacks.
package nccllike

import (
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/device/cudalike"
	"github.com/halyard/halyard/device/dl"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/gpuccl"
)

// Vendor is the table of one collective library. It needs a name, devices, a prefix and a library.
type Vendor struct {
	Name    string
	Devices devicedriver.Driver // as cudalike.New returned it
	// Prefix starts the name of every function and constant, as "nccl" does.
	Prefix string
	// DriverError is the name of the result 1. The default is PREFIXUnhandledCudaError.
	DriverError string

	Library dl.Search
	// Symbol, if other vendors use the library's name, is one that only this vendor's exports.
	Symbol string

	// FollowsNCCL says that the library has every feature from the version in which NCCL does, unless Features or Off differs.
	FollowsNCCL bool
	// Features gives the code of the first version with each, or 0 if its symbols alone decide. The rest are off.
	Features map[Feature]int
	// Off says why a feature is.
	Off map[Feature]string
	// Exclusions needs the attributes that it goes by in the table of the devices.
	Exclusions []cudalike.Exclusion
	// BlockingVariable, if it is 0 or 1, overrides what a communicator asks for, as NCCL_COMM_BLOCKING does.
	BlockingVariable string

	// Types and Ops have the numbers that differ from NCCL's. Reductions with one that is cudalike.None are refused.
	Types map[driver.DataType]int
	Ops   map[driver.Op]int
	// ShimmedWindowFlag names the number in the devices' shim that makes a window symmetric. Without it that is 1.
	ShimmedWindowFlag string

	Header cudalike.Header
}

// Feature is a capability of package ccl/driver, or one of those below.
type Feature = device.Capability

// The features that are no capabilities. Without one, Halyard does its work in another way or refuses it.
const (
	// Collectives is what every library must have: set-up, abort, groups, the five collectives, send and receive.
	Collectives = gpuccl.Required
	// AvgBFloat16 is the operator avg and the type bfloat16.
	AvgBFloat16 = gpuccl.AvgBFloat16
	// LastError is GetLastError, Finalize is CommFinalize, Revoke is CommRevoke and Shrink is CommShrink.
	LastError = gpuccl.LastError
	Finalize  = gpuccl.Finalize
	Revoke    = gpuccl.Revoke
	Shrink    = gpuccl.Shrink
	// Exchanges is the library's own all-to-all, gather and scatter.
	Exchanges = gpuccl.Exchanges
	// PartWindows is windows on a part of an allocation.
	PartWindows = gpuccl.PartWindows
	// AbortFreesWindows is an abort that leaks none.
	AbortFreesWindows = gpuccl.AbortFreesWindows
	// LateScaling is an average of a reduce-scatter that, in symmetric windows, is scaled only after the sum.
	LateScaling = gpuccl.LateScaling
	// AnyThread is a non-blocking call that leaves nothing in the thread that made it.
	AnyThread = gpuccl.AnyThread
)
