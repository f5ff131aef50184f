//go:build cgo

package gpu

import (
	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/dl"
	"github.com/halyard/halyard/internal/binding/shim"
)

// Vendor is all that differs between two GPU drivers.
type Vendor struct {
	Name    string
	System  driver.System
	Library func() dl.Search
	Symbols Symbols
	Errors  map[int]Code
	// Shim, if the vendor has one, supplies the numbers that only its private headers have.
	Shim shim.Spec
	// MinVersion is the oldest driver that works, as 1000 × major + 10 × minor.
	MinVersion int
	// VisibleDevices is the variable that hides devices.
	VisibleDevices string
	KernelFormat   string
	// Constants is called once, after the library has been loaded.
	Constants func() Constants
}

// VendorOf returns the table that [New] made the backend from.
func VendorOf(d driver.Driver) Vendor { return d.(*backend).vendor }

// Code describes one of the vendor's error codes.
type Code struct {
	Name  string
	Class error
	Hint  string // what to do about it
}

// Constants is the numbers that the vendors do not share.
type Constants struct {
	// Off gives the reason for each capability that must not even be tried.
	Off map[driver.Capability]string
	// Attributes are the device attributes that must all be set for a capability.
	Attributes map[driver.Capability][]int
	// These attributes tell of RDMA on shareable memory and of DMA-bufs of pinned
	// memory. 0 means that the vendor has no such thing.
	RDMAAttribute, PinnedDMABufAttribute int
	// HostPointerAttribute tells whether the device can use the host's address of registered memory.
	HostPointerAttribute int
	// These give the NUMA node nearest to the device, and tell whether other machines can map its memory.
	HostNodeAttribute, HostFabricAttribute int
	RemoteWrites                           RemoteWrites
	// Overrides fills slots with functions from elsewhere.
	Overrides map[string]uintptr

	PinnedFlags, ManagedFlags, IPCFlags, WaitFlags, WriteFlags int

	MulticastGranularityOption int // which one to ask for
	Team                       TeamLayout
}

// RemoteWrites says how RDMA writes become visible to a device's own work.
type RemoteWrites struct {
	// The device needs no flush if OrderingAttribute is at least Ordered.
	OrderingAttribute, Ordered int
	// A wait takes FlushFlag if FlushAttribute is set.
	FlushAttribute, FlushFlag int
}

// TeamLayout is the size of a multicast object's properties, and the offsets in them.
type TeamLayout struct{ Bytes, DevicesAt, SizeAt, HandleTypesAt int }
