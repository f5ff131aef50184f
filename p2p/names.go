package p2p

import (
	"errors"
	"maps"
	"sync"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// firstSweep is how many names a peer may have before they are checked with it.
const firstSweep = 256

// names is the keys of a peer's named regions. Complete metadata shows which have been
// closed. Partial metadata cannot, so the peer is asked whenever the names have doubled.
type names struct {
	mu       sync.Mutex
	keys     map[string]Key
	kept     int // how many the last sweep or complete metadata left
	checking int // questions that the peer has not answered
}

// Key returns the key of a named region, from the latest metadata that listed it.
func (p *Peer) Key(region string) (Key, error) {
	p.names.mu.Lock()
	defer p.names.mu.Unlock()
	key, ok := p.names.keys[region]
	if !ok {
		return key, wrap("Key", invalid("the metadata of %v lists no region %s", p, input.Quote(region)))
	}
	return key, nil
}

// Keys returns every key that [Peer.Key] knows, by name.
func (p *Peer) Keys() map[string]Key {
	keys := map[string]Key{}
	p.names.mu.Lock()
	defer p.names.mu.Unlock()
	maps.Copy(keys, p.names.keys)
	return keys
}

func (n *names) len() int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(n.keys)
}

func (p *Peer) learnNames(m *wire.Metadata) {
	n := &p.names
	n.mu.Lock()
	maps.DeleteFunc(n.keys, func(_ string, k Key) bool { return m.Covers(k.key) })
	if n.keys == nil {
		n.keys = map[string]Key{}
	}
	for _, r := range m.Regions {
		n.keys[r.Name] = Key{r.Key}
	}
	n.kept = max(min(n.kept, len(n.keys)), len(m.Regions))
	tooMany := len(n.keys) > MaxNamedRegions
	n.mu.Unlock()
	if tooMany { // so some are closed, and only the peer knows which
		p.startDial()
	}
	p.sweepNames()
}

// sweepNames reads no bytes through each key, if that is due and the peer is connected.
func (p *Peer) sweepNames() {
	l, n := p.link.Load(), &p.names
	var checks []*nameCheck
	n.mu.Lock()
	if l != nil && n.checking == 0 && len(n.keys) > max(firstSweep, 2*n.kept) {
		for name, key := range n.keys {
			checks = append(checks, &nameCheck{p, name, key})
		}
		n.checking, n.kept = len(checks), 0
	}
	n.mu.Unlock()
	for _, c := range checks {
		l.request(wire.Frame{Kind: wire.Read}, c, wire.Range{Key: c.key.key.ID})
	}
}

type nameCheck struct {
	peer *Peer
	name string
	key  Key
}

func (c *nameCheck) answered(err error) {
	n := &c.peer.names
	n.mu.Lock()
	if errors.Is(err, errs.ErrStaleKey) && n.keys[c.name] == c.key {
		delete(n.keys, c.name)
	} else {
		n.kept++
	}
	n.checking--
	last := n.checking == 0
	n.mu.Unlock()
	if last && c.peer.Err() == nil {
		c.peer.sweepNames() // more may have come meanwhile
	}
}
