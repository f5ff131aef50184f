package p2p

import (
	"encoding/base64"
	"os"
	"sync/atomic"

	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// exportID is the request that recalls an export: Recall and a key, or Unmap and a region.
type exportID struct {
	kind wire.Kind
	id   uint64
}

// exportedKey is direct access that the peer has to memory of ours.
type exportedKey struct {
	transport.ExportedKey
	recalled, returned atomic.Bool
	// disposable says that the peer reaches the memory only through a mapping of its own, and may go on doing so.
	disposable bool
	// A message's has one of these.
	messageIn *Region
	temporary *temporaryExport
}

// answered records the peer's acknowledgement. After a failure the recall is sent again.
func (l *exportedKey) answered(err error) {
	l.returned.Store(err == nil)
	l.recalled.Store(err == nil)
}

// exportKey answers a Borrow. The reply is queued under the lock, so that no recall overtakes it.
func (l *link) exportKey(key uint64, reply *frame) {
	p, err := l.engine.keys.find(l.peer, key)
	if err == nil {
		err = p.holds.Hold()
	}
	if err == nil {
		defer p.holds.Release()
	}
	l.exportsMu.Lock()
	defer l.exportsMu.Unlock()
	reply.refuse(err)
	if err == nil {
		offer, err := l.offer(p)
		if err != nil {
			offer.WhyNot = err.Error()
		}
		reply.Note = wire.JSON(offer)
	}
	l.express().push(reply)
}

func (l *link) offer(p *accessKey) (wire.Offer, error) {
	switch {
	case l.direct == nil || l.exports[exportID{wire.Recall, p.key.ID}] != nil:
		return wire.Offer{}, invalid("the key cannot be exported")
	case p.region == nil:
		region, offset := l.sharedRegionOf(p.span)
		return l.offerMessage(p, region, offset)
	default:
		return l.offerInRegion(p, p.region, p.offset)
	}
}

func (l *link) offerInRegion(p *accessKey, region *Region, offset int) (offer wire.Offer, err error) {
	var exported transport.ExportedKey
	disposable := region.disposable && l.transport == SHM && l.conn.Process() != os.Getpid()
	if memory := (exportID{wire.Unmap, region.id}); l.exports[memory] == nil {
		exported, offer.Memory, err = l.direct.ExportMemory(region.exports[l.transport])
		if err != nil {
			return offer, err
		}
		l.exports[memory] = &exportedKey{ExportedKey: exported, disposable: disposable}
	}
	var ranges []byte
	if p.scatter != nil {
		ranges = p.scatter.Append(nil)
		if base64.StdEncoding.EncodedLen(len(ranges)+len(offer.Memory)) > wire.MaxNote-wire.MaxRecord {
			return offer, invalid("the list of the grant's %d ranges is too long for an offer", p.scatter.Count())
		}
	}
	terms := transport.Terms{Key: p.key.ID, Memory: region.id, Offset: offset, Size: p.span.Len(), Writable: p.key.Writable}
	exported, offer.Key, err = l.direct.ExportKey(terms)
	if err != nil {
		return offer, err
	}
	if ranges != nil {
		offer.Key, offer.Scattered = nil, &wire.ScatteredOffer{Around: offer.Key, Ranges: ranges}
		offer.WhyNot = "this engine's release has no direct path through a grant of several ranges" // only such a one reads it
	}
	record := &exportedKey{ExportedKey: exported, disposable: disposable}
	if p.region == nil {
		record.messageIn = region
	}
	l.exports[exportID{wire.Recall, p.key.ID}] = record
	return offer, nil
}

// recall asks the peer to give up an export, if there is one, and reports whether it is out of use.
func (l *link) recall(name exportID) bool {
	l.exportsMu.Lock()
	exported := l.exports[name]
	ended := exported == nil || l.endExport(name, exported)
	l.exportsMu.Unlock()
	// Even an export that has ended is recalled, so that the peer forgets it.
	if exported != nil && !exported.recalled.Swap(true) {
		l.request(wire.Frame{Kind: name.kind, Word: name.id}, exported)
	}
	return ended
}

// endExports is recall of everything, for a link that can no longer ask.
func (l *link) endExports() bool {
	l.exportsMu.Lock()
	defer l.exportsMu.Unlock()
	for name, exported := range l.exports {
		l.endExport(name, exported)
	}
	return len(l.exports) == 0
}

func (l *link) hasExports() bool {
	l.exportsMu.Lock()
	defer l.exportsMu.Unlock()
	return len(l.exports) > 0
}

// endExport revokes the export, and closes it if the peer has acknowledged, is seen idle,
// or has left. A silent peer may still be copying.
func (l *link) endExport(name exportID, exported *exportedKey) bool {
	exported.Revoke()
	if !exported.disposable && !wait.IsClosed(l.direct.Left()) && !exported.returned.Load() && !exported.Idle() {
		return false
	}
	l.closeExport(name, exported)
	return true
}

// dropExport ends an export, if there is one, that the peer has given back unasked.
func (l *link) dropExport(name exportID) {
	l.exportsMu.Lock()
	defer l.exportsMu.Unlock()
	if exported := l.exports[name]; exported != nil {
		exported.Revoke()
		l.closeExport(name, exported)
	}
}

func (l *link) closeExport(name exportID, exported *exportedKey) {
	exported.Close()
	exported.temporary.close()
	delete(l.exports, name)
}
