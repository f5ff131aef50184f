package shm

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// maxSlots is how many keys one end can have exported to the other.
const maxSlots = 4096

// slot is where the peer checks a key. It raises busy and then reads key, while the
// owner clears key and then reads busy, so at least one of them sees the other.
type slot struct {
	key, size atomic.Uint64
	writable  atomic.Bool
	busy      atomic.Int32
	parted    atomic.Bool // the key went with the connection, and may still be in force
	_         [cacheLine - 28]byte
}

// exportedHere holds, by a random name, the spans exported to engines in this process.
var exportedHere sync.Map

// memoryOffer lists every way in which the peer may try to reach a region.
type memoryOffer struct {
	ID   uint64 `json:"id"`
	Size int    `json:"size"`
	// Here is its name in exportedHere.
	Here string `json:"here,omitempty"`

	Backend   string        `json:"backend,omitempty"`
	Handles   []handleOffer `json:"handles,omitempty"`
	Offset    int           `json:"offset,omitempty"`
	NoHandles string        `json:"no_handles,omitempty"`
	// Guarded says that the handles work only for a process that has been admitted.
	Guarded bool `json:"guarded,omitempty"`

	// Address is in the owner's process, for cross-memory attach.
	Address   uintptr `json:"address,omitempty"`
	NoAddress string  `json:"no_address,omitempty"`
}

type handleOffer struct {
	Kind  device.HandleKind `json:"k"`
	Bytes []byte            `json:"b"`
	File  bool              `json:"f,omitempty"` // one came over the socket
}

type keyOffer struct {
	Key    uint64 `json:"key"`
	Slot   int    `json:"slot"`
	Memory uint64 `json:"memory"`
	Offset int    `json:"offset"`
	Size   int    `json:"size"`
	// Temporary stands in for Memory. It has no handles, and lasts as long as the key.
	Temporary *memoryOffer `json:"temporary,omitempty"`
}

// ExportMemory implements transport.Direct.
func (c *conn) ExportMemory(memory transport.Export) (transport.ExportedKey, []byte, error) {
	exported, offer, err := c.exportMemory(memory.(*export))
	if err != nil {
		return nil, nil, err
	}
	if offer.Guarded {
		return guardedMemory{exported, c, memory.(*export)}, wire.JSON(offer), nil
	}
	return exported, wire.JSON(offer), nil
}

type guardedMemory struct {
	exportedMemory
	conn   *conn
	export *export
}

// Admit implements transport.GuardedMemory. One peer is one process, so it cannot bring in others.
func (m guardedMemory) Admit(process int) error {
	backend := m.export.span.Device().Backend()
	m.conn.mu.Lock()
	first := cmp.Or(m.conn.admitted[backend], process)
	m.conn.admitted[backend] = first
	m.conn.mu.Unlock()
	if process != first {
		return errs.New(errs.ErrInvalidArgument, "the peer is process %d, and cannot have process %d admitted", first, process)
	}
	return m.export.admit(process)
}

func (c *conn) exportMemory(e *export) (exportedMemory, memoryOffer, error) {
	offer := memoryOffer{ID: e.id, Size: e.span.Len()}
	if c.sameProcess && c.transport.allows(transport.SameProcess) == nil {
		offer.Here = rand.Text()
	}
	if err := cmp.Or(attachable(e.span), c.transport.allows(transport.Attached)); err != nil {
		offer.NoAddress = err.Error()
	} else {
		offer.Address = uintptr(e.span.UnsafePointer())
	}
	if e.whyNot != nil {
		offer.NoHandles = e.whyNot.Error()
	} else if offer.Here == "" || !transport.OnCPU(e.span) {
		if err := c.offerHandles(e, &offer); err != nil {
			c.Interrupt() // the two ends no longer agree on whose descriptors are whose
			return exportedMemory{}, offer, err
		}
	}
	if offer.Here != "" {
		exportedHere.Store(offer.Here, e.span)
	}
	return exportedMemory{here: offer.Here, mapped: len(offer.Handles) > 0}, offer, nil
}

func attachable(span device.Span) error {
	if !transport.OnCPU(span) || span.Kind() == device.ManagedMemory {
		return fmt.Errorf("%s memory on %s cannot be attached", span.Kind(), span.Device().Backend())
	}
	return nil
}

func (c *conn) offerHandles(e *export, offer *memoryOffer) error {
	offer.Backend, offer.Offset = e.span.Device().Backend(), e.offset
	offer.Guarded = e.span.Device().ProcessID() != 0
	var files []*os.File
	for _, h := range e.handles {
		offer.Handles = append(offer.Handles, handleOffer{h.Kind, h.Bytes, h.File != nil})
		if h.File != nil {
			files = append(files, h.File)
		}
	}
	if err := c.socket.SetWriteDeadline(time.Now().Add(c.transport.config.ConnectTimeout)); err != nil {
		return err
	}
	return sys.SendFiles(c.socket, files...)
}

// exportedMemory is idle by itself unless the peer has handles, and so may have a mapping.
type exportedMemory struct {
	here   string
	mapped bool
}

func (exportedMemory) Revoke() {}

func (l exportedMemory) Idle() bool { return !l.mapped }

func (l exportedMemory) Close() {
	if l.here != "" {
		exportedHere.Delete(l.here)
	}
}

// ExportKey implements transport.Direct.
func (c *conn) ExportKey(terms transport.Terms) (transport.ExportedKey, []byte, error) {
	exported, offer, err := c.exportKey(terms)
	if err != nil {
		return nil, nil, err
	}
	return exported, wire.JSON(offer), nil
}

// ExportTemporary implements transport.Direct.
func (c *conn) ExportTemporary(key uint64, memory transport.Export) (transport.ExportedKey, []byte, error) {
	under, temporary, err := c.exportMemory(memory.(*export))
	if err != nil {
		return nil, nil, err
	}
	if temporary.Here == "" && temporary.Address == 0 {
		return nil, nil, errors.New(temporary.NoAddress)
	}
	exported, offer, err := c.exportKey(transport.Terms{Key: key, Size: temporary.Size})
	if err != nil {
		under.Close()
		return nil, nil, err
	}
	temporary.NoHandles, temporary.NoAddress = "", "" // nobody reads why a message takes its path
	exported.temporary, offer.Temporary = under, &temporary
	return exported, wire.JSON(offer), nil
}

func (c *conn) exportKey(terms transport.Terms) (exportedKey, keyOffer, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	index := c.usedSlots
	switch free := len(c.freeSlots); {
	case free > 0:
		index, c.freeSlots = c.freeSlots[free-1], c.freeSlots[:free-1]
	case index == maxSlots:
		return exportedKey{}, keyOffer{}, fmt.Errorf("its owner has %d keys exported to this engine already", maxSlots)
	default:
		c.usedSlots++
	}
	s := &c.ours.slots[index]
	s.size.Store(uint64(terms.Size))
	s.writable.Store(terms.Writable)
	s.key.Store(terms.Key)
	return exportedKey{conn: c, slot: index}, keyOffer{Key: terms.Key, Slot: index, Memory: terms.Memory, Offset: terms.Offset, Size: terms.Size}, nil
}

type exportedKey struct {
	conn      *conn
	slot      int
	temporary exportedMemory
}

func (l exportedKey) Revoke() {
	s := &l.conn.ours.slots[l.slot]
	s.parted.Store(l.conn.interrupted.Load())
	s.key.Store(0)
}

func (l exportedKey) Idle() bool {
	defer wait.Synchronize()
	return l.conn.ours.slots[l.slot].busy.Load() == 0
}

// Close frees the slot at once: a peer that comes late finds another key there.
func (l exportedKey) Close() {
	l.temporary.Close()
	l.conn.mu.Lock()
	defer l.conn.mu.Unlock()
	l.conn.freeSlots = append(l.conn.freeSlots, l.slot)
}
