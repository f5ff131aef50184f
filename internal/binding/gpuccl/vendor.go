//go:build cgo && (cuda || maca)

package gpuccl

import (
	"github.com/halyard/halyard/ccl/driver"
	"github.com/halyard/halyard/device"
	devicedriver "github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/dl"
)

// Vendor is all that differs between two collective libraries.
type Vendor struct {
	Name    string
	Devices devicedriver.Driver
	Library func() dl.Search
	// Gates lists what the library has. A feature that has no gate is off.
	Gates []Gate
	// Results names the result codes, in order.
	Results []string
	// Constants is called once, after the library has been loaded.
	Constants func() Constants
	// Limits, if set, gives the reason for each capability that the GPU rules out.
	Limits func(attribute func(number int) (int, error)) (map[Feature]string, error)
}

// Gate turns a feature on from one version, if all its symbols are there.
type Gate struct {
	Serves Feature
	// Since is a version code, as the library reports it.
	Since int
	// Symbols gives the name for each slot of api.h.
	Symbols map[string]string
}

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
	// ScaledSums is operators that multiply each term before they add.
	ScaledSums Feature = "scaled sums"
	// LateScaling says that in symmetric windows, the average of a reduce-scatter is
	// scaled only after the sum.
	LateScaling Feature = "late scaling"
	// AnyThread says that a non-blocking call leaves nothing in the thread that made it.
	// Without it, that thread must make no call on another communicator, and must make the abort.
	AnyThread Feature = "any thread"
)

// Constants is what a vendor knows only at run time.
type Constants struct {
	// Off gives the reason for each feature that must not be used though its gate is open.
	Off map[Feature]string
	// NeverBlocks says that a setting makes every communicator a non-blocking one.
	NeverBlocks bool
	// SymmetricWindow is the flag for a window that all ranks use at the same offsets.
	SymmetricWindow int
}
