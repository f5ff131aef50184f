package shm

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

var errNoDescriptors = errs.New(errs.ErrOutOfMemory, "no room for the peer's descriptors: %w; raise the limit (ulimit -n)", unix.EMFILE)

// memory is a region of the peer's, and our mappings of it. Its mu comes before the connection's.
type memory struct {
	memoryOffer
	// holds is taken around every use of a mapping, or of a slot that leads to it.
	holds   *lifetime.Holds
	files   []*os.File
	handles []device.Handle

	mu       sync.Mutex
	mappings map[*device.Device]*device.Buffer
}

// ImportMemory implements transport.Direct.
func (c *conn) ImportMemory(encoded []byte) error {
	offer, err := wire.ParseJSON[memoryOffer](encoded)
	if err != nil {
		return err
	}
	if len(offer.Handles) > maxFiles || c.findMemory(offer.ID) != nil {
		return wire.Malformed("memory is offered twice, or with over %d handles", maxFiles)
	}
	m := &memory{memoryOffer: offer, holds: new(lifetime.Holds), mappings: map[*device.Device]*device.Buffer{}}
	c.mu.Lock()
	c.memories[m.ID] = m
	c.mu.Unlock()
	for _, h := range offer.Handles {
		handle := device.Handle{Kind: h.Kind, Bytes: h.Bytes}
		if h.File {
			handle.File, err = c.takeFile()
			if err != nil {
				return err
			}
			m.files = append(m.files, handle.File)
		}
		m.handles = append(m.handles, handle)
	}
	if slices.Contains(m.files, nil) {
		sys.CloseFiles(m.files...)
		m.files, m.handles = nil, nil
		m.NoHandles = errNoDescriptors.Error()
	}
	return nil
}

func (c *conn) findMemory(id uint64) *memory {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.memories[id]
}

// ImportKey implements transport.Direct.
func (c *conn) ImportKey(encoded []byte) (transport.ImportedKey, error) {
	offer, err := wire.ParseJSON[keyOffer](encoded)
	if err != nil {
		return nil, err
	}
	m := c.findMemory(offer.Memory)
	if offer.Temporary != nil {
		m = &memory{memoryOffer: *offer.Temporary, holds: &c.temporaries}
	}
	if m == nil || uint(offer.Slot) >= maxSlots || m.Size < 0 || transport.Check(m.Size, false, false, uint64(offer.Offset), uint64(offer.Size)) != nil {
		return nil, wire.Malformed("a key is offered outside any exported memory")
	}
	return &importedKey{conn: c, memory: m, keyOffer: offer}, nil
}

// Unmap implements transport.Direct.
func (c *conn) Unmap(id uint64) error {
	m := c.findMemory(id)
	if m == nil {
		return nil
	}
	m.holds.Drain(transport.ErrStale)
	m.mu.Lock()
	defer m.mu.Unlock()
	sys.CloseFiles(m.files...)
	for _, mapping := range m.mappings {
		if err := mapping.Close(); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.memories, id)
	return nil
}

// Leave implements transport.Direct.
func (c *conn) Leave() error {
	c.temporaries.Drain(transport.ErrStale)
	c.mu.Lock()
	ids := slices.Collect(maps.Keys(c.memories))
	c.mu.Unlock()
	if err := lifetime.CloseEach(ids, c.Unmap); err != nil {
		return err
	}
	_ = c.socket.CloseWrite() // fails only if the peer is gone
	return nil
}

type importedKey struct {
	conn   *conn
	memory *memory
	keyOffer
	holds lifetime.Holds
}

// Close implements transport.ImportedKey.
func (l *importedKey) Close() { l.holds.Drain(transport.ErrStale) }

func (l *importedKey) slot() *slot { return &l.conn.theirs.slots[l.Slot] }

// NeedsAdmission implements transport.GuardedKey.
func (l *importedKey) NeedsAdmission(local device.Span) (memory uint64, process int) {
	m := l.memory
	if !m.Guarded || l.conn.sameProcess {
		return 0, 0
	}
	on, err := m.deviceFor(local, l.conn.transport.options.Host)
	if err != nil {
		return 0, 0
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if len(m.mappings) > 0 {
		return 0, 0
	}
	return m.ID, on.ProcessID()
}

// Open implements transport.ImportedKey. It tries the paths from the fastest on.
func (l *importedKey) Open(local device.Span) (transport.RemoteMemory, transport.Path, string) {
	m := l.memory
	if err := m.holds.Hold(); err != nil {
		return nil, transport.Rings, err.Error()
	}
	defer m.holds.Release()
	w := &remoteMemory{importedKey: l}
	if exported, ok := exportedHere.Load(m.Here); ok && copiable(local, exported.(device.Span)) {
		w.span = exported.(device.Span).Slice(l.Offset, l.Size)
		return w, transport.SameProcess, "the peer is in this process"
	}
	mapped, mapErr := m.mapFor(local, l.conn.transport.options.Host)
	w.span = mapped.Slice(l.Offset, l.Size)
	if mapErr == nil && m.handles[0].Kind == device.IPCHandle {
		return w, transport.IPC, "the memory is part of a plain allocation on " + m.Backend
	} else if mapErr == nil {
		return w, transport.Mapped, fmt.Sprintf("the memory is shareable on %s (handles: %d)", m.Backend, len(m.handles))
	}
	if err := l.conn.canAttach(m, local); err != nil {
		return nil, transport.Rings, fmt.Sprintf("no mapping: %v; no attach: %v", mapErr, err)
	}
	return &remoteMemory{importedKey: l, pid: l.conn.pid, address: m.Address + uintptr(l.Offset)}, transport.Attached, "no mapping: " + mapErr.Error()
}

// copiable reports whether one device, or the CPU, reaches both spans as they are.
func copiable(a, b device.Span) bool {
	return transport.OnCPU(a) || transport.OnCPU(b) || a.Device().Backend() == b.Device().Backend() && a.Device().Index() == b.Device().Index()
}

// deviceFor returns the device that will copy between the region and local.
func (m *memory) deviceFor(local device.Span, host *device.Device) (*device.Device, error) {
	switch on := local.Device(); {
	case len(m.handles) == 0:
		return nil, errors.New(cmp.Or(m.NoHandles, "its owner sent no handle"))
	case m.Backend == host.Backend():
		return host, nil
	case on == nil || on.Backend() != m.Backend:
		return nil, fmt.Errorf("the memory is on %s, and the local memory is not", m.Backend)
	case m.handles[0].Kind == device.IPCHandle && on.Info().DeviceOnlyIPC && transport.OnCPU(local):
		return nil, fmt.Errorf("%s cannot copy between IPC memory and the host", m.Backend)
	default:
		return on, nil
	}
}

// mapFor returns the region as mapped on that device.
func (m *memory) mapFor(local device.Span, host *device.Device) (device.Span, error) {
	on, err := m.deviceFor(local, host)
	if err != nil {
		return device.Span{}, err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.mappings[on] == nil {
		mapping, err := m.mapOn(on)
		if err != nil {
			return device.Span{}, err
		}
		m.mappings[on] = mapping
	}
	span := m.mappings[on].Span().Slice(m.Offset, m.Size)
	return span, span.Err()
}

func (m *memory) mapOn(on *device.Device) (*device.Buffer, error) {
	if m.handles[0].Kind == device.IPCHandle {
		return on.ImportIPC(m.handles[0])
	}
	return on.MapJoined(m.handles)
}

// remoteMemory has a span, or else an address in the process pid.
type remoteMemory struct {
	importedKey *importedKey
	span        device.Span
	pid         int
	address     uintptr
}

func (w *remoteMemory) Enter(write bool, end int) error {
	l := w.importedKey
	if err := l.memory.holds.Hold(); err != nil {
		return err
	}
	l.holds.Retain()
	s := l.slot()
	s.busy.Add(1)
	err := transport.ErrStale
	if s.key.Load() == l.Key && l.holds.Err() == nil {
		err = transport.Check(int(min(s.size.Load(), uint64(l.Size))), s.writable.Load(), write, 0, uint64(end))
	} else if s.parted.Load() {
		err = errs.New(errs.ErrPeerLost, "the peer has disconnected")
	}
	if err != nil {
		w.Leave()
	}
	return err
}

func (w *remoteMemory) Leave() {
	wait.Synchronize()
	w.importedKey.slot().busy.Add(-1)
	w.importedKey.holds.Release()
	w.importedKey.memory.holds.Release()
}

// Suits leaves many small pieces to the rings rather than attach them: the kernel would
// pin a page for each, which takes three times as long as copying it twice.
func (w *remoteMemory) Suits(pieces, bytes int) bool {
	return w.pid == 0 || pieces <= 64 || bytes/pieces >= 4<<10
}

func (w *remoteMemory) Span() device.Span { return w.span }
