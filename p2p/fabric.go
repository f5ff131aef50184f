package p2p

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/halyard/halyard/internal/base/input"
	"github.com/halyard/halyard/p2p/internal/ofi"
	"github.com/halyard/halyard/p2p/internal/ofi/nic"
	"github.com/halyard/halyard/p2p/internal/tcp"
	"github.com/halyard/halyard/p2p/internal/transport"
)

// These are variables only so that tests can invent a machine, and need not wait a minute.
var (
	sysfs = "/sys"
	// stuckTimeout is beyond the retries of a NIC whose peer has gone silent.
	stuckTimeout = time.Minute
)

var errNoNIC = errors.New("this machine has no RDMA NIC that is up")

// openFabric opens OFI if it is named, or if Auto finds a real NIC. Only then is the library loaded.
func (e *Engine) openFabric(sockets *tcp.Transport) error {
	o := &e.options
	if !o.allows(OFI) {
		return nil
	}
	options := ofi.Options{
		Sockets: sockets, Local: sockets.Local(), Machine: nic.Survey(sysfs), NICs: input.List(o.NIC), Near: o.Near, OnlyHardware: o.Transport == Auto,
		NoRemoteAccess: slices.Contains(o.Forbid, RDMA), PeerTimeout: o.PeerTimeout, StuckTimeout: stuckTimeout, Warner: o.warner(),
	}
	var err error
	switch {
	case o.Transport == Auto && !options.Machine.HasHardware():
		e.noFabric = errNoNIC
		return nil
	case o.TLS != nil:
		err = invalid("it cannot encrypt, and this engine has TLS")
	default:
		e.fabric, err = ofi.Open(e.configFor(OFI), options)
	}
	switch {
	case err == nil:
		e.transports[OFI] = e.fabric
		e.life.Defer(e.fabric.Shutdown)
	case o.Transport == OFI:
		return fmt.Errorf("the transport %s: %w", o.citeTransport(), err)
	default:
		e.noFabric = err
		logger := o.Logger
		if errors.Is(err, nic.ErrNoAddress) && !options.Local.IsLoopback() {
			logger = o.warner()
		}
		logger.Warn("this machine has an RDMA NIC, but other machines are reached on TCP", "reason", err)
	}
	return nil
}

// offers reports whether the engine connects and accepts on the transport.
func (e *Engine) offers(name Transport) bool {
	return e.options.allows(name) && e.transports[name] != nil
}

// whyNoFabric is silent where neither end has a NIC, since nobody expects RDMA there.
func (e *Engine) whyNoFabric(peerOffers bool) []string {
	if e.noFabric == nil || errors.Is(e.noFabric, errNoNIC) && !peerOffers {
		return nil
	}
	return []string{fmt.Sprintf("no %s here: %v", OFI, e.noFabric)}
}

// framePath is the path of what cannot go directly.
func (l *link) framePath() Path {
	switch {
	case l.direct == nil:
		return Sockets
	case l.poster != nil:
		return Messages
	default:
		return Rings
	}
}

// registered makes a route say so if the NIC cannot reach the local region.
func (l *link) registered(found route, local *Region) (Route, error) {
	if l.poster == nil || found.remote == nil {
		return found.Route, nil
	}
	if err := local.local.Hold(); err != nil {
		return Route{}, err
	}
	defer local.local.Release()
	switch known := l.poster.Register(local.exports[l.transport]); {
	case known.WhyNot != nil:
		found.Path, found.Reason = Messages, "at this end, "+known.WhyNot.Error()
	case known.Shortest > 0:
		found.Reason += fmt.Sprintf("; a transfer with a piece under %d bytes goes as messages", known.Shortest)
	}
	return found.Route, nil
}

// knownLocals gives each pair that has a direct route its local registration, if all have been made.
func (t *Transfer) knownLocals(l *link) bool {
	if l.poster == nil {
		return true
	}
	for i := range t.pairs {
		p := &t.pairs[i]
		if p.remote == nil {
			return true // so it all goes in frames
		}
		local, known := l.poster.Known(p.region.exports[l.transport])
		if !known {
			return false
		}
		p.nic = local
		if p.nic.WhyNot != nil || p.nic.Shortest > 0 && t.hasCopyUnder(i, p.nic.Shortest) {
			p.remote = nil
			return true
		}
	}
	return true
}

// findLocals is knownLocals that registers. Cancel waits for that, since it pins the memory.
func (t *Transfer) findLocals(ctx context.Context, l *link) error {
	if l.poster == nil || !t.goesDirectly(l) {
		return nil
	}
	if err := t.holds.Hold(); err != nil {
		return err
	}
	defer t.holds.Release()
	for i := 0; i < len(t.pairs) && ctx.Err() == nil; i++ {
		l.poster.Register(t.pairs[i].region.exports[l.transport])
	}
	t.knownLocals(l)
	return context.Cause(ctx)
}

// nicChunk is long enough to hide the round trip between two chunks.
var nicChunk = chunkLimit{4096, 16 << 20}

// postRMA hands the next chunk to the NIC.
func (t *Transfer) postRMA() {
	if t.cursor.piece == len(t.pieces) {
		t.copied(nil)
		return
	}
	if err := t.holds.Hold(); err != nil {
		t.answered(err)
		return
	}
	err := t.loadRMA()
	if err != nil {
		t.releaseRMA()
		t.copied(cmp.Or(t.peer.Err(), err))
	} else if err := t.link.poster.Post(t.rma); err != nil {
		t.rmaCompleted(err)
	}
}

// loadRMA checks every key before the NIC sees any.
func (t *Transfer) loadRMA() error {
	if t.rma == nil {
		t.rma = &transport.RMABatch{Completed: t.rmaCompleted}
	}
	t.rma.Write = t.op == Write
	longest := t.link.poster.Longest()
	for left := nicChunk; t.cursor.piece < len(t.pieces) && left.pieces > 0 && left.bytes > 0; {
		place, rest := t.locate(t.cursor)
		parts := (rest + longest - 1) / longest // equal ones, so that none is under Shortest
		p := t.cut(&t.cursor, (rest+parts-1)/parts)
		pair := &t.pairs[p.pair]
		if err := t.enter(pair); err != nil {
			return err
		}
		t.rma.Accesses = append(t.rma.Accesses, transport.Access{Local: &pair.nic, Remote: pair.remote, LocalOffset: p.local, RemoteOffset: place, Len: p.size})
		left = chunkLimit{left.pieces - 1, left.bytes - p.size}
	}
	return nil
}

func (t *Transfer) releaseRMA() {
	t.rma.Accesses = emptied(t.rma.Accesses)
	t.leaveRemotes()
	t.holds.Release()
}

func (t *Transfer) rmaCompleted(err error) {
	t.releaseRMA()
	if err == nil {
		t.postRMA()
		return
	}
	// The connection has failed, and the link is about to say why.
	t.engine.spawn(func() {
		<-t.peer.Gone()
		t.answered(t.peer.Err())
	})
}
