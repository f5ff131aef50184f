package conformance_test

import (
	"io"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device/driver"
	"github.com/halyard/halyard/device/host"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
)

// cpu is the host's device. Each broken one embeds it and spoils a method or two.
type cpu interface {
	driver.Device
	driver.VMM
	driver.HostRegistrar
	driver.StreamValues
}

// variant is the host backend under another name, with its device altered.
type variant struct {
	name  string
	alter func(cpu) driver.Device
}

func (v variant) Name() string { return v.name }

func (v variant) Devices() ([]driver.Info, error) {
	if v.alter == nil {
		return nil, nil
	}
	return host.Driver().Devices()
}

func (v variant) Open(index int) (driver.Device, error) {
	inner, err := host.Driver().Open(index)
	if err != nil {
		return nil, err
	}
	return v.alter(withoutDMABuf{inner.(cpu)}), nil
}

// withoutDMABuf reports as unsupported what cpu leaves out.
type withoutDMABuf struct{ cpu }

func (d withoutDMABuf) Supports(c driver.Capability) driver.Support {
	if c == driver.CapDMABuf {
		return driver.Support{Reason: "left out"}
	}
	return d.cpu.Supports(c)
}

// broken lists backends with one defect each, the case that must find it, and how.
var broken = []struct {
	variant
	failing, reason string
}{
	{variant{"no device", nil}, "device/list", "has no device"},
	{variant{"short copy", func(c cpu) driver.Device { return shortCopy{c} }}, "copy/stream", "byte 65548 of 65549"},
	{variant{"early read", func(c cpu) driver.Device { return earlyRead{c} }}, "copy/slice-order", "that the stream has filled"},
	{variant{"long fill", func(c cpu) driver.Device { return longFill{c} }}, "copy/fill", "fill of 1 bytes at offset 1"},
	{variant{"synchronous stream", func(c cpu) driver.Device { return synchronous{c} }}, "stream/asynchronous", "should still wait"},
	{variant{"reordering stream", func(c cpu) driver.Device { return &reordering{cpu: c} }}, "stream/order", "depend on their order"},
	{variant{"early event", func(c cpu) driver.Device { return earlyEvent{c} }}, "event/query", "is reported done"},
	{variant{"ignored event", func(c cpu) driver.Device { return ignoredEvent{c} }}, "event/wait", "is reported done"},
	{variant{"slow clock", func(c cpu) driver.Device { return slowClock{c} }}, "event/timing", "events measured"},
	{variant{"ignored value", func(c cpu) driver.Device { return ignoredValue{c} }}, "value/wait", "is reported done"},
	{variant{"ignored signal", func(c cpu) driver.Device { return ignoredValue{c} }}, "symmem/stream-signals", "is reported done"},
	{variant{"narrow value", func(c cpu) driver.Device { return narrowValue{c} }}, "value/write", "a value written"},
	{variant{"wrong device pointer", func(c cpu) driver.Device { return pageStart{c} }}, "memory/register", "at its device address"},
	{variant{"unclassed error", func(c cpu) driver.Device { return unclassed{c} }}, "memory/exhausted", "out of memory"},
	{variant{"copying import", func(c cpu) driver.Device { return copyingImport{c} }}, "vmm/flat-map", "wrote to its memory"},
	{variant{"leaking export", func(c cpu) driver.Device { return leakingExport{c} }}, "leak/sharing", "descriptors rose"},
	{variant{"leaking unmap", func(c cpu) driver.Device { return leakingUnmap{c} }}, "leak/sharing", "shared mappings rose"},
	{variant{"leaking free", func(c cpu) driver.Device { return &leakingFree{cpu: c} }}, "leak/memory", "used memory rose"},
	{variant{"leak after a fault", func(c cpu) driver.Device { return &leakUnlessAccessed{cpu: c} }}, "faults/set-up", "leaked"},
	{variant{"false claim", claiming(driver.CapIPC, true)}, "device/claims", "claims ipc, but"},
	{variant{"no reason", claiming(driver.CapVMM, false)}, "device/claims", "vmm is off on device 0 without a reason"},
	{variant{"refused claim", func(c cpu) driver.Device { return refusedMemory{c} }}, "memory/managed", "no such memory"},
	{variant{"wrong offset", func(c cpu) driver.Device { return snapshotExporter{c, 0} }}, "memory/dmabuf", "the DMA-buf from offset"},
	{variant{"unheld stream", func(c cpu) driver.Device { return detachedHostFunc{c} }}, "hybrid/all_reduce", "peers have not called is reported done"},
	{variant{"short input", func(c cpu) driver.Device { return shortCopy{c} }}, "hybrid/alltoall", "elements of the (output are wrong|input have changed)"},
	{variant{"short message", func(c cpu) driver.Device { return shortCopy{c} }}, "hybrid/sendrecv", "elements of the (output are wrong|input have changed)"},
	{variant{"overtaking put", func(c cpu) driver.Device { return detachedHostFunc{c} }}, "rma/put-signal", "a signal behind a stalled stream|a put on a stream: byte"},
	{variant{"short put", func(c cpu) driver.Device { return shortCopy{c} }}, "rma/put-signal", "a put on a stream: byte"},
	{variant{"short read of a write", func(c cpu) driver.Device { return shortCopy{c} }}, "p2p/write", "what a stream reads"},
	{variant{"short read of a message", func(c cpu) driver.Device { return shortCopy{c} }}, "p2p/message", "what a stream reads"},
	{variant{"crash", func(c cpu) driver.Device { return crashing{c} }}, "copy/fill", "(?s)rank 0 crashed.*the fill engine is on fire"},
	{variant{"crash of a peer", func(c cpu) driver.Device { return dyingImport{c} }}, "symmem/alloc", `crashed \(signal: killed\)`},
}

type shortCopy struct{ cpu }

func (d shortCopy) Copy(dst, src driver.Pointer, size int, s driver.Stream) error {
	if s != driver.NoStream && size > 1 {
		size--
	}
	return d.cpu.Copy(dst, src, size, s)
}

type longFill struct{ cpu }

func (d longFill) Fill(dst driver.Pointer, value byte, size int, s driver.Stream) error {
	return d.cpu.Fill(dst, value, max(size, 4), s)
}

// earlyRead takes the source of a copy when it is queued.
type earlyRead struct{ cpu }

func (d earlyRead) Copy(dst, src driver.Pointer, size int, s driver.Stream) error {
	staged := make([]byte, size)
	copy(staged, unsafe.Slice((*byte)(src.Host), size))
	return d.cpu.Copy(dst, driver.Pointer{Host: unsafe.Pointer(&staged[0])}, size, s)
}

type synchronous struct{ cpu }

func (d synchronous) Copy(dst, src driver.Pointer, size int, _ driver.Stream) error {
	return d.cpu.Copy(dst, src, size, driver.NoStream)
}

// reordering queues each fill only after the copy that follows it.
type reordering struct {
	cpu
	late func() error
}

func (d *reordering) Fill(dst driver.Pointer, value byte, size int, s driver.Stream) error {
	d.late = func() error { d.late = nil; return d.cpu.Fill(dst, value, size, s) }
	return nil
}

func (d *reordering) Copy(dst, src driver.Pointer, size int, s driver.Stream) error {
	if err := d.cpu.Copy(dst, src, size, s); err != nil || d.late == nil {
		return err
	}
	return d.late()
}

// detachedHostFunc has no stream wait for its host functions.
type detachedHostFunc struct{ cpu }

func (detachedHostFunc) HostFunc(_ driver.Stream, fn func()) error {
	go fn()
	return nil
}

type earlyEvent struct{ cpu }

func (earlyEvent) QueryEvent(driver.Event) (bool, error) { return true, nil }

type ignoredEvent struct{ cpu }

func (ignoredEvent) WaitEvent(driver.Stream, driver.Event) error { return nil }

type slowClock struct{ cpu }

func (d slowClock) Elapsed(start, end driver.Event) (time.Duration, error) {
	elapsed, err := d.cpu.Elapsed(start, end)
	return elapsed / 1000, err
}

type ignoredValue struct{ cpu }

func (ignoredValue) WaitValue(driver.Stream, driver.Pointer, uint64) error { return nil }

type narrowValue struct{ cpu }

func (d narrowValue) WriteValue(s driver.Stream, word driver.Pointer, value uint64) error {
	return d.cpu.WriteValue(s, word, uint64(uint32(value)))
}

type pageStart struct{ cpu }

func (pageStart) HostDevicePointer(p unsafe.Pointer) (driver.Address, error) {
	return driver.Address(uintptr(p) &^ 4095), nil
}

type unclassed struct{ cpu }

func (d unclassed) Alloc(kind driver.MemoryKind, size int) (driver.Pointer, error) {
	p, err := d.cpu.Alloc(kind, size)
	if err != nil {
		return p, &errs.Error{Code: 2, Name: "FAILED"}
	}
	return p, nil
}

type copyingImport struct{ cpu }

func (d copyingImport) ImportPhysical(e driver.Export) (driver.Physical, error) {
	info, err := e.File.Stat()
	if err != nil {
		return 0, err
	}
	twin, err := sys.NewMemory(int(info.Size()))
	if err != nil {
		return 0, err
	}
	defer sys.CloseFiles(twin)
	if _, err := io.Copy(twin, io.NewSectionReader(e.File, 0, info.Size())); err != nil {
		return 0, err
	}
	return d.cpu.ImportPhysical(driver.Export{Bytes: e.Bytes, File: twin})
}

type leakingExport struct{ cpu }

func (d leakingExport) ExportPhysical(p driver.Physical) (driver.Export, error) {
	if _, err := d.cpu.ExportPhysical(p); err != nil {
		return driver.Export{}, err
	}
	return d.cpu.ExportPhysical(p)
}

// leakingUnmap lets go of the descriptor and keeps a mapping.
type leakingUnmap struct{ cpu }

func (d leakingUnmap) Unmap(address driver.Address, size int) error {
	if _, err := unix.MremapPtr(unsafe.Add(nil, address), 0, nil, uintptr(os.Getpagesize()), unix.MREMAP_MAYMOVE); err != nil {
		return err
	}
	return d.cpu.Unmap(address, size)
}

// leakingFree counts its own free memory, so that other programs cannot hide the loss.
type leakingFree struct {
	cpu
	used atomic.Int64
}

func (d *leakingFree) Free(_ driver.MemoryKind, _ driver.Pointer, size int) error {
	d.used.Add(int64(size))
	return nil
}

func (d *leakingFree) FreeMemory() (int, error) { return 1<<30 - int(d.used.Load()), nil }

// leakUnlessAccessed closes a descriptor in SetAccess, which a failed set-up never reaches.
type leakUnlessAccessed struct {
	cpu
	pending sync.Map
}

func (d *leakUnlessAccessed) Reserve(size, alignment int) (driver.Address, error) {
	fd, err := syscall.Dup(0)
	if err != nil {
		return 0, err
	}
	address, err := d.cpu.Reserve(size, alignment)
	d.pending.Store(address, fd)
	return address, err
}

func (d *leakUnlessAccessed) SetAccess(address driver.Address, size int) error {
	if fd, ok := d.pending.LoadAndDelete(address); ok {
		_ = syscall.Close(fd.(int))
	}
	return d.cpu.SetAccess(address, size)
}

type claimant struct {
	cpu
	capability driver.Capability
	supported  bool
}

func claiming(capability driver.Capability, supported bool) func(cpu) driver.Device {
	return func(c cpu) driver.Device { return claimant{c, capability, supported} }
}

func (d claimant) Supports(c driver.Capability) driver.Support {
	if c == d.capability {
		return driver.Support{Supported: d.supported}
	}
	return d.cpu.Supports(c)
}

type refusedMemory struct{ cpu }

func (d refusedMemory) Alloc(kind driver.MemoryKind, size int) (driver.Pointer, error) {
	if kind == driver.ManagedMemory {
		return driver.Pointer{}, errs.New(errs.ErrNotSupported, "no such memory")
	}
	return d.cpu.Alloc(kind, size)
}

// snapshotExporter exports a copy of the range, which begins at snapshotOffset.
type snapshotExporter struct {
	cpu
	statedOffset int
}

const snapshotOffset = 64 << 10

func (d snapshotExporter) Supports(c driver.Capability) driver.Support {
	return claimant{d.cpu, driver.CapDMABuf, true}.Supports(c)
}

func (snapshotExporter) PageSize() int { return os.Getpagesize() }

func (d snapshotExporter) ExportRange(address driver.Address, size int) (*os.File, int, error) {
	file, err := sys.NewMemory(snapshotOffset + size)
	if err == nil {
		_, err = file.WriteAt(unsafe.Slice((*byte)(unsafe.Add(nil, address)), size), snapshotOffset)
	}
	return file, d.statedOffset, err
}

type crashing struct{ cpu }

func (crashing) Fill(driver.Pointer, byte, int, driver.Stream) error {
	panic("the fill engine is on fire")
}

type dyingImport struct{ cpu }

func (dyingImport) ImportPhysical(driver.Export) (driver.Physical, error) {
	_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
	select {}
}

// hanging notes its process in a file, and never returns from a fill.
type hanging struct{ cpu }

const hangVariable = "CONFORMANCE_TEST_HANG_FILE"

func (hanging) Fill(driver.Pointer, byte, int, driver.Stream) error {
	self, err := os.Readlink("/proc/self")
	if err == nil {
		err = os.Symlink("/proc/"+self, os.Getenv(hangVariable))
	}
	for err == nil {
		time.Sleep(time.Hour)
	}
	return err
}
