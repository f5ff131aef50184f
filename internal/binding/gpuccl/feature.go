package gpuccl

import (
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
)

// Feature is a capability of package driver, or one of those below.
type Feature = device.Capability

// The features that only the binding sees.
const (
	Required    Feature = "collectives"
	AvgBFloat16 Feature = "avg and bfloat16"
	LastError   Feature = "last error"
	Finalize    Feature = "finalize"
	NonBlocking         = driver.CapSafeAbort
	// Exchanges is the library's own all-to-all, gather and scatter.
	Exchanges Feature = "exchanges"
	// PartWindows is windows on a part of an allocation. Without it a window takes the
	// whole, which must be pages of 2 MiB, and closing it unmaps that under all others.
	PartWindows Feature = "part windows"
	// AbortFreesWindows is an abort that leaks none. Without it they are deregistered first, once
	// Revoke, or else Shrink, has ended the kernels.
	AbortFreesWindows Feature = "abort frees windows"
	Revoke            Feature = "revoke"
	Shrink            Feature = "shrink"
	// ScaledSums is operators that multiply each term before they add.
	ScaledSums = driver.CapPreMultiply
	// LateScaling says that in symmetric windows, the average of a reduce-scatter is
	// scaled only after the sum.
	LateScaling Feature = "late scaling"
	// AnyThread says that a non-blocking call leaves nothing in the thread that made it.
	// Without it, that thread must make no call on another communicator, and must make the abort.
	AnyThread Feature = "any thread"
)
