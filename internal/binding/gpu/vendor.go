//go:build cgo && (cuda || maca)

package gpu

import (
	"maps"
	"slices"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/binding/dl"
)

// Vendor is all that differs between two GPU drivers.
type Vendor struct {
	Name    string
	Library func() dl.Search
	Symbols []Symbol
	Errors  map[int]Code
	// MinVersion is the oldest driver that works, as 1000 × major + 10 × minor.
	MinVersion int
	// VisibleDevices is the variable that hides devices.
	VisibleDevices string
	KernelFormat   string
	// Constants is called once, after the library has been loaded.
	Constants func() Constants
}

// Symbol fills one slot of api.h.
type Symbol struct {
	Slot, Name string
	// Serves is the capability that is off without it, Required or Optional.
	Serves driver.Capability
}

// Serving lists the symbols of one capability, given by slot, in order of slot.
func Serving(capability driver.Capability, names map[string]string) (symbols []Symbol) {
	for _, slot := range slices.Sorted(maps.Keys(names)) {
		symbols = append(symbols, Symbol{slot, names[slot], capability})
	}
	return symbols
}

// The symbols that serve no one capability.
const (
	Required driver.Capability = ""
	Optional driver.Capability = "optional"
)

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
	// Overrides fills slots with functions from elsewhere.
	Overrides map[string]uintptr

	PinnedFlags, ManagedFlags, IPCFlags, WaitFlags, WriteFlags int

	MulticastGranularityOption int // which one to ask for
	Team                       TeamLayout
}

// TeamLayout is the size of a multicast object's properties, and the offsets in them.
type TeamLayout struct{ Bytes, DevicesAt, SizeAt, HandleTypesAt int }
