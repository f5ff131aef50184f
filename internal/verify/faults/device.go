package faults

import (
	"hash/crc64"
	"os"
	"slices"
	"time"
	"unsafe"

	"github.com/halyard/halyard/device/driver"
)

// device has every optional part but the event sleeper, so its events are polled
// as a GPU's are. It claims what the inner device both claims and implements.
type device struct {
	*Driver
	inner     driver.Device
	registrar driver.HostRegistrar
	exporter  driver.RangeExporter
	vmm       driver.VMM
	multicast driver.Multicaster
	fabric    driver.Fabric
	values    driver.StreamValues
	peers     driver.PeerAccessor
	ipc       driver.IPC
	batcher   driver.BatchCopier
	launcher  driver.Launcher
	capturer  driver.Capturer
	admitter  driver.Admitter
	missing   []driver.Capability // whose part the inner device lacks
	index     int
}

// Open implements [driver.Driver].
func (d *Driver) Open(index int) (driver.Device, error) {
	inner, err := get(d, "Open", func() (driver.Device, error) { return d.Driver.Open(index) })
	if err != nil {
		return nil, err
	}
	w := &device{Driver: d, inner: inner, index: index}
	w.registrar = part[driver.HostRegistrar](w, driver.CapHostRegister)
	w.exporter = part[driver.RangeExporter](w, driver.CapDMABuf)
	w.vmm = part[driver.VMM](w, driver.CapVMM)
	w.multicast = part[driver.Multicaster](w, driver.CapMulticast)
	w.fabric = part[driver.Fabric](w, driver.CapFabric)
	w.values = part[driver.StreamValues](w, driver.CapStreamValues)
	w.peers = part[driver.PeerAccessor](w, driver.CapPeerAccess)
	w.ipc = part[driver.IPC](w, driver.CapIPC)
	w.batcher = part[driver.BatchCopier](w, driver.CapBatchCopy)
	w.launcher = part[driver.Launcher](w, driver.CapKernels)
	w.capturer = part[driver.Capturer](w, driver.CapGraphs)
	w.admitter, _ = inner.(driver.Admitter)
	if keyed, isKeyed := inner.(driver.KeyedIPC); isKeyed {
		w.missing = slices.DeleteFunc(w.missing, func(c driver.Capability) bool { return c == driver.CapIPC })
		return keyedDevice{w, keyed}, d.count(w.resource("device", 0, 0), nil)
	}
	return w, d.count(w.resource("device", 0, 0), nil)
}

func part[Part any](w *device, serves driver.Capability) Part {
	implementation, ok := w.inner.(Part)
	if !ok {
		w.missing = append(w.missing, serves)
	}
	return implementation
}

func (w *device) resource(kind string, id uint64, size int) resource {
	return resource{kind, w, id, size}
}

func (w *device) event(e driver.Event) resource { return w.resource("event", uint64(e), 0) }

func (w *device) stream(s driver.Stream) resource {
	if s == driver.NoStream || s == driver.DefaultStream {
		return w.resource("device", 0, 0)
	}
	return w.resource("stream", uint64(s), 0)
}

func (w *device) Close() error {
	if err := w.refuseIf("Close", func(r resource) bool { return r.device == w && r.kind != "device" }); err != nil {
		return err
	}
	return w.release("Close", w.resource("device", 0, 0), w.inner.Close)
}

func (w *device) Supports(c driver.Capability) driver.Support {
	if slices.Contains(w.Off, c) {
		return driver.Support{Reason: "turned off for a test"}
	}
	support := w.inner.Supports(c)
	support.Supported = support.Supported && !slices.Contains(w.missing, c)
	return support
}

func (w *device) FreeMemory() (int, error) { return get(w.Driver, "FreeMemory", w.inner.FreeMemory) }

func (w *device) Alloc(kind driver.MemoryKind, size int) (driver.Pointer, error) {
	p, err := get(w.Driver, "Alloc", func() (driver.Pointer, error) { return w.inner.Alloc(kind, size) })
	return p, w.count(w.resource("allocation", uint64(p.Device), size), err)
}

func (w *device) Free(kind driver.MemoryKind, p driver.Pointer, size int) error {
	return w.release("Free", w.resource("allocation", uint64(p.Device), size), func() error { return w.inner.Free(kind, p, size) })
}

func (w *device) Copy(dst, src driver.Pointer, size int, s driver.Stream) error {
	return w.do("Copy", func() error { return w.inner.Copy(dst, src, size, s) }, w.stream(s))
}

func (w *device) CopyBatch(pieces []driver.Piece, s driver.Stream) error {
	return w.do("CopyBatch", func() error { return w.batcher.CopyBatch(pieces, s) }, w.stream(s))
}

func (w *device) Fill(dst driver.Pointer, value byte, size int, s driver.Stream) error {
	return w.do("Fill", func() error { return w.inner.Fill(dst, value, size, s) }, w.stream(s))
}

func (w *device) NewStream() (driver.Stream, error) {
	s, err := get(w.Driver, "NewStream", w.inner.NewStream)
	return s, w.count(w.stream(s), err)
}

func (w *device) DestroyStream(s driver.Stream) error {
	return w.release("DestroyStream", w.stream(s), func() error { return w.inner.DestroyStream(s) })
}

func (w *device) HostFunc(s driver.Stream, fn func()) error {
	return w.do("HostFunc", func() error { return w.inner.HostFunc(s, fn) }, w.stream(s))
}

func (w *device) NewEvent(timing bool) (driver.Event, error) {
	e, err := get(w.Driver, "NewEvent", func() (driver.Event, error) { return w.inner.NewEvent(timing) })
	return e, w.count(w.event(e), err)
}

func (w *device) DestroyEvent(e driver.Event) error {
	return w.release("DestroyEvent", w.event(e), func() error { return w.inner.DestroyEvent(e) })
}

func (w *device) RecordEvent(e driver.Event, s driver.Stream) error {
	return w.do("RecordEvent", func() error { return w.inner.RecordEvent(e, s) }, w.event(e), w.stream(s))
}

func (w *device) WaitEvent(s driver.Stream, e driver.Event) error {
	return w.do("WaitEvent", func() error { return w.inner.WaitEvent(s, e) }, w.stream(s))
}

func (w *device) QueryEvent(e driver.Event) (bool, error) {
	return get(w.Driver, "QueryEvent", func() (bool, error) { return w.inner.QueryEvent(e) }, w.event(e))
}

func (w *device) Elapsed(start, end driver.Event) (time.Duration, error) {
	return get(w.Driver, "Elapsed", func() (time.Duration, error) { return w.inner.Elapsed(start, end) }, w.event(start), w.event(end))
}

// registration belongs to no one device.
func registration(p unsafe.Pointer, size int) resource {
	return resource{kind: "registration", id: uint64(uintptr(p)), size: size}
}

func (w *device) RegisterHost(p unsafe.Pointer, size int) error {
	return w.count(registration(p, size), w.do("RegisterHost", func() error { return w.registrar.RegisterHost(p, size) }))
}

func (w *device) UnregisterHost(p unsafe.Pointer, size int) error {
	return w.release("UnregisterHost", registration(p, size), func() error { return w.registrar.UnregisterHost(p, size) })
}

func (w *device) HostDevicePointer(p unsafe.Pointer) (driver.Address, error) {
	return get(w.Driver, "HostDevicePointer", func() (driver.Address, error) { return w.registrar.HostDevicePointer(p) })
}

func (w *device) PageSize() int { return w.exporter.PageSize() }

func (w *device) ExportRange(address driver.Address, size int) (*os.File, int, error) {
	if err := w.enter("ExportRange"); err != nil {
		return nil, 0, err
	}
	return w.exporter.ExportRange(address, size)
}

func (w *device) WriteValue(s driver.Stream, word driver.Pointer, value uint64) error {
	return w.do("WriteValue", func() error { return w.values.WriteValue(s, word, value) }, w.stream(s))
}

func (w *device) WaitValue(s driver.Stream, word driver.Pointer, value uint64) error {
	return w.do("WaitValue", func() error { return w.values.WaitValue(s, word, value) }, w.stream(s))
}

func (w *device) CanAccessPeer(peer int) (bool, error) {
	return get(w.Driver, "CanAccessPeer", func() (bool, error) { return w.peers.CanAccessPeer(peer) })
}

func (w *device) EnablePeerAccess(peer int) error {
	return w.do("EnablePeerAccess", func() error { return w.peers.EnablePeerAccess(peer) })
}

// ipcMapping belongs to a device, but to no one open of it.
func (w *device) ipcMapping(base driver.Address) resource {
	return resource{kind: "IPC mapping", id: uint64(base), size: w.index}
}

func (w *device) ExportIPC(address driver.Address) ([]byte, int, error) {
	if err := w.enter("ExportIPC"); err != nil {
		return nil, 0, err
	}
	return w.ipc.ExportIPC(address)
}

func (w *device) ProcessID() int {
	if w.admitter == nil {
		return 0
	}
	return w.admitter.ProcessID()
}

func (w *device) AdmitToIPC(handle []byte, processes []int32) error {
	return w.do("AdmitToIPC", func() error { return w.admitter.AdmitToIPC(handle, processes) })
}

func (w *device) OpenIPC(handle []byte) (driver.Address, error) {
	base, err := get(w.Driver, "OpenIPC", func() (driver.Address, error) { return w.ipc.OpenIPC(handle) })
	return base, w.count(w.ipcMapping(base), err)
}

func (w *device) CloseIPC(base driver.Address) error {
	return w.release("CloseIPC", w.ipcMapping(base), func() error { return w.ipc.CloseIPC(base) })
}

// keyedDevice wraps a [driver.KeyedIPC].
type keyedDevice struct {
	*device
	keyed driver.KeyedIPC
}

// key belongs to no one device.
func key(handle []byte) resource {
	return resource{kind: "IPC key", id: crc64.Checksum(handle, crc64.MakeTable(crc64.ISO))}
}

func (w keyedDevice) ExportIPC(address driver.Address) ([]byte, int, error) {
	if err := w.enter("ExportIPC"); err != nil {
		return nil, 0, err
	}
	handle, offset, err := w.keyed.ExportIPC(address)
	return handle, offset, w.count(key(handle), err)
}

func (w keyedDevice) OpenIPC(handle []byte) (driver.Address, error) {
	base, err := get(w.Driver, "OpenIPC", func() (driver.Address, error) { return w.keyed.OpenIPC(handle) })
	return base, w.count(key(handle), err)
}

func (w keyedDevice) CloseIPCKey(handle []byte) error {
	return w.release("CloseIPCKey", key(handle), func() error { return w.keyed.CloseIPCKey(handle) })
}

func (w *device) module(m driver.Module) resource { return w.resource("module", uint64(m), 0) }

func (w *device) LoadModule(image []byte) (driver.Module, error) {
	m, err := get(w.Driver, "LoadModule", func() (driver.Module, error) { return w.launcher.LoadModule(image) })
	return m, w.count(w.module(m), err)
}

func (w *device) UnloadModule(m driver.Module) error {
	return w.release("UnloadModule", w.module(m), func() error { return w.launcher.UnloadModule(m) })
}

func (w *device) FindKernel(m driver.Module, name string) (driver.Kernel, []int, error) {
	if err := w.enter("FindKernel", w.module(m)); err != nil {
		return 0, nil, err
	}
	return w.launcher.FindKernel(m, name)
}

func (w *device) Launch(k driver.Kernel, grid driver.Grid, args []uint64, s driver.Stream) error {
	return w.do("Launch", func() error { return w.launcher.Launch(k, grid, args, s) }, w.stream(s))
}
