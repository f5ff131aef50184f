// Package cudalike makes a device backend from a table, for a vendor whose driver has CUDA's
// calls under other names. Package nccllike does the same for its collective library.
//
//	func init() { driver.Register(cudalike.New(table)) }
//
// A table names a [Dialect] and lists what differs from it. The backend needs cgo, but no SDK:
// the library is opened on first use. "devinfo abi" checks the table against the vendor's headers.
package cudalike

import (
	"math"

	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
)

// Vendor is the table of one backend. It needs a name, a dialect, a prefix and a library.
type Vendor struct {
	Name   string // of the backend
	System driver.System

	Dialect Dialect
	// Prefix starts the name of every function, as "cu" or "hip" does.
	Prefix string
	// ErrorPrefix starts the name of every error. The default is "XX_ERROR_" or "xxError", by dialect.
	ErrorPrefix string

	Library dl.Search
	// Borrows is for a vendor with a [driver.System.Companion]: where the library is sought whose name it takes.
	Borrows dl.Search
	Version Version

	// Capabilities lists what is tried on each device. Batched copies need no entry.
	Capabilities []driver.Capability
	// Off says why a capability is not listed.
	Off map[driver.Capability]string
	// Since gives the first version of the driver in which a capability works, if its symbols do not tell.
	Since      map[driver.Capability]int
	Exclusions []Exclusion

	// Calls has the functions that differ from the dialect's, and the optional ones that the driver has.
	Calls map[Call]Function
	// Numbers has the flags and codes that differ from CUDA's, and the device attributes.
	Numbers map[Number]int
	// Errors adds to the dialect's by code, or replaces them.
	Errors map[int]Error
	// Quirks gives, for each that the driver has, the first version without it, or [Always].
	Quirks map[Quirk]int
	// KernelFormat is as in [driver.Info].
	KernelFormat string

	Shim   Shim
	Header Header
}

// Dialect is one of CUDA's two interfaces. It supplies the names, signatures and numbers that a table leaves out.
type Dialect int

// The dialects.
const (
	// DriverAPI has contexts, and names like xxMemAlloc_v2 and XX_STREAM_NON_BLOCKING.
	DriverAPI Dialect = iota + 1
	// RuntimeAPI has a current device, and names like xxMalloc and xxStreamNonBlocking. As in HIP,
	// it has the driver API's calls for what CUDA's runtime lacks, such as xxInit and xxDeviceGet.
	RuntimeAPI
)

// Version says how the driver codes its version.
type Version struct {
	// Major and Minor are what one of each counts. The default is CUDA's 1000 and 10.
	Major, Minor int
	// Oldest is the code of the first version that works.
	Oldest int
}

// Error describes one of the vendor's error codes.
type Error struct {
	Name string
	// Class is one of package errs, or nil. An error that only a new process clears has ErrDeviceLost.
	Class error
	Hint  string // what to do about it
}

// Exclusion turns a capability off on the devices whose compute capability, such as 9.4, is
// at least From and less than Before. It needs [MajorAttribute] and [MinorAttribute].
type Exclusion struct {
	Capability   driver.Capability
	From, Before float64
	Reason       string
}

// Quirk is a way in which a driver departs from CUDA's behaviour.
type Quirk int

// The quirks.
const (
	// ImportsByPointer is an import that takes a pointer to the descriptor, and not its value.
	ImportsByPointer Quirk = iota + 1
	// RetainsNoReference is a retain that returns the handle of physical memory without counting it.
	RetainsNoReference
	// LeaksExportedVMM is shareable memory that is never freed once it has been exported as a DMA-buf. It needs [GetAccess].
	LeaksExportedVMM
	// UnsignedWaits and UncapturedValues are as in [driver.Info].
	UnsignedWaits
	UncapturedValues
	// TextUUID is a UUID of 16 hexadecimal digits in ASCII.
	TextUUID
	// RegistersTwice is a registration that takes memory which is pinned already. Undoing it would release the first owner's.
	RegistersTwice
)

// Always stands for a version that never comes.
const Always = math.MaxInt

// Shim is a small library that users build against the vendor's private headers. It exports
// PREFIXversion and each number as a 64-bit constant, and each function under the name of its [Call].
// What it lacks turns a capability off. One without Calls needs no source: "devinfo abi --shim" builds it.
type Shim struct {
	Variable, File string // as in [dl.Search]; it is also sought beside the program
	Prefix         string // of its symbols
	Version        int
	Build          string // the command that builds it

	Numbers map[Number]string // the name of each, after the prefix
	Calls   []Call
}

// Header says how "devinfo abi" finds the table's names in the vendor's SDK.
type Header struct {
	Files   []string // as #include names them
	Defines []string
	// Renames gives the vendor's name for each constant, struct or field that is not named as in the dialect.
	// An empty one leaves out the checks that use it.
	Renames map[string]string
	// CheckedAgainst is as in [driver.ABI].
	CheckedAgainst string
}
