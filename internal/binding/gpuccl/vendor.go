//go:build cgo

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
	// Requirements lists what the library has. A feature that is not listed is off.
	Requirements map[Feature]Requirement
	// Results names the result codes, in order.
	Results []string
	// Constants is called once, after the library has been loaded.
	Constants func() Constants
	// Limits, if set, gives the reason for each capability that the GPU rules out.
	Limits func(attribute func(number int) (int, error)) (map[Feature]string, error)
}

// Requirement is what a library needs for a feature: a version, and all the symbols.
type Requirement struct {
	Since   int // a version code, as the library reports it
	Symbols dl.Symbols
}

// Requirements returns those of the features in since, which gives the first version of
// each. Symbols are the prefix and the usual stem, unless renamed has another stem.
func Requirements(prefix string, since map[Feature]int, renamed map[Feature]dl.Symbols) map[Feature]Requirement {
	requirements := map[Feature]Requirement{}
	for feature, version := range since {
		requirements[feature] = Requirement{version, dl.Prefixed(prefix, stems[feature], renamed[feature])}
	}
	return requirements
}

// stems gives each feature's slots of api.h, and their symbols without the vendor's prefix.
var stems = map[Feature]dl.Symbols{
	Required: {
		"version":        "GetVersion",
		"error_string":   "GetErrorString",
		"unique_id":      "GetUniqueId",
		"init":           "CommInitRank",
		"destroy":        "CommDestroy",
		"abort":          "CommAbort",
		"async_error":    "CommGetAsyncError",
		"group_start":    "GroupStart",
		"group_end":      "GroupEnd",
		"all_reduce":     "AllReduce",
		"reduce":         "Reduce",
		"reduce_scatter": "ReduceScatter",
		"broadcast":      "Broadcast",
		"all_gather":     "AllGather",
		"send":           "Send",
		"recv":           "Recv",
	},
	ScaledSums:               {"make_scaled_sum": "RedOpCreatePreMulSum", "destroy_op": "RedOpDestroy"},
	LastError:                {"last_error": "GetLastError"},
	NonBlocking:              {"init_config": "CommInitRankConfig"},
	Finalize:                 {"finalize": "CommFinalize"},
	Revoke:                   {"revoke": "CommRevoke"},
	Shrink:                   {"shrink": "CommShrink"},
	Exchanges:                {"all_to_all": "AllToAll", "gather": "Gather", "scatter": "Scatter"},
	driver.CapMemAlloc:       {"mem_alloc": "MemAlloc", "mem_free": "MemFree"},
	driver.CapRegister:       {"register_buffer": "CommRegister", "deregister_buffer": "CommDeregister"},
	driver.CapWindowRegister: {"register_window": "CommWindowRegister", "deregister_window": "CommWindowDeregister"},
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

// Constants is what a vendor knows only at run time.
type Constants struct {
	// Off gives the reason for each feature that must not be used though its requirement is met.
	Off map[Feature]string
	// NeverBlocks says that a setting makes every communicator a non-blocking one.
	NeverBlocks bool
	// SymmetricWindow is the flag for a window that all ranks use at the same offsets.
	SymmetricWindow int
}
