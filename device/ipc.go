package device

import (
	"crypto/rand"
	"encoding/binary"
	"slices"
	"sync"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/sys"
)

// ipcName identifies an export. Its first half is the same throughout a
// process, since a driver will not open a handle in the process that made it.
type ipcName struct{ process, export [16]byte }

// In a handle, the name and a 64-bit offset come before the driver's bytes.
const ipcHeaderSize = 16 + 16 + 8

func processName() [16]byte { return [16]byte([]byte(sys.ProcessToken())) }

// ipc is kept per process, as drivers keep it.
var ipc = struct {
	mu       sync.Mutex
	exports  map[ipcName]*IPCExport
	mappings map[ipcKey]*ipcMapping
}{exports: map[ipcName]*IPCExport{}, mappings: map[ipcKey]*ipcMapping{}}

// ipcOpener is what [driver.IPC] and [driver.KeyedIPC] have in common.
type ipcOpener interface {
	ExportIPC(address driver.Address) (handle []byte, offset int, err error)
	OpenIPC(handle []byte) (driver.Address, error)
}

type ipcKey struct {
	backend, handle string
	device          int
}

type ipcMapping struct {
	base   driver.Address
	device int
	users  int
}

// IPCExport is plain device memory that other processes can open. It keeps the
// memory in place; close it only after they have closed theirs.
type IPCExport struct {
	region       region
	handle       Handle
	driverHandle []byte
}

// ExportIPC exports a span of [DeviceMemory], which may lie anywhere in an
// allocation. Whoever opens it can reach all of that allocation. Shareable memory
// goes through [Device.SymPhysAlloc] instead.
func (d *Device) ExportIPC(span Span) (*IPCExport, error) {
	e := &IPCExport{}
	err := d.borrow(&e.region, span, "IPC export", func() error {
		if err := d.holdForExport(span, CapIPC); err != nil {
			return err
		}
		defer span.Release()
		if span.Kind() != DeviceMemory {
			return invalid("an IPC handle is for plain device memory, not %s memory", span.Kind())
		}
		driverHandle, offset, err := d.ipc.ExportIPC(span.at.Device)
		if err != nil {
			return err
		}
		e.driverHandle = driverHandle
		if d.keyedIPC != nil {
			e.region.life.Defer(func() error { return d.keyedIPC.CloseIPCKey(driverHandle) })
		}
		name := ipcName{process: processName()}
		_, _ = rand.Read(name.export[:]) // never fails
		bytes := slices.Concat(name.process[:], name.export[:], binary.LittleEndian.AppendUint64(nil, uint64(offset)), driverHandle)
		e.handle = d.newHandle(IPCHandle, span.size, driver.Export{Bytes: bytes})
		ipc.mu.Lock()
		defer ipc.mu.Unlock()
		ipc.exports[name] = e
		e.region.life.Defer(func() error {
			ipc.mu.Lock()
			defer ipc.mu.Unlock()
			delete(ipc.exports, name)
			return nil
		})
		return nil
	})
	return made(d, "ExportIPC", e, err)
}

// Handle returns what others pass to [Device.ImportIPC], once they are admitted. It has no File.
func (e *IPCExport) Handle() Handle { return e.handle }

// Close releases the memory.
func (e *IPCExport) Close() error { return e.region.close() }

// ImportIPC returns a buffer over exactly the span that was exported, in another
// process or in this one. With DeviceOnlyIPC in its [Info], the device refuses to copy between
// the host and another process's memory.
func (d *Device) ImportIPC(handle Handle) (*Buffer, error) {
	return d.newBuffer("ImportIPC", DeviceMemory, func(r *region) error {
		if err := d.require(CapIPC); err != nil {
			return err
		}
		export, size, err := d.openHandle(handle, IPCHandle, 1)
		if err != nil {
			return err
		}
		bytes := export.Bytes
		if len(bytes) <= ipcHeaderSize || binary.LittleEndian.Uint64(bytes[32:]) > maxSize {
			return invalid("the handle is damaged")
		}
		if name := (ipcName{[16]byte(bytes), [16]byte(bytes[16:])}); name.process == processName() {
			return d.importLocal(r, name)
		}
		r.deviceOnly = d.info.DeviceOnlyIPC
		base, err := d.mapIPC(r, bytes[ipcHeaderSize:])
		r.at, r.size = d.pointerAt(base+driver.Address(binary.LittleEndian.Uint64(bytes[32:])), DeviceMemory), size
		return err
	})
}

func (d *Device) importLocal(r *region, name ipcName) error {
	ipc.mu.Lock()
	e := ipc.exports[name]
	ipc.mu.Unlock()
	if e == nil {
		return errs.New(errs.ErrClosed, "the IPC export is closed")
	}
	if err := r.life.Keep(&e.region.life); err != nil {
		return err
	}
	r.at, r.size = e.region.at, e.region.size
	return d.enablePeer(e.region.device.index) // as an open in another process would
}

func (d *Device) mapIPC(r *region, driverHandle []byte) (driver.Address, error) {
	key := ipcKey{d.backend, string(driverHandle), d.index}
	if d.keyedIPC != nil {
		key.device = 0 // one entry for all
	}
	ipc.mu.Lock()
	defer ipc.mu.Unlock()
	m := ipc.mappings[key]
	if m == nil {
		base, err := d.ipc.OpenIPC(driverHandle)
		if err != nil {
			return 0, err
		}
		m = &ipcMapping{base: base, device: d.index}
		ipc.mappings[key] = m
	}
	if m.device != d.index {
		return 0, errs.New(errs.ErrNotSupported, "the handle is open on device %d, and the driver can close it for only one device of a process", m.device)
	}
	m.users++
	r.life.Defer(func() error {
		ipc.mu.Lock()
		defer ipc.mu.Unlock()
		if m.users == 1 {
			if err := d.closeIPC(key.handle, m.base); !lifetime.Undone(err) {
				return err
			}
			delete(ipc.mappings, key)
		}
		m.users--
		return nil
	})
	return m.base, nil
}

func (d *Device) closeIPC(handle string, base driver.Address) error {
	if d.keyedIPC != nil {
		return d.keyedIPC.CloseIPCKey([]byte(handle))
	}
	return d.ipc.(driver.IPC).CloseIPC(base)
}
