package p2p

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// Key names a region or a grant to other engines. It is good for one registration in one
// incarnation of its engine; after that it gives [errs.ErrStaleKey]. Keys are comparable.
type Key struct{ key wire.Key }

// Len returns the number of bytes that the key covers.
func (k Key) Len() int { return k.key.Size }

// Writable reports whether the key allows writing.
func (k Key) Writable() bool { return k.key.Writable }

// MarshalBinary returns the key in 26 bytes, and never fails.
func (k Key) MarshalBinary() ([]byte, error) { return k.key.Append(nil), nil }

// UnmarshalBinary undoes MarshalBinary.
func (k *Key) UnmarshalBinary(data []byte) error {
	key, err := wire.ParseKey(data)
	if err == nil {
		k.key = key
	}
	return wrap("UnmarshalBinary", err)
}

// check spares the peer a request that it would refuse.
func (k *Key) check(of *Peer, write bool, offset, length int) error {
	switch {
	case k.key.Engine == 0:
		return invalid("the key is zero; a private region has none")
	case k.key.Engine != of.id:
		return errs.New(errs.ErrStaleKey, "the key is not one of %v, but of another engine or incarnation", of)
	case offset < 0 || length < 0:
		return invalid("the offset %d or the length %d is negative", offset, length)
	default:
		return transport.Check(k.key.Size, k.key.Writable, write, uint64(offset), uint64(length))
	}
}

// accessKey is the owner's record of a key.
type accessKey struct {
	key     wire.Key
	span    device.Span
	scatter *wire.Scatter // the parts of the span that the key covers, unless that is all of it
	region  *Region       // nil for a message
	offset  int           // in the region
	only    uint64        // the one engine that may use it, if not 0
	// holds is taken by whatever touches the span for a peer, other than directly.
	holds lifetime.Holds
}

func (p *accessKey) allows(write bool, offset, length uint64) error {
	return transport.Check(p.key.Size, p.key.Writable, write, offset, length)
}

// maxFrameSpans bounds what one frame of a peer's makes this engine allocate. It has room for all of a grant.
const maxFrameSpans = 2 * MaxGrantRanges

// addTo adds bytes that the key allows to the payload.
func (p *accessKey) addTo(into *payload, offset, length int) error {
	for end := offset + length; offset < end; {
		if len(into.spans) == maxFrameSpans {
			return invalid("the pieces of one frame lie over more than %d ranges of grants; send fewer at a time", maxFrameSpans)
		}
		place, room := p.scatter.Locate(offset)
		size := min(room, end-offset)
		into.add(p.span.Slice(place, size))
		offset += size
	}
	return nil
}

// keyTable is the keys in force.
type keyTable struct {
	mu         sync.RWMutex
	generation uint32
	byID       map[uint64]*accessKey
}

// issue assigns the key its ID, and puts it in force.
func (e *Engine) issue(p *accessKey, writable bool) {
	t := &e.keys
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byID == nil {
		t.byID = map[uint64]*accessKey{}
	}
	p.key = wire.Key{Engine: e.identity.Engine, Size: p.span.Len(), Writable: writable}
	if p.scatter != nil {
		p.key.Size = p.scatter.Len()
	}
	for p.key.ID == 0 || t.byID[p.key.ID] != nil {
		t.generation++
		p.key.ID = uint64(t.generation)<<32 | wire.Random()&math.MaxUint32
	}
	t.byID[p.key.ID] = p
}

// revoke refuses the key from now on, except on direct paths; see reclaim.
func (t *keyTable) revoke(p *accessKey, cause error) {
	p.holds.Refuse(cause)
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byID, p.key.ID)
}

func (t *keyTable) find(from *Peer, id uint64) (*accessKey, error) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	p := t.byID[id]
	if p == nil || p.only != 0 && p.only != from.id {
		return nil, transport.ErrStale
	}
	return p, nil
}

// resolve checks every range, and adds it to the payload.
func (t *keyTable) resolve(from *Peer, ranges []wire.Range, write bool, into *payload) (err error) {
	var p *accessKey
	for _, r := range ranges {
		if p == nil || p.key.ID != r.Key {
			p, err = t.find(from, r.Key)
			if err != nil {
				return err
			}
			into.guard(&p.holds)
		}
		if err := p.allows(write, r.Offset, r.Len); err != nil {
			return err
		}
		if err := p.addTo(into, int(r.Offset), int(r.Len)); err != nil {
			return err
		}
	}
	return nil
}

// reclaim revokes a key everywhere, without waiting. It says who may still be using it.
func (e *Engine) reclaim(p *accessKey) (holder error) {
	e.keys.revoke(p, transport.ErrStale)
	inUse := !p.holds.Idle() // looked at first: a holder may be about to export it
	if inUse {
		holder = errors.New("a frame is being copied")
	}
	for _, l := range e.listLinks() {
		if inUse {
			l.evict()
		}
		if !l.recall(exportID{wire.Recall, p.key.ID}) {
			holder = fmt.Errorf("%v is in the middle of a copy", l.peer)
		}
	}
	return holder
}

// awaitQuiet calls reclaim until it names no holder.
func awaitQuiet(ctx context.Context, reclaim func() error) error {
	var holder error
	err := wait.For(ctx, func() bool { holder = reclaim(); return holder == nil })
	if err != nil {
		return errs.New(errs.ErrBusy, "the memory is not quiet, since %w; try again (%w)", holder, err)
	}
	return nil
}
