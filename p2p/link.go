package p2p

import (
	"errors"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/lifetime"
	"github.com/halyard/halyard/internal/base/wait"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

// lingerFor bounds the wait, as a link ends, for the last replies to leave or to arrive.
// Without them, work that was done would be reported as failed.
const lingerFor = 200 * time.Millisecond

// link runs the protocol over one connection. Its exportsMu comes before the lanes' mu; importsMu is a leaf.
type link struct {
	engine    *Engine
	peer      *Peer
	transport Transport
	reason    string
	isExtra   bool // nobody polls it; see [stripes]
	counters  *counters
	conn      transport.Conn
	direct    transport.Direct // may be nil
	poster    transport.Poster // direct, if a NIC makes its copies

	lanes            [transport.Lanes]lane
	frames           framePool
	copier           worker[*Transfer]
	readers, writers lifetime.Holds
	broken           chan struct{}
	cause            atomic.Pointer[error] // of that
	down             chan struct{}

	exportsMu sync.Mutex
	exports   map[exportID]*exportedKey
	importsMu sync.RWMutex
	imports   map[uint64]*keyImport
}

// attach takes over a connection to the peer.
func (p *Peer) attach(conn transport.Conn, on Transport, reason string) {
	e := p.engine
	if p.work.Hold() != nil {
		conn.Close()
		return
	}
	defer p.work.Release()
	l := p.addLink(&link{conn: conn, transport: on, reason: reason})
	if p.link.CompareAndSwap(nil, l) {
		close(p.connected)
		e.options.Logger.Info("connected a peer", "peer", p, "transport", on, "reason", reason)
		e.events.push(Event{Peer: p})
	}
	e.spawn(l.run)
	p.pumpSends()
	p.sweepNames()
}

// addLink completes a link that has its connection, and lists it.
func (p *Peer) addLink(l *link) *link {
	e := p.engine
	p.links.Retain()
	l.engine, l.peer, l.counters, l.direct = e, p, e.counters[l.transport], l.conn.Direct()
	l.broken, l.down = make(chan struct{}), make(chan struct{})
	l.exports, l.imports = map[exportID]*exportedKey{}, map[uint64]*keyImport{}
	l.poster, _ = l.direct.(transport.Poster)
	l.copier.start(e, (*Transfer).copyNext)
	for i := range l.lanes {
		l.lanes[i].start(l, l.conn.Lane(i))
	}
	e.changeLinks(func(links []*link) []*link { return append(links, l) })
	return l
}

func (l *link) express() *lane { return &l.lanes[transport.Express] }

// request sends a frame that has no payload, and tells owner, if any, of its answer.
func (l *link) request(header wire.Frame, owner requester, ranges ...wire.Range) {
	f := l.newFrame(header, owner)
	f.Ranges = append(f.Ranges, ranges...)
	l.express().push(f)
	l.express().flush()
}

// evict takes back the memory of every frame under way whose hold has been revoked.
func (l *link) evict() {
	for i := range l.lanes {
		l.lanes[i].evictOutgoing()
		l.lanes[i].evictIncoming()
	}
}

func (l *link) purge(owner requester) {
	for i := range l.lanes {
		l.lanes[i].purge(owner)
	}
}

var errHungUp = errors.New("it has died or disconnected")

// abort ends the link. A socket tells its error to only one of its users, and its end
// to the other, so a cause that says more replaces one that does not.
func (l *link) abort(cause error) {
	for _, end := range []error{io.EOF, io.ErrUnexpectedEOF, unix.ECONNRESET, unix.EPIPE} {
		if errors.Is(cause, end) {
			cause = errHungUp
		}
	}
	if l.cause.CompareAndSwap(nil, &cause) {
		close(l.broken)
	} else if errors.Is(l.whyBroken(), errHungUp) && !errors.Is(cause, net.ErrClosed) {
		l.cause.Store(&cause)
	}
}

func (l *link) whyBroken() error { return *l.cause.Load() }

// run serves the link until it ends, and then tears it down.
func (l *link) run() {
	for i := range l.lanes {
		l.startLoop(&l.readers, l.lanes[i].read)
		l.startLoop(&l.writers, l.lanes[i].write)
	}
	stopWatching := l.watchProcess()
	l.watch()
	if l.cause.Load() != nil {
		l.readers.Refuse(l.whyBroken())
		if !errors.Is(l.whyBroken(), errs.ErrInvalidArgument) { // after a protocol error, do not drain the connection
			wait.AtMost(lingerFor, l.peer.drained)
		}
		l.peer.loseIf(l.peer.errClosed(), l.peer.isProposing) // it may hang up before its yes is sent
		l.peer.fail(l.whyBroken())
	} else {
		l.reportLanded()
		l.peer.awaitDelivery()
		l.express().flushDelayed()
		wait.AtMost(lingerFor, func() bool {
			return l.cause.Load() != nil || l.lanes[transport.Express].idle() && l.lanes[transport.Bulk].idle()
		})
	}
	l.stopLanes()
	l.endExports() // only to revoke them
	l.engine.lostPeers.add(l.peer)
	l.peer.links.Release()
	if l.direct != nil {
		l.releaseDirect()
	}
	stopWatching()
	l.conn.Close()
	l.engine.changeLinks(func(links []*link) []*link {
		l.counters.addAll(l.uncounted())
		return slices.DeleteFunc(links, func(other *link) bool { return other == l })
	})
}

// drained reports whether every link to the peer has been read to its end. An idle
// one ends first, while another may still hold an acknowledgement.
func (p *Peer) drained() bool {
	return !slices.ContainsFunc(p.engine.listLinks(), func(l *link) bool {
		return l.peer == p && (l.cause.Load() == nil || !l.readers.Idle())
	})
}

func (l *link) startLoop(among *lifetime.Holds, loop func() error) {
	among.Retain()
	go func() {
		defer among.Release()
		l.abort(loop())
	}()
}

func (l *link) stopLanes() {
	l.conn.Interrupt()
	close(l.down)
	l.readers.Refuse(l.peer.Err())
	wait.Forever(func() bool { return l.readers.Idle() && l.writers.Idle() })
	for i := range l.lanes {
		l.lanes[i].stopReading()
		l.lanes[i].abandon(l.peer.Err())
	}
	l.frames.drop()
}

// releaseDirect unmaps the peer's memory, and waits until it has released ours.
// A silent peer keeps the link alive, and the regions that it holds busy.
func (l *link) releaseDirect() {
	var err error
	if !wait.AtMost(l.engine.options.CloseTimeout, func() bool { err = l.direct.Leave(); return err == nil }) {
		l.engine.options.Logger.Error("cannot unmap a peer's memory", "peer", l.peer, "error", err)
	}
	wait.Forever(l.endExports)
}
