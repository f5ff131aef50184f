package p2p

import (
	"sync/atomic"

	"github.com/halyard/halyard/internal/base/wait"
)

// Totals counts operations that this engine posted and that have finished. What peers
// do to its memory is in their own totals.
type Totals struct {
	Transfers uint64 // writes, reads, sends and receives that succeeded
	Errors    uint64 // those that failed or were cancelled
	BytesOut  uint64 // written and sent by those that succeeded
	BytesIn   uint64 // read and received likewise
}

// Stats is an engine's totals.
type Stats struct {
	// Peers has those that are not lost; [Peer.Stats] outlasts that.
	Peers map[*Peer]Totals
	// Transports counts lost peers too, but not those that never connected.
	Transports map[Transport]Totals
	// Messages counts the rendezvous messages that this engine has read, by the path that carried
	// their bytes. It has only the paths that were used. A truncated one counts in full.
	Messages map[Path]Totals
}

// Stats returns the totals so far.
func (e *Engine) Stats() Stats {
	stats := Stats{map[*Peer]Totals{}, map[Transport]Totals{}, map[Path]Totals{}}
	for _, p := range e.Peers() {
		stats.Peers[p] = p.Stats()
	}
	e.mu.Lock()
	for name, t := range e.counters {
		stats.Transports[name] = t.totals()
	}
	for _, l := range e.listLinks() {
		stats.Transports[l.transport] = stats.Transports[l.transport].plus(l.uncounted())
	}
	e.mu.Unlock()
	for path, t := range e.messageCounters {
		if totals := t.totals(); totals != (Totals{}) {
			stats.Messages[path] = totals
		}
	}
	return stats
}

// Stats returns the totals with this peer so far.
func (p *Peer) Stats() Totals { return p.counters.totals().plus(p.tallied()) }

func (t Totals) plus(more Totals) Totals {
	return Totals{t.Transfers + more.Transfers, t.Errors + more.Errors, t.BytesOut + more.BytesOut, t.BytesIn + more.BytesIn}
}

// tally counts the messages that take no operation. It has one writer at a time, and so needs no locked instruction.
type tally struct{ messages, bytes atomic.Uint64 }

func (t *tally) add(size int) {
	wait.StoreRelease(&t.messages, t.messages.Load()+1)
	wait.StoreRelease(&t.bytes, t.bytes.Load()+uint64(size))
}

// cost returns the credit that they have taken.
func (t *tally) cost() int64 { return int64(t.messages.Load()*entryCost + t.bytes.Load()) }

func (p *Peer) tallied() Totals {
	out, in := &p.outbox.injected, &p.inbox.fetched
	return Totals{Transfers: out.messages.Load() + in.messages.Load(), BytesOut: out.bytes.Load(), BytesIn: in.bytes.Load()}
}

// uncounted returns what the transport's counters get only when the link has ended.
func (l *link) uncounted() Totals {
	if l != l.peer.link.Load() {
		return Totals{}
	}
	return l.peer.tallied()
}

type counters struct{ transfers, errors, bytesOut, bytesIn atomic.Uint64 }

func newPathCounters() map[Path]*counters {
	all := map[Path]*counters{}
	for _, path := range append([]Path{Messages, Rings, Sockets}, directPaths...) {
		all[path] = new(counters)
	}
	return all
}

func (t *counters) totals() Totals {
	return Totals{t.transfers.Load(), t.errors.Load(), t.bytesOut.Load(), t.bytesIn.Load()}
}

func (t *counters) add(op Op, bytes int, err error) {
	switch {
	case err != nil:
		t.errors.Add(1)
		return
	case op == Write || op == Send:
		t.bytesOut.Add(uint64(bytes))
	default:
		t.bytesIn.Add(uint64(bytes))
	}
	t.transfers.Add(1)
}

func (t *counters) addAll(more Totals) {
	t.transfers.Add(more.Transfers)
	t.errors.Add(more.Errors)
	t.bytesOut.Add(more.BytesOut)
	t.bytesIn.Add(more.BytesIn)
}

func (p *Peer) record(op Op, bytes int, err error) {
	p.counters.add(op, bytes, err)
	if l := p.link.Load(); l != nil {
		l.counters.add(op, bytes, err)
	}
}
