package p2p

import (
	"fmt"
	"slices"
	"sync"

	"github.com/halyard/halyard/errs"
)

const (
	// maxLostUnread bounds what all lost and closed peers together have left unread.
	maxLostUnread = 64 << 20
	// peerCost is about the memory of a lost peer that a message or notification keeps alive.
	peerCost = 32 << 10
)

// ErrUnreadDropped says that a lost peer's unread messages and notifications were dropped,
// since lost peers had left over 64 MiB. It comes in an [Event], and to receives that
// name the peer. It is of class [errs.ErrPeerLost].
var ErrUnreadDropped = errs.New(errs.ErrPeerLost, "its unread messages and notifications were dropped, since lost peers had left over %d MiB", maxLostUnread>>20)

// lostPeers is the lost peers that have something unread, oldest first. Its lock comes
// before those of the matcher, the queues and a peer's names.
type lostPeers struct {
	mu    sync.Mutex
	peers []*Peer
}

// add follows the last frame on a link of a lost peer. A peer's unread items are dropped as a whole,
// so that no gap is taken for the end. The latest peer's stay, whatever their size.
func (l *lostPeers) add(p *Peer) {
	if p.unreadBytes() == 0 || p.engine.work.Err() != nil {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if !slices.Contains(l.peers, p) {
		l.peers = append(l.peers, p)
	}
	var total int64
	l.peers = slices.DeleteFunc(l.peers, func(p *Peer) bool {
		cost := p.unreadBytes()
		total += cost
		return cost == 0
	})
	for total > maxLostUnread && len(l.peers) > 1 {
		oldest := l.peers[0]
		l.peers = slices.Delete(l.peers, 0, 1)
		total -= max(oldest.unreadBytes(), peerCost)
		oldest.dropUnread()
	}
}

// unreadBytes returns what the peer's unread messages and notifications keep in memory.
func (p *Peer) unreadBytes() int64 {
	unread := p.inbox.unexpected.Load() + p.unread.Load()
	if unread == 0 {
		return 0
	}
	return unread + peerCost + entryCost*int64(p.names.len())
}

func (p *Peer) dropUnread() {
	e, cause := p.engine, fmt.Errorf("%v is lost, and %w", p, ErrUnreadDropped)
	e.matcher.dropAll(p, cause)
	if p.unread.Load() > 0 {
		e.notifications.drop(func(n Notification) bool { return n.From == p })
	}
	e.options.Logger.Warn("dropped what a lost peer had left unread", "peer", p)
	e.events.push(Event{p, cause})
}
