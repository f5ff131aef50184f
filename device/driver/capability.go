package driver

import "fmt"

// Capability names an optional feature. The values are keys in devinfo's JSON.
type Capability string

// The capabilities of a device.
const (
	CapHostRegister  Capability = "host_register"  // pinning host memory and mapping it for the device
	CapDMABuf        Capability = "dmabuf"         // exporting memory as a DMA-buf
	CapVMM           Capability = "vmm"            // shareable memory, and mapping that of peers
	CapMulticast     Capability = "multicast"      // one address that writes to every device of a team
	CapFabric        Capability = "fabric"         // sharing memory and multicast with the other machines of an NVLink domain
	CapIPC           Capability = "ipc"            // sharing plain device memory by the vendor's IPC handles
	CapManagedMemory Capability = "managed_memory" // memory that both CPU and device can use
	CapStreamValues  Capability = "stream_values"  // writing and awaiting a 64-bit value on a stream
	CapPeerAccess    Capability = "peer_access"    // reaching the plain memory of other devices in this process
	CapKernels       Capability = "kernels"        // loading and launching compiled code
	CapBatchCopy     Capability = "batch_copy"     // queueing many copies in one call
	CapGraphs        Capability = "graphs"         // capturing a stream's work, and replaying it

	// CapRemoteWriteFlush says that work behind a WaitValue sees earlier RDMA writes to device
	// memory, because the device orders them or the wait flushes them.
	CapRemoteWriteFlush Capability = "remote_write_flush"
)

// Support says whether a capability is there.
type Support struct {
	Supported bool   `json:"supported"`
	Reason    string `json:"reason,omitempty"` // why not, and what to do about it
}

// MemoryKind says where memory lies and who can reach it.
type MemoryKind int

// The kinds of memory.
const (
	DeviceMemory    MemoryKind = iota // on the device
	PinnedMemory                      // on the host, locked, and mapped for the device
	ManagedMemory                     // moved between host and device on demand
	ShareableMemory                   // on the device, and mappable by other processes (VMM)
	HostMemory                        // ordinary host memory, such as a Go slice; never allocated here
)

func (k MemoryKind) String() string {
	names := [...]string{"device", "pinned", "managed", "shareable", "host"}
	if k < 0 || int(k) >= len(names) {
		return fmt.Sprintf("MemoryKind(%d)", int(k))
	}
	return names[k]
}
