package device

import (
	"encoding/binary"
	"os"
	"slices"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/internal/base/input"
)

// HandleKind says what a [Handle] stands for.
type HandleKind uint8

// The kinds of handle.
const (
	MemoryHandle HandleKind = iota + 1
	MulticastHandle
	IPCHandle
)

// Handle is memory or a multicast object exported for another rank. Send
// all three fields; File must travel as a descriptor. Calls that take a handle
// leave its File with the caller.
type Handle struct {
	Kind  HandleKind
	Bytes []byte   // opaque
	File  *os.File // nil for a fabric handle, or if the backend needs none

	local *SymPhys // lets the exporter skip importing its own memory
}

// A handle's bytes are the version, the kind, a little-endian 64-bit size, the
// backend's name after its length, and whatever the driver exported.
const (
	handleVersion    = 1
	handleHeaderSize = 11
	fabricBit        = 0x80 // in the kind
)

// openedHandle is what the driver exported, and how.
type openedHandle struct {
	driver.Export
	isFabric bool
}

func (d *Device) newHandle(kind HandleKind, size int, export driver.Export) Handle {
	header := binary.LittleEndian.AppendUint64([]byte{handleVersion, byte(kind)}, uint64(size))
	header = append(header, byte(len(d.backend)))
	return Handle{Kind: kind, Bytes: slices.Concat(header, []byte(d.backend), export.Bytes), File: export.File}
}

// openHandle checks that this device can import the handle, and unpacks it.
func (d *Device) openHandle(h Handle, want HandleKind, granularity int) (export openedHandle, size int, err error) {
	b := h.Bytes
	if len(b) < handleHeaderSize || len(b) < handleHeaderSize+int(b[handleHeaderSize-1]) {
		return export, 0, invalid("%d bytes are not a handle", len(b))
	}
	rest := handleHeaderSize + int(b[handleHeaderSize-1])
	size, backend := int(binary.LittleEndian.Uint64(b[2:])), string(b[handleHeaderSize:rest])
	switch {
	case b[0] != handleVersion:
		err = invalid("the handle has version %d, not %d", b[0], handleVersion)
	case h.Kind != want || HandleKind(b[1]&^fabricBit) != want:
		err = invalid("the handle is not one of %s", map[HandleKind]string{MemoryHandle: "memory", MulticastHandle: "a multicast object", IPCHandle: "an IPC export"}[want])
	case want == IPCHandle && b[1]&fabricBit != 0:
		err = invalid("an IPC export has no fabric handle")
	case backend != d.backend:
		err = invalid("the handle comes from backend %s", input.Quote(backend))
	case size <= 0 || size > maxSize || size%granularity != 0:
		err = invalid("the handle's size %d is not a multiple of the granularity %d", size, granularity)
	}
	return openedHandle{driver.Export{Bytes: b[rest:], File: h.File}, b[1]&fabricBit != 0}, size, err
}
