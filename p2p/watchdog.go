package p2p

import (
	"fmt"
	"time"

	"github.com/halyard/halyard/p2p/internal/wire"
)

// ticksPerTimeout divides [Options.PeerTimeout]. The watchdog counts ticks and reads no
// clock, so time for which this process was itself suspended does not count towards the timeout.
const ticksPerTimeout = 8

// watchdog ends a link whose peer is awaited, and answers no ping. A kernel or a NIC
// takes data for a suspended process, so only an answer shows that the peer runs.
// An idle peer is asked nothing, and may be suspended for any time.
type watchdog struct {
	link      *link
	bytesRead uint64
	silent    int // ticks
}

// watch returns when the link has broken, or its peer is lost.
func (l *link) watch() {
	ticker := time.NewTicker(max(l.engine.options.PeerTimeout/ticksPerTimeout, time.Millisecond))
	defer ticker.Stop()
	w := watchdog{link: l}
	for {
		select {
		case <-ticker.C:
			w.tick()
		case <-l.broken:
			return
		case <-l.peer.Gone():
			return
		}
	}
}

func (w *watchdog) tick() {
	l, p := w.link, w.link.peer
	if l != p.link.Load() {
		return // it carries the peer's requests
	}
	p.failStarvedSends()
	bytesRead := p.bytesRead()
	if bytesRead != w.bytesRead || w.silent == 0 && !p.awaited() {
		w.bytesRead, w.silent = bytesRead, 0
		return
	}
	w.silent++
	switch {
	case w.silent > ticksPerTimeout:
		l.abort(fmt.Errorf("timed out: it has not answered for %v (PeerTimeout)", l.engine.options.PeerTimeout))
	case w.silent == 1:
		l.ping()
	}
}

// ping sends a request that does nothing, and is answered at once.
func (l *link) ping() { l.request(wire.Frame{Kind: wire.Credit}, nil) }

// awaited reports whether an operation, a receive or a wait depends on the peer.
func (p *Peer) awaited() bool {
	return p.inbox.receives.Load() > 0 || !p.work.Idle()
}

// bytesRead counts on the links that carry this engine's requests.
func (p *Peer) bytesRead() uint64 {
	total := uint64(p.inbox.fetched.cost())
	for _, l := range [...]*link{p.link.Load(), p.stripes.extra.Load()} {
		for i := 0; l != nil && i < len(l.lanes); i++ {
			total += l.lanes[i].in.bytesRead.Load()
		}
	}
	return total
}
