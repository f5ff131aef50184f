package p2p

import "sync/atomic"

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
	for name, t := range e.counters {
		stats.Transports[name] = t.totals()
	}
	for path, t := range e.messageCounters {
		if totals := t.totals(); totals != (Totals{}) {
			stats.Messages[path] = totals
		}
	}
	return stats
}

// Stats returns the totals with this peer so far.
func (p *Peer) Stats() Totals { return p.counters.totals() }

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

func (p *Peer) record(op Op, bytes int, err error) {
	p.counters.add(op, bytes, err)
	if l := p.link.Load(); l != nil {
		l.counters.add(op, bytes, err)
	}
}
