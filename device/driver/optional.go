package driver

import (
	"os"
	"time"
	"unsafe"
)

// HostRegistrar serves [CapHostRegister]. A registration holds for every device of
// the backend in this process, and may be undone through any of them. Ranges need
// no alignment and never overlap. [Info] has the exceptions.
type HostRegistrar interface {
	RegisterHost(p unsafe.Pointer, size int) error
	UnregisterHost(p unsafe.Pointer, size int) error
	// HostDevicePointer returns this device's address for registered memory.
	HostDevicePointer(p unsafe.Pointer) (Address, error)
}

// RangeExporter serves [CapDMABuf].
type RangeExporter interface {
	// PageSize is what exported ranges are aligned to.
	PageSize() int
	// ExportRange returns a DMA-buf, and the offset in it at which the range begins.
	ExportRange(address Address, size int) (file *os.File, offset int, err error)
}

// Physical is the vendor's handle of physical memory or of a multicast object. Each
// create, retain and import is one reference, and needs one release.
type Physical uint64

// Export is a [Physical] exported for another process.
type Export struct {
	Bytes []byte
	File  *os.File
}

// VMM serves [CapVMM]: physical memory apart from the addresses that map it.
type VMM interface {
	// Granularity is what sizes and addresses are multiples of.
	Granularity() (int, error)

	// CreatePhysical makes memory that can be exported.
	CreatePhysical(size int) (Physical, error)
	// RetainPhysical adds a reference to the memory mapped at the address.
	RetainPhysical(address Address) (Physical, error)
	// ReleasePhysical drops a reference. Mappings and bindings keep the memory alive.
	ReleasePhysical(p Physical) error
	// ExportPhysical hands the caller a descriptor to close, if there is one.
	ExportPhysical(p Physical) (Export, error)
	// ImportPhysical leaves the descriptor with the caller.
	ImportPhysical(e Export) (Physical, error)

	Reserve(size, alignment int) (Address, error)
	// Unreserve takes exactly one reservation, with nothing mapped in it.
	Unreserve(address Address, size int) error
	// Map maps from the start of p. The range is inaccessible until SetAccess.
	Map(address Address, size int, p Physical) error
	// Unmap takes exactly one mapping.
	Unmap(address Address, size int) error
	// SetAccess lets this device read and write a range that is mapped throughout.
	SetAccess(address Address, size int) error
	// MappingAt returns the one mapping that holds the address.
	MappingAt(address Address) (base Address, size int, err error)
}

// RangeFinder is for a device that can tell its backend's memory from any other, with or without
// [VMM]. It needs no capability.
type RangeFinder interface {
	// MappingAt is [VMM.MappingAt], for plain allocations too.
	MappingAt(address Address) (base Address, size int, err error)
}

// Multicaster serves [CapMulticast], together with [VMM], which exports, imports,
// maps and releases the objects.
type Multicaster interface {
	// MulticastGranularity is what sizes and addresses of objects are multiples of.
	MulticastGranularity() (int, error)
	CreateMulticast(devices, size int) (Physical, error)
	// AddToMulticast adds this device to the object, permanently.
	AddToMulticast(object Physical) error
	// BindMulticast may block until every device has been added.
	BindMulticast(object, memory Physical, size int) error
	UnbindMulticast(object Physical, size int) error
}

// Fabric serves [CapFabric], together with [VMM], whose CreatePhysical then makes memory that can be
// exported in both ways. A fabric handle is good on any machine that the device reaches, but holds no reference.
type Fabric interface {
	// ExportFabric fails for memory that was made without such a handle.
	ExportFabric(p Physical) ([]byte, error)
	ImportFabric(handle []byte) (Physical, error)
	// CreateFabricMulticast is [Multicaster.CreateMulticast] for an object that ExportFabric takes.
	CreateFabricMulticast(devices, size int) (Physical, error)
	// CreateHostPhysical makes host memory that ExportFabric takes. The size is a multiple of [VMM.Granularity].
	CreateHostPhysical(size int) (Physical, error)
	// SetHostAccess lets the CPU use a mapping of such memory that was not imported, at the same address.
	SetHostAccess(address Address, size int) error
}

// StreamValues serves [CapStreamValues]. Words are aligned, and the device can reach them.
type StreamValues interface {
	// WriteValue stores the value once all earlier work on the stream is visible.
	WriteValue(s Stream, word Pointer, value uint64) error
	// WaitValue blocks the stream until int64(*word - value) >= 0, or with [Info.UnsignedWaits] until *word >= value.
	WaitValue(s Stream, word Pointer, value uint64) error
}

// PeerAccessor serves [CapPeerAccess]. A peer is another index of [Driver.Devices].
type PeerAccessor interface {
	CanAccessPeer(peer int) (bool, error)
	// EnablePeerAccess lets this device reach the peer's plain memory, for as long as
	// both are open. Doing it again is no error.
	EnablePeerAccess(peer int) error
}

// IPC serves [CapIPC], for [DeviceMemory] alone.
type IPC interface {
	// ExportIPC names the allocation that holds the address, and says how far into it that is.
	ExportIPC(address Address) (handle []byte, offset int, err error)
	// OpenIPC maps another process's allocation. One process opens a handle on a
	// device once, and may close it through any open of that device.
	OpenIPC(handle []byte) (Address, error)
	CloseIPC(base Address) error
}

// KeyedIPC serves [CapIPC] in place of [IPC], for a vendor whose exporters and importers both close by the
// handle. A process opens a handle on one device at a time, since closing cannot say which.
type KeyedIPC interface {
	ExportIPC(address Address) (handle []byte, offset int, err error)
	OpenIPC(handle []byte) (Address, error)
	// CloseIPCKey undoes one ExportIPC, before the memory is freed, or one OpenIPC.
	CloseIPCKey(handle []byte) error
}

// Admitter is for a device whose exports only the processes that the exporter has named can
// import. Admissions add up, and may be repeated. The lists are never empty, and never name
// this process. It needs no capability.
type Admitter interface {
	// ProcessID returns the driver's number for this process, or 0 if no admission is needed after all.
	ProcessID() int
	AdmitToPhysical(e Export, processes []int32) error
	AdmitToIPC(handle []byte, processes []int32) error
}

// Piece is one copy of a batch.
type Piece struct {
	Dst, Src Pointer
	Size     int
}

// BatchCopier serves [CapBatchCopy].
type BatchCopier interface {
	// CopyBatch queues copies that may run in any order. None is empty. It must not
	// keep the slice. If it fails, some may have been queued.
	CopyBatch(pieces []Piece, s Stream) error
}

// BlockingBatchCopier is for a [BatchCopier] that can also wait for a batch without being
// polled. Others copy such a batch piece by piece. It needs no capability of its own.
type BlockingBatchCopier interface {
	// CopyBatchNow is [BatchCopier.CopyBatch], but returns only when no copy is
	// running any more, even if it fails.
	CopyBatchNow(pieces []Piece) error
}

// Module is the vendor's handle of loaded code.
type Module uintptr

// Kernel is the vendor's handle of a function in a [Module].
type Kernel uintptr

// Grid is the shape of a launch.
type Grid struct {
	// Blocks and Threads give x, y and z. After x, 0 counts as 1.
	Blocks, Threads [3]int
	SharedBytes     int // of dynamic shared memory for each block
}

// MaxKernelArgs is the most arguments that a launch takes.
const MaxKernelArgs = 64

// Launcher serves [CapKernels].
type Launcher interface {
	LoadModule(image []byte) (Module, error)
	UnloadModule(m Module) error
	// FindKernel also returns the size of each parameter, or nil if it cannot tell.
	FindKernel(m Module, name string) (k Kernel, paramSizes []int, err error)
	// Launch gets a grid with no zeros, and each argument in the low bytes of a word.
	// It must not keep the slice.
	Launch(k Kernel, grid Grid, args []uint64, s Stream) error
}

// EventSleeper is for a device that can wake a waiter. Others are polled. It needs
// no capability.
type EventSleeper interface {
	// SleepOnEvent blocks until the event is reached, or for at most limit. It may
	// return early, and must accept an event that has just been destroyed.
	SleepOnEvent(e Event, limit time.Duration)
}

// StreamPrioritizer is for a device whose streams have priorities. It needs no capability.
type StreamPrioritizer interface {
	// NewHighPriorityStream is [Device.NewStream] with the highest priority that the device has.
	NewHighPriorityStream() (Stream, error)
}
