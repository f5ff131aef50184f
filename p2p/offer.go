package p2p

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// The sender's side of a rendezvous message on a direct path. The message's key is exported
// read-only, for the message's bytes alone, until it is released or cancelled.

const (
	// maxOffers is how many unreleased messages to one peer may carry an offer, each of which takes a key's slot.
	maxOffers = 1024

	// From these sizes on, a NIC's registration for one message is taken to cost less than
	// the copies that it saves. A device's takes calls of its driver too.
	minHostRegistration   = 1 << 20
	minDeviceRegistration = 4 << 20

	// lostReaderGrace is how long a send still waits for a peer that was lost in the middle of
	// a direct read. It is well over maxUnconfirmed, so that peer discards what it reads later.
	lostReaderGrace = time.Second
)

// temporaryExport is memory outside a region, readied for one message. It keeps the memory in place.
type temporaryExport struct {
	transport.Export
	link *link
	view *device.Buffer
}

// exportsTemporarily reports whether a temporary export of the span could pay.
func (l *link) exportsTemporarily(span device.Span) bool {
	switch {
	case l.poster == nil:
		return true
	case transport.OnCPU(span):
		return span.Len() >= minHostRegistration
	default:
		return span.Len() >= minDeviceRegistration
	}
}

func (l *link) exportTemporarily(span device.Span) (*temporaryExport, error) {
	view, err := cmp.Or(span.Device(), l.engine.host).Borrow(span)
	if err != nil {
		return nil, err
	}
	return &temporaryExport{l.direct.Temporary(view.Span()), l, view}, nil
}

// close accepts nil. Memory that cannot be deregistered stays in place.
func (x *temporaryExport) close() {
	if x == nil {
		return
	}
	err := x.Close()
	if err == nil {
		err = x.view.Close()
	}
	if err != nil {
		x.link.engine.options.Logger.Error("cannot release a message's memory", "peer", x.link.peer, "error", err)
	}
}

// sharedRegionOf passes over private regions: a mapping or a NIC's key is for a whole region, and outlasts the message.
func (l *link) sharedRegionOf(span device.Span) (*Region, int) {
	return l.engine.regionIndex.find(span, ReadOnly)
}

// announceOffer says in an envelope whether the message can be read directly. It adds the offer
// where that takes no set-up, and otherwise leaves the receiver to ask for it.
func (l *link) announceOffer(p *accessKey, envelope *wire.Frame) {
	if l.direct == nil || !l.peer.takesOffers.Load() {
		return
	}
	if l.poster != nil {
		// Only the holder's answer revokes a NIC's key. One that went with the envelope would
		// make the cancelling of an unmatched message wait for a peer that may be suspended.
		region, _ := l.sharedRegionOf(p.span)
		if (region != nil || l.exportsTemporarily(p.span)) && !slices.Contains(l.engine.options.Forbid, RDMA) {
			envelope.Flags |= wire.Offered
		}
		return
	}
	l.exportsMu.Lock()
	defer l.exportsMu.Unlock()
	// Offers of memory must arrive in order, and replies overtake an envelope.
	region, offset := l.sharedRegionOf(p.span)
	if region != nil && l.exports[exportID{wire.Unmap, region.id}] == nil || len(l.peer.outbox.offered) > maxOffers {
		envelope.Flags |= wire.Offered
		return
	}
	if offer, err := l.offerMessage(p, region, offset); err == nil {
		envelope.Flags, envelope.Note = envelope.Flags|wire.Offered, offer.Key
	}
}

// offerMessage exports a message's key, within the region unless that is nil. The caller has held
// exportsMu since it found the region, so that a Drain finds the export.
func (l *link) offerMessage(p *accessKey, region *Region, offset int) (offer wire.Offer, err error) {
	switch {
	case l.peer.Err() != nil: // the link may have ended its exports
		return offer, l.peer.Err()
	case l != l.peer.link.Load():
		return offer, invalid("the message was sent on another connection")
	case region != nil:
		return l.offerInRegion(p, region, offset)
	case !l.exportsTemporarily(p.span):
		return offer, errors.New("the message is too short to be registered")
	}
	temporary, err := l.exportTemporarily(p.span)
	if err != nil {
		return offer, err
	}
	exported, encoded, err := l.direct.ExportTemporary(p.key.ID, temporary.Export)
	if err != nil {
		temporary.close()
		return offer, err
	}
	l.exports[exportID{wire.Recall, p.key.ID}] = &exportedKey{ExportedKey: exported, temporary: temporary}
	return wire.Offer{Key: encoded}, nil
}

// recallMessages ends the direct reading of messages from a region, and reports whether it has
// ended. The messages stay, and are read in frames.
func (l *link) recallMessages(from *Region) bool {
	var names []exportID
	l.exportsMu.Lock()
	for name, exported := range l.exports {
		if exported.messageIn == from {
			names = append(names, name)
		}
	}
	l.exportsMu.Unlock()
	return len(slices.DeleteFunc(names, l.recall)) == 0
}

func (s *Sending) exportID() exportID { return exportID{wire.Recall, s.accessKey.key.ID} }

// recall follows revokeKey, and reports whether the peer reads the message directly no more.
func (s *Sending) recall() bool { return s.peer.link.Load().recall(s.exportID()) }

// awaitRecall waits for a direct read that is under way. If the peer is lost in the middle of
// it, the export keeps the memory in place for as long as that peer may go on.
func (s *Sending) awaitRecall() {
	if wait.For(s.peer.alive, s.recall) != nil {
		wait.AtMost(lostReaderGrace, s.recall)
	}
}
