package shm

import (
	"cmp"
	"crypto/rand"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// maxSlots is how many keys one end can have on loan to the other.
const maxSlots = 4096

// slot is where a borrower checks a key. It raises busy and then reads key, while the
// owner clears key and then reads busy, so at least one of them sees the other.
type slot struct {
	key, size atomic.Uint64
	writable  atomic.Bool
	busy      atomic.Int32
	parted    atomic.Bool // the key went with the connection, and may still be in force
	_         [cacheLine - 28]byte
}

// lentHere holds, by a random name, the spans on loan to engines in this process.
var lentHere sync.Map

// memoryOffer lists every way in which the peer may try to reach a region.
type memoryOffer struct {
	ID   uint64 `json:"id"`
	Size int    `json:"size"`
	// Here is its name in lentHere.
	Here string `json:"here,omitempty"`

	Backend   string        `json:"backend,omitempty"`
	Handles   []handleOffer `json:"handles,omitempty"`
	Offset    int           `json:"offset,omitempty"`
	NoHandles string        `json:"no_handles,omitempty"`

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
}

// Share implements transport.Direct.
func (c *conn) Share(memory transport.Export) (transport.Loan, []byte, error) {
	e := memory.(*export)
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
			return nil, nil, err
		}
	}
	if offer.Here != "" {
		lentHere.Store(offer.Here, e.span)
	}
	return memoryLoan{here: offer.Here, mapped: len(offer.Handles) > 0}, wire.JSON(offer), nil
}

func attachable(span device.Span) error {
	if !transport.OnCPU(span) || span.Kind() == device.ManagedMemory {
		return fmt.Errorf("%s memory on %s cannot be attached", span.Kind(), span.Device().Backend())
	}
	return nil
}

func (c *conn) offerHandles(e *export, offer *memoryOffer) error {
	offer.Backend, offer.Offset = e.span.Device().Backend(), e.offset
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

// memoryLoan is idle by itself unless the peer has handles, and so may have a mapping.
type memoryLoan struct {
	here   string
	mapped bool
}

func (memoryLoan) Revoke() {}

func (l memoryLoan) Idle() bool { return !l.mapped }

func (l memoryLoan) Close() { lentHere.Delete(l.here) }

// Lend implements transport.Direct.
func (c *conn) Lend(terms transport.Terms) (transport.Loan, []byte, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	index := c.usedSlots
	switch free := len(c.freeSlots); {
	case free > 0:
		index, c.freeSlots = c.freeSlots[free-1], c.freeSlots[:free-1]
	case index == maxSlots:
		return nil, nil, fmt.Errorf("its owner has %d keys on loan to this engine already", maxSlots)
	default:
		c.usedSlots++
	}
	s := &c.ours.slots[index]
	s.size.Store(uint64(terms.Size))
	s.writable.Store(terms.Writable)
	s.key.Store(terms.Key)
	return keyLoan{c, index}, wire.JSON(keyOffer{terms.Key, index, terms.Memory, terms.Offset, terms.Size}), nil
}

type keyLoan struct {
	conn *conn
	slot int
}

func (l keyLoan) Revoke() {
	s := &l.conn.ours.slots[l.slot]
	s.parted.Store(l.conn.interrupted.Load())
	s.key.Store(0)
}

func (l keyLoan) Idle() bool {
	defer wait.Synchronize()
	return l.conn.ours.slots[l.slot].busy.Load() == 0
}

// Close frees the slot at once: a borrower that comes late finds another key there.
func (l keyLoan) Close() {
	l.conn.mu.Lock()
	defer l.conn.mu.Unlock()
	l.conn.freeSlots = append(l.conn.freeSlots, l.slot)
}
