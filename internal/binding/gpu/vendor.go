//go:build cgo

package gpu

import (
	_ "embed"

	"github.com/halyard/halyard/device/dl"
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/shim"
)

// Declarations is the binding's C types and slots.
//
//go:embed api.h
var Declarations string

// Vendor is a table of package cudalike, resolved. The types there say what each field means.
type Vendor struct {
	Name             string
	System           driver.System
	Library, Borrows dl.Search
	Version          Version
	Calls            []Call
	Errors           map[int]Error
	Since            map[driver.Capability]int
	// QuirksOf gives those of a version of the driver.
	QuirksOf   func(version int) Quirks
	Exclusions []Exclusion
	// HasArchitectures says that the attributes are known which exclusions go by.
	HasArchitectures bool
	KernelFormat     string
	Shim             shim.Spec
	// Constants is called once, after the library has been loaded.
	Constants func() Constants
	ABI       func() driver.ABI
	// Mistake, if set, is why the table cannot be used.
	Mistake error
}

// VendorOf returns the table that [New] made the backend from.
func VendorOf(d driver.Driver) Vendor { return d.(*backend).vendor }

// IsBackend reports whether [New] made it.
func IsBackend(d driver.Driver) bool { _, is := d.(*backend); return is }

// Call is one job of the driver, which the first of the symbols that the library has does.
type Call struct {
	Serves  driver.Capability // which is off without it
	Symbols []Symbol
}

// Symbol is the function for a slot of api.h.
type Symbol struct{ Slot, Name string }

// What the calls serve that belong to no one capability.
const (
	Required driver.Capability = ""
	Optional driver.Capability = "optional"
)

// Version says how a driver codes its version.
type Version struct{ Major, Minor, Oldest int }

// Error describes one of the vendor's error codes.
type Error struct {
	Name  string
	Class error
	Hint  string
}

// Exclusion turns a capability off on some architectures.
type Exclusion struct {
	Capability   driver.Capability
	From, Before float64
	Reason       string
}

// Quirks is how a driver departs from CUDA's behaviour.
type Quirks struct {
	ImportsByPointer, RetainsNoReference, LeaksExportedVMM    bool
	UnsignedWaits, UncapturedValues, TextUUID, RegistersTwice bool
}

// Constants is what is known only once the library and its shim are loaded.
type Constants struct {
	Numbers
	// Off gives the reason for each capability that must not even be tried.
	Off map[driver.Capability]string
	// Attributes are the device attributes that must all be set for a capability.
	Attributes map[driver.Capability][]int
	// Overrides fills slots with functions from elsewhere.
	Overrides map[string]uintptr
}

// Numbers has a field for each cudalike.Number that the binding reads. One that the vendor lacks is negative.
type Numbers struct {
	InvalidValue, InvalidPointer, StubLibrary, NoDevice, InvalidDevice        int
	NotReady, PeerAlreadyEnabled, NotPermitted, NotSupported, CaptureImplicit int

	NonBlockingStream, TimedEvent, UntimedEvent                     int
	PinnedFlags, RegisterFlags, ManagedFlags, IPCFlags, DMABufRange int
	HostToDevice, DeviceToHost, DeviceToDevice, SourceInStreamOrder int
	WaitFlags, WriteFlags, FlushFlag, OrderedWrites                 int

	PinnedAllocation, DeviceLocation, HostLocation, ReadWriteAccess                int
	DescriptorHandle, FabricHandle, MinimumGranularity, MulticastGranularityOption int
	TeamBytes, TeamDevicesAt, TeamSizeAt, TeamHandleTypesAt                        int

	RelaxedCapture, CaptureActive, CaptureInvalidated, NoDestructorSync, MoveReferences int

	RDMAAttribute, PinnedDMABufAttribute, HostPointerAttribute, HostNodeAttribute, HostFabricAttribute int
	OrderingAttribute, FlushAttribute, MajorAttribute, MinorAttribute                                  int
}
