package p2p

import (
	"cmp"
	"context"
	"errors"
	"os"
	"runtime"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/halyard/halyard/errs"
	"github.com/halyard/halyard/internal/base/sys"
	"github.com/halyard/halyard/internal/cluster/netconn"
	"github.com/halyard/halyard/internal/cluster/remoteerr"
	"github.com/halyard/halyard/p2p/internal/transport"
	"github.com/halyard/halyard/p2p/internal/wire"
)

const (
	// minStripe is the least that is worth a socket of its own.
	minStripe = 1 << 20
	// stripeLanes are the bulk lane, and both lanes of an extra link.
	stripeLanes = 1 + transport.Lanes
)

// stripes spreads long transfers on TCP over several sockets, since one keeps only one core
// busy at each end. The first such transfer asks for the extra link, which both ends then use.
type stripes struct {
	known    atomic.Bool // the peer's release has them
	asked    atomic.Bool
	reserved atomic.Bool // its descriptors are counted
	extra    atomic.Pointer[link]
	turn     atomic.Uint32
}

// isStriped reports whether a transfer of that size takes all the lanes.
func (l *link) isStriped(size int) bool {
	p, s := l.peer, &l.peer.stripes
	if size < minStripe || l.transport != TCP {
		return false
	}
	if s.extra.Load() != nil {
		return true
	}
	if s.known.Load() && !s.asked.Load() && runtime.GOMAXPROCS(0) > 1 && p.knownContact() != nil && !s.asked.Swap(true) {
		l.engine.spawn(p.addExtra)
	}
	return false
}

// nextStripe returns each of the lanes in turn.
func (l *link) nextStripe() *lane {
	s := &l.peer.stripes
	if turn := s.turn.Add(1) % stripeLanes; turn < transport.Lanes {
		return &s.extra.Load().lanes[turn]
	}
	return &l.lanes[transport.Bulk]
}

// stripeSize cuts a transfer into equal frames: 16 MiB into 6, so that each lane gets as many, and 2 MiB into 2.
func stripeSize(size int) int {
	evenly := sys.RoundUp(size, stripeLanes*wire.MaxPayload) / wire.MaxPayload
	frames := min(evenly, size/minStripe)
	return sys.RoundUp(size, frames) / frames
}

// addExtra may fail, since the first link is enough.
func (p *Peer) addExtra() {
	// A dial that the peer cannot accept would look there like a shortage that keeps a rank out.
	answer := make(outcome, 1)
	p.link.Load().request(wire.Frame{Kind: wire.Stripe}, answer)
	err := <-answer
	if err == nil {
		err = p.reserveDescriptors()
	}
	if err == nil {
		err = p.dialExtra()
	}
	if err != nil && p.Err() == nil {
		p.engine.options.Logger.Info("long transfers stay on one socket", "peer", p, "reason", err)
	}
}

type outcome chan error

func (o outcome) answered(err error) { o <- err }

// extraDescriptors is what a peer's extra links take at most: one link from each end.
const extraDescriptors = 2 * transport.Lanes

// reservedDescriptors is for the whole process, since many peers may ask before any has dialled.
var reservedDescriptors atomic.Int64

// reserveDescriptors keeps half of the process's limit for what it cannot do without.
func (p *Peer) reserveDescriptors() error {
	if !p.stripes.reserved.Swap(true) {
		reservedDescriptors.Add(extraDescriptors)
		context.AfterFunc(p.alive, func() { reservedDescriptors.Add(-extraDescriptors) })
	}
	var limit unix.Rlimit
	open, err := os.ReadDir("/proc/self/fd")
	err = cmp.Or(err, unix.Getrlimit(unix.RLIMIT_NOFILE, &limit))
	if taken := uint64(len(open)) + uint64(reservedDescriptors.Load()); err == nil && taken > limit.Cur/2 {
		return errs.New(errs.ErrOutOfMemory, "%d of %d descriptors are in use or reserved", taken, limit.Cur)
	}
	return err
}

func (p *Peer) dialExtra() error {
	e, contact := p.engine, p.knownContact()
	dialling, cancel := context.WithTimeoutCause(p.alive, e.options.ConnectTimeout, errNoConnect)
	defer cancel()
	conn, err := e.transports[TCP].Dial(dialling, addressOn(contact, TCP), contact.Identity)
	if err != nil {
		return err
	}
	// A peer that has said yes would take a hang-up for this engine's end, so only that end stops the greeting.
	greeting, stop := context.WithCancel(context.Background())
	defer stop()
	defer context.AfterFunc(p.alive, func() { p.awaitDelivery(); stop() })()
	if _, err := greet(greeting, conn, wire.Hello{Engine: e.identity.Engine, Epoch: p.epoch, Extra: true}); err != nil {
		return err
	}
	p.attachExtra(conn)
	return nil
}

// acceptExtra never makes a peer: the hello may have outlived the one that it is for. Like the
// dialler it has no timeout, which the short answer does not need.
func (e *Engine) acceptExtra(conn transport.Conn, hello wire.Hello) {
	e.mu.Lock()
	p := e.peers[hello.Engine]
	e.mu.Unlock()
	var refusal error
	if p == nil || hello.Epoch == 0 || p.agree(0) != hello.Epoch {
		refusal = errors.New("the connection that it would add to has ended")
	}
	if netconn.WriteRecord(transport.Records(conn), wire.Welcome{Refusal: remoteerr.Pack(refusal)}) != nil || refusal != nil {
		conn.Close()
		return
	}
	p.attachExtra(conn)
}

func (p *Peer) attachExtra(conn transport.Conn) {
	if p.work.Hold() != nil {
		p.awaitDelivery()
		conn.Close()
		return
	}
	defer p.work.Release()
	l := p.addLink(&link{conn: conn, transport: TCP, isExtra: true})
	p.stripes.extra.CompareAndSwap(nil, l)
	p.engine.spawn(l.run)
}
