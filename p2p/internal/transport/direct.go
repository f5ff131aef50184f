package transport

import (
	"sync/atomic"
	"unsafe"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
)

// Path is how bytes reach a peer's memory.
type Path string

// The paths; package p2p describes each.
const (
	SameProcess Path = "same-process"
	Mapped      Path = "mapped"
	IPC         Path = "ipc"
	Attached    Path = "attached"
	Rings       Path = "rings"
	Sockets     Path = "sockets"
)

// Exporter is a [Transport] whose connections are [Direct].
type Exporter interface {
	// Export readies a region's memory for peers. Memory that they will not be able to
	// reach is no error. The span outlives the export.
	Export(id uint64, span device.Span) Export
}

// Export is one transport's registration of a region.
type Export interface{ Close() error }

// Direct lets each end of a connection use the other's memory with no work for its owner (zero-copy).
// The engine carries the offers, in order, and recalls what they exported.
type Direct interface {
	// ExportMemory exports the memory under one or more keys. It comes once, before any ExportKey of it.
	ExportMemory(memory Export) (exportedKey ExportedKey, offer []byte, err error)
	// ExportKey gives access through one key.
	ExportKey(terms Terms) (exportedKey ExportedKey, offer []byte, err error)
	// Temporary is [Exporter.Export] for the memory of one message. It makes nothing that the peer could map.
	Temporary(span device.Span) Export
	// ExportTemporary gives read access to all of a temporary export. Its offer needs none of memory before it.
	ExportTemporary(key uint64, memory Export) (exportedKey ExportedKey, offer []byte, err error)

	// ImportMemory and ImportKey take in the peer's offers. ImportKey acquires nothing, and does not block.
	ImportMemory(offer []byte) error
	ImportKey(offer []byte) (ImportedKey, error)
	// Unmap gives up the peer's memory, once no RemoteMemory of it is entered.
	Unmap(memory uint64) error

	// Leave gives up all of the peer's memory, and then tells it so.
	Leave() error
	// Left is closed once the peer has called Leave or has died.
	Left() <-chan struct{}
}

// Copier is a [Direct] whose copies this process makes. Any other is a [Poster].
type Copier interface {
	NewBatch() Batch
	// Wake follows a change of a signal in the peer's memory, and wakes whoever sleeps on it.
	Wake(signal *atomic.Uint64)
}

// Terms is what a key allows.
type Terms struct {
	Key, Memory  uint64
	Offset, Size int
	Writable     bool
}

// ExportedKey is the owner's side of an offer: of a key, or of the memory under keys.
type ExportedKey interface {
	// Revoke refuses new use at once, as far as the owner can by itself.
	Revoke()
	// Idle reports whether a revoked export is seen to be out of use. If it never can be,
	// the engine waits for the peer's acknowledgement.
	Idle() bool
	// Close is called once the export is out of use.
	Close()
}

// ImportedKey is the peer's side of a key's offer.
type ImportedKey interface {
	// Open returns the memory for copies with local, and with any memory of the same
	// device and kind. With nil, the lanes must serve. It may take long.
	Open(local device.Span) (w RemoteMemory, path Path, reason string)
	// Close refuses new use of what Open returned, and returns when none is entered.
	Close()
}

// GuardedMemory is an [ExportedKey] of memory that the peer can map only once it is admitted.
type GuardedMemory interface {
	Admit(process int) error
}

// GuardedKey is an [ImportedKey] that may lead to such memory.
type GuardedKey interface {
	// NeedsAdmission returns the process that the owner must admit before Open, or 0.
	NeedsAdmission(local device.Span) (memory uint64, process int)
}

// RemoteMemory is the memory behind one key.
type RemoteMemory interface {
	// Enter checks the key, the right and the bound, and keeps a revocation from
	// finishing until Leave.
	Enter(write bool, end int) error
	Leave()
	// Span returns the memory, or an empty span if it has no address here.
	Span() device.Span
}

// SizeLimited is a [RemoteMemory] that is slower than the lanes for some sizes.
type SizeLimited interface {
	// Suits reports whether a transfer of that shape is faster here than on the lanes.
	Suits(pieces, bytes int) bool
}

// Batch makes copies through entered remote memory, for one goroutine at a time.
type Batch interface {
	// Add may copy at once, or leave that to Run.
	Add(write bool, local device.Span, remote RemoteMemory, offset int)
	// Run returns when the copies are visible at their destinations, or have failed and
	// touch no more memory.
	Run() error
	// Help may be called by any goroutine. It makes a few of the copies of a Run that is under way, if it can.
	Help() bool
}

// ErrStale is the answer to a key that is not, or no longer, in force.
var ErrStale = errs.New(errs.ErrStaleKey, "the key is revoked, or was never issued")

// Check says why a key of that size and right does not allow an access.
func Check(size int, writable, write bool, offset, length uint64) error {
	switch {
	case offset > uint64(size) || length > uint64(size)-offset:
		return errs.New(errs.ErrInvalidArgument, "%d bytes at offset %d are outside the %d that the key covers", length, offset, size)
	case write && !writable:
		return errs.New(errs.ErrInvalidArgument, "the key is read-only")
	default:
		return nil
	}
}

// OnCPU reports whether the CPU can reach the span.
func OnCPU(span device.Span) bool { return span.UnsafePointer() != nil || span.Len() == 0 }

// Bytes views a span that the CPU can reach, and that the caller keeps in place.
func Bytes(span device.Span) []byte { return unsafe.Slice((*byte)(span.UnsafePointer()), span.Len()) }

// Word views the signal at an offset in a span that the caller keeps in place.
func Word(span device.Span, offset int) (*atomic.Uint64, error) {
	word := span.Slice(offset, 8)
	switch at := word.UnsafePointer(); {
	case word.Len() == 0:
		return nil, word.Err()
	case at == nil || uintptr(at)%8 != 0:
		return nil, errs.New(errs.ErrInvalidArgument, "a signal must be an aligned 64-bit word in memory that the CPU can reach")
	default:
		return (*atomic.Uint64)(at), nil
	}
}
