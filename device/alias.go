package device

import "github.com/halyard/halyard/device/driver"

type (
	// Info describes a device.
	Info = driver.Info
	// BusID is a PCI address.
	BusID = driver.BusID
	// Capability names an optional feature.
	Capability = driver.Capability
	// Support says whether a capability is there, or why not.
	Support = driver.Support
	// MemoryKind says where memory lies and who can reach it.
	MemoryKind = driver.MemoryKind
	// Grid is the shape of a kernel's launch.
	Grid = driver.Grid
)

// The capabilities of a device; package driver describes each.
const (
	CapHostRegister  = driver.CapHostRegister
	CapDMABuf        = driver.CapDMABuf
	CapVMM           = driver.CapVMM
	CapMulticast     = driver.CapMulticast
	CapFabric        = driver.CapFabric
	CapIPC           = driver.CapIPC
	CapManagedMemory = driver.CapManagedMemory
	CapStreamValues  = driver.CapStreamValues
	CapPeerAccess    = driver.CapPeerAccess
	CapKernels       = driver.CapKernels
	CapBatchCopy     = driver.CapBatchCopy
	CapGraphs        = driver.CapGraphs

	CapRemoteWriteFlush = driver.CapRemoteWriteFlush
)

// The kinds of memory; package driver describes each.
const (
	DeviceMemory    = driver.DeviceMemory
	PinnedMemory    = driver.PinnedMemory
	ManagedMemory   = driver.ManagedMemory
	ShareableMemory = driver.ShareableMemory
	HostMemory      = driver.HostMemory
)

// ParseBusID reads a PCI address in any spelling and letter case in common use.
func ParseBusID(text string) (BusID, error) { return driver.ParseBusID(text) }
