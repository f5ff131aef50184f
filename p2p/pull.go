package p2p

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/halyard/halyard/device"
	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// maxUnconfirmed is how long after it took up a message's key a direct read may end, and be
// trusted. A later one asks whether the key is still in force; see lostReaderGrace.
// It is a variable only so that tests can make every read a late one.
var maxUnconfirmed = lostReaderGrace / 4

// pull reads a rendezvous message from its sender, straight into the receive's span. It
// tries a direct path if the sender has offered one, and otherwise or after a failure uses frames.
type pull struct {
	*Transfer
	receiving *Receiving
	message   *Message
	// decided is set by the end of the transfer or by the receive that gives it up, whichever is first.
	decided atomic.Bool

	imported *keyImport // nil unless a direct path is to be tried
	routed   bool       // before the post
	// reachable is set once the sender's memory is, after which the read needs no more frames.
	reachable atomic.Bool
	path      Path // of the data, if that is direct

	// On RDMA the span is in a region, which is held, or else is registered for this message.
	region    *Region
	temporary *temporaryExport
}

func newPull(r *Receiving, m *Message) *pull {
	into := r.into.Slice(0, min(m.Len, r.into.Len()))
	p := &pull{Transfer: m.From.newTransfer(""), receiving: r, message: m}
	p.pull = p
	p.plan = plan{op: Read, pairs: []pair{{pairName: pairName{key: m.key}, local: into}}, size: into.Len()}
	if into.Len() == 0 {
		return p
	}
	p.pieces = []piece{{size: into.Len()}}
	if l := m.offeredOn; l != nil && l.canReadInto(into) {
		p.imported = m.importKey()
		// Opening the memory for a device may take long.
		p.routed = len(m.offer) > 0 && l.poster == nil && (into.Device() == nil || into.Device().Info().HostAccessible)
	}
	if p.routed {
		p.findRoute(context.Background())
	}
	return p
}

func (l *link) canReadInto(span device.Span) bool {
	if l.exportsTemporarily(span) {
		return true
	}
	region, _ := l.engine.regionIndex.find(span, Private)
	return region != nil
}

// importKey takes up the envelope's offer, or asks for one. It returns nil if the offer is of no use.
func (m *Message) importKey() *keyImport {
	l := m.offeredOn
	if len(m.offer) == 0 {
		return l.importKey(m.key)
	}
	imported, err := l.direct.ImportKey(m.offer)
	if err != nil {
		return nil // its region has been unmapped since
	}
	b := l.newImport(m.key)
	b.importedKey = imported
	close(b.ready)
	l.importsMu.Lock()
	defer l.importsMu.Unlock()
	l.imports[m.key] = b
	return b
}

func (p *pull) knowsRoute() bool { return p.imported == nil || p.routed }

// findRoute sets the remote memory if it can. Frames will meet any failure that matters.
func (p *pull) findRoute(ctx context.Context) {
	if p.imported == nil {
		return
	}
	pair := &p.pairs[0]
	found, err := p.imported.route(ctx, pair.local)
	if err != nil || found.remote == nil {
		return
	}
	p.reachable.Store(true)
	if p.imported.link.poster == nil || p.register(pair) {
		pair.remote, p.path = found.remote, found.Path
	}
}

// register reports whether the NIC can read into the span. Cancel waits for it.
func (p *pull) register(pair *pair) bool {
	if p.holds.Hold() != nil {
		return false
	}
	defer p.holds.Release()
	l := p.imported.link
	var export transport.Export
	if region, offset := l.engine.regionIndex.find(pair.local, Private); region != nil && region.local.Hold() == nil {
		p.region, export = region, region.exports[l.transport]
		pair.local, p.pieces[0].local = region.span, offset
	} else if temporary, err := l.exportTemporarily(pair.local); err == nil {
		p.temporary, export = temporary, temporary.Export
	} else {
		return false
	}
	pair.nic = l.poster.Register(export)
	return pair.nic.WhyNot == nil && p.size >= pair.nic.Shortest
}

// afterDirect turns to frames if the direct read has failed, or needs confirming. It returns an error that is final.
func (p *pull) afterDirect(err error) error {
	if err == nil && time.Since(p.imported.began) < maxUnconfirmed || err != nil && p.peer.Err() != nil {
		return err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	if err == nil {
		p.pieces[0].size, p.size = 0, 0 // a read of nothing still checks the key
	} else {
		p.path = ""
	}
	p.link, p.framing = p.peer.link.Load(), true
	p.cursor = cursor{}
	return nil
}

// finished is called once, when the transfer has.
func (p *pull) finished(err error) {
	switch {
	case p.decided.Swap(true):
	case p.temporary != nil: // deregistering must not hold up the NIC's other completions
		p.engine.spawn(func() { p.deliver(err) })
	default:
		p.deliver(err)
	}
}

func (p *pull) deliver(err error) {
	p.releaseLocal()
	if errors.Is(err, errs.ErrStaleKey) {
		err = fmt.Errorf("at the sender: %w", ErrCancelled)
	}
	path := p.path
	if path == "" {
		path = p.peer.link.Load().framePath()
	}
	p.engine.messageCounters[path].add(Recv, p.message.Len, err)
	p.message.release(err)
	p.receiving.conclude(err)
}

// giveUp stops the read for a receive that has set decided, and leaves the message for the next.
func (p *pull) giveUp() {
	p.Cancel()
	p.releaseLocal()
	m := p.message
	bytesRead := m.From.bytesRead()
	if bytesRead != m.bytesRead || p.reachable.Load() {
		m.retries++
		m.bytesRead = bytesRead
	}
}

func (p *pull) releaseLocal() {
	p.temporary.close()
	if p.region != nil {
		p.region.local.Release()
	}
}
